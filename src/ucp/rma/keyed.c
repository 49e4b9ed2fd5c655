/* SPDX-License-Identifier: BSD-3-Clause */

/* Put, get, atomics, flush and fence by an adapter. A request's ucp_keyed_t is its staging. */
#include <ucp/rma/keyed.h>

#include <ucp/proto/keyed.h>
#include <ucp/rma/rma.h>
#include <ucp/wireup/wireup.h>

enum {
    /* Below this, a copy costs less than the registration cache with its occasional misses. */
    KEYED_MIN_ZERO_COPY = 16 * UCS_KIB
};

static uct_base_iface_t *keyed_iface(const ucp_worker_t *worker)
{
    unsigned tl = worker->context->rma.keyed_tl;
    return tl != UCP_NO_TL ? worker->ifaces[tl] : NULL;
}

/* NULL if there is none yet, or none any more. */
static uct_chan_t *keyed_chan(const ucp_peer_t *peer)
{
    const uct_base_iface_t *iface = keyed_iface(peer->worker);
    if (peer->chan == NULL || iface == NULL || peer->chan->iface == iface) {
        return iface != NULL ? peer->chan : NULL;
    }

    ucs_hash_node_t *node = ucs_hash_find(&iface->chans_by_peer, peer->id);
    return node != NULL ? ucs_container_of(node, uct_chan_t, peer) : NULL;
}

static uct_chan_t *keyed_open_second_chan(const ucp_peer_t *peer)
{
    unsigned tl = peer->worker->context->rma.keyed_tl;
    const void *address = ucp_wireup_lane_address(peer, tl);
    uct_chan_t *chan;

    return address != NULL && uctx_chan_get(peer->worker->ifaces[tl], address, &chan) == UCS_OK
               ? chan
               : NULL;
}

bool ucp_keyed_route(ucp_peer_t *peer, const ucp_rkey_t *rkey, ucp_access_t access, size_t length,
                     ucp_route_t *route)
{
    const uct_base_iface_t *iface = keyed_iface(peer->worker);
    bool demanded = ucp_rkey_demands_adapter(rkey, access, length);

    if (iface == NULL || (peer->chan->iface != iface && !demanded) || rkey->alias ||
        (rkey->owner_id != 0 && rkey->owner_id != peer->id) ||
        (access == UCP_ACCESS_ATOMIC && length != sizeof(uint64_t))) {
        return false;
    }

    const uct_rkey_bundle_t *bundle = ucp_rkey_bundle(rkey, iface->component);
    uct_chan_t *chan = keyed_chan(peer);
    if (bundle == NULL || (chan == NULL && (chan = keyed_open_second_chan(peer)) == NULL) ||
        (access == UCP_ACCESS_ATOMIC &&
         (rkey->mem_type != UCS_MEMORY_TYPE_HOST || !uct_chan_keyed(chan)->has_atomics(chan)))) {
        return false;
    }

    route->chan = chan;
    route->lane_key = bundle->rkey;
    route->readable = rkey->prot & UCP_RMA_READ;
    return true;
}

static void keyed_note_use(ucp_peer_t *peer)
{
    peer->rma.uses_adapter = true;
    if (ucs_list_is_empty(&peer->rma.link)) {
        ucs_list_append(&peer->worker->rma.unfenced, &peer->rma.link);
    }
}

ucs_status_t ucp_keyed_put_now(ucp_peer_t *peer, const ucp_route_t *route, const ucp_data_t *data,
                               uint64_t address)
{
    if (!ucp_data_is_contig(data) ||
        uct_chan_keyed(route->chan)
                ->put_now(route->chan, data->buffer, data->length, address,
                          uct_key_of(route->lane_key)) != UCS_OK) {
        return UCS_INPROGRESS;
    }
    keyed_note_use(peer);
    return UCS_OK;
}

static bool keyed_is_unseen(const ucp_keyed_t *keyed)
{
    return keyed->access.kind == UCT_ACCESS_ATOMIC && !keyed->fetches;
}

static void keyed_stop(ucp_request_t *request)
{
    ucp_keyed_t *keyed = request->staging;

    ucp_keyed_stop(keyed);
    request->peer->rma.adapter_requests--;
    if (keyed_is_unseen(keyed)) {
        ucp_rma_leave_backlog(request);
    }
}

static void keyed_done(uct_access_t *access, ucs_status_t status)
{
    const ucp_keyed_t *keyed = ucp_keyed_ended(access);
    ucp_request_t *request = keyed->request;

    keyed_stop(request);
    if (status == UCS_OK && keyed->fetches) {
        status = ucp_rma_give_word(&request->data, &access->value);
    } else if (status == UCS_OK && access->kind == UCT_ACCESS_GET && access->buffer == keyed + 1) {
        ucp_data_unpack(&request->data, access->buffer, access->length);
        status = ucp_data_settle(&request->data);
    }
    if (status != UCS_OK) {
        ucp_rma_note_abort(request, status);
    }
    ucp_request_finish(request, status);
}

static void keyed_launch(ucp_request_t *request, void (*done)(uct_access_t *, ucs_status_t))
{
    ucp_keyed_t *keyed = request->staging;

    request->stop = keyed_stop;
    request->peer->rma.adapter_requests++;
    request->peer->rma.backlog += keyed_is_unseen(keyed);
    ucp_keyed_start(keyed, done);
}

static unsigned keyed_local_access(const ucp_keyed_t *keyed)
{
    return keyed->access.kind == UCT_ACCESS_PUT ? UCT_MD_MEM_ACCESS_LOCAL_READ
                                                : UCT_MD_MEM_ACCESS_LOCAL_WRITE;
}

/* It registers only now, when nothing can refuse the request any more. */
static ucs_status_t keyed_begin(ucp_request_t *request)
{
    ucp_keyed_t *keyed = request->staging;
    const uct_access_t *access = &keyed->access;

    if (access->memh == NULL && access->length >= KEYED_MIN_ZERO_COPY &&
        access->buffer != keyed + 1) {
        ucp_keyed_borrow(keyed, UCS_MEMORY_TYPE_HOST, keyed_local_access(keyed));
    }
    request->flags |= UCP_REQUEST_ACCESS;
    keyed_note_use(request->peer);
    keyed_launch(request, keyed_done);
    return UCS_INPROGRESS;
}

/* The handle of the application's own mapping, if that will do for the access. */
static uct_mem_h keyed_given_memh(const ucp_keyed_t *keyed, const ucp_request_param_t *param)
{
    const ucp_region_t *region = param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMH ? param->memh : NULL;
    const ucp_context_t *context = keyed->request->worker->context;
    const uct_access_t *access = &keyed->access;

    return region != NULL && region->context == context && region->import == NULL &&
                   (region->domains & UCS_BIT(context->rma.keyed_tl)) &&
                   (access->kind == UCT_ACCESS_PUT || (region->prot & UCP_RMA_ANY_WRITE)) &&
                   ucs_range_fits((uintptr_t)access->buffer - region->address, access->length,
                                  region->length)
               ? region->memhs[context->rma.keyed_tl]
               : NULL;
}

static void keyed_describe(ucp_keyed_t *keyed, void *buffer, const ucp_route_t *route,
                           const ucp_span_t *span, const ucp_request_param_t *param)
{
    keyed->access =
        (uct_access_t){.kind = span->needs & UCP_RMA_WRITE ? UCT_ACCESS_PUT : UCT_ACCESS_GET,
                       .buffer = buffer,
                       .length = span->length,
                       .address = span->address,
                       .key = *uct_key_of(route->lane_key),
                       .readable = route->readable};
    keyed->access.memh = keyed_given_memh(keyed, param);
    keyed->request->send.msg.id = span->needs & UCP_RMA_WRITE ? UCP_MSG_PUT : UCP_MSG_GET;
}

bool ucp_keyed_transfer_device(ucp_request_t *request, ucp_ep_t *ep, const ucp_route_t *route,
                               const ucp_span_t *span, const ucp_request_param_t *param,
                               ucs_status_ptr_t *result_p)
{
    void *run = ucp_data_device_run(&request->data);

    /* After this nothing can refuse the request, and so lose its registration. */
    if (!ep->peer->greeted) {
        ucp_peer_greet(ep->peer);
    }
    ucp_keyed_t *keyed =
        run != NULL && span->length >= KEYED_MIN_ZERO_COPY && ucp_peer_status(ep->peer) == UCS_OK
            ? ucp_keyed_new(request, route->chan, 0)
            : NULL;
    if (keyed == NULL) {
        return false;
    }

    keyed_describe(keyed, run, route, span, param);
    if (keyed->access.memh == NULL && !ucp_keyed_borrow_data(keyed, keyed_local_access(keyed))) {
        free(keyed);
        return false;
    }
    *result_p = ucp_request_start(request, ep, keyed_begin, keyed, param);
    return true;
}

ucs_status_ptr_t ucp_keyed_transfer(ucp_request_t *request, ucp_ep_t *ep, const ucp_route_t *route,
                                    const ucp_span_t *span, const ucp_request_param_t *param)
{
    ucp_data_t *data = &request->data;
    bool contiguous = ucp_data_is_contig(data);
    bool writes = span->needs & UCP_RMA_WRITE;
    ucp_keyed_t *keyed = ucp_keyed_new(request, route->chan, contiguous ? 0 : span->length);
    if (keyed == NULL) {
        return ucp_request_ended_in_call(request, UCS_ERR_NO_MEMORY, param);
    }

    keyed_describe(keyed, contiguous ? data->buffer : (char *)(keyed + 1), route, span, param);
    if (writes && !contiguous && ucp_rma_pack_all(data, keyed->access.buffer) != UCS_OK) {
        free(keyed);
        return ucp_request_ended_in_call(request, data->status, param);
    }
    return ucp_request_start(request, ep, keyed_begin, keyed, param);
}

ucs_status_ptr_t ucp_keyed_atomic(ucp_request_t *request, ucp_ep_t *ep, const ucp_route_t *route,
                                  const ucp_rma_atomic_t *atomic, bool fetches,
                                  const ucp_request_param_t *param)
{
    ucp_keyed_t *keyed = ucp_keyed_new(request, route->chan, 0);
    if (keyed == NULL) {
        return ucp_request_ended_in_call(request, UCS_ERR_NO_MEMORY, param);
    }

    request->send.msg.id = UCP_MSG_ATOMIC;
    keyed->fetches = fetches;
    keyed->access = (uct_access_t){.kind = UCT_ACCESS_ATOMIC,
                                   .address = atomic->place.address,
                                   .key = *uct_key_of(route->lane_key),
                                   .op = (ucs_atomic_op_t)atomic->op,
                                   .value = atomic->value,
                                   .compare = atomic->compare};
    return ucp_request_start(request, ep, keyed_begin, keyed, param);
}

static ucs_status_t keyed_loop_back(uct_base_iface_t *iface, const ucp_region_t *region,
                                    uct_access_t *access)
{
    unsigned tl = region->context->rma.keyed_tl;
    uct_chan_t *chan;

    ucs_status_t status = uctx_chan_get(iface, iface->address, &chan);
    if (status == UCS_OK) {
        const uct_keyed_ops_t *ops = uct_chan_keyed(chan);
        iface->component->md_ops.mkey_pack(region->context->resources[tl].md, region->memhs[tl],
                                           &access->key);
        ops->start(chan, access);
        status = ops->settle(chan);
        ops->cancel(chan, access);
    }
    return status;
}

ucs_status_t ucp_keyed_own_atomic(ucp_worker_t *worker, const ucp_span_t *span, ucs_atomic_op_t op,
                                  uint64_t compare, uint64_t *value)
{
    uct_base_iface_t *iface = keyed_iface(worker);
    ucp_region_t *region;

    if (iface != NULL && span->length == sizeof(uint64_t) &&
        ucp_region_lock(worker->context, span, &region) == UCS_OK) {
        uct_access_t access = {.kind = UCT_ACCESS_ATOMIC,
                               .address = span->address,
                               .op = op,
                               .value = *value,
                               .compare = compare};
        ucs_status_t status = ucp_region_demands_adapter(region)
                                  ? keyed_loop_back(iface, region, &access)
                                  : UCS_INPROGRESS;
        ucp_region_unlock(region);
        if (status != UCS_INPROGRESS) {
            *value = access.value;
            return status;
        }
    }
    return ucp_region_atomic(worker->context, span, op, compare, value);
}

bool ucp_keyed_has_work(const ucp_peer_t *peer)
{
    const uct_chan_t *chan = keyed_chan(peer);
    return chan != NULL && !uct_chan_keyed(chan)->is_idle(chan);
}

static void keyed_flushed(uct_access_t *access, ucs_status_t status)
{
    ucp_request_t *request = ucp_keyed_ended(access)->request;

    keyed_stop(request);
    request->stop = NULL;
    if (status != UCS_OK || (status = request->send.begin(request)) != UCS_INPROGRESS) {
        ucp_request_finish(request, status);
    }
}

ucs_status_t ucp_keyed_flush(ucp_request_t *request, ucp_request_begin_t then)
{
    ucp_keyed_t *keyed = request->staging = ucp_keyed_new(request, keyed_chan(request->peer), 0);
    if (keyed == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    keyed->access.kind = UCT_ACCESS_FLUSH;
    request->send.begin = then;
    keyed_launch(request, keyed_flushed);
    return UCS_INPROGRESS;
}

bool ucp_rma_has_backlog(const ucp_peer_t *peer)
{
    return peer->rma.adapter_requests > 0 && ucp_keyed_is_busy(peer);
}

ucs_status_t ucp_rma_after_backlog(ucp_request_t *request, ucp_request_begin_t then)
{
    return ucp_rma_has_backlog(request->peer) ? ucp_keyed_flush(request, then) : then(request);
}

/* A failure has ended the channel, which tells those whom it concerns. */
void ucp_keyed_settle(ucp_peer_t *peer)
{
    uct_chan_t *chan = keyed_chan(peer);

    peer->rma.adapter_fenced = false;
    if (chan != NULL) {
        uct_chan_keyed(chan)->settle(chan);
    }
}

/* The fast paths for mapped memory look at no fence of this kind. */
void ucp_keyed_fence(ucp_peer_t *peer)
{
    if (keyed_chan(peer) == peer->chan) {
        uct_chan_keyed(peer->chan)->fence(peer->chan);
        peer->rma.adapter_fenced = true;
    } else {
        ucp_keyed_settle(peer);
    }
}
