/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What the tcp transport publishes and sends. Numbers are little-endian. Any change here needs a
 * new TCP_VERSION.
 *
 * A socket begins with the caller's greeting, and in the other direction with the answer. Frames
 * follow, each beginning with a 64-bit word.
 *
 * A channel may have several sockets, called links: both sides may have called at once, and large
 * bodies use several networks. The messages of one direction are still a single stream, for which
 * the links take numbered turns:
 *
 *   TURN n, length 0    messages follow on this link, up to a frame with the YIELD flag
 *   TURN n, length L    the next L bytes of the current body follow on this link
 *   message             a header and a body follow; with YIELD, the body comes in later turns
 *   NOTHING             carries only its flags; with none it is padding, even between turns
 */
#ifndef UCT_TCP_WIRE_H
#define UCT_TCP_WIRE_H

#include <uct/base/chan.h>

#include <netinet/in.h>

BEGIN_C_DECLS

enum {
    TCP_MAGIC = 0x7054774c, /* "LwTp" */
    TCP_VERSION = 2,
    TCP_MAX_PLACES = 16
};

/* Where an interface listens. */
typedef struct UCS_S_PACKED {
    uint8_t ip[16]; /* IPv4 is mapped into IPv6 */
    uint16_t port;
    uint16_t speed; /* in units of 100 Mb/s; 0 if unknown */
    uint8_t prefix; /* the length of the subnet's prefix, within the 128 bits */
    uint8_t device; /* equal for the places of one network interface */
} tcp_place_t;

/* Only `count` places are published. */
typedef struct UCS_S_PACKED {
    uint64_t id;
    uint8_t version;
    uint8_t count;
    uint64_t password;    /* what a caller says */
    uint64_t countersign; /* what the right worker answers */
    uint64_t net_namespace;
    tcp_place_t places[TCP_MAX_PLACES];
} tcp_address_t;

/* Every version begins its greeting and its answer like this. */
typedef struct UCS_S_PACKED {
    uint32_t magic;
    uint16_t version;
} tcp_preamble_t;

/* An epoch tells a channel from earlier ones between the same interfaces: it counts up from 1. */
typedef struct UCS_S_PACKED {
    tcp_preamble_t preamble;
    uint16_t trusting; /* the caller does not wait, so the answer may come with the first frame */
    uint64_t password;
    uint64_t caller_id;
    uint64_t caller_epoch;
    uint64_t callee_epoch; /* 0 if the caller does not know it */
} tcp_greeting_t;

typedef enum {
    TCP_WELCOME,
    TCP_WRONG_VERSION,
    TCP_WRONG_PASSWORD,
    TCP_STALE, /* one of the two epochs is over */
    TCP_NO_ROOM
} tcp_verdict_t;

/* A refusal has zeros after the verdict. */
typedef struct UCS_S_PACKED {
    tcp_preamble_t preamble;
    uint16_t verdict;
    uint64_t countersign;
    uint64_t epoch;
} tcp_answer_t;

/* From the lowest bit: the kind (6), the flags (2), the count (14) and the length (42). */
typedef uint64_t tcp_frame_t;

/* Lower kinds are message ids, and their count is the length of the header. */
enum {
    TCP_KIND_TURN = UCT_CHAN_ID_COUNT, /* its count is the turn's number, and wraps */
    TCP_KIND_NOTHING
};

enum {
    TCP_FRAME_YIELD = 1 << 6,
    /* The sender's kernel may hold what follows until an acknowledgement. */
    TCP_FRAME_BURST = 1 << 7,
    TCP_FRAME_MAX_COUNT = (1 << 14) - 1
};

#define TCP_FRAME_MAX_LENGTH ((UINT64_C(1) << 42) - 1)

static inline tcp_frame_t tcp_frame(unsigned kind_and_flags, unsigned count, uint64_t length)
{
    return kind_and_flags | (uint64_t)(count & TCP_FRAME_MAX_COUNT) << 8 | length << 22;
}

static inline unsigned tcp_frame_kind(tcp_frame_t frame)
{
    return frame & 63;
}

static inline unsigned tcp_frame_count(tcp_frame_t frame)
{
    return (frame >> 8) & TCP_FRAME_MAX_COUNT;
}

static inline uint64_t tcp_frame_length(tcp_frame_t frame)
{
    return frame >> 22;
}

static inline size_t tcp_address_length(unsigned count)
{
    return offsetof(tcp_address_t, places) + count * sizeof(tcp_place_t);
}

END_C_DECLS

#endif
