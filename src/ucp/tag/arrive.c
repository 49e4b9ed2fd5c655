/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Tagged messages as they arrive. One that finds its receive goes straight into it. Any other is
 * kept, and joins the unexpected queue only once it is whole.
 */
#include <ucp/tag/tag.h>

/* Nearly always the oldest receive is the one, and that needs no call. */
static UCS_F_ALWAYS_INLINE ucp_request_t *tag_match(ucp_worker_t *worker, ucp_tag_t tag)
{
    ucp_posted_t *posted = &ucp_tag_worker(worker)->posted;
    ucp_request_t *request = ucs_list_first(&posted->plain, ucp_request_t, link);

    if (ucs_likely(!ucs_list_is_empty(&posted->plain) && ucs_list_is_empty(&posted->hashed) &&
                   ucp_tag_matches(ucp_posted_entry(request)->tag, tag,
                                   ucp_posted_entry(request)->mask))) {
        ucs_list_remove(&request->link);
        request->flags &= ~(uint32_t)UCP_REQUEST_POSTED;
    } else if ((request = ucp_posted_search(posted, tag)) == NULL) {
        return NULL;
    }
    request->info.sender_tag = tag;
    return request;
}

ucs_status_t ucp_tag_receive_desc(ucp_request_t *request, ucp_desc_t *desc)
{
    ucs_status_t status = UCS_INPROGRESS;

    request->info.sender_tag = ucp_unexpected_entry(desc)->tag;
    if (desc->id == UCP_MSG_TAG_RTS) {
        ucp_rndv_receive(request, desc->peer, ucp_rndv_find_rts(desc->header, desc->header_length));
    } else {
        request->info.length = desc->length;
        ucp_data_unpack(&request->data, ucp_desc_body(desc), desc->length);
        status = ucp_request_recv_status(request);
    }
    if (desc->id == UCP_MSG_TAG_SYNC) {
        const ucp_tag_sync_t *sync = desc->header;
        ucp_peer_reply(desc->peer, UCP_MSG_TAG_ACK, &sync->sender_id, sizeof(sync->sender_id));
    }
    ucp_desc_free(desc);
    return status;
}

static void tag_keep(ucp_peer_t *peer, ucp_desc_t *desc)
{
    if (desc->id != UCP_MSG_TAG_EAGER) {
        desc->peer = ucp_peer_hold(peer);
    }
    ucp_unexpected_add(&ucp_tag_worker(peer->worker)->unexpected, desc,
                       *(const ucp_tag_t *)desc->header);
}

/* A receive may have been posted while the pieces were arriving. */
static void tag_match_or_keep(ucp_peer_t *peer, ucp_desc_t *desc)
{
    ucp_tag_t tag = *(const ucp_tag_t *)desc->header;
    ucp_request_t *request = tag_match(peer->worker, tag);

    if (request == NULL) {
        tag_keep(peer, desc);
        return;
    }
    desc->peer = ucp_peer_hold(peer);
    ucp_unexpected_entry(desc)->tag = tag;
    ucp_request_complete(request, ucp_tag_receive_desc(request, desc));
}

static void tag_receive_unexpected(ucp_peer_t *peer, const uct_arrival_t *arrival)
{
    ucp_body_to_desc(peer, arrival, 0,
                     arrival->available == arrival->length ? tag_keep : tag_match_or_keep);
}

static void tag_on_received(ucp_request_t *request)
{
    ucp_request_finish(request, ucp_request_recv_status(request));
}

void ucp_tag_on_eager(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    ucp_tag_t tag;
    if (!ucp_peer_read_header(peer, arrival, &tag, sizeof(tag))) {
        return;
    }

    ucp_request_t *request = tag_match(peer->worker, tag);
    if (ucs_unlikely(request == NULL)) {
        tag_receive_unexpected(peer, arrival);
        return;
    }

    request->info.length = arrival->length;
    if (ucs_likely(arrival->available == arrival->length && ucp_data_is_contig(&request->data))) {
        ucp_data_unpack(&request->data, arrival->body, arrival->length);
        ucp_request_complete(request, ucp_request_recv_status(request));
    } else {
        ucp_request_track(request, peer);
        ucp_body_to_request(peer, arrival, request, tag_on_received);
    }
}

/* The request's state is the sender's id. */
static void tag_on_sync_received(ucp_request_t *request)
{
    ucp_peer_reply(request->peer, UCP_MSG_TAG_ACK, &request->state[0], sizeof(request->state[0]));
    tag_on_received(request);
}

void ucp_tag_on_sync(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    ucp_tag_sync_t sync;
    if (!ucp_peer_read_header(peer, arrival, &sync, sizeof(sync))) {
        return;
    }

    ucp_request_t *request = tag_match(peer->worker, sync.tag);
    if (request == NULL) {
        tag_receive_unexpected(peer, arrival);
        return;
    }

    request->info.length = arrival->length;
    request->state[0] = sync.sender_id;
    ucp_request_track(request, peer);
    ucp_body_to_request(peer, arrival, request, tag_on_sync_received);
}

void ucp_tag_on_rts(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    const ucp_rndv_rts_t *rts = ucp_rndv_find_rts(arrival->header, arrival->header_length);
    ucp_tag_t tag;

    if (rts == NULL || arrival->header_length != sizeof(tag) + rts->key_length + sizeof(*rts) ||
        arrival->length != 0) {
        ucp_peer_reject(peer, "a header of the wrong length");
        return;
    }

    memcpy(&tag, arrival->header, sizeof(tag));
    ucp_request_t *request = tag_match(peer->worker, tag);
    if (request != NULL) {
        ucp_rndv_receive(request, peer, rts);
    } else {
        ucp_body_to_desc(peer, arrival, 0, tag_keep);
    }
}
