/* SPDX-License-Identifier: BSD-3-Clause */

/* Messages between the members of a group, over the channels of their endpoints. */
#include <ucp/mcast/group.h>
#include <ucp/wireup/wireup.h>

#include <stdlib.h>

enum {
    /* Beyond this the oldest is dropped: its group has most likely come and gone. */
    MESSAGES_MAX_UNCLAIMED = 4096
};

typedef struct {
    uct_msg_t msg;
    ucs_list_t link;  /* in the outbox */
    ucp_peer_t *peer; /* NULL while it is held back, since its peer is dormant */
    unsigned rank;
    uint64_t needless_at; /* the acknowledgement that makes it so, or MCAST_NEVER */
    mcast_control_t control;
    char copy[];
} message_t;

static void messages_free_descs(ucs_list_t *list)
{
    while (!ucs_list_is_empty(list)) {
        ucp_desc_free(ucs_container_of(ucs_list_pop(list), ucp_desc_t, link));
    }
}

static ucs_status_t messages_worker_init(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    ucs_list_init(&ucp_mcast_worker(worker)->groups);
    ucs_list_init(&ucp_mcast_worker(worker)->unclaimed);
    return UCS_OK;
}

static void messages_worker_stop(ucp_worker_t *worker)
{
    ucs_list_for_each_safe (link, &ucp_mcast_worker(worker)->groups) {
        ucpx_group_destroy(ucs_container_of(link, mcast_group_t, link));
    }
    messages_free_descs(&ucp_mcast_worker(worker)->unclaimed);
}

static void messages_on_received(ucp_peer_t *peer, ucp_desc_t *desc)
{
    ucp_mcast_worker_t *mcast = ucp_mcast_worker(peer->worker);
    mcast_control_t control = mcast_desc_control(desc);

    ucs_list_for_each (link, &mcast->groups) {
        mcast_group_t *group = ucs_container_of(link, mcast_group_t, link);
        if (group->params.secret != control.secret) {
            continue;
        }
        if (UCS_STATUS_IS_ERR(group->status)) {
            ucp_desc_free(desc);
        } else {
            ucs_list_append(&group->inbox, &desc->link);
        }
        return;
    }

    /* Any other kind answers a message of this member, so its group has already been destroyed. */
    if ((control.kind != MCAST_REPORT && control.kind != MCAST_FAILED) ||
        peer->worker->destroying) {
        ucp_desc_free(desc);
        return;
    }
    ucs_list_append(&mcast->unclaimed, &desc->link);
    if (mcast->unclaimed_count < MESSAGES_MAX_UNCLAIMED) {
        mcast->unclaimed_count++;
    } else {
        ucp_desc_free(ucs_container_of(ucs_list_pop(&mcast->unclaimed), ucp_desc_t, link));
    }
}

static void messages_on_message(void *owner, const uct_arrival_t *arrival)
{
    if (arrival->header_length != sizeof(mcast_control_t) || arrival->length > MCAST_REPAIR_MAX) {
        ucp_peer_reject(owner, "a group's message of the wrong length");
    } else {
        ucp_body_to_desc(owner, arrival, 0, messages_on_received);
    }
}

ucp_module_t ucp_mcast_module = {
    .sizes = {.worker = sizeof(ucp_mcast_worker_t)},
    .handlers = {[UCP_MSG_GROUP] = messages_on_message},
    .worker_init = messages_worker_init,
    .worker_stop = messages_worker_stop,
};

void mcast_messages_claim(mcast_group_t *group)
{
    ucp_mcast_worker_t *mcast = ucp_mcast_worker(group->worker);

    ucs_list_for_each_safe (link, &mcast->unclaimed) {
        if (mcast_desc_control(ucs_container_of(link, ucp_desc_t, link)).secret ==
            group->params.secret) {
            ucs_list_remove(link);
            ucs_list_append(&group->inbox, link);
            mcast->unclaimed_count--;
        }
    }
}

static void messages_take_peer(mcast_group_t *group, unsigned rank, ucp_peer_t *peer)
{
    group->peers[rank] = ucp_peer_hold(peer);
    ucp_peer_greet(peer);
    if (peer->dormant) {
        ucp_peer_reclaim(peer);
    }
}

/* The member may have closed an idle channel before it heard that this side needs it again. */
static void messages_follow_peer(mcast_group_t *group, unsigned rank)
{
    ucp_peer_t *old = group->peers[rank];
    ucp_peer_t *peer;

    ucp_idle_move_on(old);
    if (old->closed_idle &&
        ucp_peer_get(group->worker, old->address, UCP_ADDRESS_MAX, &peer) == UCS_OK) {
        messages_take_peer(group, rank, peer);
        ucp_peer_release(old);
    }
}

/* NULL, with the group failed, if the application has no endpoint to give. */
static ucp_peer_t *messages_peer(mcast_group_t *group, unsigned rank)
{
    if (group->peers[rank] != NULL && ucp_peer_status(group->peers[rank]) != UCS_OK) {
        messages_follow_peer(group, rank);
    }
    if (group->peers[rank] != NULL || group->params.get_ep == NULL) {
        return group->peers[rank];
    }

    ucp_ep_h ep;
    ucs_status_t status = group->params.get_ep(group->params.arg, rank, &ep);
    if (status == UCS_OK && !ucp_ep_wake(ep) && ep->peer == NULL) {
        status = UCS_ERR_NOT_CONNECTED;
    }
    if (status != UCS_OK) {
        mcast_group_fail(group, status, "no endpoint to member %u (%s)", rank,
                         ucs_status_string(status));
        return NULL;
    }

    messages_take_peer(group, rank, ep->peer);
    return messages_peer(group, rank);
}

void mcast_member_require(mcast_group_t *group, unsigned rank)
{
    const ucp_peer_t *peer = messages_peer(group, rank);

    if (peer != NULL && ucp_peer_status(peer) != UCS_OK) {
        mcast_group_fail(group, ucp_peer_status(peer), "member %u (worker %s) is lost", rank,
                         peer->name);
    }
}

static void message_done(uct_msg_t *msg, ucs_status_t status)
{
    message_t *message = ucs_container_of(msg, message_t, msg);

    ucs_list_remove(&message->link);
    free(message);
}

/* With `room` bytes for a copy of the body. NULL if it could not go anyway. */
static message_t *message_new(mcast_group_t *group, unsigned rank, const mcast_control_t *control,
                              size_t room)
{
    ucp_peer_t *peer = messages_peer(group, rank);
    if (peer == NULL || ucp_peer_status(peer) != UCS_OK) {
        return NULL;
    }

    message_t *message = malloc(sizeof(*message) + room);
    if (message == NULL) {
        mcast_group_fail(group, UCS_ERR_NO_MEMORY, "no memory for a message");
        return NULL;
    }

    *message = (message_t){.msg = {.id = UCP_MSG_GROUP,
                                   .header = &message->control,
                                   .header_length = sizeof(message->control),
                                   .body = message->copy,
                                   .length = room,
                                   .done = message_done},
                           .rank = rank,
                           .needless_at = control->kind == MCAST_POLL ? control->seq : MCAST_NEVER,
                           .control = *control};
    message->control.secret = group->params.secret;
    message->control.from = group->params.rank;
    return message;
}

/* For a message in the outbox that has yet to be posted. False if it has been freed. */
static bool message_send(mcast_group_t *group, message_t *message)
{
    message->peer = group->peers[message->rank];
    if (ucp_peer_status(message->peer) != UCS_OK ||
        ucp_peer_post(message->peer, &message->msg) == UCS_OK) {
        message_done(&message->msg, UCS_OK);
        return false;
    }
    return true;
}

unsigned mcast_messages_resume(mcast_group_t *group)
{
    unsigned count = 0;

    if (!group->holds_back) {
        return 0;
    }

    group->holds_back = false;
    ucs_list_for_each_safe (link, &group->outbox) {
        message_t *message = ucs_container_of(link, message_t, link);
        if (message->peer != NULL) {
            continue;
        }

        const ucp_peer_t *peer = messages_peer(group, message->rank);
        if (peer->dormant && ucp_peer_status(peer) == UCS_OK) {
            group->holds_back = true;
        } else {
            message_send(group, message);
            count++;
        }
    }
    return count;
}

static void message_post(mcast_group_t *group, message_t *message)
{
    ucs_list_append(&group->outbox, &message->link);
    if (group->holds_back || group->peers[message->rank]->dormant) {
        group->holds_back = true;
        mcast_messages_resume(group);
    } else {
        message_send(group, message);
    }
}

void mcast_send(mcast_group_t *group, unsigned rank, const mcast_control_t *control,
                const void *body, size_t length)
{
    message_t *message = message_new(group, rank, control, length);

    if (message != NULL) {
        ucs_copy(message->copy, body, length);
        message_post(group, message);
    }
}

void mcast_send_repair(mcast_group_t *group, unsigned rank, const mcast_control_t *control,
                       const void *body, size_t length, size_t count, bool copy)
{
    message_t *message = message_new(group, rank, control, copy ? length : 0);
    if (message == NULL) {
        return;
    }

    message->needless_at = control->seq + count;
    message->msg.flags = UCT_MSG_MAY_WAIT;
    message->msg.length = length;
    if (!copy) {
        message->msg.body = body;
    } else if (mcast_buffer_copy(&group->buffer, message->copy, body, length) != UCS_OK) {
        free(message);
        return;
    }
    message_post(group, message);
}

static void message_withdraw(message_t *message)
{
    if (message->peer != NULL) {
        uct_chan_withdraw(message->peer->chan, &message->msg);
    }
    message_done(&message->msg, UCS_ERR_CANCELED);
}

void mcast_withdraw(mcast_group_t *group, unsigned rank, uint64_t seq)
{
    ucs_list_for_each_safe (link, &group->outbox) {
        message_t *message = ucs_container_of(link, message_t, link);
        if (message->rank == rank && message->needless_at <= seq) {
            message_withdraw(message);
        }
    }
}

void mcast_withdraw_all(mcast_group_t *group)
{
    ucs_list_for_each_safe (link, &group->outbox) {
        message_t *message = ucs_container_of(link, message_t, link);
        if (message->needless_at != MCAST_NEVER) {
            message_withdraw(message);
        }
    }
}

void mcast_messages_cleanup(mcast_group_t *group)
{
    messages_free_descs(&group->inbox);
    messages_free_descs(&group->later);
    /* What is still held back arrives unless the member has closed the channel. */
    ucs_list_for_each_safe (link, &group->outbox) {
        message_t *message = ucs_container_of(link, message_t, link);
        if (message->peer != NULL || message_send(group, message)) {
            uctx_chan_detach(message->peer->chan, &message->msg);
            message_done(&message->msg, UCS_OK);
        }
    }
    for (unsigned rank = 0; rank < group->params.size; rank++) {
        if (group->peers[rank] != NULL) {
            ucp_peer_release(group->peers[rank]);
        }
    }
}
