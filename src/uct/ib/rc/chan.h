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
    uct_rc_address_t peer;

    ucs_list_t accesses;
    ucs_list_t *cursor; /* the first that is not posted in full, or the list itself */
    unsigned pending;   /* their entries in progress */
    bool fence_next;    /* the next access has to wait for those before it */
    bool invalidated;
    ucs_list_t lanes;
    bool closing; /* it has unbound its lanes */

    ucs_list_t held; /* the packets that have arrived while it was paused */
    unsigned held_count;
    bool end_held; /* the connection has ended, and the channel fails once those are delivered */
};

typedef struct {
    uct_base_iface_t super;
    uct_rc_rail_t rails[UCT_IB_MAX_RAILS];
    unsigned rail_count;
    uct_poller_t poller;
    uct_rc_address_t address;
    uct_ib_config_t config; /* without its strings */
    uct_ib_md_t *md;
    bool owns_md;
    ucs_list_t waiting; /* channels that wait for a shared resource */
    ucs_list_t closing; /* connections that linger or are halted */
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

/* From here on, completions find the connection. `chan` may be NULL. */
void uct_rc_conn_adopt(uct_rc_conn_t *conn, uct_rc_chan_t *chan);

/* Opens an adopted connection if it is established. */
void uct_rc_conn_refresh(uct_rc_conn_t *conn);

/* Starts or continues connecting, with no callback. Returns whether the channel is open. */
bool uct_rc_chan_connect(uct_rc_chan_t *chan);

static inline bool uct_rc_chan_is_open(uct_rc_chan_t *chan)
{
    return ucs_likely(chan->conn != NULL && chan->conn->open) || uct_rc_chan_connect(chan);
}

#endif
