/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Starting accesses, in the order that fences ask for. No call waits for that.
 *
 * Messages keep their order, and so does each lane once it is told of the fence. Three cases
 * remain:
 *   - Messages lie before the fence. Until a reply confirms them, later accesses are diverted: they
 *     go as messages too.
 *   - A get's reply could be read from memory after a later message. The target is told (wire.h).
 *   - A lane has accesses from before the fence, and the next takes another route. That access
 *     flushes the lane first. Until it has started, all later ones, with their fences and flushes,
 *     wait in the peer's queue. A put that goes in fragments blocks the queue too.
 */
#include <ucp/rma/access.h>

#include <ucp/wireup/wireup.h>

#include <ucs/log/log.h>

#include <assert.h>

_Static_assert(sizeof(ucp_rma_op_t) <= UCP_REQUEST_STATE_MAX, "a request holds its access");

ucs_status_t ucp_rma_check(const ucp_ep_t *ep, const ucp_rkey_t *rkey, ucp_access_t access,
                           ucp_span_t *span)
{
    static const char *const calls[] = {"a put", "a get", "an atomic", "an atomic"};
    uint64_t features =
        access >= UCP_ACCESS_ATOMIC ? UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 : UCP_FEATURE_RMA;

    ucs_status_t status = ucp_context_require(ep->worker->context, features, calls[access]);
    if (status != UCS_OK || span->length == 0) {
        return status;
    }
    if (rkey == NULL) {
        ucs_error("%s needs a remote key", calls[access]);
        return UCS_ERR_INVALID_PARAM;
    }
    if (!ucs_range_fits(span->address - rkey->address, span->length, rkey->length)) {
        return ucp_rma_report(ep->peer, span->address, span->length, UCS_ERR_INVALID_ADDR);
    }
    if (span->needs & ~rkey->prot) {
        return ucp_rma_report(ep->peer, span->address, span->length, UCS_ERR_REJECTED);
    }
    span->token = rkey->token;
    return UCS_OK;
}

/* ---- Fences ---- */

void ucp_rma_note_use(ucp_peer_t *peer)
{
    if (ucs_list_is_empty(&ucp_rma_peer(peer)->link)) {
        ucs_list_append(&ucp_rma_worker(peer->worker)->unfenced, &ucp_rma_peer(peer)->link);
    }
    ucp_peer_mark_busy(peer);
}

void ucp_rma_update_fenced(ucp_peer_t *peer)
{
    const ucp_rma_peer_t *rma = ucp_rma_peer(peer);

    assert(rma->confirmed <= rma->issued && rma->fenced <= rma->issued);
    peer->fenced = rma->queueing || rma->fenced_lanes != 0 || rma->fenced > rma->confirmed;
}

void ucp_rma_apply_fence(ucp_peer_t *peer)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(peer);

    rma->fenced = rma->issued;
    rma->owes_fence = rma->last_get > rma->confirmed;
    rma->fenced_lanes = (uint8_t)ucp_rma_busy_lanes(peer, rma->used_lanes);
    for (unsigned lanes = rma->fenced_lanes; lanes != 0; lanes &= lanes - 1) {
        uct_lane_t *lane = peer->lanes[__builtin_ctz(lanes)];
        if (lane->ops->fence != NULL) {
            lane->ops->fence(lane);
        }
    }
    ucp_rma_update_fenced(peer);
}

ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    ucp_worker_lock(worker);
    ucs_list_for_each_safe (link, &ucp_rma_worker(worker)->unfenced) {
        ucp_rma_peer_t *rma = ucs_container_of(link, ucp_rma_peer_t, link);

        ucs_list_unlink(link);
        if (rma->queueing) {
            rma->fences++;
        } else {
            ucp_rma_apply_fence(rma->peer);
        }
    }
    ucp_worker_unlock(worker);

    /* Loads and stores are done, but a store may still be overtaken by a later load. */
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    return UCS_OK;
}

static void order_take_messages(ucp_request_t *request)
{
    ucp_rma_op(request)->route.proto = UCP_PROTO_RMA_MESSAGE;
}

/* Makes the access a message if a fence needs that. False if lanes need a flush first. */
static bool order_admit(ucp_request_t *request)
{
    ucp_peer_t *peer = request->peer;
    ucp_rma_peer_t *rma = ucp_rma_peer(peer);
    ucp_rma_op_t *op = ucp_rma_op(request);

    if (ucs_likely(!peer->fenced)) {
        return true;
    }
    if (op->route.proto != UCP_PROTO_RMA_MESSAGE && rma->fenced > rma->confirmed) {
        order_take_messages(request);
        op->diverted = true;
    }
    /* Programs count on an endpoint's atomics keeping their order, even with no fence. */
    unsigned before = op->diverted && ucp_rma_op_is_atomic(op) && !op->drained ? rma->used_lanes
                                                                               : rma->fenced_lanes;
    unsigned own = op->route.proto == UCP_PROTO_RMA_LANE ? UCS_BIT(op->route.tl) : 0;

    rma->fenced_lanes = (uint8_t)ucp_rma_busy_lanes(peer, before);
    ucp_rma_update_fenced(peer);
    return (rma->fenced_lanes & ~own) == 0;
}

/* ---- The queue ---- */

void ucp_rma_block_queue(ucp_request_t *request)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(request->peer);

    assert(rma->head == NULL);
    rma->head = request;
    rma->queueing = request->peer->fenced = true;
    ucp_rma_note_use(request->peer);
}

void ucp_rma_unblock_queue(ucp_request_t *request)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(request->peer);

    if (rma->head == request) {
        rma->head = NULL;
        uct_task_schedule(request->worker->uct, &rma->task);
    }
    if (ucp_rma_op(request)->pauses_ep && request->ep != NULL) {
        ucp_rma_op(request)->pauses_ep = false;
        ucp_ep_resume(request->ep);
    }
}

ucs_status_t ucp_rma_in_turn(ucp_request_t *request, ucp_request_begin_t begin)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(request->peer);

    if (ucs_likely(!rma->queueing)) {
        return begin(request);
    }
    request->send.begin = begin;
    ucp_rma_op(request)->fences = rma->fences;
    ucs_list_append(&rma->queue, &ucp_rma_op(request)->link);
    ucp_rma_note_use(request->peer);
    return UCS_INPROGRESS;
}

static void order_apply_fences(ucp_rma_peer_t *rma, uint64_t fences)
{
    if (rma->applied_fences != fences) {
        rma->applied_fences = fences;
        ucp_rma_apply_fence(rma->peer);
    }
}

unsigned ucp_rma_run_queue(uct_task_t *task)
{
    ucp_rma_peer_t *rma = ucs_container_of(task, ucp_rma_peer_t, task);

    while (rma->head == NULL && !ucs_list_is_empty(&rma->queue)) {
        ucp_rma_op_t *op = ucs_list_first(&rma->queue, ucp_rma_op_t, link);
        ucp_request_t *request = ucp_request_of_state(op);

        ucs_list_unlink(&op->link);
        order_apply_fences(rma, op->fences);
        /* The barrier of the fence or flush call ran before the queued loads and stores did. */
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        ucs_status_t status = request->send.begin(request);
        if (status != UCS_INPROGRESS) {
            ucp_request_abort(request, status); /* whose callback runs later, outside this loop */
        }
    }
    if (rma->head == NULL) {
        rma->queueing = false;
        order_apply_fences(rma, rma->fences);
        ucp_rma_update_fenced(rma->peer);
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
    }
    /* A flush would find nothing to wait for now, so the accesses that have ended complete. */
    return rma->peer->worker->muted ? 1 : 1 + ucp_requests_finish(rma->peer->worker);
}

/* ---- An access ---- */

static void order_release_key(ucp_request_t *request)
{
    ucp_rma_op_t *op = ucp_rma_op(request);

    ucp_zcopy_free(&op->zcopy);
    if (op->holds_key) {
        op->holds_key = false;
        ucp_rma_peer(request->peer)->deferred--;
        ucp_rkey_destroy((ucp_rkey_h)op->rkey);
    }
}

void ucp_rma_release(ucp_request_t *request)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(request->peer);
    ucp_rma_op_t *op = ucp_rma_op(request);

    ucs_list_unlink(&op->link);
    order_release_key(request);
    ucp_rma_unblock_queue(request);
    if (op->in_backlog) {
        assert(rma->backlog > 0);
        op->in_backlog = false;
        rma->backlog--;
        rma->backlog_mark = ucs_min(rma->backlog_mark, rma->backlog);
    }
}

void ucp_rma_finish(ucp_request_t *request, ucs_status_t status)
{
    if (status != UCS_INPROGRESS) {
        ucp_rma_release(request);
        if (status != UCS_OK) {
            ucp_request_keep_failure(request, status);
        }
        ucp_request_finish(request, status);
    }
}

void ucp_rma_op_init(ucp_request_t *request)
{
    *ucp_rma_op(request) = (ucp_rma_op_t){0};
    ucs_list_init(&ucp_rma_op(request)->link);
    request->stop = ucp_rma_release;
}

static ucs_status_t order_issue(ucp_request_t *request);

/* Other traffic may keep the lanes busy, so they count as drained once their flush has ended. */
static ucs_status_t order_issue_after_flush(ucp_request_t *request)
{
    ucp_rma_op_t *op = ucp_rma_op(request);

    ucp_rma_peer(request->peer)->fenced_lanes = 0;
    ucp_rma_unblock_queue(request);
    op->drained = true;
    return order_issue(request);
}

static ucs_status_t order_issue_after_connect(ucp_request_t *request)
{
    ucp_rma_unblock_queue(request);
    return order_issue(request);
}

/* Accesses wait while their lane connects, so that all can still go as messages, in order. */
static bool order_awaits_lane(ucp_request_t *request)
{
    const ucp_route_t *route = &ucp_rma_op(request)->route;
    uct_lane_t *lane;

    return route->proto == UCP_PROTO_RMA_LANE &&
           request->worker->tls[route->tl].component->tl.lane_ops->connect != NULL &&
           (lane = ucp_peer_lane(request->peer, route->tl)) != NULL &&
           uct_lane_connect(lane) == UCS_INPROGRESS;
}

static ucs_status_t order_issue(ucp_request_t *request)
{
    ucp_rma_op_t *op = ucp_rma_op(request);

    if (!order_admit(request)) {
        ucp_rma_block_queue(request);
        return ucp_rma_flush_lanes(request, ucp_rma_peer(request->peer)->fenced_lanes,
                                   order_issue_after_flush);
    }
    if (op->route.proto == UCP_PROTO_RMA_MESSAGE) {
        order_release_key(request);
        return ucp_rma_post_message(request);
    }

    if (order_awaits_lane(request)) {
        ucp_rma_block_queue(request);
        return ucp_rma_flush_lanes(request, UCS_BIT(op->route.tl), order_issue_after_connect);
    }

    ucs_status_t status = op->tried ? UCS_ERR_NO_RESOURCE : ucp_rma_try_inline(request);
    if (status == UCS_ERR_NO_RESOURCE) {
        status = ucp_rma_post_on_lane(request);
    }
    if (status != UCS_ERR_NO_RESOURCE) {
        return status;
    }
    order_take_messages(request);
    return order_issue(request);
}

/* The key is held, since the application may destroy it as soon as the call has returned. */
static ucs_status_t order_begin(ucp_request_t *request)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(request->peer);
    ucp_rma_op_t *op = ucp_rma_op(request);

    request->stop = ucp_rma_release;
    op->in_backlog = ucp_rma_op_is_atomic(op) && request->data.length == 0;
    rma->backlog += op->in_backlog;
    if (op->route.proto != UCP_PROTO_RMA_MESSAGE) {
        ucp_rkey_hold(op->rkey);
        op->holds_key = true;
        rma->deferred++;
    }

    ucs_status_t status = ucp_rma_in_turn(request, order_issue);
    if (status != UCS_INPROGRESS) {
        ucp_rma_release(request);
    }
    return status;
}

/* UCS_INPROGRESS: it needs a request that is under way. */
static ucs_status_t order_try(ucp_request_t *request, ucp_ep_t *ep)
{
    ucp_peer_t *peer = request->peer = ep->ready;
    ucp_rma_op_t *op = ucp_rma_op(request);
    bool admitted = true;

    if (peer != NULL && ep->status == UCS_OK && ucp_peer_status(peer) == UCS_OK) {
        op->route = ucp_rkey_route(op->rkey, peer, (ucp_access_t)op->access);
        op->has_lane = op->route.proto != UCP_PROTO_RMA_MESSAGE ||
                       peer->plan->routes[0].of[op->access].proto != UCP_PROTO_RMA_MESSAGE;
        admitted = !ucp_rma_peer(peer)->queueing && order_admit(request);
    }
    if (admitted && op->route.proto != UCP_PROTO_RMA_MESSAGE) {
        ucs_status_t status = ucp_rma_try_inline(request);
        if (status != UCS_ERR_NO_RESOURCE) {
            return status;
        }
        op->tried = true;
        /* A caller that only ever tries again would otherwise never get the lane connected. */
        if (op->now) {
            order_awaits_lane(request);
        }
    }

    /* Of all that is left, only a put as a message can end within its call. */
    bool may_end =
        admitted && op->access == UCP_ACCESS_PUT && op->route.proto == UCP_PROTO_RMA_MESSAGE;
    return op->now && !may_end && ep->status == UCS_OK ? UCS_ERR_NO_RESOURCE : UCS_INPROGRESS;
}

ucs_status_ptr_t ucp_rma_submit(ucp_request_t *request, ucp_ep_t *ep, const ucp_rkey_t *rkey,
                                ucp_access_t access, ucp_span_t span,
                                const ucp_request_param_t *param)
{
    static const uint8_t ids[] = {UCP_MSG_PUT, UCP_MSG_GET, UCP_MSG_ATOMIC, UCP_MSG_ATOMIC};
    uint32_t mask = param->op_attr_mask;
    ucp_rma_op_t *op = ucp_rma_op(request);
    ucs_status_t status = ucp_rma_check(ep, rkey, access, &span);

    if (status != UCS_OK || span.length == 0) {
        return ucp_request_ended_in_call(request, status != UCS_OK ? status : ep->status, param);
    }

    if (ucs_unlikely(ep->ready == NULL)) {
        ucp_ep_wake(ep);
    }
    *op = (ucp_rma_op_t){.span = span,
                         .rkey = rkey,
                         .local = mask & UCP_OP_ATTR_FIELD_MEMH ? param->memh : NULL,
                         .route.proto = UCP_PROTO_RMA_MESSAGE,
                         .access = (uint8_t)access,
                         .now = mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL,
                         .held = ep->ready == NULL};
    ucs_list_init(&op->link);
    request->flags |= UCP_REQUEST_FLUSHED;
    /* If the caller says that more follow, a message may wait to share their system call. */
    ucp_request_set_msg(request, ids[access], 0,
                        (mask & UCP_OP_ATTR_FLAG_MULTI_SEND) && !op->now ? UCT_MSG_MAY_WAIT : 0);

    status = order_try(request, ep);
    return status == UCS_INPROGRESS ? ucp_request_start(request, ep, order_begin, param)
                                    : ucp_request_ended_in_call(request, status, param);
}
