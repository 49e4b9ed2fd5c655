/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The rc transport: channels and access lanes over reliable queue pairs. This header has its wire
 * format, which is the same on both paths. Numbers are little-endian.
 *
 * A connection has one queue pair for messages, and one for accesses on each pair of ports. They
 * are separate so that no access ever waits behind a message for the peer to post a receive.
 *
 * Each file, with its header, uses only those before it:
 *
 *   wire        addresses, the handshake's datagram, and packets
 *   address     checking and shortening addresses, and pairing the ports of two interfaces
 *   udqp        the datagram queue pair for the handshake
 *   rail        what a worker has on one port, and the operations of a path
 *   qp          a reliable queue pair, and what is posted on it
 *   check       the loopback test of a path
 *   conn        connections and their handshake, which either thread may advance
 *   async       the thread that handles handshakes and the adapter's events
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
 *   iface       opening and closing, and the channel's operations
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
    uint8_t version;
    uint8_t window; /* how many packets a peer may send before it gets credit */
    uint8_t port_count;
    uct_rc_port_address_t ports[UCT_IB_MAX_RAILS];
} UCS_S_PACKED uct_rc_address_t;

typedef enum {
    UCT_RC_HELLO,     /* wants an answer */
    UCT_RC_HELLO_ACK, /* its sender knows that both sides are ready */
    UCT_RC_REJECT     /* its sender has no such connection */
} uct_rc_hello_kind_t;

/* The datagram of the handshake (conn.c). */
typedef struct {
    uint64_t to;
    uint32_t serial;      /* of the sender's connection; it rises with each that is made */
    uint32_t your_serial; /* 0, or else the sender's queue pairs are ready to receive from it */
    uint32_t psn;
    uint32_t qpns[UCT_RC_MAX_QPS];
    uint8_t kind; /* uct_rc_hello_kind_t */
    uct_rc_address_t from;
} UCS_S_PACKED uct_rc_hello_t;

static_assert(sizeof(uct_rc_hello_t) <= 256, "it has to fit the smallest MTU");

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

static inline size_t uct_rc_address_length(unsigned port_count)
{
    return offsetof(uct_rc_address_t, ports) + port_count * sizeof(uct_rc_port_address_t);
}

#endif
