/* SPDX-License-Identifier: BSD-3-Clause */

/* Creating endpoints, pairing them, and failing them. */
#include <ucp/cm/cm.h>
#include <ucp/core/request.h>
#include <ucp/rma/rma.h>
#include <ucp/stream/stream.h>

#include <ucs/log/log.h>

#include <stdlib.h>

/* A peer may write on this many endpoints that the application has yet to create. */
enum {
    EP_MAX_AHEAD = 1 << 16
};

static void ep_forget_key(ucp_ep_t *ep)
{
    ucs_hash_remove(&ep->worker->eps_by_key, &ep->key, NULL);
}

/* The handler may close the endpoint, so the requests' callbacks come first and it comes last. */
static unsigned ep_run_task(uct_task_t *task)
{
    ucp_ep_t *ep = ucs_container_of(task, ucp_ep_t, error_task);

    bool aborted = ep->status != UCS_OK && ucp_ep_abort_requests(ep, ep->status);

    /* One round is enough for those that had already ended; other requests may never run out. */
    ep->draining = aborted || (!ep->draining && !ucs_list_is_empty(&ep->worker->finished));
    if (ep->draining) {
        ucp_worker_t *worker = ep->worker;
        uct_task_schedule(worker->uct, task);
        return ucp_requests_finish(worker);
    }

    if (ep->closing || (ep->unclaimed && !ucp_stream_ep_has_data(ep))) {
        ucp_ep_free(ep);
    } else if (ep->err_handler.cb != NULL && !ep->worker->destroying) {
        ep->err_handler.cb(ep->err_handler.arg, ep, ep->status);
    }
    return 1;
}

static ucs_status_t ep_check_params(const ucp_ep_params_t *params)
{
    if (!(params->field_mask & UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE) ||
        params->err_mode == UCP_ERR_HANDLING_MODE_NONE ||
        params->err_mode == UCP_ERR_HANDLING_MODE_PEER) {
        return UCS_OK;
    }
    if (params->err_mode == UCP_ERR_HANDLING_MODE_FAILOVER) {
        ucs_error("UCP_ERR_HANDLING_MODE_FAILOVER is not offered; use UCP_ERR_HANDLING_MODE_PEER");
        return UCS_ERR_UNSUPPORTED;
    }
    ucs_error("%d is no error handling mode", (int)params->err_mode);
    return UCS_ERR_INVALID_PARAM;
}

static void ep_apply_params(ucp_ep_t *ep, const ucp_ep_params_t *params)
{
    uint64_t mask = params->field_mask;

    if (mask & UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE) {
        ep->err_mode = params->err_mode;
    }
    if (mask & UCP_EP_PARAM_FIELD_ERR_HANDLER) {
        ep->err_handler = params->err_handler;
    }
    if (mask & UCP_EP_PARAM_FIELD_USER_DATA) {
        ep->user_data = params->user_data;
    }
    if ((mask & UCP_EP_PARAM_FIELD_NAME) && params->name != NULL) {
        snprintf(ep->name, sizeof(ep->name), "%s", params->name);
    }
}

/* Only a connection tells of the peer's death, so one who asks to be told connects unprompted. */
static void ep_watch_peer(ucp_ep_t *ep)
{
    if (ep->peer != NULL && ep->status == UCS_OK && !ep->peer->greeted &&
        ucp_ep_handles_failure(ep)) {
        uct_task_schedule(ep->worker->uct, &ep->peer->greet_task);
    }
}

ucs_status_t ucp_ep_new(ucp_worker_t *worker, const ucp_ep_params_t *params, ucp_ep_t **ep_p)
{
    ucs_status_t status = ep_check_params(params);
    if (status != UCS_OK) {
        return status;
    }

    ucp_ep_t *ep = calloc(1, sizeof(*ep));
    if (ep == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    ep->worker = worker;
    snprintf(ep->name, sizeof(ep->name), "%p", (void *)ep);
    ep_apply_params(ep, params);
    uct_task_init(&ep->error_task, ep_run_task);
    ucs_list_init(&ep->held);
    ucs_list_append(&worker->eps, &ep->worker_link);
    ucp_stream_ep_init(ep);
    *ep_p = ep;
    return UCS_OK;
}

void ucp_ep_set_keys(ucp_ep_t *ep, uint64_t key, uint64_t remote_key)
{
    /* The key's last holder belongs to an earlier connection to the same worker. */
    ucs_hash_node_t *old = ucs_hash_insert(&ep->worker->eps_by_key, &ep->key, key);
    if (old != NULL && old != &ep->key) {
        ucs_hash_remove(&ep->worker->eps_by_key, old, &ep->key);
    }
    ep->remote_key = remote_key;
}

void ucp_ep_attach(ucp_ep_t *ep, ucp_peer_t *peer)
{
    ep->peer = ucp_peer_hold(peer);
    ep->chan = peer->chan;
    ucs_list_append(&peer->eps, &ep->peer_link);
    if (ep->status == UCS_OK) {
        ucp_ep_resume(ep);
        ep_watch_peer(ep);
    }
}

void ucp_ep_pause(ucp_ep_t *ep)
{
    ep->ready = NULL;
    ep->short_limit = 0;
    ep->worker->has_held = true;
}

void ucp_ep_resume(ucp_ep_t *ep)
{
    ep->ready = ep->peer;
    /* A request may pause the endpoint again. */
    while (ep->ready != NULL && ep->status == UCS_OK && !ucs_list_is_empty(&ep->held)) {
        ucp_request_start_held(ucs_container_of(ucs_list_pop(&ep->held), ucp_request_t, link));
    }
    if (ep->ready != NULL && ep->status == UCS_OK && ep->peer->greeted) {
        ep->short_limit = ep->peer->plan->short_limit;
    }
}

void ucp_ep_fail(ucp_ep_t *ep, ucs_status_t status)
{
    if (ep->status != UCS_OK) {
        return;
    }

    ep->status = status;
    ep->short_limit = 0;
    /* What arrived before the endpoint was created can still be claimed and read. */
    if (!ep->unclaimed) {
        ep_forget_key(ep);
    }
    uct_task_schedule(ep->worker->uct, &ep->error_task);
}

bool ucp_ep_abort_requests(ucp_ep_t *ep, ucs_status_t status)
{
    bool any = !ucs_list_is_empty(&ep->held);

    while (!ucs_list_is_empty(&ep->held)) {
        ucp_request_t *request = ucs_list_first(&ep->held, ucp_request_t, link);
        ucs_list_remove(&request->link);
        free(request->staging);
        ucp_rma_note_abort(request, status);
        ucp_request_complete_later(request, status);
    }
    if (ep->peer != NULL) {
        any |= ucp_peer_abort_requests(ep->peer, ep, status);
    }
    return ucp_stream_ep_abort(ep, status) || any;
}

static void ep_detach(ucp_ep_t *ep)
{
    ucp_peer_t *peer = ep->peer;

    ucs_list_for_each (link, &peer->requests) {
        ucp_request_t *request = ucs_container_of(link, ucp_request_t, link);
        if (request->ep == ep) {
            request->ep = NULL;
        }
    }
    if (peer->reply_ep == ep) {
        peer->reply_ep = NULL;
    }
    ucs_list_remove(&ep->peer_link);
    ucp_peer_release(peer);
}

void ucp_ep_free(ucp_ep_t *ep)
{
    ucp_counters_collect(ep);
    if (ep->cm != NULL) {
        ucp_cm_ep_cleanup(ep);
    }
    ucp_stream_ep_cleanup(ep);
    if (ep->peer != NULL) {
        ep_detach(ep);
    }
    ep_forget_key(ep);
    uct_task_cancel(&ep->error_task);
    ucs_list_remove(&ep->worker_link);
    free(ep);
}

ucp_ep_t *ucp_ep_find(ucp_worker_t *worker, uint64_t key)
{
    ucs_hash_node_t *node = ucs_hash_find(&worker->eps_by_key, key);
    return node != NULL ? ucs_container_of(node, ucp_ep_t, key) : NULL;
}

/* An endpoint that the peer's message calls for. NULL if the peer has been failed instead. */
static ucp_ep_t *ep_new_unasked(ucp_peer_t *peer)
{
    ucp_ep_t *ep;

    if (peer->plan == NULL) {
        ucp_peer_reject(peer, "a message before its address");
        return NULL;
    }
    if (ucp_ep_new(peer->worker, &(ucp_ep_params_t){0}, &ep) != UCS_OK) {
        uctx_chan_fail(peer->chan, UCS_ERR_NO_MEMORY, "no memory for an endpoint");
        return NULL;
    }
    ucp_ep_attach(ep, peer);
    return ep;
}

ucp_ep_t *ucp_ep_find_or_await(ucp_peer_t *peer, uint64_t key)
{
    ucp_ep_t *ep = ucp_ep_find(peer->worker, key);
    uint64_t serial = key - peer->id;
    bool expected = serial - peer->eps_created - 1 < EP_MAX_AHEAD ||
                    (serial != 0 && serial == peer->reserved_serial);

    if (ep == NULL && expected && (ep = ep_new_unasked(peer)) != NULL) {
        ep->unclaimed = true;
        ucp_ep_set_keys(ep, key, 0);
    }
    return ep;
}

ucp_ep_t *ucp_ep_for_reply(ucp_peer_t *peer, uint64_t key)
{
    ucp_ep_t *ep = ucp_ep_find(peer->worker, key);

    if (ep != NULL && !ep->unclaimed && !ep->closing) {
        return ep;
    }
    if (peer->reply_ep == NULL) {
        peer->reply_ep = ep_new_unasked(peer);
    }
    return peer->reply_ep;
}

/* Numbers a new endpoint among those to its peer, and tells its partner's number. */
static uint32_t ep_next_serial(ucp_peer_t *peer, const ucp_ep_params_t *params, uint32_t *partner_p)
{
    bool in_pairs = peer->id == peer->worker->id &&
                    (params->field_mask & UCP_EP_PARAM_FIELD_FLAGS) &&
                    (params->flags & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK);

    if (in_pairs && peer->reserved_serial != 0) {
        uint32_t serial = peer->reserved_serial;
        peer->reserved_serial = 0;
        *partner_p = serial - 1;
        return serial;
    }

    uint32_t serial = ++peer->eps_created;
    *partner_p = in_pairs ? peer->reserved_serial = ++peer->eps_created : serial;
    return serial;
}

static void ep_claim(ucp_ep_t *ep, const ucp_ep_params_t *params)
{
    ep->unclaimed = false;
    ep_apply_params(ep, params);
    ep_watch_peer(ep);
    ucp_stream_ep_claimed(ep);
    if (ep->status != UCS_OK) {
        uct_task_schedule(ep->worker->uct, &ep->error_task);
    }
}

static ucs_status_t ep_create_by_address(ucp_worker_t *worker, const ucp_ep_params_t *params,
                                         ucp_ep_t **ep_p)
{
    ucp_peer_t *peer;
    ucp_ep_t *ep;
    ucs_status_t status = ucp_ep_new(worker, params, &ep);
    if (status != UCS_OK) {
        return status;
    }

    status = ucp_peer_get(worker, params->address, UCP_ADDRESS_MAX, &peer);
    if (status != UCS_OK) {
        ucp_ep_free(ep);
        return status;
    }

    uint32_t partner;
    uint64_t key = peer->id + ep_next_serial(peer, params, &partner);
    ucp_ep_t *early = ucp_ep_find(worker, key);
    if (early != NULL && early->unclaimed) {
        ucp_ep_free(ep);
        ep = early;
        ep_claim(ep, params);
    } else {
        ucp_ep_attach(ep, peer);
    }
    ucp_ep_set_keys(ep, key, worker->id + partner);
    *ep_p = ep;
    return UCS_OK;
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    uint64_t mask = params->field_mask;
    ucs_status_t status = UCS_ERR_INVALID_PARAM;

    ucp_worker_lock(worker);
    if (mask & (UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_CONN_REQUEST)) {
        status = ucp_cm_ep_create(worker, params, ep_p);
    } else if (mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS) {
        status = ep_create_by_address(worker, params, ep_p);
    } else {
        ucs_error("ucp_ep_create needs a worker address, a socket address or a connection request");
    }
    ucp_worker_unlock(worker);
    return status;
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    uint64_t mask = params->field_mask;

    if ((mask & (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                 UCP_EP_PARAM_FIELD_CONN_REQUEST)) ||
        ((mask & UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE) && params->err_mode != ep->err_mode)) {
        ucs_error("ucp_ep_modify_nb cannot change an endpoint's peer or error handling mode");
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    }

    ucp_worker_lock(ep->worker);
    ep_apply_params(ep, params);
    ep_watch_peer(ep);
    ucp_worker_unlock(ep->worker);
    return NULL;
}
