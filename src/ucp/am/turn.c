/* SPDX-License-Identifier: BSD-3-Clause */

/* The active messages that wait for their peer's turn; see turn.h. */
#include <ucp/am/turn.h>

#include <ucp/proto/land.h>

void ucp_am_peer_init(ucp_peer_t *peer)
{
    ucs_list_init(&peer->am.held);
}

void ucp_am_hold(ucp_peer_t *peer, ucp_desc_t *desc)
{
    ucp_am_turns_t *turns = &peer->worker->am.turns;

    if (ucs_list_is_empty(&peer->am.held)) {
        ucs_list_append(&turns->waiting, &peer->am.link);
        uct_task_schedule(peer->worker->uct, &turns->task);
    }
    ucs_list_append(&peer->am.held, &desc->link);
}

void ucp_am_deliver_held(ucp_peer_t *peer)
{
    ucp_am_turns_t *turns = &peer->worker->am.turns;

    if (ucs_list_is_empty(&peer->am.held)) {
        return;
    }

    ucs_list_remove(&peer->am.link);
    if (ucs_list_is_empty(&turns->waiting)) {
        uct_task_cancel(&turns->task);
    }
    while (!ucs_list_is_empty(&peer->am.held)) {
        ucp_am_deliver(peer, ucs_container_of(ucs_list_pop(&peer->am.held), ucp_desc_t, link));
    }
}

/* Peers were waiting when this progress began, so none has taken its turn. */
static unsigned turn_run(uct_task_t *task)
{
    ucp_am_turns_t *turns = ucs_container_of(task, ucp_am_turns_t, task);
    ucp_peer_t *peer = ucs_list_first(&turns->waiting, ucp_peer_t, am.link);

    turns->round = peer->worker->uct->round;
    turns->owner = peer;
    uct_task_schedule(peer->worker->uct, task);
    ucp_am_deliver_held(peer);
    return 1;
}

void ucp_am_turns_init(ucp_am_turns_t *turns)
{
    ucs_list_init(&turns->waiting);
    uct_task_init(&turns->task, turn_run);
}
