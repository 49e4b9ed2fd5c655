/* SPDX-License-Identifier: BSD-3-Clause */

/* The receiver's side of a rendezvous (rndv.h). */
#include <ucp/dt/stage.h>
#include <ucp/proto/land.h>
#include <ucp/proto/rndv.h>
#include <ucp/proto/share.h>

#include <ucs/sys/copy.h>

#include <stdlib.h>

enum {
    RNDV_CACHE_SHARE =
        16 * UCS_MIB /* half of a last-level cache; the sender's data takes the rest */
};

/* The staging of a receive whose datatype gets the message only when all of it is here. */
typedef struct {
    ucp_data_t data; /* the request's own cursor */
    _Alignas(max_align_t) char bytes[];
} rndv_stage_t;

/*
 * Some generic datatypes cannot resume inside an element, and only a generic sender knows where
 * elements end. With no memory for the whole message, pieces are the next best thing.
 */
static void rndv_stage(ucp_request_t *request, size_t length)
{
    rndv_stage_t *stage = length < PTRDIFF_MAX ? malloc(sizeof(*stage) + length) : NULL;

    if (stage != NULL) {
        stage->data = request->data;
        ucp_data_init_contig(&request->data, stage->bytes, length);
        request->staging = stage;
        request->rndv_recv.staged = true;
    }
}

static void rndv_unstage(ucp_request_t *request, size_t length)
{
    rndv_stage_t *stage = request->staging;

    if (request->rndv_recv.staged) {
        request->data = stage->data;
        ucp_data_unpack(&request->data, stage->bytes, length);
    }
}

static void rndv_recv_stop(ucp_request_t *request)
{
    ucp_rndv_copy_t *copy = &request->rndv_recv.copy;

    ucs_list_unlink(&copy->link);
    ucp_feed_end_trial(request);
    if (copy->slot != 0) {
        ucp_share_abandon(request->peer, copy);
    }
    if (request->rndv_recv.keyed != NULL) {
        ucp_rndv_keyed_stop_recv(request);
    }
    rndv_unstage(request, 0);
}

void ucp_rndv_finish_recv(ucp_request_t *request, bool tells_sender)
{
    ucp_rndv_recv_t *recv = &request->rndv_recv;

    if (tells_sender) {
        ucp_peer_notify(request->peer, UCP_MSG_DONE, &recv->sender_id, sizeof(recv->sender_id));
    }
    ucs_list_unlink(&recv->copy.link);
    ucp_feed_end_trial(request);
    rndv_unstage(request, recv->copy.length);
    ucp_request_finish(request, ucp_request_recv_status(request));
}

/* Asks for the bytes from the cursor up to `end`, with ASK or FEED. */
static void rndv_want(ucp_request_t *request, ucp_msg_id_t id, size_t end)
{
    ucp_rndv_ask_t ask = {.sender_id = request->rndv_recv.sender_id,
                          .receiver_id = ucp_request_await(request, UCP_AWAIT_RNDV_DATA),
                          .start = request->data.offset,
                          .end = end};

    request->rndv_recv.end = request->rndv_recv.pulled_from = end;
    ucp_peer_notify(request->peer, id, &ask, sizeof(ask));
}

static void rndv_ask(ucp_request_t *request, size_t end)
{
    if (request->rndv_recv.copy.remote_address != 0 && request->data.offset < end) {
        request->worker->counters.fallbacks[UCP_FALLBACK_RNDV]++;
    }
    rndv_want(request, UCP_MSG_RNDV_ASK, end);
}

static void rndv_start_feed(ucp_request_t *request)
{
    request->rndv_recv.fed = true;
    rndv_want(request, UCP_MSG_RNDV_FEED, request->rndv_recv.copy.length);
    ucp_feed_start_recv(request);
}

/* Behind other copies a message waits anyway, so the invitation cannot come too late. */
static void rndv_start_pull(ucp_request_t *request)
{
    ucp_peer_t *peer = request->peer;
    ucp_worker_t *worker = request->worker;
    ucp_rndv_copy_t *copy = &request->rndv_recv.copy;
    size_t share_from = peer->plan->share_from;
    bool waits = !ucs_list_is_empty(&worker->rndv.pulling);

    if (share_from != SIZE_MAX && (waits || copy->length >= share_from) &&
        ucp_share_open(peer, copy)) {
        ucp_rndv_share_t share = {.sender_id = request->rndv_recv.sender_id,
                                  .address = (uintptr_t)request->data.buffer,
                                  .length = copy->length,
                                  .slot = copy->slot,
                                  .generation = copy->generation};
        ucp_peer_notify(peer, UCP_MSG_RNDV_SHARE, &share, sizeof(share));
    }
    ucs_list_append(&worker->rndv.pulling, &copy->link);
    uct_task_schedule(worker->uct, &worker->rndv.task);
}

/* Within a worker, staged data goes from buffer to buffer in one copy. False if it cannot. */
static bool rndv_take_own(ucp_request_t *request, ucp_peer_t *peer, uint64_t sender_id,
                          size_t length)
{
    const ucp_request_t *sender = ucp_request_find(peer, sender_id, UCP_AWAIT_RNDV_TAKER);
    ucp_blocks_t blocks[2];
    ucp_layout_t dest;
    ucp_layout_t src;

    if (sender == NULL ||
        (sender->data.kind != UCP_DATA_STAGED && request->data.kind != UCP_DATA_STAGED) ||
        !ucp_data_layout(&request->data, &blocks[0], &dest) ||
        !ucp_data_layout(&sender->data, &blocks[1], &src)) {
        return false;
    }

    request->data.status = ucp_layout_copy(request->worker, &dest, &src, length, NULL);
    ucp_peer_notify(peer, UCP_MSG_DONE, &sender_id, sizeof(sender_id));
    ucp_request_complete_later(request, ucp_request_recv_status(request));
    return true;
}

void ucp_rndv_take(ucp_request_t *request, ucp_peer_t *peer, const void *packed_offer)
{
    ucp_rndv_offer_t offer;

    memcpy(&offer, packed_offer, sizeof(offer));
    request->info.length = offer.length;
    if (ucs_unlikely(ucp_peer_status(peer) != UCS_OK)) {
        ucp_peer_report_loss(peer);
        ucp_request_complete_later(request, ucp_peer_status(peer));
        return;
    }

    size_t length = ucs_min(offer.length, request->data.length);
    if (peer->id == request->worker->id && rndv_take_own(request, peer, offer.sender_id, length)) {
        return;
    }

    ucp_request_track(request, peer);
    request->stop = rndv_recv_stop;
    request->rndv_recv =
        (ucp_rndv_recv_t){.copy = {.remote_address = offer.address, .length = length},
                          .sender_id = offer.sender_id,
                          .epoch = offer.epoch};
    ucs_list_init(&request->rndv_recv.copy.link);
    if (request->data.kind == UCP_DATATYPE_GENERIC && !offer.generic) {
        rndv_stage(request, length);
    }

    bool pulls = offer.address != 0 && length > 0 && ucp_data_run(&request->data) != NULL;
    if (pulls && ucp_data_is_contig(&request->data) && ucp_rndv_lane(peer) != NULL) {
        (ucp_feed_choose(request) ? rndv_start_feed : rndv_start_pull)(request);
    } else if (!pulls || !offer.keyed || !ucp_rndv_is_keyed(peer) ||
               !ucp_rndv_keyed_take(request, &offer)) {
        rndv_ask(request, length);
    }
}

void ucp_rndv_decline(ucp_peer_t *peer, const void *offer)
{
    ucp_peer_notify(peer, UCP_MSG_DONE, (const char *)offer + offsetof(ucp_rndv_offer_t, sender_id),
                    sizeof(uint64_t));
}

static bool rndv_epoch_has_moved(const ucp_request_t *request)
{
    const uint64_t *words = request->peer->chan->remote_words;

    return words != NULL && (uint32_t)__atomic_load_n(&words[UCP_RNDV_EPOCH_WORD],
                                                      __ATOMIC_RELAXED) != request->rndv_recv.epoch;
}

bool ucp_rndv_sender_kept_buffer(const ucp_request_t *request)
{
    /* The reads of the data come first; pairs with rndv_send_stop(). */
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return request->peer->chan->remote_words != NULL && !rndv_epoch_has_moved(request);
}

/* Reads the next piece, if there is one to read. The cursor marks the end of what has been read. */
static bool rndv_pull_piece(ucp_request_t *request)
{
    ucp_rndv_recv_t *recv = &request->rndv_recv;
    ucp_worker_t *worker = request->worker;
    size_t chunk = worker->context->config->settings->rndv_chunk;
    size_t start = request->data.offset;
    ucp_share_range_t range = {start, start + ucs_min(recv->copy.length - start, chunk)};

    /* A worker reads its own memory by plain loads, which a freed buffer would not survive. */
    recv->refused |= rndv_epoch_has_moved(request);
    if (recv->refused || range.start == range.end ||
        (recv->copy.slot != 0 &&
         !ucp_share_claim_front(request->peer, &recv->copy,
                                ucp_rndv_step_limit(&worker->rndv.pulling, &recv->copy, chunk),
                                &range))) {
        return false;
    }

    recv->refused = !ucp_rndv_copy(request, &recv->copy, range.start, range.end, true);
    request->data.offset = recv->refused ? start : range.end;
    return true;
}

void ucp_rndv_end_copy(ucp_request_t *request, size_t end, bool sender_kept_buffer)
{
    if (request->data.offset < end || !sender_kept_buffer) {
        rndv_ask(request, ucs_max(end, request->data.offset));
    } else {
        ucp_rndv_finish_recv(request, true);
    }
}

/* Ends the pull if neither side has more to copy, and asks for whatever is still missing. */
static bool rndv_end_pull(ucp_request_t *request)
{
    ucp_rndv_recv_t *recv = &request->rndv_recv;
    size_t end = recv->copy.length;

    if (recv->copy.slot != 0 ? !ucp_share_close(request->peer, &recv->copy, !recv->refused, &end)
                             : !recv->refused && request->data.offset < end) {
        return false;
    }

    ucs_list_unlink(&recv->copy.link);
    ucs_mark_written(request->data.buffer + end, recv->copy.length - end);
    ucp_rndv_end_copy(request, end, ucp_rndv_sender_kept_buffer(request));
    return true;
}

/* It returns after a completion, since the callback may have changed the list. */
unsigned ucp_rndv_pull_step(ucp_worker_t *worker)
{
    ucs_list_for_each (link, &worker->rndv.pulling) {
        ucp_request_t *request = ucs_container_of(link, ucp_request_t, rndv_recv.copy.link);
        bool copied = rndv_pull_piece(request);
        if (rndv_end_pull(request) || copied) {
            return 1;
        }
    }
    return 0;
}

static void rndv_on_piece_landed(ucp_request_t *request)
{
    if (request->data.offset >= request->rndv_recv.pulled_from) {
        ucp_rndv_finish_recv(request, request->rndv_recv.fed);
    }
}

/* The receive that a message of the sender's names; NULL if it has been aborted. */
static ucp_request_t *rndv_find_asker(ucp_peer_t *peer, const uct_arrival_t *arrival)
{
    uint64_t id;

    return ucp_peer_read_header(peer, arrival, &id, sizeof(id))
               ? ucp_request_find(peer, id, UCP_AWAIT_RNDV_DATA)
               : NULL;
}

/* Whether the message, or all that is under way with it, is more than a cache keeps. */
static bool rndv_outgrows_cache(const ucp_request_t *request)
{
    const ucp_rndv_recv_t *recv = &request->rndv_recv;
    size_t bytes = recv->on_trial ? request->peer->rndv.feed.trial->most_open : recv->copy.length;

    return bytes >= RNDV_CACHE_SHARE && ucp_data_is_contig(&request->data);
}

void ucp_rndv_on_data(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    ucp_request_t *request = rndv_find_asker(peer, arrival);

    peer->rndv.feed.announced += arrival->length;
    if (request != NULL && (request->rndv_recv.keyed != NULL ||
                            arrival->length > request->rndv_recv.end - request->data.offset)) {
        ucp_peer_reject(peer, "more data than was asked for");
    } else if (request != NULL) {
        peer->chan->sink.streams = rndv_outgrows_cache(request);
        ucp_land_in_request(peer, arrival, request, rndv_on_piece_landed);
    }
}

void ucp_rndv_on_written(void *owner, const uct_arrival_t *arrival)
{
    ucp_request_t *request = rndv_find_asker(owner, arrival);

    if (request != NULL && request->rndv_recv.keyed == NULL) {
        ucp_peer_reject(owner, "word of a write that was not invited");
    } else if (request != NULL) {
        ucp_rndv_keyed_release(&request->rndv_recv.keyed);
        request->data.offset = request->rndv_recv.copy.length;
        ucp_rndv_finish_recv(request, false);
    }
}

void ucp_rndv_on_gone(void *owner, const uct_arrival_t *arrival)
{
    ucp_request_t *request = rndv_find_asker(owner, arrival);

    /* A sender that was invited has stopped its write. */
    if (request != NULL && request->rndv_recv.keyed != NULL) {
        ucp_rndv_keyed_release(&request->rndv_recv.keyed);
    }
    if (request != NULL) {
        ucp_request_abort(request, UCS_ERR_CONNECTION_RESET);
    }
}
