/* SPDX-License-Identifier: BSD-3-Clause */

/* What the rendezvous keeps in requests, peers and the worker; rndv.h has the protocol. */
#ifndef UCP_PROTO_RNDV_STATE_H
#define UCP_PROTO_RNDV_STATE_H

#include <ucp/core/types.h>
#include <ucp/proto/trial.h>

/* One side's part in copying a message from buffer to buffer. */
typedef struct {
    ucs_list_t link;         /* in a list of the worker's or of the peer's feed, or empty */
    uint64_t remote_address; /* of the other side's buffer */
    size_t length;
    uint16_t slot; /* the index of the shared word; 0 if there is none */
    uint16_t generation;
} ucp_rndv_copy_t;

typedef struct {
    ucp_rndv_copy_t copy;
    uint64_t receiver_id;    /* 0 until the receiver asks for the data */
    size_t end;              /* of the bytes that it asks for */
    struct ucp_keyed *keyed; /* NULL unless its buffer is registered */
    bool feedable;
    bool fed;
} ucp_rndv_send_t;

typedef struct {
    ucp_rndv_copy_t copy;
    uint64_t sender_id;
    size_t end;              /* of the bytes that are asked for as messages */
    size_t pulled_from;      /* it has those from here on already; `end` unless it is fed */
    struct ucp_keyed *keyed; /* NULL unless its buffer is registered */
    uint32_t epoch;
    bool fed;
    bool on_trial;
    bool refused; /* the lane has failed, so this side copies no more */
    bool staged;  /* the data goes to the request's staging, and is unpacked at the end */
} ucp_rndv_recv_t;

typedef struct {
    uct_task_t task;
    ucs_list_t sends;     /* that have more to post, oldest first */
    ucs_list_t recvs;     /* that may read by themselves, oldest first */
    uint64_t announced;   /* the bytes of all DATA that has begun to arrive */
    uint64_t arrived;     /* of those, at the last look */
    uint64_t quiet_since; /* a rough time, or 0 */
    ucp_trial_t *trial;   /* NULL until it is needed */
    bool last_send_was_fed;
} ucp_rndv_feed_t;

typedef struct {
    ucp_rndv_feed_t feed;
    uint64_t busy_slots[UCT_CHAN_WORD_COUNT / 64];
    uint16_t generation;
    bool cannot_help;          /* the kernel refuses writes to the peer */
    struct ucp_keyed *orphans; /* the registrations of offers that have been taken back */
} ucp_rndv_peer_t;

typedef struct {
    ucs_list_t pulling; /* receives, oldest first */
    ucs_list_t helping; /* sends */
    uct_task_t task;
} ucp_rndv_worker_t;

#endif
