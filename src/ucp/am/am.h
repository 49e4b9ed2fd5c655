/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Active messages. UCP_MSG_AM has as its header, one after the other:
 *
 *   ucp_am_header_t
 *   the key of the partner endpoint   with UCP_AM_WIRE_REPLY
 *   the application's header
 *   an RTS (proto/rndv.h)             with UCP_AM_WIRE_RTS; otherwise the data is the body
 *
 * If the handler of a rendezvous answers with an error, UCP_MSG_AM_REFUSED takes that to the
 * sender, just before the ACK that declines it.
 */
#ifndef UCP_AM_AM_H
#define UCP_AM_AM_H

#include <ucp/core/peer.h>

enum {
    UCP_AM_WIRE_REPLY = 1 << 0,
    UCP_AM_WIRE_RTS = 1 << 1
};

typedef struct {
    uint32_t id;
    uint32_t flags;
} ucp_am_header_t;

typedef struct {
    uint64_t sender_id;
    ucs_status_t status;
} UCS_S_PACKED ucp_am_refusal_t;

enum {
    UCP_AM_MAX_ID = UINT16_MAX,
    UCP_AM_MAX_USER_HEADER = UCT_CHAN_MAX_HEADER - 64 /* which leaves room for all before it */
};

typedef struct {
    ucp_am_recv_callback_t callback;
    ucp_am_callback_t legacy_callback; /* at most one of the two is set */
    void *arg;
    uint32_t flags;
} ucp_am_handler_t;

/* See turn.h. */
typedef struct {
    bool enabled;
    bool overdue;   /* a close came in a muted progress, so the task delivers all that is held */
    uint64_t round; /* the last progress that delivered a message */
    const ucp_peer_t *owner; /* whose turn that was; it may have been freed since */
    ucs_list_t waiting;      /* peers with held messages, the longest waiting first */
    uct_task_t task;         /* scheduled exactly while there are some */
} ucp_am_turns_t;

typedef struct {
    ucp_peer_t *peer;
    ucs_list_t held; /* descriptors, oldest first */
    ucs_list_t link; /* in `waiting`, while there are some; the peer is then held */
} ucp_am_peer_t;

typedef struct {
    ucp_am_turns_t turns;
    ucp_am_handler_t *handlers; /* by id */
    size_t handler_count;
    size_t alignment; /* of the data that handlers get */
    bool warned;      /* of a message with no handler */
} ucp_am_worker_t;

extern ucp_module_t ucp_am_module;

static inline ucp_am_worker_t *ucp_am_worker(const ucp_worker_t *worker)
{
    return (ucp_am_worker_t *)UCS_PTR_BYTE_OFFSET(worker, ucp_am_module.offsets.worker);
}

static inline ucp_am_peer_t *ucp_am_peer(const ucp_peer_t *peer)
{
    return (ucp_am_peer_t *)UCS_PTR_BYTE_OFFSET(peer, ucp_am_module.offsets.peer);
}

/* The handler of UCP_MSG_AM_REFUSED; `owner` is the peer. */
void ucp_am_on_refused(void *owner, const uct_arrival_t *arrival);

#endif
