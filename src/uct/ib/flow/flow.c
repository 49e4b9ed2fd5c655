/* SPDX-License-Identifier: BSD-3-Clause */

/* What a flow sends and when, and what it makes of a datagram. It trusts no part of one. */
#include <uct/ib/flow/flow.h>

#include <ucs/datastruct/window.h>
#include <ucs/type/hash_func.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    FLOW_UNIT = UCS_WINDOW_GROWTH_DIVISOR, /* of the allowance, for one packet */
    FLOW_FIRST_ALLOWANCE = 16,
    FLOW_MIN_ALLOWANCE = 4,
    FLOW_REORDERING = 3, /* so many later packets may overtake one that is not lost */
    FLOW_ACK_EVERY = 8,
    FLOW_ACK_DELAY_DIVISOR = 10, /* of the timeout; a reply within that carries the ack */
    FLOW_MAX_BACKOFF = 7
};

static uct_flow_packet_t *flow_packet(ucs_list_t *link)
{
    return ucs_container_of(link, uct_flow_packet_t, link);
}

static uct_flow_packet_t *flow_new_packet(uint64_t seq, const void *data, size_t length, bool more)
{
    uct_flow_packet_t *packet = malloc(sizeof(*packet) + length);

    if (packet != NULL) {
        *packet = (uct_flow_packet_t){.seq = seq, .length = (uint32_t)length, .more = more};
        memcpy(packet->data, data, length);
    }
    return packet;
}

static void flow_free_all(ucs_list_t *list)
{
    while (!ucs_list_is_empty(list)) {
        free(flow_packet(ucs_list_pop(list)));
    }
}

void uct_flow_init(uct_flow_t *flow, uct_flow_params_t *params, size_t packet_size,
                   uint32_t first_seq, uint32_t peer_first_seq)
{
    *flow = (uct_flow_t){.params = params,
                         .packet_size = (uint32_t)packet_size,
                         .acked = first_seq,
                         .sent = first_seq,
                         .end = first_seq,
                         .recovered = first_seq,
                         .allowance = FLOW_FIRST_ALLOWANCE * FLOW_UNIT,
                         .resend_at = INFINITY,
                         .have = peer_first_seq,
                         .ack_at = INFINITY};
    ucs_list_init(&flow->outgoing);
    ucs_list_init(&flow->early);
    ucs_list_init(&flow->ready);
}

void uct_flow_cleanup(uct_flow_t *flow)
{
    flow_free_all(&flow->outgoing);
    flow_free_all(&flow->early);
    flow_free_all(&flow->ready);
    free(flow->partial);
}

/* ---- Sending ---- */

bool uct_flow_send(uct_flow_t *flow, const void *record, size_t length)
{
    uint64_t seq = flow->end;
    ucs_list_t packets;

    assert(length > 0 && length <= flow->params->max_record);
    ucs_list_init(&packets);
    for (size_t offset = 0; offset < length; offset += flow->packet_size) {
        size_t piece = ucs_min(length - offset, flow->packet_size);
        uct_flow_packet_t *packet =
            flow_new_packet(seq++, (const char *)record + offset, piece, offset + piece < length);
        if (packet == NULL) {
            flow_free_all(&packets);
            return false;
        }
        ucs_list_append(&packets, &packet->link);
    }
    ucs_list_splice(&flow->outgoing, &packets);
    flow->end = seq;
    return true;
}

/* The random part keeps many senders from overrunning one receiver together again. */
static void flow_restart_timer(uct_flow_t *flow, double now)
{
    double wait = 3 * (double)flow->round_trip;
    double spread = (double)(ucs_hash_mix(flow->acked + flow->turn) % 256) / 512;
    double most = flow->params->timeout * (double)UCS_BIT(FLOW_MAX_BACKOFF);

    wait = wait > flow->params->timeout ? wait : flow->params->timeout;
    wait *= (double)UCS_BIT(flow->backoff);
    flow->resend_at = now + (wait < most ? wait : most) * (1 + spread);
}

static bool flow_transmit(uct_flow_t *flow, uint64_t seq, uint8_t flags, const void *data,
                          size_t length)
{
    uct_flow_header_t header = {flow->ahead, (uint32_t)flow->have, (uint32_t)seq, flags};

    if (!flow->params->transmit(flow, &header, data, length)) {
        return false;
    }
    flow->unacknowledged = 0;
    flow->ack_at = INFINITY;
    return true;
}

static bool flow_send_packet(uct_flow_t *flow, uct_flow_packet_t *packet, bool is_last, double now)
{
    uint8_t flags = UCT_FLOW_DATA | (packet->more ? UCT_FLOW_MORE : 0) |
                    (is_last || packet->was_sent ? UCT_FLOW_ACK_NOW : 0);

    if (!flow_transmit(flow, packet->seq, flags, packet->data, packet->length)) {
        return false;
    }
    flow->params->counters.sent++;
    flow->params->counters.resent += packet->was_sent;
    flow->sent = ucs_max(flow->sent, packet->seq + 1);
    packet->turn = ++flow->turn;
    packet->sent_at = now;
    packet->was_resent = packet->was_sent;
    packet->was_sent = true;
    if (isinf(flow->resend_at)) {
        flow_restart_timer(flow, now);
    }
    return true;
}

/* Repairs do not wait for the allowance. False if the link has stopped taking datagrams. */
static bool flow_send_due(uct_flow_t *flow, double now)
{
    uint64_t limit = flow->acked + flow->allowance / FLOW_UNIT;
    /* A wider window is kept open by the acknowledgements that come unasked. */
    uint64_t last = limit - flow->acked < (uint64_t)2 * FLOW_ACK_EVERY ? limit - 1 : UINT64_MAX;

    ucs_list_for_each (link, &flow->outgoing) {
        uct_flow_packet_t *packet = flow_packet(link);
        if (!packet->was_sent && packet->seq >= limit) {
            break;
        }
        if (packet->turn == 0 && !flow_send_packet(flow, packet, packet->seq == last, now)) {
            return false;
        }
    }
    return true;
}

static void flow_note_loss(uct_flow_t *flow, uct_flow_packet_t *packet)
{
    packet->turn = 0;
    if (packet->seq >= flow->recovered) {
        flow->allowance = (uint16_t)ucs_window_after_loss(flow->allowance,
                                                          (size_t)FLOW_MIN_ALLOWANCE * FLOW_UNIT);
        flow->recovered = flow->sent;
    }
}

void uct_flow_acknowledge(uct_flow_t *flow)
{
    if (!isinf(flow->ack_at)) {
        flow_transmit(flow, 0, 0, "", 0);
    }
}

double uct_flow_advance(uct_flow_t *flow, double now)
{
    if (now >= flow->resend_at) {
        assert(flow->acked < flow->sent);
        flow_note_loss(flow, flow_packet(flow->outgoing.next));
        flow->backoff += flow->backoff < FLOW_MAX_BACKOFF;
        flow->resend_at = INFINITY;
    }
    if (flow_send_due(flow, now) && now >= flow->ack_at) {
        uct_flow_acknowledge(flow);
    }
    return flow->ack_at > now && flow->ack_at < flow->resend_at ? flow->ack_at : flow->resend_at;
}

/* ---- Acknowledgements ---- */

/* Only a packet that was sent once tells the round trip, and ends the back-off. */
static void flow_measure(uct_flow_t *flow, const uct_flow_packet_t *packet, double now)
{
    if (!packet->was_resent) {
        float sample = (float)(now - packet->sent_at);
        /* A peer that was stopped for a while says nothing of the network. */
        float most = (float)(flow->params->timeout * (double)UCS_BIT(FLOW_MAX_BACKOFF / 2));
        flow->round_trip += ((sample < most ? sample : most) - flow->round_trip) / 8;
        flow->backoff = 0;
    }
}

/* Frees the packets that have arrived, and returns how many. Turns before `*lost_p` are lost. */
static size_t flow_release(uct_flow_t *flow, uint64_t ack, uint64_t ahead, double now,
                           uint64_t *lost_p)
{
    size_t count = 0;

    ucs_list_for_each_safe (link, &flow->outgoing) {
        uct_flow_packet_t *packet = flow_packet(link);
        if (!packet->was_sent || (packet->seq >= ack && ahead == 0)) {
            break;
        }
        if (packet->seq < ack || (packet->seq > ack && (ahead >> (packet->seq - ack - 1) & 1))) {
            uint64_t slack = packet->was_resent ? 0 : FLOW_REORDERING - 1;
            *lost_p = ucs_max(*lost_p, packet->turn - ucs_min(slack, packet->turn));
            flow_measure(flow, packet, now);
            ucs_list_remove(link);
            free(packet);
            count++;
        }
    }
    return count;
}

static bool flow_on_ack(uct_flow_t *flow, const uct_flow_header_t *header, double now)
{
    int64_t distance = ucs_window_distance(header->ack, flow->acked);
    uint64_t lost = 0;

    if (distance < 0) {
        return true;
    }
    if ((uint64_t)distance > flow->sent - flow->acked) {
        return false;
    }

    size_t count = flow_release(flow, flow->acked + (uint64_t)distance, header->ahead, now, &lost);
    if (count == 0) {
        return true;
    }

    /* NOLINTBEGIN(clang-analyzer-unix.Malloc): a packet leaves the list as it is freed. */
    flow->acked =
        ucs_list_is_empty(&flow->outgoing) ? flow->end : flow_packet(flow->outgoing.next)->seq;
    if (flow->acked > flow->recovered) {
        flow->allowance = (uint16_t)ucs_window_after_ack(flow->allowance, count * FLOW_UNIT,
                                                         (size_t)UCT_FLOW_WINDOW * FLOW_UNIT);
    }
    ucs_list_for_each (link, &flow->outgoing) {
        uct_flow_packet_t *packet = flow_packet(link);
        if (!packet->was_sent) {
            break;
        }
        if (packet->turn != 0 && packet->turn < lost) {
            flow_note_loss(flow, packet);
        }
    }
    /* NOLINTEND(clang-analyzer-unix.Malloc) */
    flow->resend_at = INFINITY;
    if (flow->acked < flow->sent) {
        flow_restart_timer(flow, now);
    }
    return true;
}

/* ---- Receiving ---- */

/* Takes the next packet in order. False if its record is too long. */
static bool flow_assemble(uct_flow_t *flow, uct_flow_packet_t *packet)
{
    uct_flow_packet_t *record = flow->partial;

    if (record == NULL) {
        record = packet;
    } else {
        bool fits = packet->length <= flow->params->max_record - record->length;
        if (fits) {
            memcpy(record->data + record->length, packet->data, packet->length);
            record->length += packet->length;
            record->more = packet->more;
        }
        free(packet);
        if (!fits) {
            return false;
        }
    }

    flow->partial = record->more ? record : NULL;
    if (!record->more) {
        ucs_list_append(&flow->ready, &record->link);
        flow->ready_count++;
    }
    return true;
}

/* One that does not end its record has room for a whole one, so assembling needs no memory. */
static bool flow_keep(uct_flow_t *flow, uint64_t seq, const void *data, size_t length, bool more)
{
    uct_flow_packet_t *packet =
        malloc(sizeof(*packet) + (more ? flow->params->max_record : length));
    ucs_list_t *before = flow->early.prev;
    if (packet == NULL) {
        return false;
    }

    *packet = (uct_flow_packet_t){.seq = seq, .length = (uint32_t)length, .more = more};
    memcpy(packet->data, data, length);
    while (before != &flow->early && flow_packet(before)->seq > seq) {
        before = before->prev;
    }
    ucs_list_append(before->next, &packet->link);
    return true;
}

/* A packet that finds no room is dropped, and so comes again. */
static bool flow_on_data(uct_flow_t *flow, const uct_flow_header_t *header, const void *data,
                         size_t length, double now)
{
    int64_t distance = ucs_window_distance(header->seq, flow->have);
    bool in_order = distance == 0 && flow->ahead == 0;

    if (distance >= UCT_FLOW_WINDOW || length == 0 || length > flow->params->max_record) {
        return false;
    }
    if (!in_order || (header->flags & UCT_FLOW_ACK_NOW) ||
        ++flow->unacknowledged >= FLOW_ACK_EVERY) {
        flow->ack_at = now;
    } else if (isinf(flow->ack_at)) {
        flow->ack_at = now + flow->params->timeout / FLOW_ACK_DELAY_DIVISOR;
    }

    if (distance < 0 || (distance > 0 && (flow->ahead >> (distance - 1) & 1))) {
        flow->params->counters.duplicates++;
        return true;
    }
    if (flow->ready_count >= flow->params->max_ready ||
        !flow_keep(flow, flow->have + (uint64_t)distance, data, length,
                   header->flags & UCT_FLOW_MORE)) {
        return true;
    }

    flow->ahead |= distance > 0 ? UCS_BIT(distance - 1) : 0;
    while (!ucs_list_is_empty(&flow->early) && flow_packet(flow->early.next)->seq == flow->have) {
        flow->have++;
        flow->ahead >>= 1;
        if (!flow_assemble(flow, flow_packet(ucs_list_pop(&flow->early)))) {
            return false;
        }
    }
    return true;
}

bool uct_flow_on_datagram(uct_flow_t *flow, const void *datagram, size_t length, double now)
{
    uct_flow_header_t header;

    if (length < sizeof(header)) {
        return false;
    }
    memcpy(&header, datagram, sizeof(header));
    return flow_on_ack(flow, &header, now) &&
           (!(header.flags & UCT_FLOW_DATA) ||
            flow_on_data(flow, &header, (const char *)datagram + sizeof(header),
                         length - sizeof(header), now));
}
