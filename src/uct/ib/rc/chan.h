/* SPDX-License-Identifier: BSD-3-Clause */

/* The worker's state: the interface and its channels, and how a channel gets its connection. */
#ifndef UCT_IB_RC_CHAN_H
#define UCT_IB_RC_CHAN_H

#include <uct/ib/rc/async.h>

struct uct_rc_chan {
    uct_chan_t super;
    uct_rc_conn_t *conn; /* NULL until it is first used */
    uct_task_t serving;
    ucs_list_t waiting; /* in iface->waiting */
    void *address;      /* the peer's, until there is a connection; may be NULL */

    ucs_list_t accesses;
    ucs_list_t *cursor; /* the first that is not posted in full, or the list itself */
    ucs_list_t lanes;
    unsigned pending; /* the accesses' entries in progress */
    bool fence_next;  /* the next access has to wait for those before it */
    bool invalidated;
    bool closing;  /* it has unbound its lanes */
    bool end_held; /* the connection has ended, and the channel fails once it holds no packet */
};

typedef struct {
    uct_base_iface_t super;
    uct_rc_rail_t rails[UCT_IB_MAX_RAILS];
    unsigned rail_count; /* 0 if it has only datagrams; `rails` then only names its ports */
    unsigned flow_count; /* of connections that send datagrams, for which the worker polls */
    uint64_t changeovers;
    uct_rc_send_short_t send_short; /* for a channel that sends datagrams */
    uct_poller_t poller;
    uct_rc_address_t address;
    uct_ib_config_t config; /* without its strings */
    uct_ib_md_t *md;
    bool owns_md;
    unsigned failed_slots; /* ports that have failed the check, and are not trusted with ud */
    ucs_list_t waiting;    /* channels that wait for a shared resource */
    ucs_list_t closing;    /* connections that linger or are halted */
    uct_timer_t closing_timer;
    uct_timer_t keepalive_timer;
    double next_keepalive;
    uct_watch_t cm_watch;
    uct_rc_cm_t cm;
    uct_rc_async_t async;
} uct_rc_iface_t;

static inline uct_rc_chan_t *uct_rc_chan(const uct_chan_t *chan)
{
    return (uct_rc_chan_t *)chan;
}

static inline uct_rc_iface_t *uct_rc_iface_of(const uct_rc_chan_t *chan)
{
    return (uct_rc_iface_t *)chan->super.iface;
}

static inline uct_rc_iface_t *uct_rc_cm_iface(uct_rc_cm_t *cm)
{
    return ucs_container_of(cm, uct_rc_iface_t, cm);
}

/* Has the next progress post and complete what it can. */
static inline void uct_rc_chan_wake(uct_rc_chan_t *chan)
{
    uct_task_schedule(chan->super.iface->worker, &chan->serving);
}

/* Has the channel woken at the next send completion, or when a connection has closed. */
void uct_rc_chan_wait(uct_rc_chan_t *chan);

/* Returns how many it has woken. */
unsigned uct_rc_wake_waiting(uct_rc_iface_t *iface);

/* If not, its channel is woken when that may have changed. */
static inline bool uct_rc_has_room(uct_rc_qp_t *qp)
{
    if (qp->head >= qp->limit) {
        return false;
    }
    /* One entry is spare, for the read that may follow a write. */
    if (ucs_likely(qp->rail->budget > qp->rail->signal_every)) {
        return true;
    }
    if (qp->conn->chan != NULL) {
        uct_rc_chan_wait(qp->conn->chan);
    }
    return false;
}

/*
 * Gives `work` memory for `length` bytes: `small`, if that is not NULL and they can go inline, or
 * else a registered buffer. False as above.
 */
bool uct_rc_stage(uct_rc_qp_t *qp, uct_rc_work_t *work, size_t length, void *small);

/* `chan` may be NULL. */
void uct_rc_conn_adopt(uct_rc_conn_t *conn, uct_rc_chan_t *chan);

/*
 * Takes in what the other threads have done to a connection that is not halted, and wakes its
 * channel if that can do more. From here on, completions find its queue pairs.
 */
void uct_rc_conn_refresh(uct_rc_conn_t *conn);

/* Once, as it is halted. */
void uct_rc_conn_stop_polling(uct_rc_conn_t *conn);

/* With the lock held: notes whether the flow is full, and asks to be told of what it waits for. */
void uct_rc_conn_watch_flow(uct_rc_conn_t *conn);

/* Whether the peer has the flow's packets before `seq`, or all that there are. */
bool uct_rc_conn_has_arrived(uct_rc_conn_t *conn, uint64_t seq);

/* Starts or continues connecting, with no callback. Returns whether the channel is open. */
bool uct_rc_chan_connect(uct_rc_chan_t *chan);

static inline bool uct_rc_chan_is_open(uct_rc_chan_t *chan)
{
    return ucs_likely(chan->conn != NULL && chan->conn->way != UCT_RC_NO_WAY) ||
           uct_rc_chan_connect(chan);
}

/* The same for the access queue pairs. */
bool uct_rc_chan_ask(uct_rc_chan_t *chan);

static inline bool uct_rc_chan_is_accessible(const uct_rc_chan_t *chan)
{
    return chan->conn != NULL && chan->conn->accessible;
}

#endif
