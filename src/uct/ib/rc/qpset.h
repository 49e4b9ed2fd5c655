/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Making and connecting the queue pairs of a connection, level by level. A helper does it. What the
 * quota or the adapter refuses lowers the connection's ceiling, and ends nothing.
 *
 * Once any peer can apply atomics through the adapter, those that come as messages have to go
 * through it too, by loopback. So queue pairs for that are put in reserve before a peer gets any
 * for access; and if the loopback connection has been refused its own, no peer does.
 */
#ifndef UCT_IB_RC_QPSET_H
#define UCT_IB_RC_QPSET_H

#include <uct/ib/rc/conn.h>

/* How many queue pairs a level has. */
static inline unsigned uct_rc_qp_set_count(const uct_rc_qp_set_t *set, unsigned level)
{
    return level < UCT_RC_LEVEL_ACCESS ? level : set->count;
}

/* ---- With the lock held ---- */

/* Gives an established connection its set, or else lowers its ceiling and is false. */
bool uct_rc_qp_set_obtain(uct_rc_conn_t *conn);

bool uct_rc_qp_set_has_work(const uct_rc_conn_t *conn);

/* Does one step of that work, for which it releases the lock. */
void uct_rc_qp_set_step(uct_rc_conn_t *conn);

/* ---- Without it ---- */

/* For a connection that has ended, and whose set no helper has. */
void uct_rc_qp_set_free(uct_rc_conn_t *conn);

/* The helpers have stopped. */
void uct_rc_qp_set_free_reserve(uct_rc_cm_t *cm);

#endif
