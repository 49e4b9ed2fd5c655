/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Closing channels that neither side uses, with nothing lost, and with no need for the first side
 * to make progress again.
 *
 * A side that has closed its last endpoint and finished its requests sends RELEASE, and is then
 * dormant: it begins no operation on that channel. The other side may therefore close the channel
 * by itself, once it is idle too. It sends its own RELEASE first.
 *
 * A dormant side that needs the channel again sends RECLAIM, and holds its operations until
 * RECLAIMED comes. If the channel closes instead, its endpoints move to a new one. Where a channel
 * has shared words there is no wait: the releaser puts a ticket in one, and whichever side takes
 * that out has its way.
 *
 * Reply endpoints belong to the library, and do not count as use. They move too.
 */
#include <ucp/core/ep.h>
#include <ucp/wireup/wireup.h>

enum {
    IDLE_MAX_LINGERING = 16
};

/* A peer that connects again sooner than this finds its channel still there. */
static const double idle_linger_seconds = 0.05;

typedef enum {
    IDLE_RELEASE,
    IDLE_RECLAIM,
    IDLE_RECLAIMED
} idle_kind_t;

/* The header of UCP_MSG_IDLE. */
typedef struct {
    uint32_t kind;
    uint32_t eps_created; /* by worker address */
    uint64_t ticket;      /* in the sender's UCP_WORD_IDLE; 0 if it has put none there */
} idle_message_t;

typedef struct {
    ucp_peer_t *peer;
    ucs_list_t link;       /* in the worker's `lingering`, or empty */
    idle_message_t ours;   /* the last RELEASE that was sent */
    idle_message_t theirs; /* the last that came */
    bool they_released;    /* and have not reclaimed since */
    bool reclaiming;
    bool moved;
    unsigned unanswered; /* RECLAIMs */
} idle_peer_t;

typedef struct {
    ucp_worker_t *worker;
    ucs_list_t lingering; /* peers that both sides have finished with */
    unsigned count;
    uint64_t last_ticket;
    uct_timer_t timer;
} idle_worker_t;

static idle_peer_t *idle_peer(const ucp_peer_t *peer)
{
    return UCS_PTR_BYTE_OFFSET(peer, ucp_idle_module.offsets.peer);
}

static idle_worker_t *idle_worker(const ucp_worker_t *worker)
{
    return UCS_PTR_BYTE_OFFSET(worker, ucp_idle_module.offsets.worker);
}

static void idle_send(ucp_peer_t *peer, idle_message_t message)
{
    ucp_peer_notify(peer, UCP_MSG_IDLE, &message, sizeof(message));
}

/* Whether the ticket was still there. */
static bool idle_take_ticket(uint64_t *words, uint64_t ticket)
{
    return words != NULL && __atomic_compare_exchange_n(&words[UCP_WORD_IDLE], &ticket, 0, false,
                                                        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

/* ---- Releasing and closing ---- */

/* Endpoints, descriptors that need an answer, and groups each hold a reference. */
static bool idle_is_unused(const ucp_peer_t *peer)
{
    const ucp_ep_t *reply = peer->reply_ep;

    return peer->refs == 1U + (reply != NULL) && ucs_list_is_empty(&peer->requests) &&
           (reply == NULL || (ucs_list_is_empty(&reply->held) && !ucp_ep_handles_failure(reply))) &&
           !idle_peer(peer)->reclaiming;
}

static void idle_release(ucp_peer_t *peer)
{
    idle_message_t *release = &idle_peer(peer)->ours;
    uint64_t *words = peer->chan->local_words;

    *release = (idle_message_t){.kind = IDLE_RELEASE, .eps_created = peer->eps_created};
    if (words != NULL) {
        release->ticket = ++idle_worker(peer->worker)->last_ticket;
        __atomic_store_n(&words[UCP_WORD_IDLE], release->ticket, __ATOMIC_SEQ_CST);
    }
    peer->dormant = true;
    if (peer->reply_ep != NULL) {
        ucp_ep_pause(peer->reply_ep);
    }
    idle_send(peer, *release);
}

static void idle_stop_lingering(ucp_peer_t *peer)
{
    if (!ucs_list_is_empty(&idle_peer(peer)->link)) {
        ucs_list_unlink(&idle_peer(peer)->link);
        idle_worker(peer->worker)->count--;
    }
}

/* Returns false if it has to be tried again. */
static bool idle_try_close(ucp_peer_t *peer)
{
    const idle_peer_t *idle = idle_peer(peer);
    uct_chan_t *chan = peer->chan;

    if (chan->status != UCS_OK || !idle->they_released || !idle_is_unused(peer)) {
        return true;
    }
    if (!peer->dormant) {
        idle_release(peer);
    }
    if (!ucs_list_is_empty(&chan->queue) || !uct_chan_is_safe(chan) || chan->paused) {
        return false;
    }
    if (idle->theirs.ticket == 0 || idle_take_ticket(chan->remote_words, idle->theirs.ticket)) {
        uctx_chan_fail(chan, UCS_ERR_CANCELED, "neither side uses it");
    }
    return true;
}

static void idle_close_lingering(uct_timer_t *timer)
{
    idle_worker_t *state = ucs_container_of(timer, idle_worker_t, timer);

    ucs_list_for_each_safe (link, &state->lingering) {
        ucp_peer_t *peer = ucs_container_of(link, idle_peer_t, link)->peer;
        if (idle_try_close(peer)) {
            idle_stop_lingering(peer);
        }
    }
    if (state->count > 0) {
        uctx_timer_start(state->worker->uct, timer, idle_linger_seconds);
    }
}

static void idle_peer_maybe_idle(ucp_peer_t *peer)
{
    idle_worker_t *state = idle_worker(peer->worker);
    idle_peer_t *idle = idle_peer(peer);

    if (!idle_is_unused(peer) || peer->id == peer->worker->id || peer->said_goodbye ||
        (!peer->greeted && !peer->heard)) {
        return;
    }

    /* A paused channel is still in use, and its peer must not replace it; see core/backlog.c. */
    if (!peer->dormant && peer->closed_ep && !peer->chan->paused) {
        idle_release(peer);
    }
    peer->closed_ep = false;
    peer->maybe_idle = idle->they_released;
    if (idle->they_released && ucs_list_is_empty(&idle->link)) {
        ucs_list_append(&state->lingering, &idle->link);
        if (++state->count % IDLE_MAX_LINGERING == 0) {
            uctx_timer_start(peer->worker->uct, &state->timer, 0);
        } else if (ucs_list_is_empty(&state->timer.link)) {
            uctx_timer_start(peer->worker->uct, &state->timer, idle_linger_seconds);
        }
    }
}

/* ---- Reclaiming ---- */

static void idle_wake(ucp_peer_t *peer)
{
    idle_peer(peer)->reclaiming = false;
    peer->dormant = false;
    ucs_list_for_each (link, &peer->eps) {
        ucp_ep_start(ucs_container_of(link, ucp_ep_t, peer_link));
    }
}

static void idle_peer_reclaim(ucp_peer_t *peer)
{
    idle_peer_t *idle = idle_peer(peer);

    if (idle->reclaiming || ucp_peer_status(peer) != UCS_OK) {
        return;
    }

    bool won =
        idle->ours.ticket != 0 && idle_take_ticket(peer->chan->local_words, idle->ours.ticket);
    idle->reclaiming = true;
    idle->unanswered++;
    idle_send(peer, (idle_message_t){.kind = IDLE_RECLAIM});
    if (won) {
        idle_wake(peer);
    }
}

static void idle_on_message(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    idle_peer_t *idle = idle_peer(peer);
    idle_message_t message;

    if (!ucp_peer_read_header(peer, arrival, &message, sizeof(message))) {
        return;
    }

    if (message.kind == IDLE_RELEASE) {
        idle->theirs = message;
        idle->they_released = true;
        ucp_peer_check_idle(peer);
    } else if (message.kind == IDLE_RECLAIM) {
        idle->they_released = false;
        peer->maybe_idle = peer->closed_ep;
        idle_send(peer, (idle_message_t){.kind = IDLE_RECLAIMED});
    } else if (message.kind != IDLE_RECLAIMED || idle->unanswered == 0) {
        ucp_peer_reject(peer, "an answer to no question");
    } else if (--idle->unanswered == 0 && idle->reclaiming) {
        idle_wake(peer);
        if (peer->maybe_idle) {
            ucp_peer_check_idle(peer);
        }
    }
}

/* ---- Moving to a new channel ---- */

/* Whether it matters which endpoints are partners. */
static bool idle_pairs_endpoints(const ucp_worker_t *worker)
{
    return worker->context->features & (UCP_FEATURE_STREAM | UCP_FEATURE_AM);
}

/*
 * The n-th endpoint of one side pairs with the n-th of the other. Both sides forget the pairs that
 * both have created, so only the one that is ahead has to remember anything.
 */
void ucp_idle_move_on(ucp_peer_t *old)
{
    idle_peer_t *idle = idle_peer(old);
    uint32_t forgotten = (uint32_t)ucs_min(idle->ours.eps_created, idle->theirs.eps_created);
    ucp_peer_t *peer;

    /* Unless both sides had released it, the channel has broken. */
    if (!old->dormant || !idle->they_released || idle->moved || old->said_goodbye ||
        old->worker->destroying) {
        return;
    }

    idle->moved = true;
    old->closed_idle = ucs_list_is_empty(&old->requests);
    if ((ucs_list_is_empty(&old->eps) &&
         (old->eps_created == forgotten || !idle_pairs_endpoints(old->worker))) ||
        ucp_peer_get(old->worker, old->address, UCP_ADDRESS_MAX, &peer) != UCS_OK) {
        return;
    }

    peer->eps_created = old->eps_created - forgotten;
    ucs_list_for_each_safe (link, &old->eps) {
        ucp_ep_t *ep = ucs_container_of(link, ucp_ep_t, peer_link);
        if (ep->status != UCS_OK) {
            continue;
        }
        if (ep->unclaimed || ep->key.key - old->id - forgotten - 1 < (uint64_t)peer->eps_created) {
            ucp_ep_set_keys(ep, ep->key.key - forgotten, ep->remote_key - forgotten);
        }
        if (ep->tells_close) {
            ucp_peer_greet(peer);
        }
        ucp_ep_move(ep, peer);
    }
}

/*
 * A RECLAIM to a channel that has been closed makes it end with a reset, and so does a RELEASE that
 * the peer ends without reading. That loses nothing if the peer has released it, or only received.
 */
static void idle_peer_closing(ucp_peer_t *peer)
{
    if (peer->dormant && idle_peer(peer)->they_released && ucs_list_is_empty(&peer->requests)) {
        peer->chan->lost = 0;
    } else if (peer->dormant && !peer->heard) {
        peer->chan->lost &= (uint8_t)~UCT_CHAN_LOST_INPUT;
    }
    ucp_idle_move_on(peer);
}

static ucs_status_t idle_worker_init(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    idle_worker_t *state = idle_worker(worker);

    state->worker = worker;
    ucs_list_init(&state->lingering);
    uct_timer_init(&state->timer, idle_close_lingering);
    return UCS_OK;
}

static void idle_worker_stop(ucp_worker_t *worker)
{
    uct_timer_stop(&idle_worker(worker)->timer);
}

static void idle_peer_init(ucp_peer_t *peer)
{
    idle_peer(peer)->peer = peer;
    ucs_list_init(&idle_peer(peer)->link);
}

ucp_module_t ucp_idle_module = {
    .sizes = {.worker = sizeof(idle_worker_t), .peer = sizeof(idle_peer_t)},
    .handlers = {[UCP_MSG_IDLE] = idle_on_message},
    .worker_init = idle_worker_init,
    .worker_stop = idle_worker_stop,
    .peer_init = idle_peer_init,
    .peer_maybe_idle = idle_peer_maybe_idle,
    .peer_reclaim = idle_peer_reclaim,
    .peer_closing = idle_peer_closing,
    .peer_lost = idle_stop_lingering,
};
