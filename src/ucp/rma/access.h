/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What put, get, atomics and flush share at the initiator.
 *
 * An access takes the route of its key: loads and stores, a lane (lane.c), or messages (message.c).
 * order.c starts it, and keeps the order that fences ask for.
 */
#ifndef UCP_RMA_ACCESS_H
#define UCP_RMA_ACCESS_H

#include <ucp/proto/zcopy.h>
#include <ucp/rma/rkey.h>
#include <ucp/rma/rma.h>

/* The state of an access, a flush or a close. An atomic's operands are in send.header. */
typedef struct {
    ucs_list_t link; /* in the peer's queue, or empty */
    ucp_span_t span;
    uint64_t fences; /* the peer's count of fences when it was queued */
    uint64_t number; /* what its reply confirms */
    const ucp_rkey_t *rkey;
    const ucp_region_t *local; /* the application's mapping of the buffer, or NULL */
    ucp_zcopy_t *zcopy;        /* or NULL */
    ucp_request_begin_t then;  /* follows the flush of `lanes` */
    ucp_route_t route;
    uint8_t access; /* ucp_access_t */
    uint8_t lanes;  /* those that it has yet to flush */
    bool holds_key;
    bool has_lane;   /* the plan has a better route than messages */
    bool tried;      /* its lane has declined to complete it inline */
    bool now;        /* UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL */
    bool held;       /* it was started while its endpoint was not ready */
    bool diverted;   /* it is a message only because of a fence */
    bool drained;    /* it has flushed the lanes before it */
    bool in_backlog; /* it is an atomic that does not fetch, and counts in the peer's `backlog` */
    bool pauses_ep;  /* until its last fragment is posted */
} ucp_rma_op_t;

/* The state of a request that is made of others, and ends with the first error among them. */
typedef struct {
    size_t pending;
    ucs_status_t status;
    /* Returns its final status, once its parts have ended. May be NULL. */
    ucs_status_t (*end)(ucp_request_t *group, ucs_status_t status);
} ucp_rma_group_t;

static inline ucp_rma_op_t *ucp_rma_op(const ucp_request_t *request)
{
    return (ucp_rma_op_t *)request->state;
}

static inline ucp_rma_group_t *ucp_rma_group(const ucp_request_t *request)
{
    return (ucp_rma_group_t *)request->state;
}

static inline bool ucp_rma_op_is_atomic(const ucp_rma_op_t *op)
{
    return op->access >= UCP_ACCESS_ATOMIC;
}

/* The fast paths' test: whether loads and stores at `*local_p` are all that this access takes. */
static UCS_F_ALWAYS_INLINE bool ucp_rma_is_mapped(const ucp_ep_t *ep, const ucp_rkey_t *rkey,
                                                  ucp_access_t access, uint64_t address,
                                                  size_t length, char **local_p)
{
    if (ucs_unlikely(rkey == NULL)) {
        return false;
    }

    size_t offset = address - rkey->address;
    size_t limit = rkey->mapped_length[access];

    *local_p = (char *)UCS_PTR_BYTE_OFFSET(rkey->local, offset);
    return ucs_likely(offset < limit && length <= limit - offset && ep->status == UCS_OK &&
                      ep->ready != NULL && !ep->ready->fenced);
}

/* Stores the result of an atomic, of 4 or 8 bytes, if it fetches one. */
static inline ucs_status_t ucp_rma_give_word(ucp_request_t *request, uint64_t word)
{
    ucp_data_t *data = &request->data;

    if (ucp_data_is_contig(data)) {
        ucp_rma_copy(data->buffer, &word, ucs_min(data->length, sizeof(word)));
    } else {
        ucp_data_unpack(data, &word, ucs_min(data->length, sizeof(word)));
    }
    return ucp_data_sync(data);
}

/* ---- order.c ---- */

/* Checks what the initiator can know of an access, and sets the span's token. Logs its errors. */
ucs_status_t ucp_rma_check(const ucp_ep_t *ep, const ucp_rkey_t *rkey, ucp_access_t access,
                           ucp_span_t *span);

/* Checks and starts an access whose data is open, and returns what its public call returns. */
ucs_status_ptr_t ucp_rma_submit(ucp_request_t *request, ucp_ep_t *ep, const ucp_rkey_t *rkey,
                                ucp_access_t access, ucp_span_t span,
                                const ucp_request_param_t *param);

/* Sets up the state of a tracked request that is no access. */
void ucp_rma_op_init(ucp_request_t *request);

/* For a `begin` function: answers as `begin` does, which runs now or at its turn in the queue. */
ucs_status_t ucp_rma_in_turn(ucp_request_t *request, ucp_request_begin_t begin);

/* Holds later accesses back, until the request lets them go on or ends. */
void ucp_rma_block_queue(ucp_request_t *request);
void ucp_rma_unblock_queue(ucp_request_t *request);

/* Lets go of all that the request holds. It is the `stop` function, and may be called again. */
void ucp_rma_release(ucp_request_t *request);

/* Releases and finishes a request, unless the status is UCS_INPROGRESS. Only from progress. */
void ucp_rma_finish(ucp_request_t *request, ucs_status_t status);

/* Has the next fence and the next flush of the worker look at the peer. */
void ucp_rma_note_use(ucp_peer_t *peer);

/* Orders the accesses that have started before those that have not. */
void ucp_rma_apply_fence(ucp_peer_t *peer);

/* Sets peer->fenced, after a change in what it stands for. */
void ucp_rma_update_fenced(ucp_peer_t *peer);

unsigned ucp_rma_run_queue(uct_task_t *task);

/* ---- lane.c. After UCS_ERR_NO_RESOURCE, the bytes from the cursor on are still to move ---- */

/* Completes an access whose route is not messages, if that can be done at once. */
ucs_status_t ucp_rma_try_inline(ucp_request_t *request);

/* Hands an access to its lane. Answers as a `begin` function does. */
ucs_status_t ucp_rma_post_on_lane(ucp_request_t *request);

/* Those of the lanes that have accesses which have yet to take effect. */
unsigned ucp_rma_busy_lanes(const ucp_peer_t *peer, unsigned lanes);

/* For a `begin` function: answers as `then` does, which runs once these lanes are flushed. */
ucs_status_t ucp_rma_flush_lanes(ucp_request_t *request, unsigned lanes, ucp_request_begin_t then);

/* ---- assist.c ---- */

/* As uct_lane_start() with no `done`, for a part of the request's access. The target may help. */
ucs_status_t ucp_rma_start_assisted(ucp_request_t *request, uct_lane_t *lane, uct_access_t *access);

void ucp_rma_on_assist(void *owner, const uct_arrival_t *arrival);

/* ---- message.c ---- */

/* A `begin` function for an access. */
ucs_status_t ucp_rma_post_message(ucp_request_t *request);

/* Posts a message whose header has its id at `offset`. The request then awaits the reply. */
ucs_status_t ucp_rma_request_reply(ucp_request_t *request, size_t offset);

void ucp_rma_on_reply(void *owner, const uct_arrival_t *arrival);
void ucp_rma_on_refused(void *owner, const uct_arrival_t *arrival);

/* ---- failure.c ---- */

/* Logs that an access has failed, and returns `status`. */
ucs_status_t ucp_rma_report(const ucp_peer_t *peer, uint64_t address, size_t length,
                            ucs_status_t status);

/* The failed access is not known: fails the next flush of each endpoint with one unconfirmed. */
void ucp_rma_blame(ucp_peer_t *peer, ucs_status_t status);

/* Takes the failure that a flush of this endpoint has to report. Accepts NULL. */
ucs_status_t ucp_rma_take_failure(ucp_ep_t *ep);

/* The same for all of a worker's endpoints, as the end of a group. */
ucs_status_t ucp_rma_take_failures(ucp_request_t *group, ucs_status_t first);

/* ---- transfer.c and list.c; the worker is locked ---- */

/* A put or a get of any datatype but a list. */
ucs_status_ptr_t ucp_rma_transfer(ucp_ep_t *ep, ucp_access_t access, void *buffer, size_t count,
                                  uint64_t address, const ucp_rkey_t *rkey,
                                  const ucp_request_param_t *param);
ucs_status_ptr_t ucp_rma_transfer_list(ucp_ep_t *ep, ucp_access_t access, const void *buffer,
                                       size_t count, const ucp_request_param_t *param);

/* ---- flush.c ---- */

/* Asks for the confirmation that lifts a fence, unless one is on its way. */
void ucp_rma_probe(ucp_peer_t *peer);

/* ---- group.c ---- */

/* NULL if there is no memory. `*part_param` is for starting its parts. */
ucp_request_t *ucp_rma_group_open(ucp_worker_t *worker, const ucp_request_param_t *param,
                                  ucp_request_param_t *part_param);

/* Takes over what the start of a part has returned. */
void ucp_rma_group_add(ucp_request_t *group, ucs_status_ptr_t part);

/* Returns what the public call returns. */
ucs_status_ptr_t ucp_rma_group_close(ucp_request_t *group, const ucp_request_param_t *param);

/* Lets an unfinished request go back to its pool by itself. Its callback still runs. */
static inline void ucp_rma_let_go(void *handle)
{
    ucp_request_of(handle)->flags |= UCP_REQUEST_RELEASED;
}

#endif
