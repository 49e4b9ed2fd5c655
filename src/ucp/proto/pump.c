/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending data piece by piece. */
#include <ucp/proto/pump.h>

/* Packed data goes in pieces that stay in the cache between their packing and their copy. */
enum {
    PUMP_PACKED_PIECE = 32 * UCS_KIB
};

static void pump_resume(ucp_data_t *data);

/* Whether the receiver can unpack pieces from where they arrive, if each arrives whole. */
static bool pump_packs_in_place(const ucp_request_t *request)
{
    return request->peer->chan->ops->send_packed != NULL && request->send.begin == ucp_pump_post &&
           !ucp_data_is_contig(&request->data) && !ucp_data_is_on_device(&request->data);
}

static size_t pump_pack(void *dest, void *arg)
{
    ucp_request_t *request = arg;
    size_t wanted = request->send.end - request->data.offset;
    size_t length = ucp_data_try_pack(&request->data, dest, request->send.msg.length);

    return length > 0 && request->data.status == UCS_OK ? ucs_min(length, wanted) : SIZE_MAX;
}

/* Packs pieces into the channel while it takes them. Returns whether that has sent the last one. */
static bool pump_send_in_place(ucp_request_t *request)
{
    uct_msg_t *msg = &request->send.msg;

    msg->flags = UCT_MSG_UNSPLIT;
    while (request->data.offset < request->send.end) {
        msg->length = ucs_min(ucp_data_remaining(&request->data), UCT_CHAN_MAX_HEADER);
        if (ucp_peer_send_packed(request->peer, msg, pump_pack, request) < 0) {
            return false;
        }
    }
    return true;
}

static ucs_status_t pump_next_piece(ucp_request_t *request)
{
    ucp_data_t *data = &request->data;
    size_t wanted = request->send.end - data->offset;
    char *run = NULL;

    if (ucp_data_is_contig(data)) {
        wanted = ucs_min(wanted, ucp_worker_settings(request->worker)->rndv_chunk);
    } else if (wanted > 0 && !ucp_data_is_on_device(data) && data->status == UCS_OK) {
        /* A datatype packs whole elements, so it may pack past the end of a truncated message. */
        ucp_data_flatten_piece(
            data, pump_packs_in_place(request) ? UCT_CHAN_MAX_HEADER : PUMP_PACKED_PIECE,
            PUMP_PACKED_PIECE);
    }
    if (data->status == UCS_OK) {
        request->send.msg.length = ucp_data_next_run(data, wanted, &run);
        request->send.msg.body = run;
    }
    return data->status;
}

static ucs_status_t pump_run(ucp_request_t *request)
{
    ucs_status_t status;
    bool last;

    do {
        ucp_data_unflatten(&request->data);
        if (!ucp_data_await(&request->data, pump_resume)) {
            return UCS_INPROGRESS;
        }
        if (request->data.offset < request->send.end && pump_packs_in_place(request) &&
            pump_send_in_place(request)) {
            return UCS_OK;
        }
        status = pump_next_piece(request);
        last = request->data.offset >= request->send.end;
    } while (status == UCS_OK && (status = request->send.begin(request)) == UCS_OK && !last);
    return status;
}

static void pump_resume(ucp_data_t *data)
{
    ucp_request_t *request = ucs_container_of(data, ucp_request_t, data);

    ucp_request_conclude(request, pump_run(request));
}

static void pump_on_sent(ucp_request_t *request)
{
    ucp_request_conclude(request,
                         request->data.offset < request->send.end ? pump_run(request) : UCS_OK);
}

ucs_status_t ucp_pump_post(ucp_request_t *request)
{
    return ucp_request_post(request, pump_on_sent);
}

ucs_status_t ucp_pump_begin(ucp_request_t *request, size_t end, ucp_request_begin_t post)
{
    request->send.msg.flags = 0;
    request->send.begin = post;
    request->send.end = end;
    return pump_run(request);
}
