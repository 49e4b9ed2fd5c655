/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The eager protocol: one message, with all the data as its body. Contiguous data goes straight
 * from the application's buffer; any other is packed, into the channel itself where that can be
 * done.
 */
#ifndef UCP_PROTO_EAGER_H
#define UCP_PROTO_EAGER_H

#include <ucp/core/request.h>
#include <ucp/wireup/plan.h>

/* The flags of a message that is sent with these parameters. */
static inline uint8_t ucp_eager_msg_flags(const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FLAG_MULTI_SEND ? UCT_MSG_MAY_WAIT : 0;
}

/* The fast path: sends with no request, if it can. Otherwise nothing has happened. */
static UCS_F_ALWAYS_INLINE bool ucp_eager_try_short(ucp_ep_t *ep, ucp_msg_id_t id, uint64_t header,
                                                    const void *buffer, size_t count,
                                                    const ucp_request_param_t *param)
{
    size_t length;

    if ((param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) ||
        !ucp_param_is_contig(&ep->worker->stager, param, count, &length) ||
        length >= ep->short_limit ||
        uct_chan_send_short(ep->chan, (uint8_t)id, header, buffer, length) != UCS_OK) {
        return false;
    }
    ucp_tally_add(&ep->counters.short_sent, length);
    return true;
}

/*
 * Posts send.msg, whose id, flags and header are filled in, with the request's data as its body.
 * Answers as ucp_request_post() does, or an error.
 */
ucs_status_t ucp_eager_post(ucp_request_t *request, void (*sent)(ucp_request_t *request));

/* A `begin` function: posts so, and finishes when the message has gone. */
ucs_status_t ucp_eager_begin(ucp_request_t *request);

/* The `begin` function for UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL: done now, or UCS_ERR_NO_RESOURCE. */
ucs_status_t ucp_eager_begin_now(ucp_request_t *request);

#endif
