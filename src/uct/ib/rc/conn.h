/* SPDX-License-Identifier: BSD-3-Clause */

/* Connections, and the manager that makes and ends them. The worker and its threads share it. */
#ifndef UCT_IB_RC_CONN_H
#define UCT_IB_RC_CONN_H

#include <uct/ib/flow/flow.h>
#include <uct/ib/rc/address.h>
#include <uct/ib/rc/qp.h>
#include <uct/ib/rc/quota.h>
#include <uct/ib/rc/udqp.h>
#include <uct/ib/rc/wheel.h>

enum {
    UCT_RC_MESSAGE_QP = 0,
    UCT_RC_ACCESS_QP = 1 /* the first of them, which shares its ports with the messages */
};

typedef struct uct_rc_chan uct_rc_chan_t; /* opaque here */

/* How far the handshake has come. It only advances. */
typedef enum {
    UCT_RC_CONNECTING,
    UCT_RC_ESTABLISHED,
    UCT_RC_ENDED
} UCS_S_PACKED uct_rc_state_t;

/* What the worker has done with it. This too only advances. */
typedef enum {
    UCT_RC_NEW,
    UCT_RC_ADOPTED,   /* a channel has it */
    UCT_RC_LINGERING, /* the channel has closed, and what was posted is still to arrive */
    UCT_RC_HALTED     /* the adapter may still report on it */
} UCS_S_PACKED uct_rc_phase_t;

/* How this side sends its packets. It only advances, and may skip steps. */
typedef enum {
    UCT_RC_NO_WAY,
    UCT_RC_BY_DATAGRAM,
    UCT_RC_DRAINING, /* nothing is sent until the peer has all datagrams, which keeps the order */
    UCT_RC_BY_QP
} UCS_S_PACKED uct_rc_way_t;

/* The reliable queue pairs of a connection. Those that are connected are the worker's. */
typedef struct {
    uct_rc_job_t job;
    uct_rc_conn_t *conn;
    bool is_busy;   /* a helper has its job */
    unsigned count; /* at the highest level */
    uct_rc_pair_t pairs[UCT_RC_MAX_QPS];
    uint32_t peer_numbers[UCT_RC_MAX_QPS];
    uct_rc_qp_t qps[];
} uct_rc_qp_set_t;

struct uct_rc_conn {
    /* The worker's. */
    uint32_t credits;  /* how many packets it may send */
    uint32_t owed;     /* the credits that it has yet to return */
    uint32_t window;   /* the credits that the peer starts with */
    unsigned qp_count; /* of those that are connected, as far as the worker has seen */
    uct_rc_qp_t *qps;
    uct_rc_chan_t *chan;
    uct_rc_phase_t phase;
    uct_rc_way_t way;
    bool hears_qp;      /* the peer has changed to its queue pair */
    bool accessible;    /* the access queue pairs can be used */
    bool inaccessible;  /* there will never be any */
    bool awaits_access; /* they have been asked for, and neither of those holds yet */
    bool flow_is_full;
    bool heard;       /* a packet has arrived since the last keepalive */
    bool unconfirmed; /* no signalled access has followed an inline put */
    bool broken;      /* no access can succeed any more */
    bool said_bye;
    bool peer_left;
    unsigned held_count;
    ucs_list_t held; /* the packets that have arrived while its channel was paused */
    double deadline; /* of the phase, once it lingers */
    ucs_list_t closing;
    ucs_list_t receipts;
    uint64_t receipts_at; /* they are due once the flow is acknowledged up to here */
    uint64_t owed_until;  /* once it lingers, the flow's packets before this one matter */

    /* Fixed once it is made. */
    uct_rc_cm_t *cm;
    uct_rc_address_t peer;
    bool is_eager; /* its first message waits for a queue pair */
    uint32_t serial;
    uint32_t psn; /* the first number of its flow, and of its queue pairs */

    /* Under the manager's lock. */
    uct_rc_state_t state;
    ucs_status_t failure; /* these two are fixed once it has ended */
    const char *reason;
    uint32_t peer_serial; /* 0 until the peer has been heard */
    uint32_t peer_psn;
    uint8_t choice;       /* of the ports, for uct_rc_conn_pairs(); fixed once it is established */
    uint8_t other_choice; /* the last that was tried after the first */
    uct_rc_pair_t ports;  /* of its datagrams, by that choice */
    uct_rc_levels_t levels;
    uint8_t peer_made;
    uint8_t peer_connected;
    bool invalidated; /* see uct_rc_access_invalidate() */
    bool probing;
    bool has_news; /* since the worker took it from `changed` */
    bool owes_hello;
    bool asks;        /* that hello wants an answer */
    bool needs_probe; /* the worker is to ask the peer's adapter for a sign of life */
    uint8_t tries;    /* hellos in this wait */
    uint8_t unheard;  /* hellos since the peer's last datagram */
    uint32_t traffic; /* packets that were sent in the second before `traffic_until` */
    double traffic_until;
    double next_hello; /* these two are INFINITY while it waits for nothing */
    double give_up_at;
    uct_flow_t *flow;     /* NULL until a packet goes by datagram */
    uint64_t notify_at;   /* the worker is told once the flow is acknowledged up to here */
    uct_rc_qp_set_t *set; /* NULL until queue pairs are wanted */
    uct_rc_alarm_t alarm;
    ucs_list_t blocked; /* waits for the datagram queue pair */
    ucs_hash_node_t by_peer;
    ucs_list_t changed;
};

/* The connection manager of an interface. */
struct uct_rc_cm {
    /* The interface's. There are a rail and a `udqp` for each port in the address. */
    uct_rc_rail_t *rails;
    const uct_rc_address_t *address;
    const uct_ib_config_t *config;
    uct_rc_quota_t quota;
    bool needs_loopback; /* atomics that come as messages have to go through the adapter */
    int worker_fd;       /* an eventfd that tells the worker of `changed` */
    int thread_fd;       /* one that wakes the thread; -1 unless that runs */

    pthread_mutex_t lock;
    /* Under the lock. */
    const char *fatal; /* why the adapter is of no more use */
    bool closing;      /* it takes no more connections */
    uint32_t last_serial;
    ucs_hash_t conns;   /* by peer, those that have not ended */
    ucs_list_t changed; /* those that the worker has yet to look at */
    size_t connecting_count;
    size_t eager_count;
    size_t qp_count;          /* against the quota */
    uct_rc_qp_set_t *reserve; /* for the loopback connection; see qpset.h */
    bool lacks_loopback;

    bool worker_is_reading; /* the lock's holder is the worker, which looks at `changed` next */
    bool worker_polls;      /* it has read datagrams since the thread last looked */
    bool had_traffic;       /* the same, for any datagram or alarm */
    double thread_wakes_at;
    uct_flow_params_t flows;
    uct_rc_helpers_t helpers;
    uct_rc_udqp_t udqps[UCT_IB_MAX_RAILS];
    uct_rc_wheel_t wheel;
};

void uct_rc_cm_init(uct_rc_cm_t *cm, uct_rc_rail_t *rails, const uct_rc_address_t *address,
                    const uct_ib_config_t *config);
void uct_rc_cm_cleanup(uct_rc_cm_t *cm);

/* As uct_rc_stripe_pairs(), with `choice` as an index in uct_rc_list_pairs(). 0 past its end. */
unsigned uct_rc_conn_pairs(const uct_rc_cm_t *cm, const uct_rc_address_t *peer, unsigned choice,
                           uct_rc_pair_t *pairs);

static inline bool uct_rc_conn_is_loopback(const uct_rc_conn_t *conn)
{
    return conn->peer.id == conn->cm->address->id;
}

/* ---- With the lock held ---- */

static inline uct_rc_conn_t *uct_rc_cm_find(const uct_rc_cm_t *cm, uint64_t peer_id)
{
    ucs_hash_node_t *node = ucs_hash_find(&cm->conns, peer_id);
    return node != NULL ? ucs_container_of(node, uct_rc_conn_t, by_peer) : NULL;
}

/* The level that it is on its way to. */
static inline unsigned uct_rc_conn_target(const uct_rc_conn_t *conn)
{
    return ucs_min(conn->levels.wanted, conn->levels.ceiling);
}

/* The level that both sides have connected. */
static inline unsigned uct_rc_conn_level(const uct_rc_conn_t *conn)
{
    return ucs_min(conn->levels.connected, conn->peer_connected);
}

/* Whether its flow has packets that the peer has yet to acknowledge. */
static inline bool uct_rc_conn_has_packets_out(const uct_rc_conn_t *conn)
{
    return conn->flow != NULL && !uct_flow_is_drained(conn->flow);
}

/* It may have ended at once. NULL with no memory. */
uct_rc_conn_t *uct_rc_conn_create(uct_rc_cm_t *cm, const uct_rc_address_t *peer);

/* False, with no effect, if the choice has no ports. */
bool uct_rc_conn_choose_ports(uct_rc_conn_t *conn, unsigned choice);

/* Has the worker look at it. */
void uct_rc_conn_notify(uct_rc_conn_t *conn);

void uct_rc_conn_establish(uct_rc_conn_t *conn);

/* Only the first call counts. `reason` has to last. */
void uct_rc_conn_end_locked(uct_rc_conn_t *conn, ucs_status_t status, const char *reason);

void uct_rc_cm_fail_locked(uct_rc_cm_t *cm, const char *reason);

/* ---- Without it ---- */

void uct_rc_conn_end(uct_rc_conn_t *conn, ucs_status_t status, const char *reason);

/* Ends all connections, and allows no more. */
void uct_rc_cm_fail(uct_rc_cm_t *cm, const char *reason);

/* Ends a queue pair's connection for a completion with an error. */
void uct_rc_conn_fail_qp(uct_rc_qp_t *qp, enum ibv_wc_status status);

/* ---- For the worker only ---- */

static inline void uct_rc_conn_halt_qp(uct_rc_qp_t *qp)
{
    uct_rc_qp_halt(qp);
    qp->conn->broken |= qp->broken;
}

/* Ends the connection for an entry that never reached the adapter. Earlier ones still complete. */
void uct_rc_conn_fail_post(uct_rc_qp_t *qp, int error);

/* There has to be room. A failure ends the connection. */
static inline void uct_rc_conn_post(uct_rc_qp_t *qp, uct_rc_work_t *work)
{
    int error = uct_rc_qp_post(qp, work);
    if (ucs_unlikely(error != 0)) {
        uct_rc_conn_fail_post(qp, error);
    }
}

#endif
