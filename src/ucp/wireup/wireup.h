/* SPDX-License-Identifier: BSD-3-Clause */

/* Wireup: from a worker's address to a peer that has a channel, a plan and access lanes. */
#ifndef UCP_WIREUP_WIREUP_H
#define UCP_WIREUP_WIREUP_H

#include <ucp/core/peer.h>

BEGIN_C_DECLS

/* Gives the peer its name and plan, unless it has them. Fails only for lack of memory. */
ucs_status_t ucp_wireup_learn_address(ucp_peer_t *peer, const void *packed,
                                      const ucp_unpacked_address_t *address);

/* The address of the peer's interface for a transport; NULL if that does not reach it. */
const void *ucp_wireup_lane_address(const ucp_peer_t *peer, unsigned tl);

/* The peer's channel is closing: the next use of its address starts afresh. */
void ucp_wireup_forget(ucp_peer_t *peer);

/* Prints the plan of a peer that has one, and why each other transport was passed over. */
void ucp_wireup_print(const ucp_peer_t *peer, FILE *stream);

END_C_DECLS

#endif
