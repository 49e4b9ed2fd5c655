/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The tcp transport's interface, channels and links.
 *
 * A link is one socket of a channel. Its state says how far the handshake is, and then what its
 * input holds next. Only tcp_link_set_state() changes it.
 *
 *   State       Meaning                                           Is read  Next
 *   NEW         just created                                      no       the next four
 *   CONNECTING  connect() is in progress                          no       HELLO_SENT, EARLY_DATA
 *   HELLO_SENT  waits for the reply before it sends data          yes      IDLE
 *   EARLY_DATA  waits for the reply, and already sends data       yes      IDLE
 *   IDLE        established; waits for a TURN frame               yes      PARKED, RECEIVING
 *   PARKED      has read a TURN that must wait for earlier turns  no       RECEIVING
 *               or for the consumer to resume
 *   RECEIVING   has the current turn, and is chan->rx.link        yes      IDLE, PAUSED
 *   PAUSED      has the current turn, and the consumer has paused no       RECEIVING
 *   CLOSED      has left its channel; any state may lead here     no
 *
 * Sending is independent of receiving: from EARLY_DATA on, a link in any state may be the primary
 * link or a rail, and chan->tx alone records which. Sending never frees a link, so a callback
 * cannot free the link that is being read.
 */
#ifndef UCT_TCP_TYPES_H
#define UCT_TCP_TYPES_H

#include <uct/base/acceptor.h>
#include <uct/tcp/config.h>
#include <uct/tcp/route.h>

enum {
    TCP_BUFFER_SIZE = 64 * 1024,
    TCP_SHORT_READ_AHEAD = 512, /* where a large body is likely to come next */
    TCP_PADDING = 32,
    TCP_MAX_HOT = 2,
    TCP_MAX_RAILS = 31,
    TCP_MAX_LINKS = 4 * (TCP_MAX_ADDRS + TCP_MAX_RAILS)
};

typedef struct tcp_iface tcp_iface_t;
typedef struct tcp_chan tcp_chan_t;

typedef enum {
    TCP_LINK_NEW,
    TCP_LINK_CONNECTING,
    TCP_LINK_HELLO_SENT,
    TCP_LINK_EARLY_DATA,
    TCP_LINK_IDLE,
    TCP_LINK_PARKED,
    TCP_LINK_RECEIVING,
    TCP_LINK_PAUSED,
    TCP_LINK_CLOSED
} tcp_link_state_t;

/* How a link was made. It never changes. */
typedef struct {
    const tcp_route_t *route; /* NULL if the peer connected */
    bool local;               /* within this network namespace */
    bool rail;                /* only to carry the stripes of the side that connected */
    bool extra;               /* a rail on a route that has a link already */
    bool defers_reply;        /* the peer sends early data, so the reply goes with the first turn */
} tcp_link_origin_t;

/* How to make an outgoing connection. */
typedef struct {
    uint64_t retries; /* if the peer closes it without a reply */
    double silence;   /* the seconds that earlier attempts have gone unanswered */
    int wait_ms;      /* for the handshake, if the kernel will not send the hello by itself */
    bool unpinned;    /* leave the choice of the interface to routing */
    bool probes;      /* probe the host from the start */
} tcp_attempt_t;

typedef struct {
    tcp_attempt_t attempt;
    double started;
    int probe_fd; /* -1 if there is none */
    bool pinned;  /* the socket is bound to an interface */
    bool hello_queued;
    bool prompt; /* the hello did not wait for a later progress */
    uct_timer_t timer;
} tcp_dial_t;

/* Positions in a link's output, in bytes. */
typedef struct {
    uint64_t written; /* a FIN counts as 1 */
    uint64_t needed;  /* the end of the last message */
    uint64_t mark;    /* what the oldest receipts wait for */
} tcp_output_t;

typedef struct {
    uint64_t peer_id;
    ucs_list_t in_process;
    double max_seconds; /* these two are settings, since a link may outlast its interface */
    int max_silence;
    uint64_t end; /* the position in the output that is waited for */
    uct_chan_linger_t patience;
    ucs_sockaddr_t peer;
    bool waits_at_exit;
} tcp_linger_t;

typedef struct {
    uct_watch_t watch; /* its descriptor is -1 while the link is out of the epoll set */
    int fd;
    tcp_link_state_t state;
    tcp_chan_t *chan; /* NULL once it is closed */
    tcp_link_origin_t origin;
    ucs_list_t link; /* in chan->links, then in iface->lingering, and then in the process */

    tcp_frame_t turn;  /* the last TURN frame that was read */
    size_t body_left;  /* how much of the current body comes next on this link */
    size_t read_ahead; /* how much to read beyond `body_left` */
    char *stash;       /* bytes that were read and could not be parsed yet, or NULL */
    size_t stash_length;

    ucs_list_t monitor; /* in iface->monitored, or empty */
    bool has_sent;      /* this side has had a turn on it */
    bool active;        /* it has moved data since the poller's last tick */
    tcp_output_t output;
    tcp_dial_t dial; /* if this side connected */
    tcp_linger_t linger;
} tcp_link_t;

typedef struct {
    unsigned writes;   /* in a row, each within `gap` of the one before */
    bool nagle;        /* Nagle's algorithm is on */
    uint64_t wrote_at; /* rough nanoseconds */
    uint64_t gap;
    uct_task_t push;
} tcp_burst_t;

typedef struct {
    tcp_link_t *primary;     /* carries the messages; NULL until one is connected */
    tcp_link_t *old_primary; /* to be retired at the end of the current message */
    tcp_link_t *link;        /* whose turn it is; NULL between turns */
    tcp_link_t *blocked;     /* whose socket is full, and is watched for EPOLLOUT */
    size_t room;             /* a lower bound on the free send buffer of `primary` */
    unsigned turn;           /* the number of the next one */
    unsigned writes;         /* counts those that moved bytes */
    unsigned finished;       /* messages at the head of the queue that have been written whole */
    /* The first unfinished message, once it has started. */
    tcp_frame_t frame;
    size_t head_sent;   /* of its frame word and header */
    size_t stripe_left; /* of its body, in this turn */
    /* Goes out on `link` before anything else. */
    uint8_t control[sizeof(tcp_reply_t) + 2 * sizeof(tcp_frame_t) + TCP_PADDING];
    size_t control_length;
    bool yield_queued;                /* `control` ends the turn on `old_primary` */
    bool wants_room;                  /* the consumer was told that the channel is not ready */
    bool held;                        /* queued messages wait only because they may */
    tcp_link_t *rails[TCP_MAX_RAILS]; /* other than `primary` */
    unsigned rail_count;
    unsigned next_rail;
    uct_task_t flush;
    tcp_burst_t burst;
} tcp_tx_t;

typedef struct {
    tcp_link_t *link;         /* whose turn it is; NULL between turns */
    unsigned turn;            /* the number of the next one */
    bool had_input;           /* since the drain timer was started */
    bool in_burst;            /* the last frame had TCP_FRAME_BURST */
    uint64_t acknowledged_at; /* rough nanoseconds */
    uct_task_t acknowledge;
    uct_task_t parse_stash;
} tcp_rx_t;

typedef struct {
    tcp_route_t *routes; /* NULL until the peer's address is known */
    unsigned count;
    unsigned next; /* the first route that has not been tried */
    uint64_t hello_secret;
    uint64_t reply_secret;
    bool local; /* the peer is in this network namespace */
    bool started;
    bool rails_started;
    bool backlog_logged;
    unsigned descriptor_waits;
    double busy_since; /* when a host had first accepted a link; 0 while none has */
    uct_timer_t timer;
} tcp_connector_t;

typedef struct {
    ucs_list_t marked; /* of uct_receipt_t, that wait for the links' marks */
    ucs_list_t later;
    bool spoiled; /* a link has ended short of its mark */
    bool asked;   /* the peer has been asked for an ACK */
    double delay;
    uct_timer_t timer;
} tcp_receipts_t;

struct tcp_chan {
    uct_chan_t super;
    tcp_tx_t tx;
    tcp_rx_t rx;
    tcp_connector_t connector;
    tcp_receipts_t receipts;
    ucs_list_t links;
    unsigned link_count;
    uint64_t epoch;
    uint64_t peer_epoch; /* 0 until it is known */
    bool draining;       /* it cannot send, and delivers what is left before it fails */
    bool got_fin;        /* and a link has ended in an orderly way */
    /* The status and reason to fail with when no link is left. */
    ucs_status_t error;
    char *error_text;
    uct_task_t check_links;
    uct_timer_t drain_timer;
};

typedef struct {
    uct_acceptor_t acceptor;
    tcp_iface_t *iface;
    bool loopback;
} tcp_listener_t;

/* An address to listen on. */
typedef struct {
    tcp_ifaddr_t addr;
    int pin; /* its interface's index, if another interface is on its subnet; or else 0 */
} tcp_local_addr_t;

struct tcp_iface {
    uct_base_iface_t super;
    tcp_config_t *config;
    uct_poller_t poller;
    tcp_link_t *hot[TCP_MAX_HOT]; /* read at every progress; NULL where there is none */
    const tcp_link_t *last_ready; /* the last to bring data through the epoll set */
    bool sleeps; /* the worker has been armed, so hot links stay in the epoll set */
    uint64_t last_epoch;
    ucs_list_t monitored; /* links to other hosts that may have unacknowledged data */
    uct_timer_t monitor_timer;
    ucs_list_t lingering; /* closed links whose data is not yet safe */
    uct_timer_t linger_timer;
    ucs_list_t in_process;
    ucs_list_t successors; /* connections that wait for an older channel to end */
    uct_task_t admit;
    char *rx_buffer; /* each of TCP_BUFFER_SIZE, and holding nothing between calls */
    char *tx_buffer;
    int pins[TCP_MAX_ADDRS]; /* for each element of the address's `addrs` */
    tcp_listener_t listeners[2 * TCP_MAX_ADDRS];
    unsigned listener_count;
};

#endif
