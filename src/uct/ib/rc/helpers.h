/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Threads for the calls that may block. Making an address handle or connecting a queue pair waits
 * for ARP on RoCE, a second or more if the peer's host is down. They start when they are needed.
 */
#ifndef UCT_IB_RC_HELPERS_H
#define UCT_IB_RC_HELPERS_H

#include <ucs/datastruct/list.h>

#include <pthread.h>

enum {
    UCT_RC_MAX_HELPERS = 4
};

typedef struct uct_rc_job {
    ucs_list_t link;
    /* Is called with the lock held, and releases it while it blocks. */
    void (*run)(struct uct_rc_job *job);
} uct_rc_job_t;

typedef struct {
    pthread_mutex_t *lock; /* its owner's, which guards the rest */
    pthread_cond_t wake;
    ucs_list_t jobs;
    unsigned unfinished; /* jobs */
    unsigned count;
    bool stopping;
    pthread_t threads[UCT_RC_MAX_HELPERS];
} uct_rc_helpers_t;

void uct_rc_helpers_init(uct_rc_helpers_t *helpers, pthread_mutex_t *lock);

/* Without the lock. Waits for the jobs that are running. The others never run. */
void uct_rc_helpers_stop(uct_rc_helpers_t *helpers);

/* These two need the lock. */
void uct_rc_helpers_submit(uct_rc_helpers_t *helpers, uct_rc_job_t *job);

/* Runs the jobs on the calling thread, if the system has refused to start any helper. */
void uct_rc_helpers_stand_in(uct_rc_helpers_t *helpers);

#endif
