/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The tcp transport; wire.h has the protocol.
 *
 *   iface.c      the component and its settings
 *   device.c     finding the network interfaces
 *   route.c      ranking a peer's addresses
 *   listen.c     taking calls
 *   dial.c       making calls: the race for the first link, and rails
 *   link.c       one socket: its options, how it is polled, and its close
 *   chan.c       which link a channel sends on, and when the channel ends
 *   send.c       writing; batch.h lays a write out, and burst.c gathers small ones
 *   recv.c       reading
 *   keepalive.c  noticing a silent peer
 *
 * Sending never frees a link, so a callback cannot free the link that is being read.
 */
#ifndef UCT_TCP_TCP_H
#define UCT_TCP_TCP_H

#include <uct/base/acceptor.h>
#include <uct/tcp/route.h>

BEGIN_C_DECLS

enum {
    TCP_BUFFER_SIZE = 64 * 1024,
    TCP_PADDING = 32,
    TCP_MAX_HOT = 2,
    TCP_MAX_LINKS = 4 * TCP_MAX_PLACES
};

typedef struct {
    ucs_config_allow_list_t families;
    ucs_config_range_t ports;
    double connect_timeout;
    unsigned max_redials;
    unsigned syn_count;
    unsigned max_rails;
    size_t stripe_size;
    double keep_idle;
    double keep_interval;
    unsigned keep_count;
    double user_timeout;
    bool nodelay;
    double burst_gap;
    size_t send_buffer;
    size_t receive_buffer;
    char *congestion;
    double max_bandwidth;
} tcp_config_t;

typedef struct tcp_iface tcp_iface_t;
typedef struct tcp_chan tcp_chan_t;

/* What a link's input is, next. */
typedef enum {
    TCP_LINK_CONNECTING, /* nothing yet */
    TCP_LINK_GREETED,    /* the answer */
    TCP_LINK_WAITING,    /* a TURN */
    TCP_LINK_PARKED,     /* the turn in `turn`, whose time has not come; it is not read */
    TCP_LINK_READING,    /* the current turn */
    TCP_LINK_PAUSED      /* the current turn, while the consumer has paused; it is not read */
} tcp_link_state_t;

typedef struct {
    uct_watch_t watch; /* its descriptor is -1 while the link is out of the epoll set */
    int fd;
    tcp_link_state_t state;
    tcp_chan_t *chan;
    const tcp_route_t *route; /* NULL if the peer called */
    ucs_list_t link;          /* in chan->links */

    tcp_frame_t turn;
    size_t body_left;  /* how much of the current body comes next on this link */
    size_t read_ahead; /* how much to ask for, past what is known to be body */
    char *stash;       /* what was read and could not be used yet */
    size_t stash_length;

    ucs_list_t audit; /* in iface->audited, or empty */
    double called_at; /* in seconds, if this side called */
    unsigned redials;
    bool greeted_late;    /* so the peer may have hung up for that reason alone */
    bool local;           /* within this network namespace */
    bool hot;             /* in iface->hot */
    bool active;          /* it has moved data since the last tick */
    bool rail;            /* called only to carry stripes */
    bool needed;          /* the channel cannot go on sending without it */
    bool has_sent;        /* it has had a turn of this side */
    bool relies_on_watch; /* counted in the worker's data_watches */
    bool owes_answer;     /* to a trusting caller */
} tcp_link_t;

typedef struct {
    unsigned writes;   /* that have followed each other closely */
    bool gathering;    /* the kernel may hold small writes back */
    uint64_t wrote_at; /* rough nanoseconds */
    uint64_t gap;
    uct_task_t push;
} tcp_burst_t;

typedef struct {
    tcp_link_t *home;        /* where messages are to go; NULL until one is connected */
    tcp_link_t *former_home; /* to be left at the end of a message */
    tcp_link_t *link;        /* whose turn it is; NULL between turns */
    tcp_link_t *blocked;     /* which has no room */
    size_t room;             /* how much `home` is sure to take */
    unsigned turn;           /* the number of the next one */
    unsigned writes;         /* counts those that moved bytes */
    unsigned finished;       /* messages at the head of the queue that have been written whole */
    /* About the first message that has not, once it has started. */
    tcp_frame_t frame;
    size_t head_sent;   /* of its frame word and header */
    size_t stripe_left; /* of its body, in this turn */
    /* Goes out on `link` before anything else. */
    uint8_t control[sizeof(tcp_answer_t) + 2 * sizeof(tcp_frame_t) + TCP_PADDING];
    size_t control_length;
    bool leaving;                      /* the control bytes are the last for `link` */
    bool wants_room;                   /* the consumer was told that the channel is not ready */
    tcp_link_t *rails[TCP_MAX_PLACES]; /* other than `home` */
    unsigned rail_count;
    unsigned next_rail;
    uct_task_t flush;
    tcp_burst_t burst;
} tcp_tx_t;

typedef struct {
    tcp_link_t *link;         /* whose turn it is; NULL between turns */
    unsigned turn;            /* the number of the next one */
    bool heard;               /* something was read since the grace timer started */
    bool in_burst;            /* the last frame had TCP_FRAME_BURST */
    uint64_t acknowledged_at; /* rough nanoseconds */
    uct_task_t acknowledge;
    uct_task_t parse_stash;
} tcp_rx_t;

typedef struct {
    tcp_route_t *routes; /* NULL until the peer's address is known */
    unsigned count;
    unsigned next; /* the first that the race has not tried */
    uint64_t password;
    uint64_t countersign;
    bool trusting; /* the peer is in this namespace */
    bool rails_called;
    uct_timer_t timer;
} tcp_dial_t;

struct tcp_chan {
    uct_chan_t super;
    tcp_tx_t tx;
    tcp_rx_t rx;
    tcp_dial_t dial;
    ucs_list_t links;
    unsigned link_count;
    uint64_t epoch;
    uint64_t peer_epoch; /* 0 until it is known */
    bool lost;           /* it cannot send, and delivers what is left before it fails */
    /* What to fail with when no link is left. */
    ucs_status_t trouble;
    char *trouble_text;
    uct_task_t review;
    uct_timer_t grace;
};

typedef struct {
    uct_acceptor_t door;
    tcp_iface_t *iface;
} tcp_door_t;

struct tcp_iface {
    uct_base_iface_t super;
    tcp_config_t *config;
    uct_poller_t poller;
    tcp_link_t *hot[TCP_MAX_HOT]; /* read at every progress; NULL where there is none */
    const tcp_link_t *last_ready; /* the last to bring data through the epoll set */
    bool sleeps;                  /* so hot links stay in the epoll set */
    uint64_t last_epoch;
    ucs_list_t audited; /* links to other hosts that may have unacknowledged data */
    uct_timer_t audit_timer;
    double linger_until;
    char *rx_buffer; /* each of TCP_BUFFER_SIZE, and holding nothing between calls */
    char *tx_buffer;
    tcp_door_t doors[TCP_MAX_PLACES]; /* one for each place in the address */
};

extern const uct_component_t uct_tcp_component;

static inline tcp_chan_t *tcp_chan(uct_chan_t *chan)
{
    return (tcp_chan_t *)chan;
}

static inline tcp_iface_t *tcp_iface_of(const tcp_chan_t *chan)
{
    return (tcp_iface_t *)chan->super.iface;
}

static inline uct_base_worker_t *tcp_worker_of(const tcp_chan_t *chan)
{
    return chan->super.iface->worker;
}

static inline tcp_address_t *tcp_iface_address(tcp_iface_t *iface)
{
    return (tcp_address_t *)iface->super.address;
}

static inline tcp_link_t *tcp_link_at(ucs_list_t *element)
{
    return ucs_container_of(element, tcp_link_t, link);
}

/* Whether the link's socket is being read. */
static inline bool tcp_link_is_read(const tcp_link_t *link)
{
    return link->state != TCP_LINK_PARKED && link->state != TCP_LINK_PAUSED;
}

/* ---- device.c ---- */

ucs_status_t tcp_query_devices(uct_tl_resource_desc_t **devices_p, unsigned *count_p);

/* The addresses of the chosen devices, with no ports; at most TCP_MAX_PLACES. Logs its errors. */
ucs_status_t tcp_find_places(const uct_iface_spec_t *spec, tcp_place_t *places, unsigned *count_p);

/* Logs an error of opening. UCS_ERR_UNSUPPORTED, and only a diagnostic, if the machine refuses. */
ucs_status_t tcp_report_open_error(int error, const char *doing);

/* ---- listen.c ---- */

/* Listens at each place that allows it, and adds those to the interface's address. */
ucs_status_t tcp_listen(tcp_iface_t *iface, const tcp_place_t *places, unsigned count);

void tcp_listen_stop(tcp_iface_t *iface);

void tcp_listen_admit_all(tcp_iface_t *iface);

tcp_answer_t tcp_welcome(tcp_chan_t *chan);

/* ---- dial.c ---- */

void tcp_dial_init(tcp_chan_t *chan);

ucs_status_t tcp_dial_set_address(uct_chan_t *base, const void *address);

/* Begins the race, unless it has begun or the address is unknown. */
void tcp_dial_start(tcp_chan_t *chan);

/* Ends the race, and closes the links that have lost it. */
void tcp_dial_stop(tcp_chan_t *chan);

/* Calls the rails, the first time. Returns whether any is connected or may yet be. */
bool tcp_dial_rails(tcp_chan_t *chan);

/* Each of these three may free the link. The answer's returns false if it has. */
void tcp_dial_on_connect(tcp_link_t *link);
bool tcp_dial_on_answer(tcp_link_t *link, const tcp_answer_t *answer);
void tcp_dial_on_hangup(tcp_link_t *link, int error);

/* ---- link.c ---- */

/* For a socket that is yet to listen or connect. Accepted sockets inherit all of it. */
void tcp_socket_configure(const tcp_config_t *config, int fd, bool local);

/* Warns if the kernel refuses UCX_TCP_CONGESTION, on which the call above is silent. */
void tcp_check_congestion(const tcp_config_t *config);

/* Also true if it has failed, which a write then reports. */
bool tcp_socket_is_writable(int fd);

/* Takes the socket over, unless it returns NULL. */
tcp_link_t *tcp_link_create(tcp_chan_t *chan, int fd, tcp_link_state_t state, bool local);

void tcp_link_destroy(tcp_link_t *link);

/* Makes the epoll set agree with the link's state, and with whether it is blocked. */
void tcp_link_update(tcp_link_t *link);

void tcp_poller_init(tcp_iface_t *iface);

/* ---- chan.c ---- */

extern const uct_chan_ops_t tcp_chan_ops;

/* Makes the link the one that messages go on. */
void tcp_chan_settle(tcp_link_t *link);

/* The peer sends its messages on this link. */
void tcp_chan_on_peer_settled(tcp_link_t *link);

/* Adds to the reason that the channel will give if it is left with no link. */
void tcp_chan_note_trouble(tcp_chan_t *chan, ucs_status_t status, const char *format, ...)
    UCS_F_PRINTF(3, 4);

/* A link that the channel needs has broken; `error` is 0 for an orderly end. */
void tcp_chan_lose(tcp_chan_t *chan, int error);

/* The link's input has ended. It may be freed. */
void tcp_chan_on_hangup(tcp_link_t *link, int error);

/* Has the next progress fail the channel, if nothing more can arrive. */
static inline void tcp_chan_review(tcp_chan_t *chan)
{
    uct_task_schedule(tcp_worker_of(chan), &chan->review);
}

/* ---- send.c ---- */

void tcp_tx_init(tcp_chan_t *chan);

/* Gives `home` its first turn now, which tells the peer where to send too. */
void tcp_tx_announce(tcp_chan_t *chan);

ucs_status_t tcp_tx_post(uct_chan_t *base, uct_msg_t *msg);

bool tcp_tx_ready(uct_chan_t *base);

/* Writes what is queued, and completes what has gone. Only from progress. */
unsigned tcp_tx_flush(tcp_chan_t *chan);

/* Forgets all links. */
void tcp_tx_stop(tcp_chan_t *chan);

/* ---- burst.c ---- */

void tcp_burst_init(tcp_chan_t *chan);

/* Comes before each write of messages, and returns the flags for their frames. */
unsigned tcp_burst_before_write(tcp_chan_t *chan);

/* Whether the next message had better be posted, so that it can wait for others. */
bool tcp_burst_wants_more(const tcp_burst_t *burst);

/* Whether a message that could go now is to wait for the next progress. */
bool tcp_burst_holds(const tcp_burst_t *burst, const uct_msg_t *msg);

/* Has the kernel send what it has gathered, and stop gathering. */
void tcp_burst_push(tcp_tx_t *tx);

/* Comes after each read that leaves the peer in a burst. */
void tcp_burst_acknowledge(tcp_chan_t *chan);

/* ---- recv.c ---- */

void tcp_rx_init(tcp_chan_t *chan);

/* Reads once, and delivers. The link may be freed. */
unsigned tcp_rx_read(tcp_link_t *link);

/* The consumer has resumed the channel: delivers what is stashed, and reads again. */
void tcp_rx_resume(tcp_chan_t *chan);

/* ---- keepalive.c ---- */

void tcp_keepalive_init(tcp_iface_t *iface);

void tcp_keepalive_configure(const tcp_config_t *config, int fd);

/* Watches over a link that has been written to, until all is acknowledged. */
void tcp_keepalive_audit(tcp_link_t *link);

/* Lets the kernel be as patient as usual with a socket that is about to be closed. */
void tcp_keepalive_release(int fd);

END_C_DECLS

#endif
