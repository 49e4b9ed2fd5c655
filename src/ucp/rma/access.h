/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What put, get, atomics and flush share at the initiator.
 *
 * Unless an adapter takes it (keyed.h), an access is direct, and complete when its call returns, or
 * else it is a message. Messages keep their order, so a fence has only two things to prevent:
 *   - A direct access overtaking an earlier message. Until a reply confirms what lay before the
 *     fence, accesses are diverted: they go as messages too.
 *   - A get's reply being read from memory after a later access. The target is told; see wire.h.
 */
#ifndef UCP_RMA_ACCESS_H
#define UCP_RMA_ACCESS_H

#include <ucp/core/request.h>
#include <ucp/rma/rkey.h>
#include <ucp/rma/wire.h>

BEGIN_C_DECLS

static inline bool ucp_rma_is_fenced(const ucp_peer_t *peer)
{
    return peer->rma.fenced > peer->rma.confirmed;
}

static inline bool ucp_rma_may_go_direct(const ucp_ep_t *ep)
{
    return ep->status == UCS_OK && ep->ready != NULL && !ucp_rma_is_fenced(ep->ready);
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
    *local_p = UCS_PTR_BYTE_OFFSET(rkey->local, offset);
    return ucs_likely(offset < limit && length <= limit - offset && ucp_rma_may_go_direct(ep));
}

/* ---- route.c ---- */

/* How an access reaches its memory. */
typedef enum {
    UCP_ROUTE_MAPPED,
    UCP_ROUTE_OWN, /* the region is this worker's */
    UCP_ROUTE_LANE,
    UCP_ROUTE_KEYED, /* by an adapter, after the call has returned; see keyed.h */
    UCP_ROUTE_MESSAGE
} ucp_route_kind_t;

typedef struct {
    ucp_route_kind_t kind;
    bool diverted;
    uint8_t tl; /* these three are a lane's */
    uct_ep_h lane;
    uct_rkey_t lane_key;
    uct_chan_t *chan; /* these two, and the key, are an adapter's */
    bool readable;
} ucp_route_t;

/* Checks what the initiator can know of an access, and sets the span's token. Logs its errors. */
ucs_status_t ucp_rma_check(const ucp_ep_t *ep, const ucp_rkey_t *rkey, ucp_access_t access,
                           ucp_span_t *span);

ucp_route_t ucp_rma_route(ucp_ep_t *ep, const ucp_rkey_t *rkey, ucp_access_t access, size_t length);

/* ---- access.c: as a message ---- */

/*
 * Starts a request whose message is filled in, as ucp_request_start() does. `begin` posts it
 * between ucp_rma_number() and ucp_rma_posted().
 */
ucs_status_ptr_t ucp_rma_start(ucp_request_t *request, ucp_ep_t *ep, const ucp_route_t *route,
                               ucp_request_begin_t begin, void *staging,
                               const ucp_request_param_t *param);

void ucp_rma_number(ucp_request_t *request, ucp_access_t access);

/* Returns `status`. */
ucs_status_t ucp_rma_posted(ucp_request_t *request, ucs_status_t status);

/* Posts a message whose header has its id at `offset`. The request then awaits the reply. */
ucs_status_t ucp_rma_ask(ucp_request_t *request, size_t offset);

/* Stores the result of an atomic, of 4 or 8 bytes. */
static inline ucs_status_t ucp_rma_give_word(ucp_data_t *data, const void *word)
{
    if (ucp_data_is_contig(data)) {
        ucp_rma_copy(data->buffer, word, ucs_min(data->length, sizeof(uint64_t)));
    } else {
        ucp_data_unpack(data, word, ucs_min(data->length, sizeof(uint64_t)));
    }
    return ucp_data_settle(data);
}

/* An atomic that was reported complete has left. */
static inline void ucp_rma_leave_backlog(ucp_request_t *request)
{
    ucp_rma_peer_t *rma = &request->peer->rma;

    rma->backlog--;
    rma->backlog_mark = ucs_min(rma->backlog_mark, rma->backlog);
}

/* An access may wait for a system call that it can share, if the caller says that more follow. */
static inline uint8_t ucp_rma_msg_flags(const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FLAG_MULTI_SEND ? UCT_MSG_MAY_WAIT : 0;
}

/* ---- failure.c ---- */

/* Logs that an access has failed, and returns `status`. */
ucs_status_t ucp_rma_report(const ucp_peer_t *peer, uint64_t address, size_t length,
                            ucs_status_t status);

/* Fails the next flush if the request has been let go, as that of an _nbi call is. */
void ucp_rma_fail_unwatched(const ucp_request_t *request, ucs_status_t status);

/* The failed access is not known: fails the next flush of each endpoint with one unconfirmed. */
void ucp_rma_blame(ucp_peer_t *peer, ucs_status_t status);

/* Takes the failure that a flush of this endpoint has to report. Accepts NULL. */
ucs_status_t ucp_rma_take_failure(ucp_ep_t *ep);

/* The same, for all of a worker's endpoints. */
ucs_status_t ucp_rma_take_failures(ucp_worker_t *worker);

/* ---- transfer.c and list.c; the worker is locked ---- */

/* Packs all that is left of the data, to its own offset from `dest`. */
ucs_status_t ucp_rma_pack_all(ucp_data_t *data, char *dest);

/* A put or a get of any datatype but a list. */
ucs_status_ptr_t ucp_rma_transfer(ucp_ep_t *ep, ucp_access_t access, void *buffer, size_t count,
                                  uint64_t address, const ucp_rkey_t *rkey,
                                  const ucp_request_param_t *param);

ucs_status_ptr_t ucp_rma_transfer_list(ucp_ep_t *ep, ucp_access_t access, const void *buffer,
                                       size_t count, const ucp_request_param_t *param);

/* Returns the status of a list whose parts have ended with `status`. */
ucs_status_t ucp_rma_end_list(ucp_request_t *group, ucs_status_t status);

/* ---- flush.c ---- */

void ucp_rma_fence_peer(ucp_peer_t *peer);

/* Asks for the confirmation that lifts a fence, unless one is on its way. */
void ucp_rma_probe(ucp_peer_t *peer);

/* ---- group.c: a request that is made of others, and ends with the first error among them ---- */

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

END_C_DECLS

#endif
