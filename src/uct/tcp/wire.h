/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The tcp transport's address and wire format. Numbers are little-endian. Any change here needs a
 * new TCP_VERSION.
 *
 * The side that connects sends a hello, and the side that accepts sends a reply. Frames follow in
 * both directions, each beginning with a 64-bit word.
 *
 * A channel may have several sockets, called links: both sides may have connected at once, and
 * large bodies are striped over several networks. The messages of one direction are still a single
 * ordered stream. It is cut into numbered segments, called turns, each of which travels on one
 * link:
 *
 *   TURN n, length 0    messages follow on this link, up to a frame with the YIELD flag
 *   TURN n, length L    the next L bytes of the current body follow on this link (a stripe)
 *   message             a header and a body follow; with YIELD, the body comes in later turns
 *   NOP                 carries only its flags; with none it is padding, even between turns
 */
#ifndef UCT_TCP_WIRE_H
#define UCT_TCP_WIRE_H

#include <uct/base/chan.h>

#include <netinet/in.h>

BEGIN_C_DECLS

enum {
    TCP_MAGIC = 0x7054774c, /* "LwTp" */
    TCP_VERSION = 3,
    TCP_MAX_ADDRS = 16
};

/* An IP address and port on which an interface listens. */
typedef struct UCS_S_PACKED {
    uint8_t ip[16]; /* IPv4 is mapped into IPv6 */
    uint16_t port;
    uint16_t speed; /* in units of 100 Mb/s; 0 if unknown */
    uint8_t prefix; /* the length of the subnet's prefix, within the 128 bits */
    uint8_t device; /* equal for the addresses of one network interface */
    uint8_t far;    /* the interface is on another NUMA node than the worker */
} tcp_ifaddr_t;

/* The interface address. Only `count` elements of `addrs` are published. */
typedef struct UCS_S_PACKED {
    uint64_t id;
    uint8_t version;
    uint8_t count;
    uint64_t hello_secret; /* what a connecting peer must send */
    uint64_t reply_secret; /* what this interface replies, to prove its identity */
    uint64_t net_namespace;
    tcp_ifaddr_t addrs[TCP_MAX_ADDRS];
} tcp_address_t;

/* Every version begins its hello and its reply like this. */
typedef struct UCS_S_PACKED {
    uint32_t magic;
    uint16_t version;
} tcp_preamble_t;

enum {
    /* Frames follow at once, so the reply may wait for the first frame back. */
    TCP_HELLO_EARLY_DATA = 1 << 0,
    /* The channel can do without this link. */
    TCP_HELLO_RAIL = 1 << 1
};

/* An epoch tells a channel from earlier ones between the same interfaces: it counts up from 1. */
typedef struct UCS_S_PACKED {
    tcp_preamble_t preamble;
    uint16_t flags;
    uint64_t hello_secret;
    uint64_t src_id;
    uint64_t src_epoch;
    uint64_t dst_epoch; /* 0 if the sender does not know it */
} tcp_hello_t;

typedef enum {
    TCP_ACCEPTED,
    TCP_WRONG_VERSION,
    TCP_WRONG_SECRET,
    TCP_STALE, /* one of the two epochs belongs to a channel that has ended */
    TCP_NO_MEMORY,
    TCP_NO_DESCRIPTORS
} tcp_result_t;

/* A rejection has zeros after the result. */
typedef struct UCS_S_PACKED {
    tcp_preamble_t preamble;
    uint16_t result;
    uint64_t reply_secret;
    uint64_t epoch;
} tcp_reply_t;

/* From the lowest bit: the kind (6), the flags (2), the count (14) and the length (42). */
typedef uint64_t tcp_frame_t;

/* Lower kinds are message ids, and their count is the length of the header. */
enum {
    TCP_KIND_TURN = UCT_CHAN_ID_COUNT, /* its count is the turn's number, and wraps */
    TCP_KIND_NOP
};

enum {
    TCP_FRAME_YIELD = 1 << 6,
    /* The sender, or its kernel, waits for a TCP ACK. */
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
    return offsetof(tcp_address_t, addrs) + count * sizeof(tcp_ifaddr_t);
}

END_C_DECLS

#endif
