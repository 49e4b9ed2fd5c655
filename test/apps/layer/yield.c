/* SPDX-License-Identifier: BSD-3-Clause */
/* Preloaded into a plain MPICH, which otherwise spins for whole time slices when ranks outnumber
 * cores. It gives up the core whenever the MPI's own UCX has nothing to do. */
#include <dlfcn.h>
#include <sched.h>

static unsigned (*next_progress)(void *worker);

__attribute__((constructor)) static void find_next(void)
{
    next_progress = dlsym(RTLD_NEXT, "ucp_worker_progress");
}

unsigned ucp_worker_progress(void *worker)
{
    unsigned events = next_progress(worker);
    if (events == 0) {
        sched_yield();
    }
    return events;
}
