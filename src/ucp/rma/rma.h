/* SPDX-License-Identifier: BSD-3-Clause */

/* One-sided access: its state in workers, peers and endpoints, and what the assembly calls. */
#ifndef UCP_RMA_RMA_H
#define UCP_RMA_RMA_H

#include <ucp/core/request.h>
#include <ucp/rma/region.h>
#include <ucp/rma/wire.h>

/* See polling.h. */
typedef struct {
    int64_t calls_left;  /* in this interval */
    uint64_t intervals;  /* seeds their lengths */
    uint64_t round;      /* of the last progress that was noticed; the rest is since then */
    ucp_request_t *last; /* the last deferred request, or NULL */
    unsigned pending;    /* deferred requests */
    unsigned backoff;    /* how often the interval has doubled */
    bool overdue;        /* a whole interval has passed */
} ucp_rma_polling_t;

typedef struct {
    ucp_rma_polling_t polling;
    ucs_list_t unfenced; /* peers that have had an access since the last fence */
    ucs_list_t groups;   /* requests that wait for their parts */
    uint64_t assisted;   /* accesses, or halves of them, that their targets have done */
} ucp_rma_worker_t;

/* See assist.c. */
typedef struct {
    uint32_t ticket; /* the last that was sent */
    uint16_t skips;  /* small accesses until the next one asks for help */
    uint8_t backoff;
} ucp_rma_assist_t;

typedef struct {
    ucp_peer_t *peer;

    /* As the initiator. Accesses that travel as messages are numbered from 1. */
    uint64_t issued;
    uint64_t confirmed; /* a reply has shown that all up to here are done */
    uint64_t fenced;    /* any other route has to wait until this one is confirmed */
    uint64_t last_get;
    uint64_t probed;      /* the last that a flush was sent for */
    bool owes_fence;      /* a get lies before a fence that the target has not heard of */
    uint8_t used_lanes;   /* a bit for each tl */
    uint8_t fenced_lanes; /* those that may still have accesses from before a fence */
    size_t deferred;      /* requests that hold their key, for a lane or in the queue */
    size_t backlog;       /* atomics that were reported complete, and have yet to leave */
    size_t backlog_mark;  /* the backlog when the peer last took none of it */
    ucs_list_t link;      /* in the worker's `unfenced`, or empty */
    ucp_rma_assist_t assist;

    /* The queue; see order.c. */
    bool queueing;
    ucp_request_t *head; /* has begun, and holds the queue up; or NULL */
    ucs_list_t queue;
    uint64_t fences;         /* those that came while it was queueing */
    uint64_t applied_fences; /* of those */
    uct_task_t task;

    /* As the target. */
    ucs_list_t answers; /* not yet posted in full, oldest first */
    uct_msg_t piece;    /* of a get's reply */
    ucp_rma_reply_t piece_header;
    ucp_bounce_t *piece_copy;  /* its unsent bytes, while the channel has it queued; or NULL */
    ucp_rma_refusal_t refusal; /* the first since the last reply, if its status is an error */
    ucp_span_t put;            /* what is left of the put that is arriving */
    ucp_region_t *put_region;  /* held, or NULL */
    ucp_bounce_t *put_bounce;  /* if its region is on a device; or NULL */
    size_t put_chunk;
} ucp_rma_peer_t;

typedef struct {
    uint64_t issued; /* the number of its last access, at its peer */
} ucp_rma_ep_t;

static inline ucp_rma_worker_t *ucp_rma_worker(const ucp_worker_t *worker)
{
    return (ucp_rma_worker_t *)UCS_PTR_BYTE_OFFSET(worker, ucp_rma_module.offsets.worker);
}

static inline ucp_rma_peer_t *ucp_rma_peer(const ucp_peer_t *peer)
{
    return (ucp_rma_peer_t *)UCS_PTR_BYTE_OFFSET(peer, ucp_rma_module.offsets.peer);
}

static inline ucp_rma_ep_t *ucp_rma_ep(const ucp_ep_t *ep)
{
    return (ucp_rma_ep_t *)UCS_PTR_BYTE_OFFSET(ep, ucp_rma_module.offsets.ep);
}

/* Whether accesses still need this side's progress to start, or to end. */
static inline bool ucp_rma_has_backlog(const ucp_peer_t *peer)
{
    return ucp_rma_peer(peer)->deferred > 0 || ucp_rma_peer(peer)->queueing;
}

/* For a `begin` function: answers as `then` does, which runs at once or when those have ended. */
ucs_status_t ucp_rma_after_backlog(ucp_request_t *request, ucp_request_begin_t then);

/* ---- answer.c: the target's replies, which leave in the order of their requests ---- */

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
