/* SPDX-License-Identifier: BSD-3-Clause */

/* Choosing the calls whose completion is deferred; see polling.h. */
#include <ucp/rma/polling.h>

enum {
    POLL_INTERVAL = 128,
    POLL_SPREAD = 64,
    POLL_PENDING_TO_BACK_OFF = 64,
    POLL_PENDING_TO_SKIP_FLUSHES = 128,
    POLL_MAX_BACKOFF = 48
};

/*
 * Intervals vary at random, or each might end on the same call of a loop: one that is not waited
 * for, or one that is made while the loop holds the lock that a peer is asking for.
 */
static int64_t poll_interval(ucp_rma_polling_t *polling)
{
    return ((int64_t)POLL_INTERVAL << polling->backoff) +
           (int64_t)(ucs_hash_mix(++polling->intervals) % POLL_SPREAD);
}

void ucp_poll_restart(ucp_worker_t *worker)
{
    ucp_rma_polling_t *polling = &ucp_rma_worker(worker)->polling;

    *polling = (ucp_rma_polling_t){.intervals = polling->intervals, .round = worker->uct->round};
    polling->calls_left = poll_interval(polling);
}

/* No progress has run since the request was deferred, so it is still in worker->finished. */
static void poll_recycle(ucp_rma_polling_t *polling)
{
    ucp_request_t *last = polling->last;

    if (last != NULL &&
        (last->flags & (UCP_REQUEST_RELEASED | UCP_REQUEST_CALLBACK)) == UCP_REQUEST_RELEASED) {
        ucs_list_remove(&last->link);
        ucp_request_complete(last, UCS_OK);
        polling->pending--;
    }
    polling->last = NULL;
}

static void poll_next_interval(ucp_rma_polling_t *polling)
{
    if (polling->pending >= POLL_PENDING_TO_BACK_OFF && polling->backoff < POLL_MAX_BACKOFF) {
        polling->backoff++;
    }
    polling->calls_left = poll_interval(polling);
    polling->overdue = true;
}

ucs_status_ptr_t ucp_poll_defer(ucp_worker_t *worker, const ucp_request_param_t *param)
{
    ucp_rma_polling_t *polling = &ucp_rma_worker(worker)->polling;

    /* A callback cannot wait, since progress does not nest. */
    if (worker->progressing || polling->round != worker->uct->round) {
        ucp_poll_restart(worker);
        return NULL;
    }

    poll_recycle(polling);
    if (polling->calls_left <= 0) {
        poll_next_interval(polling);
    } else if (polling->pending >= POLL_PENDING_TO_SKIP_FLUSHES) {
        return NULL;
    }
    if (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) {
        return NULL;
    }

    /* With no memory for a request, the call has succeeded all the same. */
    polling->last = ucp_request_get_empty(worker, param);
    if (polling->last == NULL) {
        return NULL;
    }
    polling->pending++;
    ucp_request_complete_later(polling->last, UCS_OK);
    return ucp_request_handle(polling->last);
}
