/* SPDX-License-Identifier: BSD-3-Clause */

/* Choosing how each kind of one-sided access reaches the memory behind a key. */
#include <ucp/wireup/plan.h>

/* Access lanes are compared by the time of an access of this size. */
static const double route_typical_length = 64 * UCS_KIB;

static bool route_lane_can(const uct_iface_attr_t *attr, ucp_access_t access)
{
    switch (access) {
    case UCP_ACCESS_PUT:
        return attr->cap.flags & UCT_IFACE_FLAG_PUT_ZCOPY;
    case UCP_ACCESS_GET:
        return attr->cap.flags & UCT_IFACE_FLAG_GET_ZCOPY;
    case UCP_ACCESS_ATOMIC:
        return attr->cap.atomic64.fop_flags != 0;
    default:
        /* Atomics of 4 bytes that come as messages use the CPU, so the lane's must mix with those.
         */
        return attr->cap.flags & UCT_IFACE_FLAG_ATOMIC_CPU;
    }
}

static bool route_lane_reaches(const ucp_plan_t *plan, const ucp_target_t *target, unsigned tl,
                               ucp_access_t access)
{
    const ucp_tl_info_t *info = &plan->tls[tl];
    bool needs_key = info->component->md_flags & UCT_MD_FLAG_NEED_RKEY;
    ucs_memory_type_t type = target->own && !needs_key ? UCS_MEMORY_TYPE_HOST : target->type;

    if (!(plan->lanes.user_types[tl] & UCS_BIT(type)) || (target->unusable & UCS_BIT(tl)) ||
        (needs_key && !(target->keys & UCS_BIT(tl))) || !route_lane_can(info->attr, access)) {
        return false;
    }
    if (access >= UCP_ACCESS_ATOMIC &&
        (type != UCS_MEMORY_TYPE_HOST || (target->no_atomics & UCS_BIT(tl)))) {
        return false;
    }
    return access == UCP_ACCESS_ATOMIC && target->lane_atomics
               ? tl == target->atomics_tl
               : ucp_lanes_serve(&plan->lanes, plan->tls, tl, type);
}

/* A mapping beats any lane, and any lane beats messages, which need the target's progress. */
static ucp_route_t route_choose(const ucp_plan_t *plan, const ucp_target_t *target,
                                ucp_access_t access)
{
    ucp_route_t route = {UCP_PROTO_RMA_MESSAGE, plan->lanes.message};
    double best = 0;

    if (target->mapping_tl != UCP_NO_TL && !(access == UCP_ACCESS_ATOMIC && target->lane_atomics)) {
        return (ucp_route_t){UCP_PROTO_RMA_MAPPED, target->mapping_tl};
    }
    for (unsigned tl = 0; tl < plan->tl_count; tl++) {
        if (route_lane_reaches(plan, target, tl, access)) {
            double cost =
                ucs_linear_func_apply(ucp_lanes_cost(&plan->tls[tl]), route_typical_length);
            if (route.proto == UCP_PROTO_RMA_MESSAGE || cost < best) {
                route = (ucp_route_t){UCP_PROTO_RMA_LANE, (uint8_t)tl};
                best = cost;
            }
        }
    }
    return route;
}

ucp_routes_t ucp_plan_route(const ucp_plan_t *plan, const ucp_target_t *target)
{
    ucp_routes_t routes;

    for (ucp_access_t access = 0; access < UCP_ACCESS_COUNT; access++) {
        routes.of[access] = route_choose(plan, target, access);
    }
    return routes;
}

ucp_target_t ucp_plan_usual_target(const ucp_plan_t *plan, bool allocated)
{
    const uint16_t *types = allocated ? plan->lanes.allocated_types : plan->lanes.user_types;
    ucp_target_t target = {.type = UCS_MEMORY_TYPE_HOST, .mapping_tl = UCP_NO_TL};

    for (unsigned tl = plan->tl_count; tl-- > 0;) {
        if (types[tl] & UCS_BIT(UCS_MEMORY_TYPE_HOST)) {
            target.keys |= (uint8_t)UCS_BIT(tl);
            if (plan->tls[tl].component->md_flags & UCT_MD_FLAG_RKEY_PTR) {
                target.mapping_tl = (uint8_t)tl;
            }
            if (plan->tls[tl].exclusive_atomics) {
                target.lane_atomics = true;
                target.atomics_tl = (uint8_t)tl;
            }
        }
    }
    return target;
}
