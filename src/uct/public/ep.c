/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Endpoints that send active messages.
 *
 * All endpoints to a peer share the channel to it. What has to wait, a pending request for room or
 * a flush for the channel's queue, puts the endpoint on the interface's list, which a poller
 * serves. Any of the program's callbacks may destroy any endpoint.
 */
#include <uct/public/public.h>

#include <ucs/log/log.h>

#include <stdlib.h>
#include <string.h>

enum {
    EP_PENDING_BATCH = 64
};

/* A channel wakes a sleeping worker when its queue moves, but not when it only has room again. */
static const double ep_wakeup_seconds = 1e-3;

typedef struct {
    ucs_list_t link;
    uct_completion_t *comp;
    uint64_t queued; /* the number of the message that it waits for */
} ep_flush_t;

_Static_assert(sizeof(ucs_list_t) <= UCT_PENDING_REQ_PRIV_LEN, "a request has room for a link");

static ucs_list_t *pending_link(uct_pending_req_t *req)
{
    return (ucs_list_t *)(void *)req->priv;
}

static uct_pending_req_t *pending_take(ucs_list_t *list)
{
    return ucs_container_of(ucs_list_pop(list), uct_pending_req_t, priv);
}

static ucs_status_t flush_add(uct_api_iface_t *api, ucs_list_t *flushes, uct_completion_t *comp,
                              uint64_t queued)
{
    if (comp == NULL) {
        return UCS_INPROGRESS;
    }

    ep_flush_t *flush = malloc(sizeof(*flush));
    if (flush == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *flush = (ep_flush_t){.comp = comp, .queued = queued};
    ucs_list_append(flushes, &flush->link);
    uct_poller_start(api->own_worker, &api->poller);
    return UCS_INPROGRESS;
}

static void flush_complete_first(ucs_list_t *flushes, ucs_status_t status)
{
    ep_flush_t *flush = ucs_container_of(ucs_list_pop(flushes), ep_flush_t, link);
    uct_completion_t *comp = flush->comp;

    free(flush);
    uct_complete(comp, status);
}

/* The callbacks may add to the list, or free it. */
static unsigned flush_complete_all(ucs_list_t *flushes, ucs_status_t status)
{
    ucs_list_t batch;
    unsigned count = 0;

    ucs_list_init(&batch);
    ucs_list_splice(&batch, flushes);
    for (; !ucs_list_is_empty(&batch); count++) {
        flush_complete_first(&batch, status);
    }
    return count;
}

static void ep_start_waiting(uct_am_ep_t *ep)
{
    uct_api_iface_t *api = uct_api_iface(ep->base.super.iface);

    if (ucs_list_is_empty(&ep->waiting)) {
        ucs_list_append(&api->waiting, &ep->waiting);
    }
    uct_poller_start(api->own_worker, &api->poller);
}

/* A peer that has left is no error until something is asked of it. */
static void ep_report(uct_am_ep_t *ep)
{
    if (ep->unreported != NULL) {
        ucs_error("%s: lost the peer: %s", uct_base_iface(ep->base.super.iface)->component->tl.name,
                  ep->unreported);
        free(ep->unreported);
        ep->unreported = NULL;
    }
}

ucs_status_t uct_am_ep_failure(uct_am_ep_t *ep)
{
    ep_report(ep);
    return ep->status;
}

ucs_status_t uct_am_ep_await(uct_am_ep_t *ep, uct_completion_t *comp)
{
    const uct_am_peer_t *peer = ep->chan->owner;

    if (ucs_list_is_empty(&ep->chan->queue)) {
        return UCS_OK;
    }

    ep_start_waiting(ep);
    return flush_add(peer->api, &ep->flushes, comp, peer->queued);
}

ucs_status_t uct_am_ep_flush(uct_ep_h tl_ep, unsigned flags, uct_completion_t *comp)
{
    uct_am_ep_t *ep = uct_am_ep(tl_ep);

    /* A queued message is the channel's own copy, so the program's buffers are free already. */
    if (flags & UCT_FLUSH_FLAG_CANCEL) {
        flush_complete_all(&ep->flushes, UCS_ERR_CANCELED);
        return UCS_OK;
    }

    ucs_status_t status = uct_am_ep_admit(ep);
    if (status != UCS_OK) {
        return status;
    }

    uct_ep_fence(tl_ep, 0);
    return uct_am_ep_await(ep, comp);
}

static bool api_has_queued(const uct_api_iface_t *api)
{
    ucs_list_for_each (link, &api->iface->chans) {
        if (!ucs_list_is_empty(&ucs_container_of(link, uct_chan_t, link)->queue)) {
            return true;
        }
    }
    return false;
}

ucs_status_t uct_am_iface_flush(uct_iface_h iface, unsigned flags, uct_completion_t *comp)
{
    uct_api_iface_t *api = uct_api_iface(iface);

    uct_iface_fence(iface, 0);
    return api_has_queued(api) ? flush_add(api, &api->flushes, comp, 0) : UCS_OK;
}

static ucs_status_t ep_pending_add(uct_ep_h tl_ep, uct_pending_req_t *req, unsigned flags)
{
    uct_am_ep_t *ep = uct_am_ep(tl_ep);

    /* On a failed endpoint, the send that the caller then tries reports the error. */
    if (ep->chan == NULL || (ucs_list_is_empty(&ep->pending) && uct_chan_is_ready(ep->chan))) {
        return UCS_ERR_BUSY;
    }

    ucs_list_append(&ep->pending, pending_link(req));
    ep_start_waiting(ep);
    return UCS_OK;
}

static void ep_pending_purge(uct_ep_h ep, uct_pending_purge_callback_t cb, void *arg)
{
    ucs_list_t batch;

    ucs_list_init(&batch);
    ucs_list_splice(&batch, &uct_am_ep(ep)->pending);
    while (!ucs_list_is_empty(&batch)) {
        uct_pending_req_t *req = pending_take(&batch);
        if (cb != NULL) {
            cb(req, arg);
        }
    }
}

static bool ep_first_flush_is_done(const uct_am_ep_t *ep)
{
    const uct_am_peer_t *peer = ep->chan->owner;

    return !ucs_list_is_empty(&ep->flushes) &&
           (ucs_list_is_empty(&ep->chan->queue) ||
            ucs_list_first(&ep->flushes, ep_flush_t, link)->queued != peer->queued);
}

static unsigned ep_serve(uct_api_iface_t *api, uct_am_ep_t *ep)
{
    unsigned count = 0;

    for (; api->current == ep && ep_first_flush_is_done(ep); count++) {
        flush_complete_first(&ep->flushes, UCS_OK);
    }

    while (api->current == ep && count < EP_PENDING_BATCH && !ucs_list_is_empty(&ep->pending) &&
           uct_chan_is_ready(ep->chan)) {
        uct_pending_req_t *req = pending_take(&ep->pending);
        ep->retrying = true;
        ucs_status_t status = req->func(req);
        if (api->current != ep) {
            return count + 1;
        }
        ep->retrying = false;
        if (status != UCS_OK) {
            ucs_list_append(ep->pending.next, pending_link(req));
        }
        if (UCS_STATUS_IS_ERR(status)) {
            break;
        }
        count++;
    }
    return count;
}

static unsigned api_poll(uct_poller_t *poller)
{
    uct_api_iface_t *api = ucs_container_of(poller, uct_api_iface_t, poller);
    ucs_list_t batch;
    unsigned count = 0;

    ucs_list_init(&batch);
    ucs_list_splice(&batch, &api->waiting);
    while (!ucs_list_is_empty(&batch)) {
        uct_am_ep_t *ep = api->current = ucs_list_first(&batch, uct_am_ep_t, waiting);
        ucs_list_unlink(&ep->waiting);
        count += ep_serve(api, ep);
        if (api->current == ep &&
            !(ucs_list_is_empty(&ep->pending) && ucs_list_is_empty(&ep->flushes))) {
            ep_start_waiting(ep);
        }
    }
    api->current = NULL;

    if (!ucs_list_is_empty(&api->flushes) && !api_has_queued(api)) {
        count += flush_complete_all(&api->flushes, UCS_OK);
    }
    if (ucs_list_is_empty(&api->waiting) && ucs_list_is_empty(&api->flushes)) {
        uct_poller_stop(poller);
    }
    return count;
}

static bool api_arm(uct_poller_t *poller)
{
    uct_api_iface_t *api = ucs_container_of(poller, uct_api_iface_t, poller);

    uctx_timer_start(api->own_worker, &api->wakeup_timer, ep_wakeup_seconds);
    return true;
}

/* The timer's only purpose is to make the worker's descriptor readable. */
static void api_on_wakeup(uct_timer_t *timer)
{
}

static void ep_fail(uct_api_iface_t *api, uct_am_ep_t *ep, ucs_status_t status, const char *reason)
{
    bool waited = !ucs_list_is_empty(&ep->pending) || !ucs_list_is_empty(&ep->flushes);

    ep->unreported = strdup(reason);
    if (waited && api->on_error == NULL) {
        ep_report(ep);
    }

    api->current = ep;
    flush_complete_all(&ep->flushes, status);
    if (api->current == ep && api->on_error != NULL) {
        bool handled = api->on_error(api->error_arg, &ep->base.super, status) == UCS_OK;
        if (api->current == ep && handled) {
            free(ep->unreported);
            ep->unreported = NULL;
        } else if (api->current == ep) {
            ep_report(ep);
        }
    }
    api->current = NULL;
}

void uct_am_peer_fail(uct_am_peer_t *peer, ucs_status_t status, const char *reason)
{
    uct_api_iface_t *api = peer->api;

    ucs_list_for_each (link, &peer->eps) {
        uct_am_ep_t *ep = ucs_container_of(link, uct_am_ep_t, link);
        ep->chan = NULL;
        ep->status = status;
        ucs_list_unlink(&ep->waiting);
        uct_api_lane_release(&ep->base);
    }
    while (!ucs_list_is_empty(&peer->eps)) {
        uct_am_ep_t *ep = ucs_list_first(&peer->eps, uct_am_ep_t, link);
        ucs_list_remove(&ep->link);
        ucs_list_append(&api->failed, &ep->link);
        ep_fail(api, ep, status, reason);
    }
}

/* A connected channel detects its peer's loss, so a check only connects and has the watches polled.
 */
static ucs_status_t ep_check(uct_ep_h tl_ep, unsigned flags, uct_completion_t *comp)
{
    uct_am_ep_t *ep = uct_am_ep(tl_ep);

    if (flags != 0) {
        ucs_error("uct_ep_check() takes no flags");
        return UCS_ERR_INVALID_PARAM;
    }
    if (ep->chan == NULL) {
        return uct_am_ep_admit(ep);
    }

    uct_chan_is_ready(ep->chan);
    ep->chan->iface->worker->watched_at = 0;
    return UCS_OK;
}

static ucs_status_t ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    uct_chan_t *chan;
    ucs_status_t status = uct_ep_check_params(params);
    if (status != UCS_OK || (status = uctx_chan_get(uct_base_iface(params->iface),
                                                    params->iface_addr, &chan)) != UCS_OK) {
        return status;
    }

    uct_am_ep_t *ep = malloc(sizeof(*ep));
    if (ep == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *ep = (uct_am_ep_t){.base.super.iface = params->iface, .chan = chan};
    if (chan->iface->max_short > 0) {
        ep->short_limit = ucs_min(chan->iface->max_short, UCT_AM_MAX_TINY) + 1;
    }
    if ((status = uct_api_lane_open(&ep->base, params->iface_addr)) != UCS_OK) {
        free(ep);
        return status;
    }
    ucs_list_init(&ep->pending);
    ucs_list_init(&ep->flushes);
    ucs_list_init(&ep->waiting);
    ucs_list_append(&((uct_am_peer_t *)chan->owner)->eps, &ep->link);
    *ep_p = &ep->base.super;
    return UCS_OK;
}

/* The channel stays, for the peer's messages and for those of ours that are still queued. */
static void ep_free(uct_api_iface_t *api, uct_am_ep_t *ep)
{
    if (api->current == ep) {
        api->current = NULL;
    }
    if (!ucs_list_is_empty(&ep->pending)) {
        ucs_warn("an endpoint was destroyed with pending requests: purge them first");
    }

    uct_api_lane_release(&ep->base);
    ucs_list_remove(&ep->waiting);
    ucs_list_remove(&ep->link);
    flush_complete_all(&ep->flushes, UCS_ERR_CANCELED);
    free(ep->unreported);
    free(ep);
}

static void ep_destroy(uct_ep_h ep)
{
    ep_free(uct_api_iface(ep->iface), uct_am_ep(ep));
}

void uct_am_eps_init(uct_api_iface_t *api)
{
    ucs_list_init(&api->waiting);
    ucs_list_init(&api->flushes);
    ucs_list_init(&api->failed);
    api->poller = (uct_poller_t){.poll = api_poll, .arm = api_arm};
    ucs_list_init(&api->poller.link);
    uct_timer_init(&api->wakeup_timer, api_on_wakeup);
}

void uct_am_eps_install(uct_base_iface_t *iface)
{
    uct_iface_ops_t *ops = &iface->super.ops;

    ops->ep_create = ep_create;
    ops->ep_destroy = ep_destroy;
    ops->ep_check = ep_check;
    ops->ep_pending_add = ep_pending_add;
    ops->ep_pending_purge = ep_pending_purge;
    ops->ep_flush = uct_am_ep_flush;
    ops->iface_flush = uct_am_iface_flush;
    iface->attr.cap.flags |= UCT_IFACE_FLAG_EP_CHECK;
}

void uct_am_eps_cleanup(uct_api_iface_t *api)
{
    flush_complete_all(&api->flushes, UCS_ERR_CANCELED);
    ucs_list_for_each_safe (link, &api->failed) {
        ep_free(api, ucs_container_of(link, uct_am_ep_t, link));
    }
}
