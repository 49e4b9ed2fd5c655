/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending a message with its data. */
#include <ucp/proto/eager.h>

#include <ucp/dt/stage.h>

static size_t eager_pack(void *dest, void *arg)
{
    ucp_request_t *request = arg;

    return ucp_data_pack_all(&request->data, dest) == UCS_OK ? request->send.msg.length : SIZE_MAX;
}

/* Packs straight into the channel if it can, and otherwise into a copy that is posted. */
static UCS_F_NOINLINE ucs_status_t eager_post_packed(ucp_request_t *request,
                                                     void (*sent)(ucp_request_t *request))
{
    ucp_data_t *data = &request->data;
    uct_msg_t *msg = &request->send.msg;

    if (msg->length <= UCT_CHAN_MAX_HEADER && msg->header_length <= UCT_CHAN_MAX_PACKED_HEADER &&
        !ucp_data_is_on_device(data) &&
        ucp_peer_send_packed(request->peer, msg, eager_pack, request) != UCS_ERR_NO_RESOURCE) {
        msg->started = data->status == UCS_OK;
        return data->status;
    }
    if (ucp_data_flatten(data, SIZE_MAX, UCP_DATA_PACK) != UCS_OK) {
        return data->status;
    }
    msg->body = UCS_PTR_BYTE_OFFSET(data->buffer, data->offset);
    return ucp_request_post(request, sent);
}

ucs_status_t ucp_eager_post(ucp_request_t *request, void (*sent)(ucp_request_t *request))
{
    ucp_data_t *data = &request->data;

    request->send.msg.length = ucp_data_remaining(data);
    if (request->send.msg.id != UCP_MSG_PUT) {
        ucp_peer_count(request->peer, request->peer->plan->lanes.message, UCP_PROTO_EAGER,
                       request->send.msg.length);
    }
    if (ucs_unlikely(!ucp_data_is_contig(data))) {
        return eager_post_packed(request, sent);
    }
    request->send.msg.body = UCS_PTR_BYTE_OFFSET(data->buffer, data->offset);
    return ucp_request_post(request, sent);
}

ucs_status_t ucp_eager_begin(ucp_request_t *request)
{
    return ucp_eager_post(request, ucp_request_finish_ok);
}

ucs_status_t ucp_eager_begin_now(ucp_request_t *request)
{
    uct_chan_t *chan = request->peer->chan;

    if (ucp_data_remaining(&request->data) >
            (size_t)UCT_CHAN_MAX_HEADER - request->send.msg.header_length ||
        !uct_chan_is_ready(chan)) {
        return UCS_ERR_NO_RESOURCE;
    }

    request->send.msg.flags = 0;
    ucs_status_t status = ucp_eager_post(request, NULL);
    if (status != UCS_INPROGRESS) {
        return status;
    }

    /* Readiness is only a forecast. A message that has started has to be finished from a copy. */
    return request->send.msg.started ? UCS_OK : UCS_ERR_NO_RESOURCE;
}
