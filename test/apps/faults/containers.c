/* SPDX-License-Identifier: BSD-3-Clause */
/* Ranks in namespaces of their own, with shared memory as the only way between them. */
#include "layer.h"

#include <sched.h>
#include <sys/prctl.h>

enum {
    UNDUMPABLE = 1 /* beside the CLONE_NEW flags */
};

static void enter(int flags)
{
    SYSTEM(setenv("UCX_TLS", "shm,self", 1) == 0);
    if (flags & CLONE_NEWPID) {
        private_pids();
    }
    NEEDS(unshare(flags & ~(CLONE_NEWPID | UNDUMPABLE)) == 0);
    if (flags & UNDUMPABLE) {
        NEEDS(prctl(PR_SET_DUMPABLE, 0) == 0);
    }
}

/* Both sleep whenever they wait, and rank 0 is asleep when rank 1 ends without a word. */
static void talk_sleep_and_die(int flags)
{
    enter(flags);
    join();
    idle_mode = IDLE_POLL;
    traffic(1 - me);
    if (me == 1) {
        board->doomed[me] = true;
        usleep(50000);
        _exit(0);
    }

    stage("waiting for the failure");
    double start = now();
    while (endpoint_errors[1] == UCS_OK) {
        step();
    }
    note("told after %.2f s", now() - start);
    idle_mode = IDLE_YIELD;
}

/* With no way in common, the caller is told so. */
static void nothing_shared(int flags)
{
    enter(flags);
    capture(STDERR_FILENO);
    start_and_publish();
    still_barrier();
    CHECK(connect_to(1 - me) == UCS_ERR_UNREACHABLE, "the endpoint was not refused");
    CHECK(strstr(captured(STDERR_FILENO), "namespace") != NULL, "the message names no cause");
    still_barrier();
}

#define FLAGS (BARE | PEER_ERRORS | WAKEUP | NOT_OVER_TCP)

const scenario_t container_scenarios[] = {
    {"own_network", talk_sleep_and_die, 2, FLAGS, CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS},
    {"own_user", talk_sleep_and_die, 2, FLAGS, CLONE_NEWUSER},
    {"own_user_pids_ipc", talk_sleep_and_die, 2, FLAGS,
     CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWIPC},
    {"own_user_undumpable", talk_sleep_and_die, 2, FLAGS, CLONE_NEWUSER | UNDUMPABLE},
    {"own_network_and_pids", nothing_shared, 2, FLAGS, CLONE_NEWNET | CLONE_NEWPID},
    {"own_network_and_user", nothing_shared, 2, FLAGS, CLONE_NEWNET | CLONE_NEWUSER},
    {0},
};
