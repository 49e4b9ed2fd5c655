/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending active messages. The application's header is always copied. */
#include <ucp/am/am.h>
#include <ucp/proto/eager.h>
#include <ucp/proto/rndv.h>

#include <ucs/log/log.h>

/* The endpoint's keys may not have been known when the call was made. */
static ucp_am_header_t *am_finish_header(ucp_request_t *request)
{
    ucp_am_header_t *header = (ucp_am_header_t *)request->send.msg.header;

    if (header->flags & UCP_AM_WIRE_REPLY) {
        memcpy(header + 1, &request->ep->remote_key, sizeof(uint64_t));
    }
    return header;
}

static ucs_status_t am_begin_eager(ucp_request_t *request)
{
    am_finish_header(request);
    return ucp_eager_begin(request);
}

static ucs_status_t am_begin_now(ucp_request_t *request)
{
    am_finish_header(request);
    return ucp_eager_begin_now(request);
}

static ucs_status_t am_begin_rndv(ucp_request_t *request)
{
    ucp_proto_t proto = ucp_send_proto(request);

    am_finish_header(request)->flags |= UCP_AM_WIRE_RTS;
    return ucp_rndv_send(request, ucp_proto_is_rndv(proto) ? proto : UCP_PROTO_RNDV_PUSH);
}

static ucs_status_t am_begin(ucp_request_t *request)
{
    return ucp_proto_is_rndv(ucp_send_proto(request)) ? am_begin_rndv(request)
                                                      : am_begin_eager(request);
}

static ucp_request_begin_t am_choose_begin(const ucp_request_param_t *param)
{
    if (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL) {
        return am_begin_now;
    }
    if (ucp_param_flags(param) & UCP_AM_SEND_FLAG_RNDV) {
        return am_begin_rndv;
    }
    return ucp_param_flags(param) & UCP_AM_SEND_FLAG_EAGER ? am_begin_eager : am_begin;
}

static ucs_status_t am_check(const ucp_ep_t *ep, unsigned id, size_t header_length,
                             const ucp_request_param_t *param)
{
    uint32_t flags = ucp_param_flags(param);

    if (id > UCP_AM_MAX_ID) {
        ucs_error("the id of an active message is at most %d, and not %u", UCP_AM_MAX_ID, id);
    } else if (header_length > UCP_AM_MAX_USER_HEADER) {
        ucs_error("the header of an active message is at most %d bytes, and not %zu",
                  UCP_AM_MAX_USER_HEADER, header_length);
    } else if ((flags & UCP_AM_SEND_FLAG_EAGER) && (flags & UCP_AM_SEND_FLAG_RNDV)) {
        ucs_error("UCP_AM_SEND_FLAG_EAGER and UCP_AM_SEND_FLAG_RNDV exclude each other");
    } else if ((flags & UCP_AM_SEND_FLAG_RNDV) &&
               (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
        return UCS_ERR_NO_RESOURCE;
    } else {
        return ucp_context_require(ep->worker->context, UCP_FEATURE_AM, "an active message");
    }
    return UCS_ERR_INVALID_PARAM;
}

static ucs_status_ptr_t am_send(ucp_ep_t *ep, unsigned id, const void *user_header,
                                size_t user_length, const void *buffer, size_t count,
                                const ucp_request_param_t *param)
{
    bool reply = ucp_param_flags(param) & UCP_AM_SEND_FLAG_REPLY;
    ucp_am_header_t header = {id, reply ? UCP_AM_WIRE_REPLY : 0};
    size_t prefix = sizeof(header) + (reply ? sizeof(uint64_t) : 0);
    ucs_status_t status;

    ucp_request_t *request = ucp_request_get_with_data(ep->worker, param, UCP_REQUEST_SEND, buffer,
                                                       count, UCP_DATA_PACK, &status);
    if (ucs_unlikely(request == NULL)) {
        return UCS_STATUS_PTR(status);
    }

    ucp_request_set_msg(request, UCP_MSG_AM, 0, ucp_eager_msg_flags(param));
    char *bytes = ucp_request_extend_header(request, prefix + user_length);
    if (bytes == NULL) {
        return ucp_request_ended_in_call(request, UCS_ERR_NO_MEMORY, param);
    }

    memcpy(bytes, &header, sizeof(header));
    ucs_copy(bytes + prefix, user_header, user_length);
    return ucp_request_start(request, ep, am_choose_begin(param), param);
}

ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count, const ucp_request_param_t *param)
{
    ucs_status_t status = am_check(ep, id, header_length, param);
    if (ucs_unlikely(status != UCS_OK)) {
        return UCS_STATUS_PTR(status);
    }

    /* With no flags, a ucp_am_header_t reads as its id. */
    bool plain = header_length == 0 &&
                 !(ucp_param_flags(param) & (UCP_AM_SEND_FLAG_REPLY | UCP_AM_SEND_FLAG_RNDV));
    ucp_worker_t *worker = ep->worker;
    ucs_status_ptr_t result = NULL;

    ucp_worker_lock(worker);
    if (!plain || !ucp_eager_try_short(ep, UCP_MSG_AM, id, buffer, count, param)) {
        result = am_send(ep, id, header, header_length, buffer, count, param);
    }
    ucp_worker_unlock(worker);
    return result;
}

void ucp_am_on_refused(void *owner, const uct_arrival_t *arrival)
{
    ucp_am_refusal_t refusal;
    if (!ucp_peer_read_header(owner, arrival, &refusal, sizeof(refusal))) {
        return;
    }

    ucp_request_t *request = ucp_request_find(owner, refusal.sender_id, UCP_AWAIT_RNDV_RECEIVER);
    if (!ucp_wire_is_error(refusal.status)) {
        ucp_peer_reject(owner, "a refusal with no cause");
    } else if (request != NULL && request->send.msg.id == UCP_MSG_AM) {
        request->data.status = refusal.status;
    }
}
