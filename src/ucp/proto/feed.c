/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A fed rendezvous (rndv.h). The sender writes the data into the message lane from the front, and
 * the receiver lands it. Whenever nothing comes, the receiver reads from the back by itself, so a
 * sender that is busy elsewhere still holds nothing up. Bytes may thus be copied twice.
 *
 * The sender posts only what the channel takes at once. A piece in the queue would hold up the
 * messages behind it, a flush and a close, and that after the receiver has stopped wanting it.
 *
 * Each peer has one task, for the feeds in both directions.
 */
#include <ucp/proto/rndv.h>

#include <ucs/sys/clock.h>

#include <stdlib.h>

enum {
    FEED_STEP = 256 * UCS_KIB, /* that a side copies before it looks for news of the other */
    FEED_PATIENCE_NS = 8 * UCS_NS_PER_US
};

static size_t feed_step_limit(const ucp_peer_t *peer)
{
    return ucs_min(FEED_STEP, peer->worker->context->config->settings->rndv_chunk);
}

static void feed_resume(ucp_peer_t *peer)
{
    uct_task_schedule(peer->worker->uct, &peer->rndv.feed.task);
}

/* ---- The sender ---- */

void ucp_feed_start_send(ucp_request_t *request)
{
    ucs_list_append(&request->peer->rndv.feed.sends, &request->send.rndv.copy.link);
    feed_resume(request->peer);
}

/* Posts a piece of the oldest send, if there is room. */
static bool feed_push(ucp_peer_t *peer)
{
    ucp_rndv_feed_t *feed = &peer->rndv.feed;
    size_t room = ucs_list_is_empty(&feed->sends) || ucp_peer_status(peer) != UCS_OK
                      ? 0
                      : peer->chan->ops->room(peer->chan, &feed->task);
    if (room == 0) {
        return false;
    }

    ucp_request_t *request = ucs_list_first(&feed->sends, ucp_request_t, send.rndv.copy.link);
    size_t wanted = request->send.rndv.end - request->data.offset;
    char *run;
    ucp_request_set_msg(request, UCP_MSG_RNDV_DATA, sizeof(uint64_t), 0);
    request->send.msg.length = ucp_data_next_run(
        &request->data, ucs_min(ucs_min(wanted, room), feed_step_limit(peer)), &run);
    request->send.msg.body = run;
    if (request->send.msg.length == wanted) {
        ucs_list_unlink(&request->send.rndv.copy.link);
    }
    ucp_request_post(request, NULL);
    feed_resume(peer);
    return true;
}

/* ---- The receiver ---- */

bool ucp_feed_choose(ucp_request_t *request)
{
    ucp_peer_t *peer = request->peer;
    ucp_trial_t **trial = &peer->rndv.feed.trial;
    size_t length = request->rndv_recv.copy.length;
    unsigned scheme = peer->worker->context->config->settings->rndv_scheme;

    if (!peer->plan->feeds || scheme != UCP_RNDV_SCHEME_AUTO) {
        return peer->plan->feeds;
    }
    if (length < UCP_TRIAL_MIN_LENGTH ||
        (*trial == NULL && (*trial = calloc(1, sizeof(**trial))) == NULL)) {
        return false;
    }
    request->rndv_recv.on_trial = true;
    return ucp_trial_begin(*trial, length, ucs_clock_rough_ns()) != 0;
}

void ucp_feed_end_trial(ucp_request_t *request)
{
    if (request->rndv_recv.on_trial) {
        ucp_trial_end(request->peer->rndv.feed.trial, request->rndv_recv.copy.length,
                      ucs_clock_rough_ns());
    }
}

void ucp_feed_start_recv(ucp_request_t *request)
{
    ucp_rndv_feed_t *feed = &request->peer->rndv.feed;

    if (ucs_list_is_empty(&feed->recvs)) {
        feed->quiet_since = 0;
    }
    ucs_list_append(&feed->recvs, &request->rndv_recv.copy.link);
    feed_resume(request->peer);
}

/* The cursor is already past the piece that is landing. */
static size_t feed_landed(const ucp_request_t *request)
{
    const ucp_peer_t *peer = request->peer;

    return request->data.offset - (peer->landing.request == request ? peer->chan->sink.room : 0);
}

static bool feed_has_stalled(ucp_peer_t *peer)
{
    ucp_rndv_feed_t *feed = &peer->rndv.feed;
    uint64_t arrived = feed->announced - peer->chan->sink.remaining;

    if (arrived != feed->arrived) {
        feed->arrived = arrived;
        feed->quiet_since = 0;
        return false;
    }

    uint64_t now = ucs_clock_rough_ns();
    if (feed->quiet_since == 0) {
        feed->quiet_since = now;
    }
    return now - feed->quiet_since >= FEED_PATIENCE_NS;
}

/*
 * Reads the last part of what is missing. It never writes over bytes that have landed, since a read
 * may turn out to be void; the receive then depends on the sender.
 */
static void feed_pull(ucp_request_t *request)
{
    ucp_rndv_recv_t *recv = &request->rndv_recv;
    size_t landed = feed_landed(request);
    size_t missing = recv->pulled_from - ucs_min(landed, recv->pulled_from);
    size_t start = recv->pulled_from - ucs_min(missing, feed_step_limit(request->peer));

    if (missing > 0 && (!ucp_rndv_copy(request, &recv->copy, start, recv->pulled_from, true) ||
                        !ucp_rndv_sender_kept_buffer(request))) {
        ucs_list_unlink(&recv->copy.link);
        return;
    }

    recv->pulled_from = start;
    if (start <= landed) {
        ucp_rndv_finish_recv(request, true);
    }
}

/* The pull comes last, since it may call back. */
static unsigned feed_run(uct_task_t *task)
{
    ucp_peer_t *peer = ucs_container_of(task, ucp_peer_t, rndv.feed.task);
    ucs_list_t *recvs = &peer->rndv.feed.recvs;
    bool pushed = feed_push(peer);

    if (ucs_list_is_empty(recvs)) {
        return pushed;
    }

    feed_resume(peer);
    if (!feed_has_stalled(peer) || pushed) {
        return pushed;
    }
    feed_pull(ucs_list_first(recvs, ucp_request_t, rndv_recv.copy.link));
    return 1;
}

void ucp_feed_init(ucp_peer_t *peer)
{
    ucs_list_init(&peer->rndv.feed.sends);
    ucs_list_init(&peer->rndv.feed.recvs);
    uct_task_init(&peer->rndv.feed.task, feed_run);
}

void ucp_feed_cleanup(ucp_peer_t *peer)
{
    uct_task_cancel(&peer->rndv.feed.task);
    free(peer->rndv.feed.trial);
    peer->rndv.feed.trial = NULL;
}
