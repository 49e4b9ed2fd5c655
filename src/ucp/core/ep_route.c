/* SPDX-License-Identifier: BSD-3-Clause */

/* Looks an operation up in an endpoint's plan, for tools that report what they have measured. */
#include <ucp/api/ucpx_route.h>
#include <ucp/core/ep.h>
#include <ucp/rma/rkey.h>

#include <ucs/log/log.h>

static ucp_proto_range_t route_access(const ucp_plan_t *plan, const ucpx_operation_t *operation)
{
    ucp_op_t first = operation->rkey->mapped ? UCP_OP_PUT_ALLOCATED : UCP_OP_PUT;

    return *ucp_plan_select(plan, (ucp_op_t)(first + operation->op - UCPX_OP_PUT),
                            operation->length);
}

static ucp_proto_range_t route_send(const ucp_peer_t *peer, const ucpx_operation_t *operation)
{
    const ucp_plan_t *plan = peer->plan;
    ucp_proto_range_t range = *ucp_plan_select(
        plan, operation->packed ? UCP_OP_SEND_PACKED : UCP_OP_SEND, operation->length);

    /* A short message has no room for more than its tag, and a stream has no rendezvous. */
    if (range.proto == UCP_PROTO_SHORT
            ? operation->op == UCPX_OP_TAG_SYNC || operation->header_length != 0
            : operation->op == UCPX_OP_STREAM) {
        range.proto = UCP_PROTO_EAGER;
        range.tl = plan->lanes.message;
    } else if (range.proto == UCP_PROTO_RNDV_PULL && peer->rndv.feed.last_send_was_fed) {
        range.proto = UCP_PROTO_RNDV_PUSH;
        range.tl = plan->lanes.message;
    }
    return range;
}

ucs_status_t ucpx_ep_route(ucp_ep_h ep, const ucpx_operation_t *operation, ucpx_route_t *route)
{
    bool one_sided = operation->op >= UCPX_OP_PUT;

    if ((unsigned)operation->op > UCPX_OP_ATOMIC || (one_sided && operation->rkey == NULL)) {
        ucs_error("%s needs a known operation, and a key if that is one-sided", __func__);
        return UCS_ERR_INVALID_PARAM;
    }

    const ucp_plan_t *plan = ucp_ep_plan(ep);
    if (plan == NULL) {
        return UCS_ERR_NOT_CONNECTED;
    }

    ucp_proto_range_t range =
        one_sided ? route_access(plan, operation) : route_send(ep->peer, operation);
    route->transport = ep->worker->context->resources[range.tl].component->tl.name;
    route->protocol = ucp_proto_name((ucp_proto_t)range.proto);
    return UCS_OK;
}
