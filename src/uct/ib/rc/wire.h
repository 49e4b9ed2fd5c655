/* SPDX-License-Identifier: BSD-3-Clause */

/* What rc sends, which is the same on both paths. Numbers are little-endian. */
#ifndef UCT_IB_RC_WIRE_H
#define UCT_IB_RC_WIRE_H

#include <uct/base/chan.h>
#include <uct/ib/base/config.h>

enum {
    UCT_RC_VERSION = 1,
    UCT_RC_PACKET_MAX = UCT_CHAN_MAX_HEADER + 64,
    UCT_RC_MAX_QPS = 1 + UCT_IB_MAX_RAILS,
    UCT_RC_MARK_COUNT = 4096
};

typedef struct {
    uct_ib_place_t place;
    uint32_t ud_qpn;
    uint8_t slot;      /* which word of a key is for this port */
    uint8_t max_reads; /* that a peer may have under way on one queue pair */
    uint8_t has_atomics;
    /* UCT_RC_MARK_COUNT bytes that peers may write; see disown() in keyed.h. */
    uint32_t marks_rkey;
    uint64_t marks_address;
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
    UCT_RC_HELLO,         /* wants an answer */
    UCT_RC_HELLO_SETTLED, /* its sender knows that both sides are ready */
    UCT_RC_REFUSAL        /* its sender has no such connection */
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

_Static_assert(sizeof(uct_rc_hello_t) <= 256, "it has to fit the smallest MTU");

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
