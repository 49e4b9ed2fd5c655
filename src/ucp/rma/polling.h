/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Making a caller that polls with one-sided calls run progress.
 *
 * Gets, fetching atomics and flushes often complete inside their call. A loop of them that waits
 * for a word to change would never call progress, and so never serve the message that changes it.
 * Progress cannot run inside these calls, since it runs callbacks. Instead they are counted, and
 * when a whole interval of them has passed with no progress, one is deferred: its work is done as
 * always, but it returns a request that the next progress completes.
 *
 * The caller may not wait for that request, so one call of each further interval is deferred, and
 * so are flushes, until progress runs. Requests that were freed are recycled. If many others pile
 * up, the interval doubles each time.
 */
#ifndef UCP_RMA_POLLING_H
#define UCP_RMA_POLLING_H

#include <ucp/rma/rma.h>

/* Begins the first interval, with nothing deferred. */
void ucp_poll_restart(ucp_worker_t *worker);

/* Counts a call that is about to complete inline. If true, it has to end by ucp_poll_end(). */
static UCS_F_ALWAYS_INLINE bool ucp_poll_is_due(ucp_worker_t *worker)
{
    return ucs_unlikely(--ucp_rma_worker(worker)->polling.calls_left <= 0);
}

/* Returns NULL, or the request that defers the completion of a call that has succeeded. */
ucs_status_ptr_t ucp_poll_defer(ucp_worker_t *worker, const ucp_request_param_t *param);

/* Takes the result of a get or a fetching atomic, and gives what the public call returns. */
static inline ucs_status_ptr_t ucp_poll_end(ucp_worker_t *worker, ucs_status_ptr_t result,
                                            const ucp_request_param_t *param)
{
    return result == NULL && ucp_poll_is_due(worker) ? ucp_poll_defer(worker, param) : result;
}

/* The same for a flush, which thus completes after the calls that were deferred before it. */
static inline ucs_status_ptr_t ucp_poll_end_flush(ucp_worker_t *worker, ucs_status_ptr_t result,
                                                  const ucp_request_param_t *param)
{
    return result == NULL && (ucp_poll_is_due(worker) ||
                              ucs_unlikely(ucp_rma_worker(worker)->polling.overdue))
               ? ucp_poll_defer(worker, param)
               : result;
}

#endif
