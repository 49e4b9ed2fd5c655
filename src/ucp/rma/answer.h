/* SPDX-License-Identifier: BSD-3-Clause */

/* The target: its message handlers, and its replies, which leave in the order of their requests. */
#ifndef UCP_RMA_ANSWER_H
#define UCP_RMA_ANSWER_H

#include <ucp/rma/rma.h>

/* A reply with no body. */
void ucp_answer(ucp_peer_t *peer, uint64_t id, ucs_status_t status, uint64_t value);

/* The reply to a get: the span's bytes, or a refusal. */
void ucp_answer_with_data(ucp_peer_t *peer, uint64_t id, const ucp_span_t *span);

/* Reads now all that waiting replies would have read later. */
void ucp_answers_fence(ucp_peer_t *peer);

void ucp_answers_drop(ucp_peer_t *peer);

/* A bounce buffer for the first chunk of the span, whose length is lowered to that. */
ucs_status_t ucp_span_bounce(ucp_worker_t *worker, ucp_place_t place, ucp_span_t *span,
                             ucp_bounce_t **bounce_p);

/* ---- target.c; `owner` is the peer ---- */

void ucp_rma_on_put(void *owner, const uct_arrival_t *arrival);
void ucp_rma_on_get(void *owner, const uct_arrival_t *arrival);
void ucp_rma_on_atomic(void *owner, const uct_arrival_t *arrival);
void ucp_rma_on_flush(void *owner, const uct_arrival_t *arrival);

/* Lets go of all that the peer's accesses hold here. */
void ucp_rma_target_cleanup(ucp_peer_t *peer);

#endif
