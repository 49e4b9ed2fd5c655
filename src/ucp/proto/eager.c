/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending a message with its data. */
#include <ucp/proto/eager.h>

ucs_status_t ucp_eager_post(ucp_request_t *request, void (*sent)(ucp_request_t *request))
{
    ucp_data_t *data = &request->data;

    request->send.msg.length = ucp_data_remaining(data);
    if (request->send.msg.id != UCP_MSG_PUT) {
        ucp_peer_count(request->peer, request->peer->plan->lanes.message, UCP_PROTO_EAGER,
                       request->send.msg.length);
    }
    if (ucs_unlikely(!ucp_data_is_contig(data)) &&
        ucp_data_flatten(data, SIZE_MAX, UCP_DATA_PACK) != UCS_OK) {
        return data->status;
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
