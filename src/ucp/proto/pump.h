/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The pump sends a request's data as a series of messages, one at a time, and then finishes the
 * request. Contiguous data goes from where it lies, a device's chunk by chunk as it comes off the
 * device, and any other is packed piece by piece, into the channel itself where that can be done.
 * If the data fails, the request is aborted.
 */
#ifndef UCP_PROTO_PUMP_H
#define UCP_PROTO_PUMP_H

#include <ucp/core/request.h>
#include <ucp/dt/stage.h>

/* Whether data with no rendezvous should go in fragments. Shorter data is fetched in its call. */
static inline bool ucp_pump_fragments(const ucp_data_t *data)
{
    return ucp_data_is_on_device(data) && ucp_data_remaining(data) >= 32 * UCS_KIB;
}

/*
 * Sends from the cursor up to `end`, in at least one message. send.msg is filled in but for its
 * body, and `post` posts each message by ucp_pump_post(). Answers as a `begin` function does.
 */
ucs_status_t ucp_pump_begin(ucp_request_t *request, size_t end, ucp_request_begin_t post);

ucs_status_t ucp_pump_post(ucp_request_t *request);

#endif
