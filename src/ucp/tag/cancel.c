/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Cancelling tagged sends. One that has not left is taken back. One that waits for a match is
 * decided by the receiver, so it ends as cancelled or as delivered, and never as both.
 */
#include <ucp/tag/tag.h>

static void cancel_send(ucp_request_t *request)
{
    const uct_msg_t *msg = &request->send.msg;

    request->flags &= ~(uint32_t)UCP_REQUEST_CANCELLABLE;
    if (msg->id == UCP_MSG_RNDV_DATA) {
        return; /* it has been matched */
    }
    if (request->peer == NULL) {
        ucs_list_remove(&request->link);
        ucp_request_complete_later(request, UCS_ERR_CANCELED);
    } else if ((request->flags & UCP_REQUEST_QUEUED) && !msg->started) {
        ucp_request_abort(request, UCS_ERR_CANCELED);
    } else if (request->awaits != UCP_AWAIT_NOTHING) {
        ucp_peer_notify(request->peer, UCP_MSG_TAG_CANCEL, &request->id.key, sizeof(uint64_t));
    }
}

const ucp_posted_ops_t ucp_tag_send_ops = {.cancel = cancel_send};

void ucp_tag_end_cancelled(ucp_peer_t *peer, uint64_t id)
{
    ucp_request_t *request = ucp_request_find(peer, id, UCP_AWAIT_MATCH);

    if (request != NULL) {
        ucp_request_finish(request, UCS_ERR_CANCELED);
    } else {
        ucp_rndv_end_unmatched(peer, id, UCS_ERR_CANCELED);
    }
}

/* Only the descriptors of messages that need an answer have a peer. */
static bool cancel_names(uint64_t id, const ucp_peer_t *peer, const ucp_desc_t *desc)
{
    if (desc->peer != peer) {
        return false;
    }
    return id == (desc->id == UCP_MSG_TAG_RTS
                      ? ucp_rndv_find_rts(desc->header, desc->header_length)->sender_id
                      : ((const ucp_tag_sync_t *)desc->header)->sender_id);
}

/* From both ends, since a program cancels many sends in their order or in the reverse. */
static ucp_desc_t *cancel_find(uint64_t id, const ucp_peer_t *peer)
{
    const ucp_unexpected_t *unexpected = &ucp_tag_worker(peer->worker)->unexpected;
    ucs_list_t *ends[] = {unexpected->messages.next, unexpected->messages.prev};

    for (size_t i = 0; i < unexpected->count; i++) {
        ucp_desc_t *desc = ucs_container_of(ends[i % 2], ucp_desc_t, link);
        if (cancel_names(id, peer, desc)) {
            return desc;
        }
        ends[i % 2] = i % 2 == 0 ? desc->link.next : desc->link.prev;
    }
    return NULL;
}

void ucp_tag_on_cancel(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    uint64_t id;
    ucp_desc_t *desc;

    if (ucp_peer_read_header(peer, arrival, &id, sizeof(id)) &&
        (desc = cancel_find(id, peer)) != NULL) {
        uint64_t answer = id | UCP_TAG_CANCELLED;

        ucp_unexpected_remove(&ucp_tag_worker(peer->worker)->unexpected, desc);
        ucp_peer_reply(peer, UCP_MSG_TAG_ACK, &answer, sizeof(answer));
        ucp_desc_free(desc);
    }
}
