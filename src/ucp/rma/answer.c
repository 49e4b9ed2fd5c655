/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The target's replies.
 *
 * A get is answered in pieces, each posted straight from the region while that is locked. What the
 * channel does not take at once is copied aside, and the next piece waits until it has left. So the
 * channel never points into a region, an unmap stops a reply, and a slow reader holds one piece.
 */
#include <ucp/rma/rma.h>

#include <stdlib.h>

enum {
    ANSWER_PIECE = 256 * UCS_KIB
};

typedef struct {
    ucs_list_t link;
    ucp_msg_id_t msg_id;
    union {
        ucp_rma_reply_t reply;
        ucp_rma_refusal_t refusal;
    } header;
    ucp_span_t span;    /* what is left to send; empty for an answer with no body */
    ucp_bounce_t *copy; /* stands in for the region, from copy_offset up to copy_end */
    size_t copy_offset;
    size_t copy_end;
    bool fenced;
} answer_t;

_Static_assert(sizeof(ucp_rma_reply_t) == sizeof(ucp_rma_refusal_t), "one length serves both");

static void answer_resume(ucp_peer_t *peer);

ucs_status_t ucp_span_bounce(ucp_worker_t *worker, ucp_place_t place, ucp_span_t *span,
                             ucp_bounce_t **bounce_p)
{
    /* The initiator may have cut a put into chunks already, and those are not cut again. */
    if (place.anchor != NULL) {
        span->length = ucs_min(span->length,
                               ucp_memtype_chunk(&worker->context->memtypes, place.type, SIZE_MAX));
    }
    return ucp_bounce_get(&worker->stager, place, false, &span->length, bounce_p);
}

static void answer_piece_sent(uct_msg_t *msg, ucs_status_t status)
{
    ucp_rma_peer_t *rma = ucs_container_of(msg, ucp_rma_peer_t, piece);

    ucp_bounce_put(&rma->peer->worker->stager, rma->piece_copy);
    rma->piece_copy = NULL;
    if (status == UCS_OK) {
        answer_resume(rma->peer);
    }
}

/* Returns how many of the bytes it has taken. */
static size_t answer_post_piece(ucp_peer_t *peer, answer_t *answer, const char *bytes,
                                size_t length)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(peer);
    uct_msg_t *msg = &rma->piece;

    rma->piece_header = answer->header.reply;
    *msg = (uct_msg_t){.id = UCP_MSG_RMA_REPLY,
                       .header = &rma->piece_header,
                       .header_length = sizeof(rma->piece_header),
                       .body = bytes,
                       .length = ucs_min(length, ANSWER_PIECE),
                       .done = answer_piece_sent};
    if (ucp_peer_post(peer, msg) == UCS_INPROGRESS) {
        ucp_span_t rest = {.length = msg->length - msg->sent};

        uct_chan_owe(peer->chan, msg);
        if (ucp_span_bounce(peer->worker, (ucp_place_t){0}, &rest, &rma->piece_copy) == UCS_OK) {
            memcpy(rma->piece_copy->bytes, bytes + msg->sent, rest.length);
            msg->body = UCS_PTR_BYTE_OFFSET(rma->piece_copy->bytes, -msg->sent);
        } else {
            ucp_peer_lack_memory(peer, "the reply to its get");
            uct_chan_dequeue(peer->chan, msg);
        }
    }
    answer->span.address += msg->length;
    answer->span.length -= msg->length;
    return msg->length;
}

static void answer_refuse(answer_t *answer, ucs_status_t status)
{
    answer->header.reply.status = status;
    answer->span.length = 0;
}

/*
 * Reads the rest of the answer into a copy; from a device, unless `whole`, only its next chunk. The
 * span is checked before it sizes an allocation.
 */
static void answer_read_now(ucp_worker_t *worker, answer_t *answer, bool whole)
{
    ucp_span_t part = answer->span;
    ucp_region_t *region;

    ucp_bounce_put(&worker->stager, answer->copy);
    answer->copy = NULL;
    ucs_status_t status = ucp_region_lock(worker->context, &part, &region);
    if (status == UCS_OK) {
        ucp_place_t place = whole ? (ucp_place_t){0} : ucp_region_place(region);
        ucp_region_unlock(region);
        status = ucp_span_bounce(worker, place, &part, &answer->copy);
    }
    if (status == UCS_OK) {
        status = ucp_region_copy(worker->context, &part, answer->copy->bytes);
    }
    if (status != UCS_OK) {
        answer_refuse(answer, status);
    }
    answer->copy_offset = 0;
    answer->copy_end = part.length;
}

/* Posts the next piece and returns true, or else changes the answer to one that can go. */
static bool answer_send_piece(ucp_peer_t *peer, answer_t *answer)
{
    ucp_context_h context = peer->worker->context;
    ucp_region_t *region;

    if (answer->copy_offset < answer->copy_end) {
        answer->copy_offset +=
            answer_post_piece(peer, answer, answer->copy->bytes + answer->copy_offset,
                              answer->copy_end - answer->copy_offset);
        return true;
    }

    ucs_status_t status = ucp_region_lock(context, &answer->span, &region);
    if (status != UCS_OK) {
        answer_refuse(answer, status);
        return false;
    }

    bool addressable = region->local != NULL;
    if (addressable) {
        answer_post_piece(peer, answer, ucp_region_at(region, answer->span.address),
                          answer->span.length);
    }
    ucp_region_unlock(region);
    if (!addressable) {
        answer_read_now(peer->worker, answer, false);
    }
    return addressable;
}

/* Returns whether all of the answer has been posted; its copy is then freed. */
static bool answer_send(ucp_peer_t *peer, answer_t *answer)
{
    bool posted = false;

    while (answer->span.length != 0) {
        if (ucp_rma_peer(peer)->piece_copy != NULL || ucp_peer_status(peer) != UCS_OK) {
            return false;
        }
        posted = answer_send_piece(peer, answer);
    }
    if (!posted) {
        ucp_peer_reply(peer, answer->msg_id, &answer->header, sizeof(answer->header));
    }
    ucp_bounce_put(&peer->worker->stager, answer->copy);
    return true;
}

static void answer_resume(ucp_peer_t *peer)
{
    ucs_list_for_each_safe (link, &ucp_rma_peer(peer)->answers) {
        answer_t *answer = ucs_container_of(link, answer_t, link);
        if (!answer_send(peer, answer)) {
            return;
        }
        ucs_list_remove(link);
        free(answer);
    }
}

/* Sends an answer that is on the stack, and queues what cannot go yet. */
static void answer_submit(ucp_peer_t *peer, answer_t *answer)
{
    if (ucs_list_is_empty(&ucp_rma_peer(peer)->answers) && answer_send(peer, answer)) {
        return;
    }

    answer_t *kept = malloc(sizeof(*kept));
    if (kept == NULL) {
        ucp_bounce_put(&peer->worker->stager, answer->copy);
        ucp_peer_lack_memory(peer, "the reply to its access");
        return;
    }
    *kept = *answer;
    ucs_list_append(&ucp_rma_peer(peer)->answers, &kept->link);
}

static void answer_reply(ucp_peer_t *peer, const ucp_rma_reply_t *reply, const ucp_span_t *span)
{
    if (ucs_unlikely(ucp_rma_peer(peer)->refusal.status != UCS_OK)) {
        answer_submit(peer, &(answer_t){.msg_id = UCP_MSG_RMA_REFUSED,
                                        .header.refusal = ucp_rma_peer(peer)->refusal});
        ucp_rma_peer(peer)->refusal.status = UCS_OK;
    }
    answer_submit(peer,
                  &(answer_t){.msg_id = UCP_MSG_RMA_REPLY, .header.reply = *reply, .span = *span});
}

void ucp_answer(ucp_peer_t *peer, uint64_t id, ucs_status_t status, uint64_t value)
{
    answer_reply(peer, &(ucp_rma_reply_t){id, value, status}, &(ucp_span_t){.length = 0});
}

void ucp_answer_with_data(ucp_peer_t *peer, uint64_t id, const ucp_span_t *span)
{
    answer_reply(peer, &(ucp_rma_reply_t){.id = id}, span);
}

void ucp_answers_fence(ucp_peer_t *peer)
{
    const ucs_list_t *answers = &ucp_rma_peer(peer)->answers;

    /* From the back, up to what the last fence has read. */
    for (ucs_list_t *link = answers->prev; link != answers; link = link->prev) {
        answer_t *answer = ucs_container_of(link, answer_t, link);
        if (answer->fenced) {
            return;
        }
        answer->fenced = true;
        if (answer->span.length > answer->copy_end - answer->copy_offset) {
            answer_read_now(peer->worker, answer, true);
        }
    }
}

void ucp_answers_drop(ucp_peer_t *peer)
{
    ucs_list_for_each_safe (link, &ucp_rma_peer(peer)->answers) {
        answer_t *answer = ucs_container_of(link, answer_t, link);
        ucp_bounce_put(&peer->worker->stager, answer->copy);
        free(answer);
    }
    ucs_list_init(&ucp_rma_peer(peer)->answers);
}
