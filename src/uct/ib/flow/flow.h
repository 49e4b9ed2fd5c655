/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A flow: reliable, ordered records between two ends, over datagrams that may be lost, duplicated
 * or reordered. It has no clock or socket of its own, so the library and the simulator run the same
 * code.
 *
 * A record is cut into numbered packets. Every datagram acknowledges what its sender has: all
 * before `ack`, and by `ahead` which of the next 64. A packet is sent again when three later ones
 * have arrived, or one that was itself a repair. If nothing is acknowledged for a while the oldest
 * is sent again, and the wait doubles.
 *
 * The flow keeps a copy of each packet until that is acknowledged, and of each record until its
 * owner takes it. The owner passes records and datagrams in, then calls uct_flow_advance(), which
 * sends. Times are in seconds.
 */
#ifndef UCT_IB_FLOW_FLOW_H
#define UCT_IB_FLOW_FLOW_H

#include <ucs/datastruct/list.h>

#include <stdint.h>

BEGIN_C_DECLS

enum {
    UCT_FLOW_WINDOW = 64,                  /* packets in flight, at most */
    UCT_FLOW_BACKLOG = 2 * UCT_FLOW_WINDOW /* unacknowledged ones, from which there is no room */
};

enum {
    UCT_FLOW_DATA = 1 << 0,   /* without it, the datagram only acknowledges */
    UCT_FLOW_MORE = 1 << 1,   /* the record goes on in the next packet */
    UCT_FLOW_ACK_NOW = 1 << 2 /* the sender is waiting */
};

typedef struct {
    uint64_t ahead; /* bit i: packet `ack + 1 + i` has arrived */
    uint32_t ack;
    uint32_t seq;
    uint8_t flags;
} UCS_S_PACKED uct_flow_header_t;

/* A packet or a record, from malloc(). */
typedef struct {
    ucs_list_t link;
    uint64_t seq;
    uint64_t turn; /* of its last transmission, among all of the flow's; 0 while it is due */
    double sent_at;
    uint32_t length;
    bool more;
    bool was_sent;
    bool was_resent;
    char data[] __attribute__((aligned(8)));
} uct_flow_packet_t;

typedef struct uct_flow uct_flow_t;

/* What the flows of one owner share. */
typedef struct {
    /* False if it cannot be sent now: the owner then advances the flow again once it can. */
    bool (*transmit)(uct_flow_t *flow, const uct_flow_header_t *header, const void *data,
                     size_t length);
    size_t max_record;
    unsigned max_ready; /* with so many records not taken, further packets are dropped */
    double timeout;     /* the least wait before a packet is sent again */
    struct {
        uint64_t sent;
        uint64_t resent;
        uint64_t duplicates;
    } counters;
} uct_flow_params_t;

struct uct_flow {
    uct_flow_params_t *params;
    void *owner;
    uint32_t packet_size; /* of the data */

    /* Sending. These three are packet numbers, and say that all before them... */
    uint64_t acked;     /* have arrived */
    uint64_t sent;      /* were sent at least once */
    uint64_t end;       /* are queued */
    uint64_t recovered; /* losses before this one have slowed the flow already */
    uint64_t turn;
    ucs_list_t outgoing; /* those that may not have arrived, in order */
    uint16_t allowance;  /* how many may be in flight, in eighths */
    uint8_t backoff;
    float round_trip;
    double resend_at;

    /* Receiving. */
    uint64_t have; /* all packets before it have arrived */
    uint64_t ahead;
    ucs_list_t early;           /* the packets past `have`, in order */
    uct_flow_packet_t *partial; /* a record that has yet to end */
    ucs_list_t ready;           /* whole records */
    uint16_t ready_count;
    uint16_t unacknowledged;
    double ack_at;
};

/* Each end has to be told the other's first number. */
void uct_flow_init(uct_flow_t *flow, uct_flow_params_t *params, size_t packet_size,
                   uint32_t first_seq, uint32_t peer_first_seq);
void uct_flow_cleanup(uct_flow_t *flow);

/* Queues a copy of a record of 1 to `max_record` bytes. False, with no effect, without memory. */
bool uct_flow_send(uct_flow_t *flow, const void *record, size_t length);

/* `datagram` may be unaligned. False if the protocol does not allow it; the flow is then over. */
bool uct_flow_on_datagram(uct_flow_t *flow, const void *datagram, size_t length, double now);

/* Sends what is due. Returns when to call it again if nothing arrives, which may be INFINITY. */
double uct_flow_advance(uct_flow_t *flow, double now);

/* Sends at once any acknowledgement that it has put off. */
void uct_flow_acknowledge(uct_flow_t *flow);

/* Appends the records that have arrived to `list`. The caller frees them. */
static inline void uct_flow_take(uct_flow_t *flow, ucs_list_t *list)
{
    ucs_list_splice(list, &flow->ready);
    flow->ready_count = 0;
}

static inline bool uct_flow_has_room(const uct_flow_t *flow)
{
    return flow->end - flow->acked < UCT_FLOW_BACKLOG;
}

/* Whether the other end has all that was queued. */
static inline bool uct_flow_is_drained(const uct_flow_t *flow)
{
    return flow->acked == flow->end;
}

END_C_DECLS

#endif
