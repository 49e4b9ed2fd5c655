/* SPDX-License-Identifier: BSD-3-Clause */

/* The process's limit on descriptors. */
#include <ucs/sys/limits.h>

#include <ucs/sys/math.h>

#include <errno.h>
#include <limits.h>
#include <sys/resource.h>

unsigned ucs_fd_limit(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    return (unsigned)ucs_min(limit.rlim_cur, INT_MAX);
}

/* Children inherit the limit, and some close every descriptor below it, so it goes up in steps. */
bool ucs_fd_limit_raise(void)
{
    struct rlimit limit;

    if (errno != EMFILE) {
        return false;
    }

    bool raised = getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max;
    if (raised) {
        limit.rlim_cur = ucs_min(ucs_max(2 * limit.rlim_cur, 1), limit.rlim_max);
        raised = setrlimit(RLIMIT_NOFILE, &limit) == 0;
    }
    errno = EMFILE;
    return raised;
}
