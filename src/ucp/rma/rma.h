/* SPDX-License-Identifier: BSD-3-Clause */

/* What the rest of UCP calls in one-sided access. */
#ifndef UCP_RMA_RMA_H
#define UCP_RMA_RMA_H

#include <ucp/core/request.h>

BEGIN_C_DECLS

/* After the context's domains have opened, and before they close. */
ucs_status_t ucp_rma_context_init(ucp_context_h context);
void ucp_rma_context_cleanup(ucp_context_h context);

/* The cleanup comes after the last peer has closed. */
void ucp_rma_worker_init(ucp_worker_t *worker);
void ucp_rma_worker_cleanup(ucp_worker_t *worker);

/* The cleanup comes when the channel has closed, after the peer's requests were aborted. */
void ucp_rma_peer_init(ucp_peer_t *peer);
void ucp_rma_peer_cleanup(ucp_peer_t *peer);

/* A request that has been started, of any kind, is being ended by this error. */
void ucp_rma_note_abort(const ucp_request_t *request, ucs_status_t status);

/* Whether accesses still wait for an adapter. Those that it has been given arrive by themselves. */
bool ucp_rma_has_backlog(const ucp_peer_t *peer);

/* For a `begin` function: answers as `then` does, which runs at once or when those have gone. */
ucs_status_t ucp_rma_after_backlog(ucp_request_t *request, ucp_request_begin_t then);

/* Opens an empty cursor over a buffer in an imported region. Logs its errors. */
ucs_status_t ucp_data_open_imported(ucp_data_t *data, const void *buffer, size_t length,
                                    const ucp_region_t *region, ucp_data_direction_t direction);

/* Message handlers; `owner` is the peer. */
void ucp_rma_on_put(void *owner, const uct_arrival_t *arrival);
void ucp_rma_on_get(void *owner, const uct_arrival_t *arrival);
void ucp_rma_on_atomic(void *owner, const uct_arrival_t *arrival);
void ucp_rma_on_flush(void *owner, const uct_arrival_t *arrival);
void ucp_rma_on_reply(void *owner, const uct_arrival_t *arrival);
void ucp_rma_on_refused(void *owner, const uct_arrival_t *arrival);

END_C_DECLS

#endif
