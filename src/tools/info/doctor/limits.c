/* SPDX-License-Identifier: BSD-3-Clause */

/* The checks of resource limits. */
#include "doctor.h"

#include <ucs/config/config.h>
#include <ucs/sys/profile.h>

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    ENOUGH_LOCKED = 1 << 30,
    ENOUGH_DESCRIPTORS = 4096
};

/* Pages that are locked on first touch count against the limit, and cost no memory. */
static bool can_lock(size_t length)
{
    void *range = mmap(NULL, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED) {
        return false;
    }

    bool locked = mlock2(range, length, MLOCK_ONFAULT) == 0;
    munmap(range, length);
    return locked;
}

void doctor_check_locked_memory(const char *subject)
{
    static const doctor_advice_t advice = {
        "RDMA cannot register buffers, so large messages are copied, or TCP is used",
        "ulimit -l unlimited; memlock in /etc/security/limits.conf; LimitMEMLOCK=infinity for "
        "slurmd"};
    struct rlimit limit = {0};
    char text[32];

    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_cur == RLIM_INFINITY || can_lock(ENOUGH_LOCKED)) {
        doctor_report(subject, DOCTOR_OK, NULL, "at least 1G can be locked");
        return;
    }

    ucs_config_format_size(limit.rlim_cur, text, sizeof(text));
    if (doctor_has_rdma()) {
        doctor_report(subject, DOCTOR_WARNING, &advice, "only %s can be locked", text);
    } else {
        doctor_report(subject, DOCTOR_OK, NULL, "%s can be locked, and only RDMA would need more",
                      text);
    }
}

void doctor_check_descriptors(const char *subject)
{
    static const doctor_advice_t advice = {
        "each TCP peer takes one or more, and past the hard limit connections fail",
        "ulimit -n 65536; nofile in /etc/security/limits.conf; LimitNOFILE for slurmd"};
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    int highest = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, ENOUGH_DESCRIPTORS - 1);
    if (highest >= 0) {
        close(highest);
        doctor_report(subject, DOCTOR_OK, NULL, "%llu can be open",
                      (unsigned long long)limit.rlim_cur);
    } else {
        doctor_report(subject, DOCTOR_WARNING, &advice,
                      "only %llu can be open; the hard limit is %llu",
                      (unsigned long long)limit.rlim_cur, (unsigned long long)limit.rlim_max);
    }
}

/* Launchers start a rank for each CPU that they see, whatever the quota. */
void doctor_check_cpu_quota(const char *subject)
{
    static const doctor_advice_t advice = {
        "waiting ranks poll, so more ranks than the quota use it up, and then all are throttled",
        "start no more ranks than the quota, or limit the container with a cpuset instead"};
    double quota = ucs_profile_cpu_quota();
    cpu_set_t cpus;
    long usable = sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ? CPU_COUNT(&cpus)
                                                                 : sysconf(_SC_NPROCESSORS_ONLN);

    if (quota == 0) {
        doctor_report(subject, DOCTOR_OK, NULL, "none");
    } else {
        bool is_short = quota < (double)usable;
        doctor_report(subject, is_short ? DOCTOR_WARNING : DOCTOR_OK, is_short ? &advice : NULL,
                      "the cgroup allows the time of %g CPUs, and %ld are usable", quota, usable);
    }
}
