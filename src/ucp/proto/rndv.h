/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The rendezvous: the data stays with the sender until a receive wants it.
 *
 * The sender's tag or active message ends its header with an offer. The receiver then takes the
 * data in one of two ways, and can change from the first to the second at any point.
 *
 * It pulls: it reads the sender's buffer through an access lane, and answers DONE. It may first
 * send SHARE, which invites the sender to write from the back while it reads from the front
 * (share.h). A sender that is busy elsewhere holds nothing up.
 *
 * Or it sends ASK for a range, which comes as one or more DATA messages; the last completes both
 * sides. A sender that has given its buffer back answers GONE. An empty range thus confirms a pull,
 * which is needed only if the sender's epoch (a shared word, raised by every abort) has moved or
 * cannot be seen.
 *
 * Within a node, two copies through the message lane often beat the kernel's one. So in place of a
 * pull the receiver may send FEED, which asks for DATA but leaves it free to read the rest by
 * itself (feed.c). It answers DONE. It chooses between the two by timing them (trial.h).
 *
 * Over an adapter, rndv_keyed.c does the pull, or has the sender write instead.
 *
 *   DONE   the sender's id; it also declines an offer, and answers a synchronous eager send
 *   SHARE  ucp_rndv_share_t
 *   ASK    ucp_rndv_ask_t
 *   FEED   ucp_rndv_ask_t, from byte 0
 *   DATA   the receiver's id, and a body
 *   GONE   the receiver's id
 *   INVITE ucp_rndv_invite_t
 *   WRITTEN the receiver's id
 */
#ifndef UCP_PROTO_RNDV_H
#define UCP_PROTO_RNDV_H

#include <ucp/core/request.h>

#include <uct/base/keyed.h>

BEGIN_C_DECLS

enum {
    UCP_RNDV_EPOCH_WORD = 0
};

typedef struct {
    uint64_t length;
    uint64_t sender_id;
    uint64_t address; /* 0 if it is not to be pulled */
    uint32_t epoch;
    uint16_t keyed;   /* `key` is set */
    uint16_t generic; /* each DATA ends where an element of the datatype does */
    uct_key_t key;
} ucp_rndv_offer_t;

typedef struct {
    uint64_t sender_id;
    uint64_t address;
    uint64_t length;
    uint16_t slot;
    uint16_t generation;
    uint32_t unused;
} ucp_rndv_share_t;

typedef struct {
    uint64_t sender_id;
    uint64_t receiver_id;
    uint64_t start;
    uint64_t end;
} ucp_rndv_ask_t;

typedef struct {
    uint64_t sender_id;
    uint64_t receiver_id;
    uint64_t address;
    uint64_t length;
    uct_key_t key;
} ucp_rndv_invite_t;

/* The protocol for a request that has just begun. */
static inline ucp_proto_t ucp_send_proto(const ucp_request_t *request)
{
    ucp_op_t op = ucp_data_is_contig(&request->data) ? UCP_OP_SEND : UCP_OP_SEND_PACKED;
    return (ucp_proto_t)ucp_plan_select(request->peer->plan, op, request->data.length)->proto;
}

static inline bool ucp_proto_is_rndv(ucp_proto_t proto)
{
    return proto == UCP_PROTO_RNDV_PULL || proto == UCP_PROTO_RNDV_PUSH;
}

/* Appends an offer to the header of send.msg, which has room for it, and posts that. */
ucs_status_t ucp_rndv_offer(ucp_request_t *request, ucp_proto_t proto);

/*
 * Takes what fits of an offer, given at any alignment, into a receive that is in no list. It sets
 * info.length. The request completes in a later step of progress, whatever happens.
 */
void ucp_rndv_take(ucp_request_t *request, ucp_peer_t *peer, const void *offer);

/* Lets the sender complete with nothing taken. */
void ucp_rndv_decline(ucp_peer_t *peer, const void *offer);

static inline size_t ucp_rndv_offer_length(const void *offer)
{
    uint64_t length;

    memcpy(&length, (const char *)offer + offsetof(ucp_rndv_offer_t, length), sizeof(length));
    return length;
}

void ucp_rndv_worker_init(ucp_worker_t *worker);
void ucp_feed_init(ucp_peer_t *peer);

/* Follows the abort of the peer's requests. */
void ucp_feed_cleanup(ucp_peer_t *peer);

/* Message handlers; `owner` is the peer. */
void ucp_rndv_on_ask(void *owner, const uct_arrival_t *arrival);
void ucp_rndv_on_feed(void *owner, const uct_arrival_t *arrival);
void ucp_rndv_on_share(void *owner, const uct_arrival_t *arrival);
void ucp_rndv_on_done(void *owner, const uct_arrival_t *arrival);
void ucp_rndv_on_data(void *owner, const uct_arrival_t *arrival);
void ucp_rndv_on_gone(void *owner, const uct_arrival_t *arrival);
void ucp_rndv_on_invite(void *owner, const uct_arrival_t *arrival);
void ucp_rndv_on_written(void *owner, const uct_arrival_t *arrival);

/* Lets go of the registration of an offer that was taken back, or with an id of 0, of all. */
void ucp_rndv_keyed_forget(ucp_peer_t *peer, uint64_t offer_id);

/* ---- Between the rendezvous' own files ---- */

/* NULL unless the offer is open: it has gone, and nobody has asked for its data. */
ucp_request_t *ucp_rndv_find_offer(ucp_peer_t *peer, uint64_t id);

/* Finishes a receive whose copy has ended, or asks for the bytes from its cursor up to `end`. */
void ucp_rndv_end_copy(ucp_request_t *request, size_t end, bool sender_kept_buffer);

/* Completes a receive that has all its data. */
void ucp_rndv_finish_recv(ucp_request_t *request, bool tells_sender);

/* Whether the sender is known not to have given the buffer back while it was being read. */
bool ucp_rndv_sender_kept_buffer(const ucp_request_t *request);

/* Whether a receive that could pull is to be fed. ucp_feed_end_trial() has to follow at its end. */
bool ucp_feed_choose(ucp_request_t *request);
void ucp_feed_end_trial(ucp_request_t *request);

void ucp_feed_start_recv(ucp_request_t *request);
void ucp_feed_start_send(ucp_request_t *request);

/* Gives the offer its key, or else takes its address out. */
void ucp_rndv_keyed_offer(ucp_request_t *request, ucp_rndv_offer_t *offer);

/* False if the receive's buffer cannot be registered. */
bool ucp_rndv_keyed_take(ucp_request_t *request, const ucp_rndv_offer_t *offer);

/* These three are for a request that has `keyed`. The first clears that. */
void ucp_rndv_keyed_release(struct ucp_keyed **keyed_p);
void ucp_rndv_keyed_stop_send(ucp_request_t *request);
void ucp_rndv_keyed_stop_recv(ucp_request_t *request);

/* Whether offers to and from the peer are pulled by its channel's adapter. */
static inline bool ucp_rndv_is_keyed(const ucp_peer_t *peer)
{
    return peer->plan != NULL && peer->plan->pull_tl == peer->worker->context->rma.keyed_tl &&
           peer->plan->pull_tl != UCP_NO_TL;
}

/* Each makes at most one copy, and returns how many things it did. */
unsigned ucp_rndv_pull_step(ucp_worker_t *worker);
unsigned ucp_rndv_help_step(ucp_worker_t *worker);

/* The two sides halve a shared message that is alone in `list`, and take others whole. */
static inline size_t ucp_rndv_step_limit(const ucs_list_t *list, const ucp_rndv_copy_t *copy,
                                         size_t chunk)
{
    return list->next == list->prev ? ucs_min(copy->length - copy->length / 2, chunk) : chunk;
}

/* The lane for copies to and from the peer's buffers; NULL if there is none, or none any more. */
uct_ep_h ucp_rndv_lane(ucp_peer_t *peer);

/* Copies a part of the request's buffer from the other side's, or to it. False if that failed. */
bool ucp_rndv_copy(ucp_request_t *request, const ucp_rndv_copy_t *copy, size_t start, size_t end,
                   bool pull);

END_C_DECLS

#endif
