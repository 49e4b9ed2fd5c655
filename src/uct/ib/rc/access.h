/* SPDX-License-Identifier: BSD-3-Clause */

/* Posting put, get and atomics on a channel. */
#ifndef UCT_IB_RC_ACCESS_H
#define UCT_IB_RC_ACCESS_H

#include <uct/ib/rc/chan.h>

/* In an access's `scratch`. Its `context` is the channel. */
typedef struct {
    uct_ib_key_t key; /* a copy, since a program may release its key once the call has returned */
    size_t posted;    /* bytes */
    unsigned pending; /* entries in progress */
    bool fenced;      /* it waits for all before it */
    bool all_posted;
} __attribute__((may_alias)) uct_rc_access_t;

_Static_assert(sizeof(uct_rc_access_t) <= sizeof(((uct_access_t *)NULL)->scratch), "it has to fit");

static inline uct_rc_access_t *uct_rc_access(const uct_access_t *access)
{
    return (uct_rc_access_t *)access->scratch;
}

static inline bool uct_rc_access_has_finished(const uct_access_t *access)
{
    return uct_rc_access(access)->all_posted && uct_rc_access(access)->pending == 0;
}

static inline bool uct_rc_access_is_idle(const uct_rc_chan_t *chan)
{
    return ucs_list_is_empty(&chan->accesses) &&
           (chan->conn == NULL || (!chan->conn->unconfirmed && !chan->conn->awaits_access));
}

static inline const uct_rc_port_address_t *uct_rc_remote_port(const uct_rc_qp_t *qp)
{
    return &qp->conn->peer.ports[qp->remote_port];
}

/* The first access queue pair that ends at the peer's one adapter for atomics, or else any. */
uct_rc_qp_t *uct_rc_atomic_qp(uct_rc_conn_t *conn);

/* Queues an access, and posts what it can. `key` may be NULL for a flush. */
void uct_rc_access_start(uct_rc_chan_t *chan, uct_access_t *access, const uct_ib_key_t *key);

/* Posts a copy of the bytes, with no completion, if nothing has to go before. Or else is false. */
bool uct_rc_access_put_inline(uct_rc_chan_t *chan, const void *buffer, size_t length,
                              uint64_t address, const uct_ib_key_t *key);

void uct_rc_access_fence(uct_rc_chan_t *chan);

/* Posts what it can. The channel has to be accessible. */
void uct_rc_access_pump(uct_rc_chan_t *chan);

/* Also completes what has finished, and returns how many accesses that is. */
unsigned uct_rc_access_serve(uct_rc_chan_t *chan);

/* Takes an access out of the list, and hands its fence on to the next. */
void uct_rc_access_remove(uct_rc_chan_t *chan, uct_access_t *access);

/*
 * Posts an entry whose completion shows that all before it have taken effect: a write of no bytes,
 * or a read where the peer's writes are relaxed.
 */
bool uct_rc_access_probe(uct_rc_conn_t *conn, uct_access_t *access);

#endif
