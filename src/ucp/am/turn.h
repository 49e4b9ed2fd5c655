/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Delivering the active messages of one peer in each progress.
 *
 * MPICH's MPI_Win_start makes progress until the number of posts that have arrived equals the size
 * of its group, so it hangs if one call takes the count past that. Posts come from different peers.
 * MPICH sets a handler with ucp_worker_set_am_handler(), and on such a worker peers take turns.
 *
 * The first peer to be heard in a progress has the turn. The messages of others are held in
 * descriptors, whatever their ids. Each following progress delivers all those of the peer that has
 * waited longest. A muted progress holds every message.
 */
#ifndef UCP_AM_TURN_H
#define UCP_AM_TURN_H

#include <ucp/am/am.h>

/* Whether a message of the peer may be delivered now. If so, none of its others is held. */
static UCS_F_ALWAYS_INLINE bool ucp_am_take_turn(const ucp_peer_t *peer)
{
    ucp_am_turns_t *turns = &ucp_am_worker(peer->worker)->turns;

    if (!turns->enabled || ucs_unlikely(peer->worker->muted)) {
        return !peer->worker->muted && ucs_list_is_empty(&ucp_am_peer(peer)->held);
    }

    uint64_t round = peer->worker->uct->round;
    if (turns->round == round) {
        return turns->owner == peer;
    }
    if (ucs_unlikely(!ucs_list_is_empty(&turns->waiting))) {
        return false;
    }
    turns->round = round;
    turns->owner = peer;
    return true;
}

/* Takes the descriptor over, until the peer's turn. */
void ucp_am_hold(ucp_peer_t *peer, ucp_desc_t *desc);

/* Gives the descriptor to its handler; in recv.c. */
void ucp_am_deliver(ucp_peer_t *peer, ucp_desc_t *desc);

/* Delivers the messages that the peer has waiting. */
void ucp_am_deliver_held(ucp_peer_t *peer);

void ucp_am_peer_init(ucp_peer_t *peer);
void ucp_am_turns_init(ucp_am_turns_t *turns);

#endif
