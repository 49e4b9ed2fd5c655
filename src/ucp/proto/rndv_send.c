/* SPDX-License-Identifier: BSD-3-Clause */

/* The sender's side of a rendezvous (rndv.h). */
#include <ucp/dt/stage.h>
#include <ucp/proto/rndv.h>
#include <ucp/proto/share.h>

#include <stdlib.h>

/* Packed data goes in pieces that stay in the cache between their packing and their copy. */
enum {
    RNDV_PACKED_PIECE = 32 * UCS_KIB
};

static void rndv_send_stop(ucp_request_t *request)
{
    ucp_rndv_send_t *send = &request->send.rndv;
    uint64_t *words = request->peer->chan->local_words;

    ucs_list_unlink(&send->copy.link);
    ucp_stage_forget(request);
    if (send->keyed != NULL) {
        ucp_rndv_keyed_stop_send(request);
    }
    if (words != NULL) {
        /* Sequentially consistent, so it precedes any new use of the buffer; see rndv_recv.c. */
        __atomic_fetch_add(&words[UCP_RNDV_EPOCH_WORD], 1, __ATOMIC_SEQ_CST);
    }
    if (send->receiver_id != 0) {
        ucp_peer_notify(request->peer, UCP_MSG_RNDV_GONE, &send->receiver_id,
                        sizeof(send->receiver_id));
    }
}

ucs_status_t ucp_rndv_offer(ucp_request_t *request, ucp_proto_t proto)
{
    const uint64_t *words = request->peer->chan->local_words;
    uct_msg_t *msg = &request->send.msg;
    ucp_rndv_offer_t offer = {
        .length = request->data.length,
        .sender_id = ucp_request_await(request, UCP_AWAIT_RNDV_TAKER),
        .address = proto == UCP_PROTO_RNDV_PULL ? (uintptr_t)request->data.buffer : 0,
        .epoch = words != NULL
                     ? (uint32_t)__atomic_load_n(&words[UCP_RNDV_EPOCH_WORD], __ATOMIC_RELAXED)
                     : 0,
        .generic = request->data.kind == UCP_DATATYPE_GENERIC};

    const ucp_plan_t *plan = request->peer->plan;
    ucp_peer_count(request->peer,
                   proto == UCP_PROTO_RNDV_PULL ? plan->pull_tl : plan->lanes.message, proto,
                   offer.length);
    request->stop = rndv_send_stop;
    request->send.rndv.receiver_id = 0;
    request->send.rndv.keyed = NULL;
    request->send.rndv.feedable =
        proto == UCP_PROTO_RNDV_PULL && request->peer->chan->ops->room != NULL;
    request->send.rndv.fed = false;
    ucs_list_init(&request->send.rndv.copy.link);
    if (ucp_rndv_is_keyed(request->peer) &&
        (proto == UCP_PROTO_RNDV_PULL || ucp_data_device_run(&request->data) != NULL)) {
        ucp_rndv_keyed_offer(request, &offer);
    }
    memcpy((char *)msg->header + msg->header_length, &offer, sizeof(offer));
    msg->header_length += sizeof(offer);
    msg->flags = 0;
    ucp_request_post(request, NULL);
    return UCS_INPROGRESS;
}

ucp_request_t *ucp_rndv_find_offer(ucp_peer_t *peer, uint64_t id)
{
    ucp_request_t *request = ucp_request_find(peer, id, UCP_AWAIT_RNDV_TAKER);

    return request != NULL && !(request->flags & UCP_REQUEST_QUEUED) &&
                   request->send.rndv.receiver_id == 0
               ? request
               : NULL;
}

/* The same, for a message after which the receiver copies no more. */
static ucp_request_t *rndv_close_offer(ucp_peer_t *peer, uint64_t id)
{
    ucp_request_t *request = ucp_rndv_find_offer(peer, id);

    if (request == NULL && ucs_unlikely(peer->rndv.orphans != NULL) && id != 0) {
        ucp_rndv_keyed_forget(peer, id);
    } else if (request != NULL && request->send.rndv.keyed != NULL) {
        ucp_rndv_keyed_release(&request->send.rndv.keyed);
    }
    return request;
}

void ucp_rndv_on_done(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    uint64_t id;
    if (!ucp_peer_read_header(peer, arrival, &id, sizeof(id))) {
        return;
    }

    ucp_request_t *request = ucp_request_find(peer, id, UCP_AWAIT_RNDV_TAKER);
    if (request == NULL || !request->send.rndv.fed) {
        request = rndv_close_offer(peer, id);
    }
    if (request != NULL) {
        peer->rndv.feed.last_send_was_fed = request->send.rndv.fed;
        ucs_list_unlink(&request->send.rndv.copy.link);
    } else {
        request = ucp_request_find(peer, id, UCP_AWAIT_MATCH);
    }
    if (request != NULL) {
        ucp_request_finish(request, request->data.status);
    }
}

/* Device data has bounce buffers of its own, and its pieces are their chunks. */
static bool rndv_packs(const ucp_data_t *data)
{
    return !ucp_data_is_contig(data) && !ucp_data_is_on_device(data);
}

/* Makes the next DATA message. False if the datatype has failed. */
static bool rndv_prepare_piece(ucp_request_t *request)
{
    ucp_data_t *data = &request->data;
    uct_msg_t *msg = &request->send.msg;
    size_t wanted = request->send.rndv.end - data->offset;
    char *run;

    ucp_request_set_msg(request, UCP_MSG_RNDV_DATA, sizeof(uint64_t), 0);
    if (!rndv_packs(data)) {
        size_t chunk = ucp_data_is_contig(data)
                           ? request->worker->context->config->settings->rndv_chunk
                           : SIZE_MAX;
        msg->length = ucp_data_next_run(data, ucs_min(wanted, chunk), &run);
        msg->body = run;
    } else if (wanted > 0) {
        /* A receive that is too short may end inside an element, so the room ignores its end. */
        msg->length = ucs_min(ucp_data_pack(data, request->staging, RNDV_PACKED_PIECE), wanted);
        msg->body = request->staging;
    }
    return data->status == UCS_OK;
}

static void rndv_push(ucp_request_t *request);

static void rndv_on_piece_sent(ucp_request_t *request)
{
    if (request->data.offset >= request->send.rndv.end) {
        ucp_request_finish(request, UCS_OK);
    } else {
        rndv_push(request);
    }
}

static void rndv_push(ucp_request_t *request)
{
    do {
        if (ucp_data_is_on_device(&request->data) && !ucp_stage_await(request, rndv_push)) {
            return;
        }
        if (!rndv_prepare_piece(request)) {
            ucp_request_abort(request, request->data.status);
            return;
        }
        if (ucp_request_post(request, rndv_on_piece_sent) != UCS_OK) {
            return;
        }
    } while (request->data.offset < request->send.rndv.end);
    ucp_request_finish(request, UCS_OK);
}

/* Closes the offer that an ASK or a FEED names, and sets it to send the range. NULL if it cannot.
 */
static ucp_request_t *rndv_accept_ask(ucp_peer_t *peer, const uct_arrival_t *arrival)
{
    ucp_rndv_ask_t ask;
    if (!ucp_peer_read_header(peer, arrival, &ask, sizeof(ask))) {
        return NULL;
    }

    ucp_request_t *request = rndv_close_offer(peer, ask.sender_id);
    if (request == NULL) {
        ucp_peer_notify(peer, UCP_MSG_RNDV_GONE, &ask.receiver_id, sizeof(ask.receiver_id));
        return NULL;
    }
    if (ask.receiver_id == 0 || ask.start > ask.end || ask.end > request->data.length ||
        (ask.start > 0 && rndv_packs(&request->data))) {
        ucp_peer_reject(peer, "a request for data outside a message");
        return NULL;
    }

    ucs_list_unlink(&request->send.rndv.copy.link);
    request->send.rndv.receiver_id = request->send.header[0] = ask.receiver_id;
    request->send.rndv.end = ask.end;
    request->data.offset = ask.start;
    return request;
}

void ucp_rndv_on_ask(void *owner, const uct_arrival_t *arrival)
{
    ucp_request_t *request = rndv_accept_ask(owner, arrival);
    if (request == NULL) {
        return;
    }

    bool packs = rndv_packs(&request->data);
    if (ucp_data_is_on_device(&request->data)) {
        ucp_stage_seek(&request->data, request->data.offset, request->send.rndv.end);
    }
    if (packs) {
        free(request->staging);
        request->staging = malloc(RNDV_PACKED_PIECE);
    }
    if (!packs || request->staging != NULL) {
        rndv_push(request);
    } else {
        ucp_request_abort(request, UCS_ERR_NO_MEMORY);
    }
}

void ucp_rndv_on_feed(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    ucp_request_t *request = rndv_accept_ask(peer, arrival);

    if (request != NULL && !request->send.rndv.feedable) {
        ucp_peer_reject(peer, "a request to feed what cannot be fed");
    } else if (request != NULL) {
        ucp_tally_take_back(&peer->worker->counters.sent[peer->plan->pull_tl][UCP_PROTO_RNDV_PULL],
                            request->data.length);
        ucp_peer_count(peer, peer->plan->lanes.message, UCP_PROTO_RNDV_PUSH, request->data.length);
        request->send.rndv.fed = true;
        ucp_feed_start_send(request);
    }
}

void ucp_rndv_on_share(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    ucp_rndv_share_t share;
    if (!ucp_peer_read_header(peer, arrival, &share, sizeof(share))) {
        return;
    }

    ucp_request_t *request = ucp_rndv_find_offer(peer, share.sender_id);
    if (request == NULL || peer->rndv.cannot_help) {
        return;
    }
    if (!ucp_data_is_contig(&request->data) || share.length > request->data.length ||
        !ucp_share_slot_is_valid(peer, share.slot)) {
        ucp_peer_reject(peer, "a wrong invitation to copy");
        return;
    }

    ucp_rndv_copy_t *copy = &request->send.rndv.copy;
    ucs_list_unlink(&copy->link);
    *copy = (ucp_rndv_copy_t){.remote_address = share.address,
                              .length = share.length,
                              .slot = share.slot,
                              .generation = share.generation};
    ucs_list_append(&peer->worker->rndv.helping, &copy->link);
    uct_task_schedule(peer->worker->uct, &peer->worker->rndv.task);
}

/* The receiver works from its oldest message, so the sender takes the newest. */
unsigned ucp_rndv_help_step(ucp_worker_t *worker)
{
    ucs_list_t *helping = &worker->rndv.helping;
    size_t chunk = worker->context->config->settings->rndv_chunk;

    while (!ucs_list_is_empty(helping)) {
        ucp_request_t *request = ucs_list_last(helping, ucp_request_t, send.rndv.copy.link);
        ucp_rndv_copy_t *copy = &request->send.rndv.copy;
        ucp_share_range_t range;

        if (ucp_share_claim_back(request->peer, copy, ucp_rndv_step_limit(helping, copy, chunk),
                                 &range)) {
            bool written = ucp_rndv_copy(request, copy, range.start, range.end, false);
            ucp_share_release(request->peer, copy, &range, written);
            if (written) {
                return 1;
            }
        }
        ucs_list_unlink(&copy->link);
    }
    return 0;
}
