/* SPDX-License-Identifier: BSD-3-Clause */

/* Wireup: from a worker's address to a peer that has a channel, a plan and access lanes. */
#ifndef UCP_WIREUP_WIREUP_H
#define UCP_WIREUP_WIREUP_H

#include <ucp/core/peer.h>
#include <ucp/wireup/plan.h>

extern ucp_module_t ucp_wireup_module;
extern ucp_module_t ucp_idle_module;
extern ucp_module_t ucp_deferred_module;

enum {
    UCP_DEFER_FROM_PEERS = 256 /* a worker with fewer defers no endpoint */
};

/* Whether a new endpoint can do without its peer for now. If so, it has been given its keys. */
bool ucp_ep_defer(ucp_ep_t *ep, const void *packed);

/* Gives a peer that has just become known its deferred endpoint, if there is one. */
void ucp_deferred_take_peer(ucp_peer_t *peer);

/* If the peer's channel has ended with both sides idle, hands its endpoints to a new peer, once. */
void ucp_idle_move_on(ucp_peer_t *old);

/* Packs the address into UCP_ADDRESS_MAX bytes, and returns its length. */
size_t ucp_worker_pack_address(const ucp_worker_t *worker, bool net_only, void *buffer);

/* The same for UCP_MSG_HELLO, which always has the whole name. */
size_t ucp_worker_pack_greeting(const ucp_worker_t *worker, void *buffer);

/* Finds or makes the peer at an address of at most `limit` bytes. Logs its errors. */
ucs_status_t ucp_peer_get(ucp_worker_t *worker, const void *packed, size_t limit,
                          ucp_peer_t **peer_p);

/* NULL if no peer has had these lanes. */
const ucp_plan_t *ucp_wireup_find_plan(const ucp_worker_t *worker, const ucp_lanes_t *lanes);

/* An access lane of the peer's plan, opened on first use. NULL if it is refused or unusable. */
uct_lane_t *ucp_peer_lane(ucp_peer_t *peer, unsigned tl);

/* Stops using an access lane that has answered UCS_ERR_UNSUPPORTED. */
static inline void ucp_peer_refuse_lane(ucp_peer_t *peer, unsigned tl)
{
    peer->refused_lanes |= (uint8_t)UCS_BIT(tl);
}

/* With UCX_PROTO_INFO, prints the routes of a key, unless the same have been printed before. */
void ucp_wireup_show_routes(const ucp_peer_t *peer, const ucp_routes_t *routes,
                            ucs_memory_type_t type);

/* Prints the plan of a peer that has one, and why each other transport was passed over. */
void ucp_wireup_print(const ucp_peer_t *peer, FILE *stream);

#endif
