/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The rc transport: channels and access lanes over reliable queue pairs, or else over datagrams.
 * This header has its wire format, which is the same on both paths. Numbers are little-endian.
 *
 * A connection has one of three levels, which only rises. At first its packets go as a flow of
 * datagrams, which is the ud lane. Then it has a queue pair for them, and then also one for
 * accesses on each pair of ports. Those are separate so that no access ever waits behind a message
 * for the peer to post a receive. Credits count packets alike at every level.
 *
 * Each file, with its header, uses only those before it:
 *
 *   wire        addresses, datagrams and packets
 *   address     checking and shortening addresses, and pairing the ports of two interfaces
 *   quota       how many queue pairs and buffers a worker may have
 *   refusal     the message about an exhausted adapter
 *   helpers     threads for the calls that may block
 *   wheel       timers for many connections
 *   handles     the cache of address handles
 *   udqp        the datagram queue pair
 *   rail        what a worker has on one port, and the operations of a path
 *   qp          a reliable queue pair, and what is posted on it
 *   check       the loopback test of a path
 *   conn        connections, which all the threads share
 *   qpset       making and connecting a connection's queue pairs
 *   pump        sending what a connection owes by datagram, and its timers
 *   handshake   acting on datagrams
 *   async       the thread that stands in while the worker computes
 *   chan        the worker's state, and giving a channel its connection
 *   send        sending messages, as packets with credits
 *   access      posting put, get and atomics
 *   close       closing a connection
 *   completion  send completions
 *   abort       stopping accesses, and taking memory back
 *   lane        the access lane
 *   accept      connections that the peer has made
 *   recv        delivering messages, and holding them while a channel is paused
 *   progress    polling, timers and sleep
 *   ops         the channel's operations
 *   iface       opening and closing
 *
 * A path (../verbs, ../mlx5) posts and polls. The interface gets the paths from ../module.
 */
#ifndef UCT_IB_RC_WIRE_H
#define UCT_IB_RC_WIRE_H

#include <uct/base/chan.h>
#include <uct/ib/base/config.h>

enum {
    UCT_RC_VERSION = 2,
    UCT_RC_PACKET_MAX = UCT_CHAN_MAX_HEADER + 64,
    UCT_RC_MAX_QPS = 1 + UCT_IB_MAX_RAILS,
    UCT_RC_FLAG_COUNT = 4096
};

typedef struct {
    uct_ib_address_t address;
    uint32_t ud_qpn;
    uint8_t slot;      /* which word of a key is for this port */
    uint8_t max_reads; /* that a peer may have in progress on one queue pair */
    uint8_t has_atomics;
    /* UCT_RC_FLAG_COUNT bytes that peers may set; see uct_rc_access_invalidate(). */
    uint32_t flags_rkey;
    uint64_t flags_address;
} UCS_S_PACKED uct_rc_port_address_t;

/* In an interface's address, the ports that it lacks are left off. */
typedef struct {
    uint64_t id;
    uint64_t secret; /* every datagram to the interface begins with it */
    uint8_t version;
    uint8_t window; /* how many packets a peer may send before it gets credit */
    uint8_t port_count;
    uct_rc_port_address_t ports[UCT_IB_MAX_RAILS];
} UCS_S_PACKED uct_rc_address_t;

typedef enum {
    UCT_RC_HELLO,     /* wants an answer */
    UCT_RC_HELLO_ACK, /* wants none */
    UCT_RC_REJECT,    /* a hello whose sender has no such connection */
    UCT_RC_FLOW
} uct_rc_datagram_kind_t;

/* Begins each datagram. */
typedef struct {
    uint64_t secret;      /* of the receiver */
    uint32_t your_serial; /* of the receiver's connection; 0 if the sender has yet to learn it */
    uint8_t kind;         /* uct_rc_datagram_kind_t */
} UCS_S_PACKED uct_rc_prefix_t;

enum {
    UCT_RC_LEVEL_DATAGRAMS,
    UCT_RC_LEVEL_MESSAGES,
    UCT_RC_LEVEL_ACCESS
};

/* One side's view of the levels. */
typedef struct {
    uint8_t wanted;    /* by either side */
    uint8_t ceiling;   /* what both can have; it only falls */
    uint8_t made;      /* this side has those queue pairs */
    uint8_t connected; /* and they can receive */
} uct_rc_levels_t;

/* The datagram of the handshake (handshake.c). It ends with the last port of `from`. */
typedef struct {
    uct_rc_prefix_t prefix;
    uint32_t serial; /* of the sender's connection; it rises with each that is made */
    uint32_t psn;
    uint8_t choice; /* of the ports */
    uint8_t invalidated;
    uct_rc_levels_t levels;
    uint32_t qpns[UCT_RC_MAX_QPS];
    uct_rc_address_t from;
} UCS_S_PACKED uct_rc_hello_t;

static_assert(sizeof(uct_rc_hello_t) <= 256, "it has to fit the smallest MTU");

/* Precedes a datagram of a flow, whose records are packets. */
typedef struct {
    uct_rc_prefix_t prefix;
    uint64_t from;
} UCS_S_PACKED uct_rc_flow_prefix_t;

/* Below UCT_CHAN_ID_COUNT, a packet's kind is the id of a whole message. */
enum {
    /* Plus the id. The body's 64-bit length precedes the header. */
    UCT_RC_FIRST = UCT_CHAN_ID_COUNT,
    UCT_RC_MORE = 2 * UCT_CHAN_ID_COUNT,
    /* These two cost no credit. */
    UCT_RC_CREDIT,
    UCT_RC_BYE
};

/* Begins each packet. With a tag and 8 bytes of data, that fits inside a completion entry. */
typedef struct {
    uint8_t kind;
    uint8_t credits;
    uint16_t header_length;
} uct_rc_head_t;

static inline uint64_t uct_rc_secret(const uct_origin_t *origin)
{
    return uct_origin_secret(origin, "rc hello");
}

static inline size_t uct_rc_address_length(unsigned port_count)
{
    return offsetof(uct_rc_address_t, ports) + port_count * sizeof(uct_rc_port_address_t);
}

#endif
