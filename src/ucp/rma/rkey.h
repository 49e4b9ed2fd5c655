/* SPDX-License-Identifier: BSD-3-Clause */

/* An unpacked key. It holds no endpoint or worker, so it may outlive them or serve several. */
#ifndef UCP_RMA_RKEY_H
#define UCP_RMA_RKEY_H

#include <ucp/rma/region.h>
#include <ucp/wireup/wireup.h>

typedef struct {
    const uct_component_t *component;
    uct_rkey_bundle_t bundle;
} ucp_rkey_domain_t;

typedef struct ucp_rkey {
    uint64_t address; /* with `length`, the whole address space if the key has no range */
    char *local;      /* where `address` is in this process, or NULL */
    /* For the fast paths: `length` if it is mapped and the access is allowed, or else 0. */
    size_t mapped_length[UCP_ACCESS_ATOMIC + 1];
    size_t length;
    uint64_t token;
    unsigned prot;
    unsigned refs; /* atomic: the application, and accesses that have yet to end */
    bool alias;    /* of an imported region */
    ucp_target_t target;

    /* The routes, as chosen for the endpoint that it was unpacked on, if that had its peer. */
    ucp_routes_t routes;
    uint64_t worker_id;
    uint64_t owner_id; /* the peer's, or 0 */
    const ucp_plan_t *plan;

    ucp_rkey_domain_t domains[]; /* one for each bit of target.keys, from the lowest */
} ucp_rkey_t;

/* Chooses again, for another endpoint or since a lane has been refused. */
ucp_routes_t ucp_rkey_choose_routes(const ucp_rkey_t *rkey, ucp_peer_t *peer);

static inline ucp_route_t ucp_rkey_route(const ucp_rkey_t *rkey, ucp_peer_t *peer,
                                         ucp_access_t access)
{
    ucp_route_t route = rkey->routes.of[access];

    return ucs_likely(rkey->plan == peer->plan && rkey->owner_id == peer->id &&
                      rkey->worker_id == peer->worker->id &&
                      !(peer->refused_lanes & UCS_BIT(route.tl)))
               ? route
               : ucp_rkey_choose_routes(rkey, peer).of[access];
}

static inline uct_rkey_t ucp_rkey_of_lane(const ucp_rkey_t *rkey, unsigned tl)
{
    return rkey->target.keys & UCS_BIT(tl)
               ? rkey->domains[__builtin_popcountl(rkey->target.keys & UCS_MASK(tl))].bundle.rkey
               : 0;
}

/* ucp_rkey_destroy() lets go. */
static inline void ucp_rkey_hold(const ucp_rkey_t *rkey)
{
    __atomic_add_fetch(&((ucp_rkey_t *)rkey)->refs, 1, __ATOMIC_RELAXED);
}

#endif
