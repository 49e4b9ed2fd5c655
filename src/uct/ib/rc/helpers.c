/* SPDX-License-Identifier: BSD-3-Clause */

/* A queue of jobs, and up to four threads that run them. */
#include <uct/ib/rc/helpers.h>

#include <ucs/sys/thread.h>

static bool helpers_run_one(uct_rc_helpers_t *helpers)
{
    if (helpers->stopping || ucs_list_is_empty(&helpers->jobs)) {
        return false;
    }

    uct_rc_job_t *job = ucs_container_of(ucs_list_pop(&helpers->jobs), uct_rc_job_t, link);
    job->run(job);
    helpers->unfinished--;
    return true;
}

static void *helpers_run(void *arg)
{
    uct_rc_helpers_t *helpers = arg;

    pthread_mutex_lock(helpers->lock);
    while (!helpers->stopping) {
        if (!helpers_run_one(helpers)) {
            pthread_cond_wait(&helpers->wake, helpers->lock);
        }
    }
    pthread_mutex_unlock(helpers->lock);
    return NULL;
}

void uct_rc_helpers_submit(uct_rc_helpers_t *helpers, uct_rc_job_t *job)
{
    if (helpers->stopping) {
        return;
    }

    ucs_list_append(&helpers->jobs, &job->link);
    if (++helpers->unfinished > helpers->count && helpers->count < UCT_RC_MAX_HELPERS &&
        ucs_thread_start(&helpers->threads[helpers->count], "laneway-rc-help", helpers_run,
                         helpers) == 0) {
        helpers->count++;
    } else {
        pthread_cond_signal(&helpers->wake);
    }
}

void uct_rc_helpers_stand_in(uct_rc_helpers_t *helpers)
{
    while (helpers->count == 0 && helpers_run_one(helpers)) {
    }
}

void uct_rc_helpers_init(uct_rc_helpers_t *helpers, pthread_mutex_t *lock)
{
    *helpers = (uct_rc_helpers_t){.lock = lock, .wake = PTHREAD_COND_INITIALIZER};
    ucs_list_init(&helpers->jobs);
}

void uct_rc_helpers_stop(uct_rc_helpers_t *helpers)
{
    pthread_mutex_lock(helpers->lock);
    helpers->stopping = true;
    pthread_cond_broadcast(&helpers->wake);
    pthread_mutex_unlock(helpers->lock);

    for (unsigned i = 0; i < helpers->count; i++) {
        pthread_join(helpers->threads[i], NULL);
    }
    pthread_cond_destroy(&helpers->wake);
}
