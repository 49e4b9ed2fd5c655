/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Put and get.
 *
 * Data that is not contiguous goes straight to and from mapped memory, and through one staging
 * buffer otherwise. Staged data goes chunk by chunk, or within a worker in one copy.
 */
#include <ucp/rma/access.h>

#include <ucp/proto/eager.h>
#include <ucp/proto/train.h>
#include <ucp/rma/device.h>
#include <ucp/rma/keyed.h>
#include <ucp/rma/polling.h>

#include <ucs/log/log.h>

#include <stdlib.h>

typedef struct {
    ucp_ep_t *ep;
    const ucp_rkey_t *rkey;
    ucp_request_t *request;
    bool writes;
    ucp_span_t span;
    ucp_route_t route;
    void *staging; /* if not NULL, it is the request's data */
} transfer_t;

ucs_status_t ucp_rma_pack_all(ucp_data_t *data, char *dest)
{
    while (ucp_data_remaining(data) != 0 && data->status == UCS_OK) {
        ucp_data_pack(data, dest + data->offset, ucp_data_remaining(data));
    }
    return data->status;
}

static void *transfer_allocate(size_t length)
{
    void *buffer = malloc(length);
    if (buffer == NULL) {
        ucs_error("no memory to stage %zu bytes of a put or a get", length);
    }
    return buffer;
}

/* Packs a put's data for good: a message may yet need it, and it can be packed only once. */
static ucs_status_t transfer_stage(transfer_t *transfer)
{
    ucp_data_t *data = &transfer->request->data;

    transfer->staging = transfer_allocate(data->length);
    if (transfer->staging == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = ucp_rma_pack_all(data, transfer->staging);
    ucp_data_close(data);
    ucp_data_init_contig(data, transfer->staging, transfer->span.length);
    return status;
}

/* UCS_INPROGRESS: the kernel refuses, and messages have to do all of it. */
static ucs_status_t transfer_on_lane(const transfer_t *transfer, void *buffer)
{
    const ucp_route_t *route = &transfer->route;
    const ucp_span_t *span = &transfer->span;
    ucp_peer_t *peer = transfer->ep->peer;
    uct_iov_t iov = {.buffer = buffer, .length = span->length, .count = 1};

    ucs_status_t status =
        transfer->writes
            ? uct_ep_put_zcopy(route->lane, &iov, 1, span->address, route->lane_key, NULL)
            : uct_ep_get_zcopy(route->lane, &iov, 1, span->address, route->lane_key, NULL);
    if (status == UCS_ERR_UNSUPPORTED) {
        ucp_peer_refuse_lane(peer, route->tl);
        return UCS_INPROGRESS;
    }
    if (status == UCS_ERR_CONNECTION_RESET) {
        uctx_chan_fail(peer->chan, status, "its process has gone");
        ucp_peer_report_loss(peer);
    }
    return status;
}

static ucs_status_t transfer_copy(const transfer_t *transfer, void *buffer)
{
    const ucp_span_t *span = &transfer->span;
    ucs_status_t status = transfer->route.kind == UCP_ROUTE_OWN
                              ? ucp_region_copy(transfer->ep->worker->context, span, buffer)
                              : transfer_on_lane(transfer, buffer);

    if (UCS_STATUS_IS_ERR(status) && status != UCS_ERR_CONNECTION_RESET) {
        ucp_rma_report(transfer->ep->peer, span->address, span->length, status);
    }
    return status;
}

static ucs_status_t transfer_mapped(const transfer_t *transfer)
{
    const ucp_rkey_t *rkey = transfer->rkey;
    ucp_data_t *data = &transfer->request->data;
    char *remote = rkey->local + (transfer->span.address - rkey->address);

    if (!transfer->writes) {
        ucp_data_unpack(data, remote, data->length);
    } else if (ucp_data_is_contig(data)) {
        ucp_rma_copy(remote, data->buffer, data->length);
    } else {
        ucp_rma_pack_all(data, remote);
    }
    return ucp_data_settle(data);
}

/* Answers as transfer_copy() does. While the lane has one chunk, a device has the others. */
static ucs_status_t transfer_chunks(const transfer_t *transfer)
{
    ucp_data_t *data = &transfer->request->data;
    transfer_t chunk = *transfer;
    ucs_status_t status = UCS_OK;
    char *run;

    for (; status == UCS_OK && ucp_data_remaining(data) != 0;
         chunk.span.address += chunk.span.length) {
        chunk.span.length = ucp_data_next_run(data, SIZE_MAX, &run);
        status = data->status != UCS_OK ? data->status : transfer_copy(&chunk, run);
    }
    if (status == UCS_INPROGRESS) {
        ucp_stage_seek(data, 0, data->length);
    }
    return status == UCS_OK ? ucp_data_settle(data) : status;
}

/* The region is this worker's. */
static ucs_status_t transfer_in_one_copy(const transfer_t *transfer)
{
    ucp_worker_t *worker = transfer->ep->worker;
    const ucp_span_t *span = &transfer->span;
    ucp_region_t *region;
    ucp_blocks_t unused;
    ucp_layout_t layout;

    ucs_status_t status = ucp_region_lock(worker->context, span, &region);
    if (status != UCS_OK) {
        return ucp_rma_report(transfer->ep->peer, span->address, span->length, status);
    }
    if (region->import != NULL) {
        ucp_region_unlock(region);
        return transfer->route.kind == UCP_ROUTE_OWN ? transfer_chunks(transfer)
                                                     : transfer_mapped(transfer);
    }

    ucp_data_layout(&transfer->request->data, &unused, &layout);
    status = ucp_layout_copy_run(worker, &layout, transfer->writes, (void *)span->address,
                                 ucp_region_place(region), span->length, NULL);
    ucp_region_unlock(region);
    return status;
}

/* UCS_INPROGRESS: it has to go as a message. */
static ucs_status_t transfer_directly(transfer_t *transfer)
{
    ucp_data_t *data = &transfer->request->data;
    ucs_status_t status;

    if (transfer->route.kind == UCP_ROUTE_MESSAGE) {
        return UCS_INPROGRESS;
    }
    if (transfer->route.kind == UCP_ROUTE_KEYED) {
        return transfer->writes ? ucp_keyed_put_now(transfer->ep->peer, &transfer->route, data,
                                                    transfer->span.address)
                                : UCS_INPROGRESS;
    }
    if (data->kind == UCP_DATA_STAGED && transfer->rkey->owner_id == transfer->ep->worker->id) {
        return transfer_in_one_copy(transfer);
    }
    if (transfer->route.kind == UCP_ROUTE_MAPPED) {
        return transfer_mapped(transfer);
    }
    if (data->kind == UCP_DATA_STAGED) {
        return transfer_chunks(transfer);
    }
    if (ucp_data_is_contig(data)) {
        return transfer_copy(transfer, data->buffer);
    }
    if (transfer->writes) {
        status = transfer_stage(transfer);
        return status == UCS_OK ? transfer_copy(transfer, data->buffer) : status;
    }

    void *packed = transfer_allocate(data->length);
    status = packed != NULL ? transfer_copy(transfer, packed) : UCS_ERR_NO_MEMORY;
    if (status == UCS_OK) {
        ucp_data_unpack(data, packed, data->length);
        status = data->status;
    }
    free(packed);
    return status;
}

/* Each chunk of a train is a put of its own. */
static ucs_status_t transfer_post_chunk(ucp_request_t *request)
{
    uint64_t address =
        request->send.rma.access.address + request->data.offset - request->send.msg.length;

    memcpy((char *)request->send.header + offsetof(ucp_rma_put_t, address), &address,
           sizeof(address));
    ucp_rma_number(request, UCP_ACCESS_PUT);
    return ucp_rma_posted(request, ucp_train_post(request));
}

static ucs_status_t transfer_begin_put(ucp_request_t *request)
{
    if (ucp_train_suits(&request->data)) {
        /* No fence can see the chunks that are yet to come. */
        request->send.rma.access.held = true;
        return ucp_train_begin(request, transfer_post_chunk);
    }

    ucp_rma_number(request, UCP_ACCESS_PUT);
    return ucp_rma_posted(request, ucp_eager_begin(request));
}

static ucs_status_t transfer_begin_put_now(ucp_request_t *request)
{
    ucp_rma_number(request, UCP_ACCESS_PUT);
    return ucp_rma_posted(request, ucp_eager_begin_now(request));
}

static ucs_status_t transfer_begin_get(ucp_request_t *request)
{
    ucp_rma_number(request, UCP_ACCESS_GET);
    return ucp_rma_posted(request, ucp_rma_ask(request, offsetof(ucp_rma_get_t, id)));
}

static ucs_status_ptr_t transfer_send(const transfer_t *transfer, const ucp_request_param_t *param)
{
    bool now = param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    const ucp_span_t *span = &transfer->span;
    ucp_request_t *request = transfer->request;
    ucp_rma_get_t header = {.place = {span->token, span->address}, .length = span->length};
    uint8_t flags = now ? 0 : ucp_rma_msg_flags(param);
    ucp_request_begin_t begin;

    memcpy(request->send.header, &header, sizeof(header));
    request->send.rma.access.address = span->address;
    if (transfer->writes) {
        ucp_request_set_msg(request, UCP_MSG_PUT, sizeof(header.place), flags);
        begin = now ? transfer_begin_put_now : transfer_begin_put;
    } else {
        ucp_request_set_msg(request, UCP_MSG_GET, sizeof(header), flags);
        begin = transfer_begin_get;
    }
    return ucp_rma_start(request, transfer->ep, &transfer->route, begin, transfer->staging, param);
}

/* Device memory that the adapter cannot reach is staged, and goes as messages. */
static ucs_status_ptr_t transfer_by_adapter(transfer_t *transfer, const ucp_request_param_t *param)
{
    ucp_request_t *request = transfer->request;
    ucp_ep_t *ep = transfer->ep;
    ucs_status_ptr_t result;

    if (!ucp_data_is_on_device(&request->data)) {
        return ucp_keyed_transfer(request, ep, &transfer->route, &transfer->span, param);
    }
    if (ucp_keyed_transfer_device(request, ep, &transfer->route, &transfer->span, param, &result)) {
        return result;
    }

    ucp_keyed_honour_fence(ep->peer);
    transfer->route.kind = UCP_ROUTE_MESSAGE;
    return transfer_send(transfer, param);
}

/* UCS_INPROGRESS: it has to go as a message. */
static ucs_status_t transfer_try(transfer_t *transfer, ucp_access_t access, bool now)
{
    ucp_ep_t *ep = transfer->ep;

    ucs_status_t status = ucp_rma_check(ep, transfer->rkey, access, &transfer->span);
    if (status != UCS_OK || transfer->span.length == 0) {
        return status != UCS_OK ? status : ep->status;
    }

    transfer->route = ucp_rma_route(ep, transfer->rkey, access, transfer->span.length);
    status = transfer_directly(transfer);
    return status == UCS_INPROGRESS && now &&
                   (!transfer->writes || transfer->route.kind == UCP_ROUTE_KEYED) &&
                   ep->status == UCS_OK
               ? UCS_ERR_NO_RESOURCE
               : status;
}

ucs_status_ptr_t ucp_rma_transfer(ucp_ep_t *ep, ucp_access_t access, void *buffer, size_t count,
                                  uint64_t address, const ucp_rkey_t *rkey,
                                  const ucp_request_param_t *param)
{
    bool writes = access == UCP_ACCESS_PUT;
    ucs_status_t status;
    ucp_request_t *request =
        ucp_request_get_with_data(ep->worker, param, UCP_REQUEST_SEND, buffer, count,
                                  writes ? UCP_DATA_PACK : UCP_DATA_UNPACK, &status);
    if (request == NULL) {
        return UCS_STATUS_PTR(status);
    }

    transfer_t transfer = {.ep = ep,
                           .rkey = rkey,
                           .request = request,
                           .writes = writes,
                           .span = {.address = address,
                                    .length = request->data.length,
                                    .needs = writes ? UCP_RMA_WRITE : UCP_RMA_READ}};
    status = transfer_try(&transfer, access, param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL);
    if (status == UCS_INPROGRESS && transfer.route.kind == UCP_ROUTE_KEYED) {
        return transfer_by_adapter(&transfer, param);
    }
    if (status == UCS_INPROGRESS) {
        return transfer_send(&transfer, param);
    }
    free(transfer.staging);
    return ucp_request_ended_in_call(request, status, param);
}

static UCS_F_ALWAYS_INLINE bool transfer_fast(ucp_ep_t *ep, void *buffer, size_t count,
                                              uint64_t address, const ucp_rkey_t *rkey,
                                              const ucp_request_param_t *param, ucp_access_t access)
{
    size_t length;
    char *remote;

    if (ucs_unlikely((param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) ||
                     !ucp_param_is_contig(ep->worker, param, count, &length) ||
                     !ucp_rma_is_mapped(ep, rkey, access, address, length, &remote)) ||
        (access == UCP_ACCESS_GET && ucp_poll_is_due(ep->worker))) {
        return false;
    }

    ucp_tally_add(&ep->counters.mapped, length);
    if (access == UCP_ACCESS_PUT) {
        ucp_rma_copy(remote, buffer, length);
    } else {
        ucp_rma_copy(buffer, remote, length);
    }
    return true;
}

static UCS_F_ALWAYS_INLINE ucs_status_ptr_t transfer_locked(ucp_ep_t *ep, void *buffer,
                                                            size_t count, uint64_t address,
                                                            const ucp_rkey_t *rkey,
                                                            const ucp_request_param_t *param,
                                                            ucp_access_t access)
{
    ucp_worker_t *worker = ep->worker;
    ucs_status_ptr_t result = NULL;

    ucp_worker_lock(worker);
    if (!worker->threaded || !transfer_fast(ep, buffer, count, address, rkey, param, access)) {
        result = ucp_param_datatype(param) == ucp_dt_make_sgl()
                     ? ucp_rma_transfer_list(ep, access, buffer, count, param)
                     : ucp_rma_transfer(ep, access, buffer, count, address, rkey, param);
        if (access == UCP_ACCESS_GET) {
            result = ucp_poll_end(worker, result, param);
        }
    }
    ucp_worker_unlock(worker);
    return result;
}

/* These two have the arguments of the public calls, which thus reach them by a jump. */
static UCS_F_NOINLINE ucs_status_ptr_t transfer_put_slowly(ucp_ep_t *ep, void *buffer, size_t count,
                                                           uint64_t address, const ucp_rkey_t *rkey,
                                                           const ucp_request_param_t *param)
{
    return transfer_locked(ep, buffer, count, address, rkey, param, UCP_ACCESS_PUT);
}

static UCS_F_NOINLINE ucs_status_ptr_t transfer_get_slowly(ucp_ep_t *ep, void *buffer, size_t count,
                                                           uint64_t address, const ucp_rkey_t *rkey,
                                                           const ucp_request_param_t *param)
{
    return transfer_locked(ep, buffer, count, address, rkey, param, UCP_ACCESS_GET);
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    if (ucs_likely(!ep->worker->threaded) &&
        transfer_fast(ep, (void *)buffer, count, remote_addr, rkey, param, UCP_ACCESS_PUT)) {
        return NULL;
    }
    return transfer_put_slowly(ep, (void *)buffer, count, remote_addr, rkey, param);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    if (ucs_likely(!ep->worker->threaded) &&
        transfer_fast(ep, buffer, count, remote_addr, rkey, param, UCP_ACCESS_GET)) {
        return NULL;
    }
    return transfer_get_slowly(ep, buffer, count, remote_addr, rkey, param);
}
