/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One member's part in the reliability protocol. It has no clock, socket or buffer of its own, so
 * the library and the simulator run the same code.
 *
 * A broadcast is cut into packets, whose numbers run on from one broadcast to the next. The root
 * multicasts them, at most a window ahead of what everybody has. All else goes between parent and
 * child in the root's tree, over reliable, ordered channels, and so is said only once:
 *
 *   ACK     up     the sender and all below it have every packet before `seq`
 *   NACK    up     the sender lacks these ranges; sent as soon as a later packet shows the gap
 *   REPAIR  down   packets from `seq` on; a parent that lacks them too answers when it has them
 *   POLL    down   the root has sent everything before `seq`, and has since heard nothing for a
 *                  while; this uncovers a lost tail, which no later packet would
 *
 * A member finishes when all below it have everything. Repairs therefore come straight from the
 * broadcast's own buffer, and nobody depends on a member that has finished.
 *
 * The owner passes datagrams and messages in, then calls mcast_flow_advance(), which alone sends.
 */
#ifndef UCP_MCAST_FLOW_H
#define UCP_MCAST_FLOW_H

#include <ucp/api/ucpx_group.h>
#include <ucp/mcast/tree.h>
#include <ucp/mcast/wire.h>
#include <ucs/datastruct/seq_set.h>

#define MCAST_NEVER UINT64_MAX

enum {
    MCAST_WINDOW_MAX = UCS_SEQ_SET_SPAN,
    MCAST_NACK_RANGES = 64 /* in one message */
};

typedef struct mcast_flow mcast_flow_t;

/* Offsets and lengths are in bytes of the broadcast's buffer. None of these calls back in. */
typedef struct {
    /* Sends packets, numbered from header->seq on. Returns how many it took, which may be none. */
    size_t (*multicast)(mcast_flow_t *flow, const mcast_header_t *header, size_t offset,
                        size_t length);
    /* Sends a message, whose body it copies. */
    void (*send)(mcast_flow_t *flow, unsigned rank, const mcast_control_t *control,
                 const void *body, size_t length);
    /* Sends a message whose body is the start of this range. Returns its packets, at least one. */
    size_t (*repair)(mcast_flow_t *flow, unsigned rank, const mcast_control_t *control,
                     size_t offset, size_t length);
    /* Keeps the data of a repair. */
    void (*store)(mcast_flow_t *flow, size_t offset, const void *data, size_t length);
} mcast_flow_ops_t;

/* All but `ops`, `rank` and `timeout` are equal in all members. Times are in nanoseconds. */
typedef struct {
    const mcast_flow_ops_t *ops;
    uint64_t secret;
    uint32_t first_seq;
    unsigned size;
    unsigned rank;
    size_t packet_size; /* of the data */
    size_t window;      /* in packets; 1 to MCAST_WINDOW_MAX */
    uint64_t timeout;
} mcast_flow_params_t;

typedef enum {
    MCAST_TAKEN,
    MCAST_DROPPED,
    MCAST_EARLY,    /* of a later broadcast: pass it in again then */
    MCAST_MISMATCH, /* the sender was given another root or length */
    MCAST_INVALID   /* the protocol does not allow it */
} mcast_verdict_t;

typedef struct {
    uint64_t acked;
    uint64_t wanted_end; /* no packet from here on is wanted */
    ucs_seq_set_t wanted;
} mcast_child_t;

struct mcast_flow {
    mcast_flow_params_t params;
    ucpx_group_counters_t counters;

    /* The current broadcast, or the last. Its packets are [first, end). */
    uint32_t serial;
    uint32_t stamp;
    size_t length;
    uint64_t first;
    uint64_t end;
    mcast_tree_t tree;

    /* Each of these is a packet number, and says that all before it... */
    uint64_t have;      /* are here; at the root, have been sent */
    uint64_t acked;     /* were acknowledged to the parent; at the root, by everybody */
    uint64_t seen;      /* should be here, since a later one is */
    uint64_t asked;     /* are here or have been asked for */
    uint64_t polled;    /* were covered by a POLL */
    uint64_t passed_on; /* were covered by a POLL to the children */
    uint64_t lost;      /* include the last loss here or below */
    uint64_t recovered; /* were sent before the root last slowed down */

    size_t allowance;    /* the part of the window that this member uses when it is the root */
    uint8_t stride_log;  /* see mcast_header_t */
    bool heard;          /* a new datagram has come since the last advance */
    bool hearing;        /* one has come since the last POLL that found a loss */
    uint64_t active_at;  /* when the root last sent or heard news, or a member heard a datagram */
    ucs_seq_set_t ahead; /* the packets past `have` that are here */
    mcast_child_t children[MCAST_RADIX];
};

/* Copies out the header of a datagram of this group. Counts any other, and returns false. */
bool mcast_read_header(ucpx_group_counters_t *counters, uint64_t secret, const void *packed,
                       size_t length, mcast_header_t *header);

void mcast_flow_init(mcast_flow_t *flow, const mcast_flow_params_t *params);

/* Begins the next broadcast, of at least one byte, once the last is done. */
void mcast_flow_begin(mcast_flow_t *flow, unsigned root, size_t length, uint64_t now);

/*
 * Judges a datagram of `length` bytes in all, and reads only its header, if it has one. After
 * MCAST_TAKEN the caller keeps the data, which belongs at `*offset_p`. Pass in none after
 * MCAST_EARLY until the next broadcast: those behind it in the queue are early too.
 */
mcast_verdict_t mcast_flow_on_datagram(mcast_flow_t *flow, const void *packed, size_t length,
                                       size_t *offset_p);

/* `body` may be unaligned. */
mcast_verdict_t mcast_flow_on_control(mcast_flow_t *flow, const mcast_control_t *control,
                                      const void *body, size_t length);

/* Sends what is due. Call it only when the datagrams that have arrived have been passed in. */
void mcast_flow_advance(mcast_flow_t *flow, uint64_t now);

/* When to advance again if nothing arrives. */
uint64_t mcast_flow_deadline(const mcast_flow_t *flow);

static inline bool mcast_flow_is_done(const mcast_flow_t *flow)
{
    return flow->acked == flow->end;
}

/* Whether datagrams are worth reading. A root may get its own, which would fill its queue. */
static inline bool mcast_flow_listens(const mcast_flow_t *flow)
{
    return (flow->tree.is_root ? flow->acked : flow->have) < flow->end;
}

/* Whether the root has packets that the window allows, and that `multicast` has not taken. */
static inline bool mcast_flow_can_send(const mcast_flow_t *flow)
{
    return flow->tree.is_root && flow->have < flow->end &&
           flow->have < flow->acked + flow->allowance;
}

/* Where a packet of the current broadcast, or its end, lies in the buffer. */
static inline size_t mcast_flow_offset(const mcast_flow_t *flow, uint64_t seq)
{
    return seq < flow->end ? (size_t)(seq - flow->first) * flow->params.packet_size : flow->length;
}

/* No packet from here on can have been sent yet. */
static inline uint64_t mcast_flow_limit(const mcast_flow_t *flow, uint64_t acked)
{
    return flow->end - acked < flow->params.window ? flow->end : acked + flow->params.window;
}

#endif
