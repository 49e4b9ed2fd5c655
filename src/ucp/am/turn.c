/* SPDX-License-Identifier: BSD-3-Clause */

/* The active messages that wait for their peer's turn; see turn.h. */
#include <ucp/am/turn.h>

#include <ucp/core/body.h>

void ucp_am_peer_init(ucp_peer_t *peer)
{
    ucp_am_peer(peer)->peer = peer;
    ucs_list_init(&ucp_am_peer(peer)->held);
}

void ucp_am_hold(ucp_peer_t *peer, ucp_desc_t *desc)
{
    ucp_am_turns_t *turns = &ucp_am_worker(peer->worker)->turns;

    if (ucs_list_is_empty(&ucp_am_peer(peer)->held)) {
        ucs_list_append(&turns->waiting, &ucp_am_peer(ucp_peer_hold(peer))->link);
        uct_task_schedule(peer->worker->uct, &turns->task);
    }
    ucs_list_append(&ucp_am_peer(peer)->held, &desc->link);
}

void ucp_am_deliver_held(ucp_peer_t *peer)
{
    ucp_am_turns_t *turns = &ucp_am_worker(peer->worker)->turns;

    if (ucs_list_is_empty(&ucp_am_peer(peer)->held)) {
        return;
    }
    if (peer->worker->muted) {
        turns->overdue = true;
        return;
    }

    ucs_list_remove(&ucp_am_peer(peer)->link);
    if (ucs_list_is_empty(&turns->waiting)) {
        uct_task_cancel(&turns->task);
    }
    while (!ucs_list_is_empty(&ucp_am_peer(peer)->held)) {
        ucp_am_deliver(peer,
                       ucs_container_of(ucs_list_pop(&ucp_am_peer(peer)->held), ucp_desc_t, link));
    }
    ucp_peer_release(peer);
}

/* Peers were waiting when this progress began, so none has taken its turn. */
static unsigned turn_run(uct_task_t *task)
{
    ucp_am_turns_t *turns = ucs_container_of(task, ucp_am_turns_t, task);
    ucp_peer_t *peer = ucs_list_first(&turns->waiting, ucp_am_peer_t, link)->peer;
    uct_base_worker_t *uct = peer->worker->uct;

    uct_task_schedule(uct, task);
    if (peer->worker->muted) {
        return 0;
    }
    turns->round = uct->round;
    do {
        turns->owner = peer = ucs_list_first(&turns->waiting, ucp_am_peer_t, link)->peer;
        ucp_am_deliver_held(peer);
    } while ((!turns->enabled || turns->overdue) && !ucs_list_is_empty(&turns->waiting));
    turns->overdue = false;
    return 1;
}

void ucp_am_turns_init(ucp_am_turns_t *turns)
{
    ucs_list_init(&turns->waiting);
    uct_task_init(&turns->task, turn_run);
}
