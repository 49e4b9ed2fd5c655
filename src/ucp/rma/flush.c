/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Flush. It takes its turn in the peer's queue, and flushes the lanes. Then it asks the peer for a
 * reply if some message is an unconfirmed access, or else waits for a marker to leave behind the
 * messages that are queued.
 */
#include <ucp/rma/access.h>
#include <ucp/rma/polling.h>

/* Loads and stores are done, but a store may still be overtaken by a later load. */
static inline void flush_order_memory(void)
{
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

/* With no endpoint, a flush covers the whole peer. An endpoint may have come from another peer. */
static bool flush_needs_reply(const ucp_peer_t *peer, const ucp_ep_t *ep)
{
    const ucp_rma_peer_t *rma = ucp_rma_peer(peer);

    return rma->issued > rma->confirmed && (ep == NULL || ucp_rma_ep(ep)->issued > rma->confirmed);
}

static bool flush_has_messages(const ucp_peer_t *peer, const ucp_ep_t *ep)
{
    return flush_needs_reply(peer, ep) || ucp_peer_has_backlog(peer);
}

static bool flush_has_work(const ucp_peer_t *peer, const ucp_ep_t *ep)
{
    const ucp_rma_peer_t *rma = ucp_rma_peer(peer);

    return flush_has_messages(peer, ep) || rma->queueing ||
           (rma->used_lanes != 0 && ucp_rma_busy_lanes(peer, rma->used_lanes) != 0);
}

/* Of a dormant peer's endpoints, only the reply endpoint can have been used. */
static bool flush_must_reclaim(const ucp_ep_t *ep)
{
    return ucp_ep_is_dormant(ep) && ep == ep->peer->reply_ep && flush_has_work(ep->peer, ep);
}

/* For an endpoint that is not ready. */
static bool flush_finds_unused(const ucp_ep_t *ep)
{
    return ucp_ep_is_deferred(ep) || (ucp_ep_is_dormant(ep) && !flush_must_reclaim(ep));
}

static void flush_marker_sent(ucp_request_t *request)
{
    ucp_request_finish(request, ucp_rma_take_failure(request->ep));
}

static ucs_status_t flush_begin_messages(ucp_request_t *request)
{
    ucp_peer_t *peer = request->peer;

    if (flush_needs_reply(peer, request->ep)) {
        ucp_rma_op(request)->number = ucp_rma_peer(peer)->probed = ucp_rma_peer(peer)->issued;
        ucp_request_set_msg(request, UCP_MSG_FLUSH, sizeof(uint64_t), 0);
        return ucp_rma_request_reply(request, 0);
    }

    ucp_request_set_msg(request, UCP_MSG_MARKER, 0, 0);
    return flush_has_messages(peer, request->ep) &&
                   ucp_request_post(request, flush_marker_sent) == UCS_INPROGRESS
               ? UCS_INPROGRESS
               : ucp_rma_take_failure(request->ep);
}

static ucs_status_t flush_begin_lanes(ucp_request_t *request)
{
    return ucp_rma_flush_lanes(request, ucp_rma_peer(request->peer)->used_lanes,
                               flush_begin_messages);
}

static ucs_status_t flush_begin(ucp_request_t *request)
{
    ucp_rma_op_init(request);
    return ucp_rma_in_turn(request, flush_begin_lanes);
}

static ucs_status_t flush_begin_probe(ucp_request_t *request)
{
    ucp_rma_op_init(request);
    return flush_begin_messages(request);
}

static ucs_status_t flush_begin_backlog(ucp_request_t *request)
{
    const ucp_rma_peer_t *rma = ucp_rma_peer(request->peer);

    return ucp_rma_flush_lanes(request, rma->deferred > 0 ? rma->used_lanes : 0,
                               ucp_rma_op(request)->then);
}

ucs_status_t ucp_rma_after_backlog(ucp_request_t *request, ucp_request_begin_t then)
{
    ucp_rma_op_init(request);
    ucp_rma_op(request)->then = then;
    return ucp_rma_in_turn(request, flush_begin_backlog);
}

static ucs_status_ptr_t flush_peer(ucp_peer_t *peer, ucp_request_begin_t begin,
                                   const ucp_request_param_t *param)
{
    ucp_request_t *request = ucp_request_get_empty(peer->worker, param);
    if (request == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }

    ucp_request_track(request, peer);
    ucs_status_t status = begin(request);
    if (status == UCS_INPROGRESS) {
        return ucp_request_handle(request);
    }
    ucp_request_untrack(request);
    return ucp_request_ended_in_call(request, status, param);
}

void ucp_rma_probe(ucp_peer_t *peer)
{
    if (ucp_rma_peer(peer)->probed <= ucp_rma_peer(peer)->confirmed) {
        ucp_rma_peer(peer)->probed = ucp_rma_peer(peer)->issued;
        ucs_status_ptr_t probe = flush_peer(peer, flush_begin_probe, &(ucp_request_param_t){0});
        if (UCS_PTR_IS_PTR(probe)) {
            ucp_rma_let_go(probe);
        }
    }
}

static ucs_status_ptr_t flush_ep(ucp_ep_t *ep, const ucp_request_param_t *param)
{
    ucp_peer_t *peer = ep->peer;
    bool healthy = ep->status == UCS_OK && (peer == NULL || ucp_peer_status(peer) == UCS_OK);
    bool idle =
        healthy && (ep->ready != NULL ? !flush_has_work(ep->ready, ep) : flush_finds_unused(ep));

    if (idle &&
        !(param->op_attr_mask & (UCP_OP_ATTR_FLAG_NO_IMM_CMPL | UCP_OP_ATTR_FIELD_REQUEST))) {
        return UCS_STATUS_PTR(ucp_rma_take_failure(ep));
    }

    ucp_request_t *request = ucp_request_get_empty(ep->worker, param);
    if (request == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    if (idle) {
        return ucp_request_ended_in_call(request, ucp_rma_take_failure(ep), param);
    }
    if (healthy && (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
        return ucp_request_ended_in_call(request, UCS_ERR_NO_RESOURCE, param);
    }
    return ucp_request_start(request, ep, flush_begin, param);
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucp_worker_t *worker = ep->worker;

    flush_order_memory();
    ucp_worker_lock(worker);
    ucs_status_ptr_t result = ucp_poll_end_flush(worker, flush_ep(ep, param), param);
    ucp_worker_unlock(worker);
    return result;
}

/*
 * Once its endpoints have closed, a peer may never make progress again. It then holds a flush up
 * only for the sake of gets and fetching atomics, whose buffers are still in use.
 */
static bool flush_awaits_peer(ucp_peer_t *peer)
{
    if (peer->dormant || !flush_has_work(peer, NULL)) {
        return false;
    }
    if (!ucs_list_is_empty(&peer->eps) || ucp_rma_has_backlog(peer)) {
        return true;
    }

    ucs_list_for_each (link, &peer->requests) {
        const ucp_request_t *request = ucs_container_of(link, ucp_request_t, link);
        if (request->awaits == UCP_AWAIT_RMA_REPLY && request->send.msg.id != UCP_MSG_FLUSH) {
            return true;
        }
    }
    return false;
}

static bool flush_awaits_ep(const ucp_ep_t *ep)
{
    return ucp_ep_is_paused(ep) || (ep->peer == NULL && !ucs_list_is_empty(&ep->held)) ||
           (ep->status == UCS_OK && flush_must_reclaim(ep));
}

static bool flush_worker_is_idle(ucp_worker_t *worker)
{
    if (ucs_unlikely(worker->has_held)) {
        ucs_list_for_each (link, &worker->eps) {
            if (flush_awaits_ep(ucs_container_of(link, ucp_ep_t, worker_link))) {
                return false;
            }
        }
        worker->has_held = false;
    }

    ucs_list_for_each_safe (link, &worker->busy_peers) {
        if (flush_awaits_peer(ucs_container_of(link, ucp_peer_t, busy_link))) {
            return false;
        }
        ucs_list_unlink(link);
    }
    return true;
}

static void flush_start_parts(ucp_request_t *group, const ucp_request_param_t *part_param)
{
    ucp_worker_t *worker = group->worker;

    ucs_list_for_each (link, &worker->busy_peers) {
        ucp_peer_t *peer = ucs_container_of(link, ucp_peer_t, busy_link);
        if (flush_awaits_peer(peer)) {
            ucp_rma_group_add(group, flush_peer(peer, flush_begin, part_param));
        }
    }
    if (worker->has_held) {
        ucs_list_for_each (link, &worker->eps) {
            ucp_ep_t *ep = ucs_container_of(link, ucp_ep_t, worker_link);
            if (flush_awaits_ep(ep)) {
                ucp_rma_group_add(group, flush_ep(ep, part_param));
            }
        }
    }
}

static ucs_status_ptr_t flush_worker(ucp_worker_t *worker, const ucp_request_param_t *param)
{
    bool idle = flush_worker_is_idle(worker);
    ucp_request_param_t part_param;

    ucp_request_t *group = ucp_rma_group_open(worker, param, &part_param);
    if (group == NULL) {
        return UCS_STATUS_PTR(UCS_ERR_NO_MEMORY);
    }
    if (!idle && (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
        return ucp_request_ended_in_call(group, UCS_ERR_NO_RESOURCE, param);
    }

    ucp_rma_group(group)->end = ucp_rma_take_failures;
    if (!idle) {
        flush_start_parts(group, &part_param);
    }
    return ucp_rma_group_close(group, param);
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param)
{
    flush_order_memory();
    ucp_worker_lock(worker);
    ucs_status_ptr_t result = ucp_poll_end_flush(worker, flush_worker(worker, param), param);
    ucp_worker_unlock(worker);
    return result;
}
