/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The datagrams of the ud lane, fed to one end of a flow. Whatever they say, it must stay within
 * its windows, hand on only records of a legal length, and send only what it was given.
 */
#include "fuzz.h"

/* The ib module exports nothing, and this part of it needs no adapter. */
#include <uct/ib/flow/flow.c> /* NOLINT(bugprone-suspicious-include) */

enum {
    PACKET = 4,
    MAX_RECORD = 14,
    MAX_READY = 8,
    FILLING = 'r'
};

typedef enum {
    EVENT_DATAGRAM,
    EVENT_SEND,
    EVENT_WAIT,
    EVENT_TAKE,
    EVENT_TOGGLE_LINK,
    EVENT_KINDS
} event_t;

static const uint32_t first_seq = UINT32_MAX - 2;
static bool link_is_full;

static bool on_transmit(uct_flow_t *flow, const uct_flow_header_t *header, const void *data,
                        size_t length)
{
    fuzz_require(length <= PACKET && (length > 0) == ((header->flags & UCT_FLOW_DATA) != 0),
                 "a packet fits the link");
    fuzz_require(length == 0 || header->seq - (uint32_t)flow->acked < UCT_FLOW_WINDOW,
                 "it sends within its window");
    for (size_t i = 0; i < length; i++) {
        fuzz_require(((const char *)data)[i] == FILLING, "it sends what it was given");
    }
    return !link_is_full;
}

static void seed_event(event_t event, const void *bytes, size_t length)
{
    fuzz_seed_add_byte(event);
    fuzz_seed_add_piece(bytes, length);
}

static void seed_datagram(uint32_t index, uint8_t flags, uint32_t acked, uint64_t ahead)
{
    struct {
        uct_flow_header_t header;
        char data[PACKET];
    } datagram = {{ahead, first_seq + acked, first_seq + index, flags}, "abc"};

    seed_event(EVENT_DATAGRAM, &datagram, sizeof(datagram));
}

/* Each side has a packet overtaken. */
void fuzz_setup(void)
{
    for (int i = 0; i < 3; i++) {
        seed_event(EVENT_SEND, "0123456789", 10);
    }
    seed_datagram(1, UCT_FLOW_DATA | UCT_FLOW_MORE, 0, 0);
    seed_datagram(2, UCT_FLOW_DATA, 1, 0xf);
    seed_datagram(0, UCT_FLOW_DATA | UCT_FLOW_MORE, 1, 0x1f);
    seed_event(EVENT_WAIT, "012", 3);
    seed_event(EVENT_TAKE, "", 0);
    seed_datagram(0, 0, 9, 0);
    fuzz_seed_end();
}

static void take(uct_flow_t *flow)
{
    ucs_list_t records;

    ucs_list_init(&records);
    uct_flow_take(flow, &records);
    while (!ucs_list_is_empty(&records)) {
        uct_flow_packet_t *record = flow_packet(ucs_list_pop(&records));
        fuzz_require(record->length > 0 && record->length <= MAX_RECORD, "a record's length");
        fuzz_touch(record->data, record->length);
        free(record);
    }
}

/* False if that ends the flow. */
static bool apply(uct_flow_t *flow, event_t event, fuzz_input_t piece, double *now)
{
    char record[MAX_RECORD];
    bool allowed = true;

    if (event == EVENT_DATAGRAM) {
        void *bytes = fuzz_copy(piece.next, piece.length);
        allowed = uct_flow_on_datagram(flow, bytes, piece.length, *now);
        free(bytes);
    } else if (event == EVENT_SEND && uct_flow_has_room(flow)) {
        uct_flow_send(flow, memset(record, FILLING, MAX_RECORD), 1 + piece.length % MAX_RECORD);
    } else if (event == EVENT_WAIT) {
        *now += (double)piece.length;
    } else if (event == EVENT_TAKE) {
        take(flow);
    } else if (event == EVENT_TOGGLE_LINK) {
        link_is_full = !link_is_full;
    }
    return allowed;
}

void fuzz_one(fuzz_input_t *input)
{
    uct_flow_params_t params = {
        .transmit = on_transmit, .max_record = MAX_RECORD, .max_ready = MAX_READY, .timeout = 1};
    uct_flow_t flow;
    double now = 0;

    link_is_full = false;
    uct_flow_init(&flow, &params, PACKET, first_seq, first_seq);
    while (input->length > 0) {
        event_t event = fuzz_take_byte(input) % EVENT_KINDS;
        if (!apply(&flow, event, fuzz_take_piece(input), &now)) {
            break;
        }

        double deadline = uct_flow_advance(&flow, now);
        fuzz_require(deadline > now, "it does all that is due");
        fuzz_require(link_is_full || uct_flow_is_drained(&flow) || !isinf(deadline),
                     "what is not acknowledged has a timer");
        fuzz_require(flow.acked <= flow.sent && flow.sent <= flow.end, "its numbers are in order");
        fuzz_require(flow.ready_count <= MAX_READY + UCT_FLOW_WINDOW, "it holds only so much");
    }
    uct_flow_cleanup(&flow);
}
