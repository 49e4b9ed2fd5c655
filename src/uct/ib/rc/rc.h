/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The rc transport: channels over reliable queue pairs.
 *
 *   iface.c    opening and closing, and progress
 *   address.c  which ports of two interfaces go together
 *   rail.c     what a worker has on one port: completion queues and buffers
 *   qp.c       a queue pair, and the fate of what is posted on it
 *   check.c    the loopback exchange by which the direct path proves itself
 *   mailbox.c  a rail's datagram queue pair, for the handshake
 *   agent.c    the thread that answers calls and hears of the adapter's failures
 *   conn.c     the handshake, which either thread may advance
 *   chan.c     the worker's side of a connection, from its adoption to its burial
 *   send.c     messages, as packets with credits
 *   recv.c     their delivery
 *   access.c   put, get and atomics
 *   settle.c   waiting for those, and taking them back
 *
 * rail.h declares what belongs to one port. A path (../verbs, ../mlx5) posts and polls, and knows
 * nothing of the rest.
 *
 * A connection has one queue pair for messages and one for access on each pair of ports. Keeping
 * them apart means that no access ever waits behind a message for the peer to post a receive.
 */
#ifndef UCT_IB_RC_RC_H
#define UCT_IB_RC_RC_H

#include <uct/ib/base/md.h>
#include <uct/ib/rc/rail.h>

enum {
    UCT_RC_PIECE_MAX = 512 * UCS_KIB,
    UCT_RC_MESSAGE_QP = 0,
    UCT_RC_ACCESS_QP = 1 /* the first of them, which shares its ports with the messages */
};

typedef struct uct_rc_chan uct_rc_chan_t;

/* How far the handshake has come. */
typedef enum {
    UCT_RC_CALLING,
    UCT_RC_LINKED, /* it can receive */
    UCT_RC_ESTABLISHED,
    UCT_RC_ENDED
} uct_rc_state_t;

/* What the worker has made of it. */
typedef enum {
    UCT_RC_UNSEEN,
    UCT_RC_ADOPTED,   /* a channel has it */
    UCT_RC_LINGERING, /* that has closed, and what was posted is still to arrive */
    UCT_RC_HALTED     /* the adapter may still report on it */
} uct_rc_phase_t;

struct uct_rc_conn {
    /* The worker's. */
    uint32_t credits;
    uint32_t owed;
    uct_rc_chan_t *chan;
    uct_rc_phase_t phase;
    bool open;        /* the peer can receive */
    bool heard;       /* since the last probe */
    bool unconfirmed; /* no signalled access has followed a put_now() */
    bool broken;
    bool said_bye;
    bool peer_left;
    double buried_until;
    ucs_list_t grave;

    /* Fixed once it is made. */
    uct_rc_iface_t *iface;
    uct_rc_address_t peer;
    uint32_t serial;
    uint32_t psn;
    unsigned qp_count;

    /* Under the interface's lock. */
    uct_rc_state_t state;
    uint32_t peer_serial;
    ucs_status_t failure;
    const char *reason;
    double next_call;
    double call_interval;
    double give_up_at;
    ucs_hash_node_t by_peer;
    ucs_list_t calling;
    ucs_list_t news;

    uct_rc_qp_t qps[];
};

struct uct_rc_chan {
    uct_chan_t super;
    uct_rc_conn_t *conn; /* NULL until it is first used */
    uct_task_t serving;
    ucs_list_t starved; /* in iface->starved */
    uct_rc_address_t peer;

    ucs_list_t accesses;
    ucs_list_t *cursor;  /* the first that is not whole, or the list itself */
    unsigned pending;    /* pieces under way */
    bool fence_next;     /* the next access has to wait for those before it */
    uint64_t fence_head; /* no striping until the first access queue has completed this much */
    bool disowned;
    ucs_list_t lanes;
    bool closing; /* it has unbound them */
};

typedef struct {
    uct_lane_t super;
    uct_rc_chan_t *chan; /* NULL while it is not bound */
    ucs_list_t link;     /* in chan->lanes */
    bool lost_puts;      /* a channel closed with inline puts unconfirmed; the next flush fails */
    bool has_atomics;
    const uct_rc_rail_t *rail; /* of the first pair of ports */
    uct_rc_address_t peer;
} uct_rc_lane_t;

struct uct_rc_iface {
    uct_base_iface_t super;
    uct_rc_rail_t rails[UCT_IB_MAX_RAILS];
    unsigned rail_count;
    uct_poller_t poller;
    uct_rc_address_t address;
    uct_ib_config_t config; /* but for its strings */
    uct_ib_md_t *md;
    bool owns_md;
    ucs_list_t md_link;
    ucs_list_t starved; /* channels that wait for something that they share */
    ucs_list_t graves;
    uct_timer_t grave_timer;
    uct_timer_t probe_timer;
    double next_probe;
    uct_watch_t news_watch;

    pthread_t agent;
    int agent_fd; /* wakes it; -1 unless it runs */
    pthread_mutex_t lock;
    /* Under the lock. */
    bool stopping;
    const char *fatal; /* why the adapter is of no more use */
    uint32_t last_serial;
    ucs_hash_t conns; /* by peer, those that have not ended */
    ucs_list_t calling;
    ucs_list_t news; /* connections that have changed since the worker last looked */
};

static inline uct_rc_chan_t *uct_rc_chan(const uct_chan_t *chan)
{
    return (uct_rc_chan_t *)chan;
}

static inline uct_rc_iface_t *uct_rc_iface_of(const uct_rc_chan_t *chan)
{
    return (uct_rc_iface_t *)chan->super.iface;
}

/* Whether a message can go as an entry that is not signalled, and so needs no ticket. */
static UCS_F_ALWAYS_INLINE bool uct_rc_may_send_quickly(const uct_rc_chan_t *chan)
{
    const uct_rc_qp_t *qp = &chan->conn->qps[UCT_RC_MESSAGE_QP];

    return ucs_list_is_empty(&chan->super.queue) && chan->conn->credits > 0 &&
           qp->head < qp->limit && qp->unsignaled + 1 < qp->rail->signal_every;
}

/* Writes the head and header of such a message, and accounts for it. Returns its body's place. */
static UCS_F_ALWAYS_INLINE char *uct_rc_begin_quickly(uct_rc_conn_t *conn, char *packet, uint8_t id,
                                                      uint64_t header)
{
    uct_rc_head_t head = {id, (uint8_t)conn->owed, sizeof(header)};

    conn->owed = 0;
    conn->credits--;
    conn->qps[UCT_RC_MESSAGE_QP].unsignaled++;
    memcpy(packet, &head, sizeof(head));
    memcpy(packet + sizeof(head), &header, sizeof(header));
    return packet + sizeof(head) + sizeof(header);
}

/* ---- address.c ---- */

typedef struct {
    uint8_t local;
    uint8_t remote;
} uct_rc_pair_t;

const char *uct_rc_unreachable(const void *local, const void *remote, size_t length);

/* Copies an address that has passed that test. */
uct_rc_address_t uct_rc_address_read(const void *bytes);

/* Returns how many pairs there are. Both sides get the same ones, in the same order. */
unsigned uct_rc_pair_ports(const uct_rc_address_t *local, const uct_rc_address_t *remote,
                           uct_rc_pair_t *pairs);

/* ---- agent.c ---- */

ucs_status_t uct_rc_agent_start(uct_rc_iface_t *iface);
void uct_rc_agent_stop(uct_rc_iface_t *iface);

/* ---- conn.c; the lock is held for all but the last two ---- */

/* Makes a connection and begins its handshake. It may have ended at once. NULL with no memory. */
uct_rc_conn_t *uct_rc_conn_call(uct_rc_iface_t *iface, const uct_rc_address_t *peer);

void uct_rc_conn_on_hello(uct_rc_iface_t *iface, const uct_rc_hello_t *hello);

/* Calls again those that have not answered, or gives them up. */
void uct_rc_conn_call_again(uct_rc_iface_t *iface);

void uct_rc_conn_establish(uct_rc_conn_t *conn);

/* Tells the peer, as far as one datagram can, that the connection is no more. */
void uct_rc_conn_refuse(const uct_rc_conn_t *conn);

/* Only the first call counts. `reason` has to last. */
void uct_rc_conn_end_locked(uct_rc_conn_t *conn, ucs_status_t status, const char *reason);
void uct_rc_conn_end(uct_rc_conn_t *conn, ucs_status_t status, const char *reason);

/* Ends all connections, and allows no more. */
void uct_rc_iface_fail(uct_rc_iface_t *iface, const char *reason);

/* ---- chan.c ---- */

extern const uct_chan_ops_t uct_rc_chan_ops;

/* Brings the channel nearer to being open, with no callback. Returns whether it is. */
bool uct_rc_chan_connect(uct_rc_chan_t *chan);

static inline bool uct_rc_chan_is_open(uct_rc_chan_t *chan)
{
    return ucs_likely(chan->conn != NULL && chan->conn->open) || uct_rc_chan_connect(chan);
}

static inline void uct_rc_chan_wake(uct_rc_chan_t *chan)
{
    uct_task_schedule(chan->super.iface->worker, &chan->serving);
}

void uct_rc_chan_starve(uct_rc_chan_t *chan);
unsigned uct_rc_wake_starved(uct_rc_iface_t *iface);

/* A packet has come on a queue pair that is not open here. Returns that, if it is of any use. */
uct_rc_qp_t *uct_rc_meet(uct_rc_rail_t *rail, uint32_t number);

/* Acts on what has changed in the handshakes. Returns how many things it did. */
unsigned uct_rc_read_news(uct_rc_iface_t *iface);

/* Takes the next step in closing a connection that lingers. */
void uct_rc_conn_linger(uct_rc_conn_t *conn);

void uct_rc_graves_init(uct_rc_iface_t *iface);

/* The channels have closed. Waits for the connections that linger, and frees all. */
void uct_rc_graves_cleanup(uct_rc_iface_t *iface);

/* ---- send.c ---- */

ucs_status_t uct_rc_send_short(uct_chan_t *chan, uint8_t id, uint64_t header, const void *body,
                               size_t length);
ucs_status_t uct_rc_send_post(uct_chan_t *base, uct_msg_t *msg);
bool uct_rc_send_is_ready(uct_chan_t *base);

/* Sends what waits, and returns how many messages that has completed. */
unsigned uct_rc_send_queued(uct_rc_chan_t *chan);

/* Sends a packet that is only a head. False if there is no room. */
bool uct_rc_send_signal(uct_rc_conn_t *conn, uint8_t kind);

/* Returns the peer's credits once they are many. */
static inline void uct_rc_send_credits(uct_rc_conn_t *conn)
{
    if (ucs_unlikely(2 * conn->owed >= conn->iface->address.window)) {
        uct_rc_send_signal(conn, UCT_RC_CREDIT);
    }
}

/* ---- recv.c ---- */

/* Fills rail->arrivals if that is empty, and returns how many it has. */
unsigned uct_rc_peek(uct_rc_rail_t *rail);

/* Delivers one batch, and returns its size. */
unsigned uct_rc_receive(uct_rc_rail_t *rail);

/* Delivers all that has arrived. */
void uct_rc_receive_all(uct_rc_rail_t *rail);

/* ---- access.c ---- */

extern const uct_keyed_ops_t uct_rc_keyed_ops;

/* Posts what it can, completes what has finished, and returns how many that is. */
unsigned uct_rc_access_serve(uct_rc_chan_t *chan);

/* A piece is no longer under way. */
void uct_rc_access_on_ticket(uct_rc_qp_t *qp, const uct_rc_ticket_t *ticket, bool succeeded);

/* Posts a write of no bytes, whose completion shows that the peer's adapter has all before it. */
bool uct_rc_access_probe(uct_rc_conn_t *conn, uct_access_t *access);

/* ---- lane.c ---- */

extern const uct_lane_ops_t uct_rc_lane_ops;

void uct_rc_lanes_unbind(uct_rc_chan_t *chan);

/* ---- settle.c ---- */

/* Fails the accesses of a channel that is closing. */
void uct_rc_access_cleanup(uct_rc_chan_t *chan);

#endif
