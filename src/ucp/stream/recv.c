/* SPDX-License-Identifier: BSD-3-Clause */

/* Receiving from a stream. stream.h has the protocol. */
#include <ucp/stream/stream.h>

#include <ucp/proto/land.h>

/* ---- Filling receives ---- */

/* How many of `length` new bytes the receive takes: up to the last whole unit, if they end one. */
static size_t recv_intake(const ucp_request_t *request, size_t length)
{
    const ucp_data_t *data = &request->data;
    size_t end = data->offset + ucs_min(length, ucp_data_remaining(data));

    if (request->stream.unit > 1 && end > request->stream.unit) {
        end -= end % request->stream.unit;
    }
    return end - data->offset;
}

/* The status with which the receive ends, or UCS_INPROGRESS if it needs more. */
static ucs_status_t recv_outcome(ucp_request_t *request)
{
    ucp_data_t *data = &request->data;
    bool served = data->status != UCS_OK || data->offset >= request->stream.unit;

    request->info.length = data->offset;
    if (!served && !request->stream.cancelled) {
        return UCS_INPROGRESS;
    }
    /* Receives end in their order, so this one cannot be left to wait for a device. */
    return ucp_data_settle(data) != UCS_OK || served ? data->status : UCS_ERR_CANCELED;
}

static ucp_request_t *stream_first_receive(const ucp_stream_ep_t *stream)
{
    return ucs_list_is_empty(&stream->receives)
               ? NULL
               : ucs_list_first(&stream->receives, ucp_request_t, link);
}

/* Takes the oldest descriptor away, with all that is left in it. */
static ucp_desc_t *stream_take_desc(ucp_stream_ep_t *stream)
{
    ucp_desc_t *desc = ucs_list_first(&stream->arrived, ucp_desc_t, link);

    ucs_list_remove(&desc->link);
    stream->available -= desc->length - desc->consumed;
    if (stream->available == 0) {
        ucs_list_unlink(&stream->ready_link);
    }
    return desc;
}

/* Moves kept bytes into the receive, and answers as recv_outcome() does. */
static ucs_status_t stream_fill(ucp_stream_ep_t *stream, ucp_request_t *request)
{
    for (size_t wanted = recv_intake(request, stream->available); wanted > 0;) {
        ucp_desc_t *desc = ucs_list_first(&stream->arrived, ucp_desc_t, link);
        size_t piece = ucs_min(wanted, desc->length - desc->consumed);

        ucp_data_unpack(&request->data, ucp_desc_body(desc) + desc->consumed, piece);
        wanted -= piece;
        desc->consumed += piece;
        stream->available -= piece;
        if (desc->consumed == desc->length) {
            ucp_desc_free(stream_take_desc(stream));
        }
    }
    return recv_outcome(request);
}

static void recv_complete(ucp_request_t *request, ucs_status_t status)
{
    request->flags &= ~(uint32_t)UCP_REQUEST_STREAM_POSTED;
    ucp_request_complete(request, status);
}

static void stream_mark_ready(ucp_ep_t *ep)
{
    if (ep->stream.available > 0 && !ep->unclaimed && !ep->closing &&
        ucs_list_is_empty(&ep->stream.ready_link)) {
        ucs_list_append(&ep->worker->stream.ready, &ep->stream.ready_link);
    }
}

/* Serves receives from the kept bytes. Each callback may post more, or close the endpoint. */
static void stream_serve(ucp_ep_t *ep)
{
    ucp_stream_worker_t *shared = &ep->worker->stream;
    ucp_request_t *request;

    stream_mark_ready(ep);
    shared->serving = ep;
    while (shared->serving != NULL && (request = stream_first_receive(&ep->stream)) != NULL) {
        ucs_status_t status = stream_fill(&ep->stream, request);
        if (status == UCS_INPROGRESS) {
            break;
        }
        ucs_list_remove(&request->link);
        recv_complete(request, status);
    }
    shared->serving = NULL;
}

/* ---- Arrivals ---- */

static void stream_on_desc(ucp_peer_t *peer, ucp_desc_t *desc)
{
    uint64_t key;
    memcpy(&key, desc->header, sizeof(key));

    /* The endpoint may have closed while the body was landing. */
    ucp_ep_t *ep = ucp_ep_find_or_await(peer, key);
    if (ep == NULL) {
        ucp_desc_free(desc);
        return;
    }

    desc->consumed = 0;
    ucs_list_append(&ep->stream.arrived, &desc->link);
    ep->stream.available += desc->length;
    stream_serve(ep);
}

static void recv_stop_landing(ucp_request_t *request)
{
    request->flags &= ~(uint32_t)UCP_REQUEST_STREAM_POSTED;
    request->stream.ep->stream.landing = NULL;
}

static void recv_on_landed(ucp_request_t *request)
{
    ucp_stream_ep_t *stream = &request->stream.ep->stream;
    ucs_status_t status = recv_outcome(request);

    stream->landing = NULL;
    ucp_request_untrack(request);
    if (status == UCS_INPROGRESS) {
        ucs_list_append(stream->receives.next, &request->link); /* before the first */
    } else {
        recv_complete(request, status);
    }
}

void ucp_stream_on_data(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    uint64_t key;

    if (!ucp_peer_read_header(peer, arrival, &key, sizeof(key)) || arrival->length == 0) {
        return;
    }

    ucp_ep_t *ep = ucp_ep_find_or_await(peer, key);
    if (ep == NULL) {
        return;
    }

    ucp_request_t *request = stream_first_receive(&ep->stream);
    if (request == NULL || recv_intake(request, arrival->length) < arrival->length) {
        ucp_land_in_desc(peer, arrival, 0, stream_on_desc);
        return;
    }

    ucs_list_remove(&request->link);
    ucp_request_track(request, peer);
    request->stop = recv_stop_landing;
    ep->stream.landing = request;
    ucp_land_in_request(peer, arrival, request, recv_on_landed);
}

/* ---- The core's hooks ---- */

void ucp_stream_worker_init(ucp_worker_t *worker)
{
    ucs_list_init(&worker->stream.ready);
}

void ucp_stream_ep_init(ucp_ep_t *ep)
{
    ucs_list_init(&ep->stream.receives);
    ucs_list_init(&ep->stream.arrived);
    ucs_list_init(&ep->stream.ready_link);
}

void ucp_stream_ep_claimed(ucp_ep_t *ep)
{
    stream_mark_ready(ep);
}

bool ucp_stream_ep_has_data(const ucp_ep_t *ep)
{
    return ep->stream.available > 0;
}

static void recv_abort(ucp_request_t *request, ucs_status_t status)
{
    ucs_list_remove(&request->link);
    request->flags &= ~(uint32_t)UCP_REQUEST_STREAM_POSTED;
    ucp_data_settle(&request->data);
    ucp_request_complete_later(request, status);
}

bool ucp_stream_ep_abort(ucp_ep_t *ep, ucs_status_t status)
{
    ucp_stream_ep_t *stream = &ep->stream;
    bool any = stream->landing != NULL || !ucs_list_is_empty(&stream->receives);

    if (ep->closing) {
        ucs_list_unlink(&stream->ready_link);
    }
    if (stream->landing != NULL) {
        ucp_request_abort(stream->landing, status);
    }
    ucs_list_for_each_safe (link, &stream->receives) {
        recv_abort(ucs_container_of(link, ucp_request_t, link), status);
    }
    return any;
}

void ucp_stream_ep_cleanup(ucp_ep_t *ep)
{
    while (ep->stream.available > 0) {
        ucp_desc_free(stream_take_desc(&ep->stream));
    }
    if (ep->worker->stream.serving == ep) {
        ep->worker->stream.serving = NULL;
    }
}

/* To drop a body half way would leave a hole in the stream, so one that is landing goes on. */
void ucp_stream_cancel(ucp_request_t *request)
{
    if (request->stream.ep->stream.landing == request) {
        request->stream.cancelled = true;
    } else {
        recv_abort(request, UCS_ERR_CANCELED);
    }
}

/* ---- The public calls ---- */

/* Only a contiguous datatype tells where its elements end. */
static size_t recv_unit(const ucp_data_t *data, const ucp_request_param_t *param)
{
    if (data->length == 0 || (ucp_param_flags(param) & UCP_STREAM_RECV_FLAG_WAITALL)) {
        return data->length;
    }

    ucp_datatype_t datatype = ucp_param_datatype(param);
    return ucp_dt_class(datatype) == UCP_DATATYPE_CONTIG ? datatype >> UCP_DATATYPE_SHIFT : 1;
}

/* A receive that is refused takes nothing, so that a smaller one can still get what is there. */
static ucs_status_t recv_begin(ucp_ep_t *ep, ucp_request_t *request, bool may_wait)
{
    ucp_stream_ep_t *stream = &ep->stream;
    bool first = stream->landing == NULL && ucs_list_is_empty(&stream->receives);

    if (request->stream.unit == 0 || (first && stream->available >= request->stream.unit)) {
        return stream_fill(stream, request);
    }
    if (ep->status != UCS_OK) {
        return ep->status;
    }
    if (!may_wait) {
        return UCS_ERR_NO_RESOURCE;
    }

    request->flags |= UCP_REQUEST_STREAM_POSTED;
    ucs_list_append(&stream->receives, &request->link);
    if (first && stream_fill(stream, request) != UCS_INPROGRESS) {
        recv_abort(request, request->data.status);
    }
    return UCS_INPROGRESS;
}

static ucs_status_ptr_t stream_recv(ucp_ep_t *ep, void *buffer, size_t count, size_t *length,
                                    const ucp_request_param_t *param)
{
    ucs_status_t status =
        ucp_context_require(ep->worker->context, UCP_FEATURE_STREAM, "ucp_stream_recv_nbx");
    if (status != UCS_OK) {
        return UCS_STATUS_PTR(status);
    }

    ucp_request_t *request = ucp_request_get_with_data(ep->worker, param, UCP_REQUEST_LENGTH_RECV,
                                                       buffer, count, UCP_DATA_UNPACK, &status);
    if (request == NULL) {
        return UCS_STATUS_PTR(status);
    }

    request->info = (ucp_tag_recv_info_t){0};
    request->stream = (ucp_stream_recv_t){.ep = ep, .unit = recv_unit(&request->data, param)};
    status = recv_begin(ep, request, !(param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL));
    if (status == UCS_INPROGRESS) {
        return ucp_request_handle(request);
    }
    if (length != NULL) {
        *length = request->info.length;
    }
    return ucp_request_ended_in_call(request, status, param);
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void *buffer, size_t count, size_t *length,
                                     const ucp_request_param_t *param)
{
    ucp_worker_lock(ep->worker);
    ucs_status_ptr_t result = stream_recv(ep, buffer, count, length, param);
    ucp_worker_unlock(ep->worker);
    return result;
}

ucs_status_t ucp_stream_recv_request_test(void *request, size_t *length_p)
{
    ucs_status_t status = ucp_request_check_status(request);

    if (status != UCS_INPROGRESS) {
        *length_p = ucp_request_of(request)->info.length;
    }
    return status;
}

static ucs_status_ptr_t stream_lend(ucp_ep_t *ep, size_t *length)
{
    ucs_status_t status =
        ucp_context_require(ep->worker->context, UCP_FEATURE_STREAM, "ucp_stream_recv_data_nb");
    if (status != UCS_OK) {
        return UCS_STATUS_PTR(status);
    }
    if (ep->stream.available == 0) {
        return UCS_STATUS_PTR(ep->status);
    }
    /* Seen only from a callback: the receives that are still to be served come first. */
    if (!ucs_list_is_empty(&ep->stream.receives)) {
        return NULL;
    }

    /* Only a pointer to the start of the body leads back to the descriptor. */
    ucp_desc_t *desc = stream_take_desc(&ep->stream);
    char *body = ucp_desc_body(desc);
    *length = desc->length - desc->consumed;
    if (desc->consumed > 0) {
        memmove(body, body + desc->consumed, *length);
    }
    ucs_list_append(&ep->worker->lent, &desc->link);
    return body;
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t *length)
{
    ucp_worker_lock(ep->worker);
    ucs_status_ptr_t result = stream_lend(ep, length);
    ucp_worker_unlock(ep->worker);
    return result;
}

void ucp_stream_data_release(ucp_ep_h ep, void *data)
{
    ucp_desc_t *desc = ucp_desc_of(data);

    ucp_worker_lock(ep->worker);
    ucs_list_remove(&desc->link);
    ucp_desc_free(desc);
    ucp_worker_unlock(ep->worker);
}

ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t *poll_eps, size_t max_eps,
                               unsigned flags)
{
    ucs_status_t status =
        ucp_context_require(worker->context, UCP_FEATURE_STREAM, "ucp_stream_worker_poll");
    if (status != UCS_OK) {
        return status;
    }

    ssize_t count = 0;
    ucp_worker_lock(worker);
    while ((size_t)count < max_eps && !ucs_list_is_empty(&worker->stream.ready)) {
        ucp_ep_t *ep = ucs_list_first(&worker->stream.ready, ucp_ep_t, stream.ready_link);
        ucs_list_unlink(&ep->stream.ready_link);
        poll_eps[count++] = (ucp_stream_poll_ep_t){.ep = ep, .user_data = ep->user_data};
    }
    ucp_worker_unlock(worker);
    return count;
}
