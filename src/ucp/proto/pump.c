/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending data piece by piece. */
#include <ucp/proto/pump.h>

/* Packed data goes in pieces that stay in the cache between their packing and their copy. */
enum {
    PUMP_PACKED_PIECE = 32 * UCS_KIB
};

static void pump_resume(ucp_data_t *data);

static ucs_status_t pump_next_piece(ucp_request_t *request)
{
    ucp_data_t *data = &request->data;
    size_t wanted = request->send.end - data->offset;
    char *run = NULL;

    if (ucp_data_is_contig(data)) {
        wanted = ucs_min(wanted, ucp_worker_settings(request->worker)->rndv_chunk);
    } else if (wanted > 0 && !ucp_data_is_on_device(data)) {
        /* A datatype packs whole elements, so it may pack past the end of a truncated message. */
        ucp_data_flatten(data, PUMP_PACKED_PIECE, UCP_DATA_PACK);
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
