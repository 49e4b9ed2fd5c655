/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending on a stream. */
#include <ucp/proto/eager.h>
#include <ucp/proto/train.h>

static ucs_status_t stream_begin(ucp_request_t *request)
{
    return ucp_train_suits(&request->data) ? ucp_train_begin(request, ucp_train_post)
                                           : ucp_eager_begin(request);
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
    return ucp_request_start(request, ep, now ? ucp_eager_begin_now : stream_begin, NULL, param);
}

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                     const ucp_request_param_t *param)
{
    ucp_worker_lock(ep->worker);
    ucs_status_ptr_t result = stream_send(ep, buffer, count, param);
    ucp_worker_unlock(ep->worker);
    return result;
}
