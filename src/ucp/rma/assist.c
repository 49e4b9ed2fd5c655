/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Letting a target on this node help with a put or get that would otherwise go through the kernel.
 *
 * A target that is making progress anyway does a small access sooner than a system call could, and
 * copies half of a large one on its own core. The initiator sends an ASSIST, and waits inside its
 * call, so the access still has taken effect on return. It never depends on the target: whichever
 * side first moves the `decided` word to the ticket does the work, and the initiator does that as
 * soon as it has nothing else to do, or for a small access after about two system calls' time.
 *
 * Both words are among the initiator's shared words. The target answers every ticket in the second,
 * with the data of a small get behind it. No ASSIST is sent while one is unanswered.
 */
#include <ucp/rma/access.h>

#include <ucs/sys/memcheck.h>
#include <ucs/sys/profile.h>

#include <sched.h>

enum {
    ASSIST_MAX_GET = (UCP_WORD_FIRST_COOP - UCP_WORD_ASSIST_ANSWER - 1) * sizeof(uint64_t),
    ASSIST_MAX_PUT = 2000,
    ASSIST_MAX_HALF = 512 * UCS_KIB, /* which bounds what one progress of the target is kept for */
    ASSIST_MAX_BACKOFF = 8,
    ASSIST_SPINS_BEFORE_YIELD = 1 << 16
};

/* A put is worth sending if the ring carries it, at this rate, within a system call's time. */
static const double assist_put_bytes_a_second = 0.7e9;

typedef enum {
    ASSIST_PUT,      /* the data follows */
    ASSIST_GET,      /* the data goes behind the answer */
    ASSIST_PUT_HALF, /* the address of the initiator's buffer follows */
    ASSIST_GET_HALF
} assist_kind_t;

/* The header. */
typedef union {
    uint64_t word;
    struct {
        uint32_t ticket;
        uint32_t kind : 2;
        uint32_t length : 30;
    };
} assist_header_t;

/* The body. */
typedef struct {
    ucp_rma_put_t place;
    union {
        uint64_t buffer;
        char data[ASSIST_MAX_PUT];
    };
} assist_body_t;

static uint64_t assist_answer_of(uint32_t ticket, bool done)
{
    return (uint64_t)done << 32 | ticket;
}

/* Whether this side is the first to decide the ticket. */
static bool assist_decide(uint64_t *words, uint32_t ticket)
{
    uint64_t before = (uint32_t)(ticket - 1);

    return __atomic_compare_exchange_n(&words[UCP_WORD_ASSIST_DECIDED], &before, ticket, false,
                                       __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

/* ---- The target ---- */

static bool assist_copy_half(ucp_peer_t *peer, bool writes, char *local, size_t length,
                             uint64_t buffer)
{
    unsigned tl = peer->plan != NULL ? peer->plan->pull_tl[UCS_MEMORY_TYPE_HOST] : UCP_NO_TL;
    uct_access_t access = {.kind = writes ? UCT_ACCESS_GET : UCT_ACCESS_PUT,
                           .buffer = local,
                           .length = length,
                           .address = buffer,
                           .remote_completion = true};

    return tl != UCP_NO_TL && !ucp_tl_needs_registration(&peer->worker->tls[tl]) &&
           ucp_peer_lane(peer, tl) != NULL && uct_lane_start(peer->lanes[tl], &access) == UCS_OK;
}

/* An access that it refuses is left to the initiator's lane. */
static bool assist_carry_out(ucp_peer_t *peer, assist_header_t header, const char *body)
{
    bool writes = header.kind == ASSIST_PUT || header.kind == ASSIST_PUT_HALF;
    const char *rest = body + sizeof(ucp_rma_put_t);
    ucp_region_t *region;
    ucp_rma_put_t place;
    uint64_t buffer;

    memcpy(&place, body, sizeof(place));
    ucp_span_t span = {place.token, place.address, header.length,
                       writes ? UCP_RMA_WRITE : UCP_RMA_READ};
    if (ucp_region_lock(peer->worker->context, &span, &region) != UCS_OK) {
        return false;
    }

    bool done = region->local != NULL;
    char *local = done ? ucp_region_at(region, span.address) : NULL;
    if (done && header.kind == ASSIST_PUT) {
        ucp_rma_copy(local, rest, span.length);
    } else if (done && header.kind == ASSIST_GET) {
        ucp_rma_copy(&peer->chan->remote_words[UCP_WORD_ASSIST_ANSWER + 1], local, span.length);
    } else if (done) {
        memcpy(&buffer, rest, sizeof(buffer));
        done = assist_copy_half(peer, writes, local, span.length, buffer);
    }
    ucp_region_unlock(region);
    return done;
}

/* Of what follows the place in the body. */
static size_t assist_rest_length(assist_header_t header)
{
    return header.kind == ASSIST_PUT   ? header.length
           : header.kind == ASSIST_GET ? 0
                                       : sizeof(uint64_t);
}

void ucp_rma_on_assist(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    uint64_t *words = peer->chan->remote_words;
    assist_header_t header;

    if (!ucp_peer_read_header(peer, arrival, &header, sizeof(header))) {
        return;
    }
    if (words == NULL || arrival->available != sizeof(ucp_rma_put_t) + assist_rest_length(header) ||
        header.length > (header.kind == ASSIST_GET ? ASSIST_MAX_GET : ASSIST_MAX_HALF)) {
        ucp_peer_reject(peer, "a malformed request for help");
        return;
    }

    ucs_prefetch_for_write(&words[UCP_WORD_ASSIST_ANSWER]);
    bool done =
        assist_decide(words, header.ticket) && assist_carry_out(peer, header, arrival->body);

    /* Release; pairs with assist_read_answer(). */
    __atomic_store_n(&words[UCP_WORD_ASSIST_ANSWER], assist_answer_of(header.ticket, done),
                     __ATOMIC_RELEASE);
}

/* ---- The initiator ---- */

static uint64_t assist_read_answer(const ucp_peer_t *peer)
{
    return __atomic_load_n(&peer->chan->local_words[UCP_WORD_ASSIST_ANSWER], __ATOMIC_ACQUIRE);
}

static bool assist_is_answered(const ucp_peer_t *peer)
{
    return (uint32_t)assist_read_answer(peer) == ucp_rma_peer(peer)->assist.ticket;
}

static bool assist_ask(ucp_peer_t *peer, assist_kind_t kind, const ucp_span_t *span, void *buffer)
{
    ucp_rma_assist_t *assist = &ucp_rma_peer(peer)->assist;
    assist_header_t header = {
        .ticket = assist->ticket + 1, .kind = kind, .length = (uint32_t)span->length & 0x3fffffff};
    assist_body_t body;

    if (!assist_is_answered(peer)) {
        return false;
    }

    body.place = (ucp_rma_put_t){span->token, span->address};
    body.buffer = (uintptr_t)buffer;
    if (kind == ASSIST_PUT) {
        ucs_copy(body.data, buffer, span->length);
    }
    if (uct_chan_send_short(peer->chan, UCP_MSG_ASSIST, header.word, &body,
                            sizeof(body.place) + assist_rest_length(header)) != UCS_OK) {
        return false;
    }
    assist->ticket++;
    return true;
}

/* Takes the ticket back, or else waits for the target. Returns whether that did the work. */
static bool assist_conclude(ucp_peer_t *peer)
{
    uint32_t ticket = ucp_rma_peer(peer)->assist.ticket;
    uct_chan_t *chan = peer->chan;

    if (!assist_is_answered(peer) && assist_decide(chan->local_words, ticket)) {
        return false;
    }
    for (unsigned spins = 0; !assist_is_answered(peer); spins++) {
        if (spins >= ASSIST_SPINS_BEFORE_YIELD) {
            if (chan->ops->peer_gone != NULL && chan->ops->peer_gone(chan)) {
                break; /* it may have answered just before it went */
            }
            sched_yield();
        }
    }

    bool done = assist_read_answer(peer) == assist_answer_of(ticket, true);
    ucp_rma_worker(peer->worker)->assisted += done;
    return done;
}

/* A target that has not answered in time is asked again after twice as many accesses. */
static bool assist_small(ucp_peer_t *peer, const ucp_span_t *span, void *buffer, double overhead)
{
    ucp_rma_assist_t *assist = &ucp_rma_peer(peer)->assist;
    bool writes = span->needs & UCP_RMA_WRITE;

    if (assist->skips > 0) {
        assist->skips--;
        return false;
    }
    if (!assist_ask(peer, writes ? ASSIST_PUT : ASSIST_GET, span, buffer)) {
        return false;
    }

    uint64_t start = ucs_clock_rough_ns();
    uint64_t patience = UCS_NS_PER_US + (uint64_t)(2e9 * overhead);
    while (!assist_is_answered(peer) && ucs_clock_rough_ns() - start < patience) {
    }
    if (!assist_conclude(peer)) {
        assist->backoff += assist->backoff < ASSIST_MAX_BACKOFF;
        assist->skips = (uint16_t)UCS_BIT(assist->backoff);
        return false;
    }

    assist->backoff -= assist->backoff > 0;
    if (!writes) {
        ucs_copy(buffer, &peer->chan->local_words[UCP_WORD_ASSIST_ANSWER + 1], span->length);
    }
    return true;
}

/* Copies the first `length` bytes of the access, and takes them off it. */
static ucs_status_t assist_copy_front(uct_lane_t *lane, uct_access_t *rest, size_t length,
                                      bool done)
{
    uct_access_t front = *rest;

    front.length = length;
    rest->buffer = UCS_PTR_BYTE_OFFSET(rest->buffer, length);
    rest->address += length;
    rest->length -= length;
    if (done && front.kind == UCT_ACCESS_GET) {
        ucs_mark_written(front.buffer, length);
    }
    return done ? UCS_OK : uct_lane_start(lane, &front);
}

static ucs_status_t assist_large(ucp_peer_t *peer, uct_lane_t *lane, ucp_span_t span,
                                 uct_access_t rest)
{
    assist_kind_t kind = rest.kind == UCT_ACCESS_PUT ? ASSIST_PUT_HALF : ASSIST_GET_HALF;
    size_t steps = ucs_div_round_up(rest.length, (size_t)2 * ASSIST_MAX_HALF);
    ucs_status_t status = UCS_OK;

    for (; steps > 0 && status == UCS_OK; steps--) {
        size_t step = ucs_div_round_up(rest.length, steps);
        size_t own = step - step / 2;

        span.address = rest.address + own;
        span.length = step - own;
        if (!assist_ask(peer, kind, &span, UCS_PTR_BYTE_OFFSET(rest.buffer, own))) {
            status = assist_copy_front(lane, &rest, step, false);
            continue;
        }

        status = assist_copy_front(lane, &rest, own, false);
        bool done = assist_conclude(peer);
        if (status == UCS_OK) {
            status = assist_copy_front(lane, &rest, span.length, done);
        }
    }
    return status;
}

ucs_status_t ucp_rma_start_assisted(ucp_request_t *request, uct_lane_t *lane, uct_access_t *access)
{
    ucp_peer_t *peer = request->peer;
    const ucp_rma_op_t *op = ucp_rma_op(request);
    const ucp_tl_info_t *tls = peer->worker->tls;
    double overhead = tls[op->route.tl].attr->overhead;
    double length = (double)access->length;
    /* With a shorter one, fetching half from the other core later would cost more. */
    bool large = access->length >= ucs_profile()->l2_size / 4;
    bool small = access->kind == UCT_ACCESS_GET ? access->length <= ASSIST_MAX_GET
                                                : length <= overhead * assist_put_bytes_a_second &&
                                                      access->length <= ASSIST_MAX_PUT;
    ucp_span_t span = {op->span.token, access->address, access->length, op->span.needs};

    if ((!small && !large) || access->kind == UCT_ACCESS_ATOMIC || lane->ops->is_idle != NULL ||
        tls[peer->plan->lanes.message].component->tl.device_type != UCT_DEVICE_TYPE_SHM ||
        ucp_tl_needs_registration(&tls[op->route.tl]) ||
        !ucp_worker_settings(peer->worker)->rma_assist) {
        return uct_lane_start(lane, access);
    }

    ucp_peer_greet(peer);
    if (peer->chan->local_words != NULL && large) {
        return assist_large(peer, lane, span, *access);
    }
    return peer->chan->local_words != NULL && assist_small(peer, &span, access->buffer, overhead)
               ? UCS_OK
               : uct_lane_start(lane, access);
}
