/* SPDX-License-Identifier: BSD-3-Clause */

/* Checking an access, and choosing how it reaches its memory. */
#include <ucp/rma/keyed.h>

#include <ucs/log/log.h>

ucs_status_t ucp_rma_check(const ucp_ep_t *ep, const ucp_rkey_t *rkey, ucp_access_t access,
                           ucp_span_t *span)
{
    static const char *const calls[] = {"a put", "a get", "an atomic"};
    uint64_t features =
        access == UCP_ACCESS_ATOMIC ? UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 : UCP_FEATURE_RMA;

    ucs_status_t status = ucp_context_require(ep->worker->context, features, calls[access]);
    if (status != UCS_OK || span->length == 0) {
        return status;
    }
    if (rkey == NULL) {
        ucs_error("%s needs a remote key", calls[access]);
        return UCS_ERR_INVALID_PARAM;
    }
    if (!ucs_range_fits(span->address - rkey->address, span->length, rkey->length)) {
        return ucp_rma_report(ep->peer, span->address, span->length, UCS_ERR_INVALID_ADDR);
    }
    if (span->needs & ~rkey->prot) {
        return ucp_rma_report(ep->peer, span->address, span->length, UCS_ERR_REJECTED);
    }
    span->token = rkey->token;
    return UCS_OK;
}

/* A lane that needs a local handle finishes later than its call, and is keyed.h's business. */
static bool route_open_lane(ucp_peer_t *peer, const ucp_rkey_t *rkey, ucp_route_t *route)
{
    const uct_component_t *component = peer->worker->context->resources[route->tl].component;
    const uct_rkey_bundle_t *bundle = ucp_rkey_bundle(rkey, component);

    if (!(peer->plan->lanes.user_types[route->tl] & UCS_BIT(rkey->mem_type)) ||
        (component->md_flags & UCT_MD_FLAG_NEED_MEMH) ||
        ((component->md_flags & UCT_MD_FLAG_NEED_RKEY) && bundle == NULL)) {
        return false;
    }
    /* Nothing checks a lane's access, so it must at least go to the key's own process. */
    if (rkey->alias || (rkey->owner_id != 0 && rkey->owner_id != peer->id)) {
        return false;
    }

    route->lane_key = bundle != NULL ? bundle->rkey : 0;
    route->lane = ucp_peer_access_ep(peer, route->tl);
    return route->lane != NULL;
}

static void route_count(ucp_peer_t *peer, const ucp_proto_range_t *planned,
                        const ucp_route_t *route, size_t length)
{
    if (route->kind == UCP_ROUTE_MAPPED) {
        ucp_peer_count(peer, ucp_plan_select(peer->plan, UCP_OP_PUT_ALLOCATED, 0)->tl,
                       UCP_PROTO_RMA_MAPPED, length);
    } else if (route->kind != UCP_ROUTE_MESSAGE) {
        ucp_peer_count(peer, route->tl, UCP_PROTO_RMA_LANE, length);
    } else {
        ucp_peer_count(peer, peer->plan->lanes.message, UCP_PROTO_RMA_MESSAGE, length);
        peer->worker->counters.fallbacks[UCP_FALLBACK_ACCESS] +=
            planned->proto != UCP_PROTO_RMA_MESSAGE;
    }
}

ucp_route_t ucp_rma_route(ucp_ep_t *ep, const ucp_rkey_t *rkey, ucp_access_t access, size_t length)
{
    static const ucp_op_t ops[] = {UCP_OP_PUT, UCP_OP_GET, UCP_OP_ATOMIC};
    ucp_route_t route = {.kind = UCP_ROUTE_MESSAGE};
    ucp_peer_t *peer = ep->ready;

    if (peer == NULL || ep->status != UCS_OK || ucp_peer_status(peer) != UCS_OK) {
        return route;
    }

    /* Allocated memory that could not be mapped is as good as any other. */
    const ucp_proto_range_t *range = ucp_plan_select(peer->plan, ops[access], length);
    route.tl = range->tl;
    if (ucs_unlikely(peer->worker->context->rma.keyed_tl != UCP_NO_TL) &&
        ucp_keyed_route(peer, rkey, access, length, &route)) {
        route.kind = UCP_ROUTE_KEYED;
    } else if (ucs_unlikely(ucp_rkey_demands_adapter(rkey, access, length))) {
        return route;
    } else if (rkey->mapped) {
        route.kind = UCP_ROUTE_MAPPED;
    } else if (range->proto == UCP_PROTO_RMA_MESSAGE) {
        route.kind = UCP_ROUTE_MESSAGE;
    } else if (peer->id == ep->worker->id) {
        route.kind = UCP_ROUTE_OWN;
    } else if (access != UCP_ACCESS_ATOMIC && route_open_lane(peer, rkey, &route)) {
        route.kind = UCP_ROUTE_LANE;
    }

    if (route.kind != UCP_ROUTE_MESSAGE && ucp_rma_is_fenced(peer)) {
        route.kind = UCP_ROUTE_MESSAGE;
        route.diverted = true;
    }
    if (route.kind != UCP_ROUTE_KEYED) {
        ucp_keyed_honour_fence(peer);
    }
    route_count(peer, range, &route, length);
    return route;
}
