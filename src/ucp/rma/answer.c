/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The target's replies.
 *
 * A get is answered in pieces, each posted straight from the region while that is locked. What the
 * channel does not take at once is copied aside, and the next piece waits until it has left. So the
 * channel never points into a region, an unmap stops a reply, and a slow reader holds one piece.
 */
#include <ucp/rma/answer.h>

#include <ucp/rma/device.h>
#include <ucp/rma/wire.h>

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

typedef struct {
    uct_msg_t msg;
    ucp_peer_t *peer;
    ucp_rma_reply_t header;
    char unsent[];
} answer_piece_t;

static void answer_resume(ucp_peer_t *peer);

static void answer_lack_memory(ucp_peer_t *peer)
{
    uctx_chan_fail(peer->chan, UCS_ERR_NO_MEMORY, "no memory to answer its one-sided access");
}

static void answer_piece_sent(uct_msg_t *msg, ucs_status_t status)
{
    answer_piece_t *piece = ucs_container_of(msg, answer_piece_t, msg);
    ucp_peer_t *peer = piece->peer;

    free(piece);
    peer->rma.piece_waits = false;
    if (status == UCS_OK) {
        answer_resume(peer);
    }
}

/* Leaves a piece of its own in the queue, in the place of a message that is on the stack. */
static void answer_keep_piece(ucp_peer_t *peer, uct_msg_t *msg)
{
    size_t rest = msg->length - msg->sent;
    answer_piece_t *piece = malloc(sizeof(*piece) + rest);
    if (piece == NULL) {
        answer_lack_memory(peer);
        ucs_list_remove(&msg->link);
        return;
    }

    memcpy(&piece->header, msg->header, sizeof(piece->header));
    memcpy(piece->unsent, UCS_PTR_BYTE_OFFSET(msg->body, msg->sent), rest);
    piece->peer = peer;
    piece->msg = *msg;
    piece->msg.header = &piece->header;
    piece->msg.body = (const void *)((uintptr_t)piece->unsent - msg->sent);
    piece->msg.done = answer_piece_sent;
    ucs_list_replace(&msg->link, &piece->msg.link);
    uct_chan_owe(peer->chan, &piece->msg);
    peer->rma.piece_waits = true;
}

/* Returns how many of the bytes it has taken. */
static size_t answer_post_piece(ucp_peer_t *peer, answer_t *answer, const char *bytes,
                                size_t length)
{
    uct_msg_t msg = {.id = UCP_MSG_RMA_REPLY,
                     .header = &answer->header.reply,
                     .header_length = sizeof(answer->header.reply),
                     .body = bytes,
                     .length = ucs_min(length, ANSWER_PIECE)};

    if (uct_chan_post(peer->chan, &msg) == UCS_INPROGRESS) {
        answer_keep_piece(peer, &msg);
    }
    answer->span.address += msg.length;
    answer->span.length -= msg.length;
    return msg.length;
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

    ucp_bounce_put(worker, answer->copy);
    answer->copy = NULL;
    ucs_status_t status = ucp_region_lock(worker->context, &part, &region);
    if (status == UCS_OK) {
        ucp_place_t place = whole ? (ucp_place_t){0} : ucp_region_place(region);
        ucp_region_unlock(region);
        status = place.anchor != NULL
                     ? ucp_device_bounce(worker, place, &part, &answer->copy)
                     : ucp_bounce_get(worker, place, false, &part.length, &answer->copy);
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
        if (peer->rma.piece_waits || ucp_peer_status(peer) != UCS_OK) {
            return false;
        }
        posted = answer_send_piece(peer, answer);
    }
    if (!posted) {
        ucp_peer_notify(peer, answer->msg_id, &answer->header, sizeof(answer->header));
    }
    ucp_bounce_put(peer->worker, answer->copy);
    return true;
}

static void answer_resume(ucp_peer_t *peer)
{
    ucs_list_for_each_safe (link, &peer->rma.answers) {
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
    if (ucs_list_is_empty(&peer->rma.answers) && answer_send(peer, answer)) {
        return;
    }

    answer_t *kept = malloc(sizeof(*kept));
    if (kept == NULL) {
        ucp_bounce_put(peer->worker, answer->copy);
        answer_lack_memory(peer);
        return;
    }
    *kept = *answer;
    ucs_list_append(&peer->rma.answers, &kept->link);
}

static void answer_reply(ucp_peer_t *peer, const ucp_rma_reply_t *reply, const ucp_span_t *span)
{
    if (ucs_unlikely(peer->rma.refusal.status != UCS_OK)) {
        answer_submit(
            peer, &(answer_t){.msg_id = UCP_MSG_RMA_REFUSED, .header.refusal = peer->rma.refusal});
        peer->rma.refusal.status = UCS_OK;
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
    const ucs_list_t *answers = &peer->rma.answers;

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
    ucs_list_for_each_safe (link, &peer->rma.answers) {
        answer_t *answer = ucs_container_of(link, answer_t, link);
        ucp_bounce_put(peer->worker, answer->copy);
        free(answer);
    }
    ucs_list_init(&peer->rma.answers);
}
