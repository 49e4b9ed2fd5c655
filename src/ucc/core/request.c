/* SPDX-License-Identifier: BSD-3-Clause */

/* Posting and finalizing the application's tasks. */
#include <ucc/core/task.h>

ucc_status_t ucc_task_check_postable(const ucc_task_t *task)
{
    if (ucs_unlikely(task->team == NULL)) {
        return ucc_invalid("cannot post a collective: its team is destroyed");
    }
    if (ucs_unlikely(task->super.status == UCC_INPROGRESS)) {
        return ucc_invalid("cannot post a collective that is in progress");
    }
    if (ucs_unlikely(task->planned && !task->persistent)) {
        return ucc_invalid("only UCC_COLL_ARGS_FLAG_PERSISTENT lets a collective be posted again");
    }
    return ucc_team_check_works(task->team);
}

ucc_status_t ucc_collective_post(ucc_coll_req_h request)
{
    if (ucs_unlikely(request == NULL)) {
        return ucc_invalid("%s needs a request", __func__);
    }

    ucc_task_t *task = ucs_derived_of(request, ucc_task_t);
    ucc_context_t *context = task->context;

    ucc_context_lock(context);
    ucc_status_t status = ucc_task_check_postable(task);
    if (ucs_likely(status == UCC_OK)) {
        ucc_task_start(task);
    }
    ucc_context_unlock(context);
    return status;
}

ucc_status_t ucc_collective_finalize(ucc_coll_req_h request)
{
    if (ucs_unlikely(request == NULL)) {
        return ucc_invalid("%s needs a request", __func__);
    }

    ucc_task_t *task = ucs_derived_of(request, ucc_task_t);
    ucc_context_t *context = task->context;
    ucc_status_t status = UCC_OK;

    ucc_context_lock(context);
    if (ucs_unlikely(request->status == UCC_INPROGRESS)) {
        status = ucc_invalid("cannot finalize a collective that is in progress");
    } else {
        ucc_task_cache_release(task);
    }
    ucc_context_unlock(context);
    return status;
}
