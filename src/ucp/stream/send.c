/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending on a stream. */
#include <ucp/proto/eager.h>
#include <ucp/proto/pump.h>

static ucs_status_t stream_post_fragment(ucp_request_t *request)
{
    ucs_status_t status = ucp_pump_post(request);

    if (ucp_data_remaining(&request->data) == 0) {
        request->stop = NULL;
        ucp_ep_resume(request->ep);
    }
    return status;
}

/* If the device has failed after some fragments have gone, the stream has a gap. */
static void stream_stop_fragments(ucp_request_t *request)
{
    if (request->data.status != UCS_OK && request->send.msg.length != 0) {
        ucp_ep_fail(request->ep, request->data.status);
    } else if (request->data.status != UCS_OK) {
        ucp_ep_resume(request->ep);
    }
}

/* The endpoint holds its later operations back until the last fragment is posted. */
static ucs_status_t stream_begin(ucp_request_t *request)
{
    /* The endpoint's keys may have changed while it held the request. */
    request->send.header[0] = request->ep->remote_key;
    if (!ucp_pump_fragments(&request->data)) {
        return ucp_eager_begin(request);
    }

    /* A device's copy ends only in progress, so no fragment goes within this call. */
    ucs_status_t status = ucp_pump_begin(request, request->data.length, stream_post_fragment);
    if (status == UCS_INPROGRESS) {
        request->stop = stream_stop_fragments;
        ucp_ep_pause(request->ep);
    }
    return status;
}

static ucs_status_ptr_t stream_send(ucp_ep_t *ep, const void *buffer, size_t count,
                                    const ucp_request_param_t *param)
{
    ucs_status_t status =
        ucp_context_require(ep->worker->context, UCP_FEATURE_STREAM, "ucp_stream_send_nbx");
    if (status != UCS_OK ||
        ucp_eager_try_short(ep, UCP_MSG_STREAM, ep->remote_key, buffer, count, param)) {
        return UCS_STATUS_PTR(status);
    }

    ucp_request_t *request = ucp_request_get_with_data(ep->worker, param, UCP_REQUEST_SEND, buffer,
                                                       count, UCP_DATA_PACK, &status);
    if (request == NULL) {
        return UCS_STATUS_PTR(status);
    }

    bool now = param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL;
    request->send.header[0] = ep->remote_key;
    ucp_request_set_msg(request, UCP_MSG_STREAM, sizeof(ep->remote_key),
                        ucp_eager_msg_flags(param));
    return ucp_request_start(request, ep, now ? ucp_eager_begin_now : stream_begin, param);
}

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    ucp_worker_lock(ep->worker);
    ucs_status_ptr_t result = stream_send(ep, buffer, count, param);
    ucp_worker_unlock(ep->worker);
    return result;
}
