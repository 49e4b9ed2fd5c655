/* SPDX-License-Identifier: BSD-3-Clause */

/* The older forms of the calls on workers, endpoints, tags, active messages and streams. */
#include <ucp/core/request.h>

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t **address_p,
                                    size_t *address_length_p)
{
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status = ucp_worker_query(worker, &attr);

    if (status == UCS_OK) {
        *address_p = attr.address;
        *address_length_p = attr.address_length;
    }
    return status;
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags =
                                     mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0};
    return ucp_ep_close_nbx(ep, &param);
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep)
{
    return ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH);
}

void ucp_ep_destroy(ucp_ep_h ep)
{
    ucp_worker_t *worker = ep->worker;

    /* Inside a callback there is no waiting, and the close goes on by itself. */
    ucp_worker_lock(worker);
    ucs_status_ptr_t closing = ucp_disconnect_nb(ep);
    if (worker->progressing && UCS_PTR_IS_PTR(closing)) {
        ucp_request_free(closing);
        closing = NULL;
    }
    ucp_worker_unlock(worker);
    ucp_request_wait(worker, closing);
}

ucs_status_ptr_t ucp_tag_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(datatype, (void (*)(void))cb, 0);
    return ucp_tag_send_nbx(ep, buffer, count, tag, &param);
}

ucs_status_t ucp_tag_send_nbr(ucp_ep_h ep, const void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, void *req)
{
    ucp_request_param_t param =
        ucp_compat_param(datatype, NULL, UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FLAG_FAST_CMPL);

    param.request = req;
    ucs_status_ptr_t result = ucp_tag_send_nbx(ep, buffer, count, tag, &param);
    return UCS_PTR_STATUS(result);
}

ucs_status_ptr_t ucp_tag_send_sync_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                      ucp_datatype_t datatype, ucp_tag_t tag,
                                      ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(datatype, (void (*)(void))cb, 0);
    return ucp_tag_send_sync_nbx(ep, buffer, count, tag, &param);
}

ucs_status_ptr_t ucp_tag_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                 ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask,
                                 ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param =
        ucp_compat_param(datatype, (void (*)(void))cb, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    return ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
}

ucs_status_t ucp_tag_recv_nbr(ucp_worker_h worker, void *buffer, size_t count,
                              ucp_datatype_t datatype, ucp_tag_t tag, ucp_tag_t tag_mask, void *req)
{
    ucp_request_param_t param =
        ucp_compat_param(datatype, NULL, UCP_OP_ATTR_FIELD_REQUEST | UCP_OP_ATTR_FLAG_NO_IMM_CMPL);

    param.request = req;
    ucs_status_ptr_t result = ucp_tag_recv_nbx(worker, buffer, count, tag, tag_mask, &param);
    return UCS_PTR_IS_ERR(result) ? UCS_PTR_STATUS(result) : UCS_OK;
}

ucs_status_ptr_t ucp_tag_msg_recv_nb(ucp_worker_h worker, void *buffer, size_t count,
                                     ucp_datatype_t datatype, ucp_tag_message_h message,
                                     ucp_tag_recv_callback_t cb)
{
    ucp_request_param_t param =
        ucp_compat_param(datatype, (void (*)(void))cb, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    return ucp_tag_msg_recv_nbx(worker, buffer, count, message, &param);
}

/* The older handlers know no rendezvous. */
ucs_status_ptr_t ucp_am_send_nb(ucp_ep_h ep, uint16_t id, const void *buffer, size_t count,
                                ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    ucp_request_param_t param =
        ucp_compat_param(datatype, (void (*)(void))cb, UCP_OP_ATTR_FIELD_FLAGS);

    param.flags = (flags & UCP_AM_SEND_FLAG_REPLY) | UCP_AM_SEND_FLAG_EAGER;
    return ucp_am_send_nbx(ep, id, NULL, 0, buffer, count, &param);
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_send_callback_t cb, unsigned flags)
{
    ucp_request_param_t param = ucp_compat_param(datatype, (void (*)(void))cb, 0);
    return ucp_stream_send_nbx(ep, buffer, count, &param);
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void *buffer, size_t count,
                                    ucp_datatype_t datatype, ucp_stream_recv_callback_t cb,
                                    size_t *length, unsigned flags)
{
    ucp_request_param_t param =
        ucp_compat_param(datatype, (void (*)(void))cb, UCP_OP_ATTR_FIELD_FLAGS);

    param.flags = flags;
    return ucp_stream_recv_nbx(ep, buffer, count, length, &param);
}
