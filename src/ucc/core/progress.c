/* SPDX-License-Identifier: BSD-3-Clause */

/* A context's progress. */
#include <ucc/core/task.h>

#include <ucp/api/ucpx.h>

enum {
    /* MPI calls progress all the time, so with nothing running few calls go on to the worker. */
    CONTEXT_IDLE_CALLS = 16
};

/* The worker's progress comes second, since it may yield the core when it finds nothing. */
static void context_progress(ucc_context_t *context)
{
    if (ucs_list_is_empty(&context->running) ? ++context->idle_calls % CONTEXT_IDLE_CALLS != 0
                                             : ucc_tasks_resume(context)) {
        return;
    }

    if (ucp_worker_progress(context->worker) == 0) {
        ucc_tasks_supervise(context);
    } else {
        context->idle_calls = CONTEXT_IDLE_CALLS - 1;
        ucc_context_note_activity(context);
        ucc_tasks_resume(context);
    }
}

ucc_status_t ucc_context_progress(ucc_context_h context)
{
    if (ucs_unlikely(context == NULL)) {
        return ucc_invalid("%s needs a context", __func__);
    }
    if (ucs_unlikely(context->threaded) && pthread_mutex_trylock(&context->lock) != 0) {
        /* Another thread is progressing, and may need this core to go on. */
        sched_yield();
        return UCC_OK;
    }
    if (ucs_likely(!context->progressing)) {
        context->progressing = true;
        context_progress(context);
        context->progressing = false;
    }
    ucc_context_unlock(context);
    return UCC_OK;
}

int uccx_context_is_idle(ucc_context_h context)
{
    ucc_context_lock(context);
    bool is_idle =
        ucs_list_is_empty(&context->running) && !ucpx_worker_owes_replies(context->worker);
    ucc_context_unlock(context);
    return is_idle;
}
