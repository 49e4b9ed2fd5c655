/* SPDX-License-Identifier: BSD-3-Clause */

/* Connections, and the manager that makes and ends them. The worker and its thread share it. */
#ifndef UCT_IB_RC_CONN_H
#define UCT_IB_RC_CONN_H

#include <uct/ib/rc/qp.h>

enum {
    UCT_RC_MESSAGE_QP = 0,
    UCT_RC_ACCESS_QP = 1 /* the first of them, which shares its ports with the messages */
};

typedef struct uct_rc_chan uct_rc_chan_t; /* opaque here */

/* How far the handshake has come. It only advances. */
typedef enum {
    UCT_RC_CONNECTING,
    UCT_RC_READY_TO_RECEIVE,
    UCT_RC_ESTABLISHED,
    UCT_RC_ENDED
} uct_rc_state_t;

/* What the worker has done with it. This too only advances. */
typedef enum {
    UCT_RC_NEW,
    UCT_RC_ADOPTED,   /* a channel has it */
    UCT_RC_LINGERING, /* the channel has closed, and what was posted is still to arrive */
    UCT_RC_HALTED     /* the adapter may still report on it */
} uct_rc_phase_t;

struct uct_rc_conn {
    /* The worker's. */
    uint32_t credits; /* how many packets it may send */
    uint32_t owed;    /* the credits that it has yet to return */
    uint32_t window;  /* the credits that the peer starts with */
    uct_rc_phase_t phase;
    uct_rc_chan_t *chan;
    bool open;        /* the peer can receive */
    bool heard;       /* a packet has arrived since the last keepalive */
    bool unconfirmed; /* no signalled access has followed an inline put */
    bool broken;      /* no access can succeed any more */
    bool said_bye;
    bool peer_left;
    double deadline; /* of the phase, once it lingers */
    ucs_list_t closing;

    /* Fixed once it is made. */
    uct_rc_cm_t *cm;
    uct_rc_address_t peer;
    uint32_t serial;
    uint32_t psn;
    unsigned qp_count;

    /* Under the manager's lock. */
    uct_rc_state_t state;
    uint32_t peer_serial;
    ucs_status_t failure; /* these two are fixed once it has ended */
    const char *reason;
    double next_hello;
    double hello_interval;
    double give_up_at;
    ucs_hash_node_t by_peer;
    ucs_list_t connecting;
    ucs_list_t changed;

    uct_rc_qp_t qps[];
};

/* The connection manager of an interface. */
struct uct_rc_cm {
    /* The interface's. There is a rail for each port in the address. */
    uct_rc_rail_t *rails;
    const uct_rc_address_t *address;
    const uct_ib_config_t *config;
    int worker_fd; /* an eventfd that tells the worker of `changed` */
    int thread_fd; /* one that wakes the thread; -1 unless that runs */

    pthread_mutex_t lock;
    /* Under the lock. */
    const char *fatal; /* why the adapter is of no more use */
    uint32_t last_serial;
    ucs_hash_t conns;      /* by peer, those that have not ended */
    ucs_list_t connecting; /* those that are neither established nor ended */
    ucs_list_t changed;    /* those whose state the worker has yet to look at */
};

void uct_rc_cm_init(uct_rc_cm_t *cm, uct_rc_rail_t *rails, const uct_rc_address_t *address,
                    const uct_ib_config_t *config);
void uct_rc_cm_cleanup(uct_rc_cm_t *cm);

/* ---- With the lock held ---- */

/* Makes a connection and begins its handshake. It may have ended at once. NULL with no memory. */
uct_rc_conn_t *uct_rc_cm_connect(uct_rc_cm_t *cm, const uct_rc_address_t *peer);

void uct_rc_cm_on_hello(uct_rc_cm_t *cm, const uct_rc_hello_t *hello);

/* Sends the hellos again that have had no answer, or times their connections out. */
void uct_rc_cm_retransmit(uct_rc_cm_t *cm);

void uct_rc_conn_establish(uct_rc_conn_t *conn);

/* Tells the peer, by one datagram that may be lost, that the connection is no more. */
void uct_rc_conn_reject(const uct_rc_conn_t *conn);

/* Only the first call counts. `reason` has to last. */
void uct_rc_conn_end_locked(uct_rc_conn_t *conn, ucs_status_t status, const char *reason);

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
