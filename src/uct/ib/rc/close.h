/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Closing a connection.
 *
 * When its channel closes, a connection lingers until the peer has all that was posted, and then
 * a BYE. It is then halted, and kept a little longer: the adapter has to give back the
 * receive buffers that it holds, and the numbers of the queue pairs must not be reused while
 * completions still name them.
 */
#ifndef UCT_IB_RC_CLOSE_H
#define UCT_IB_RC_CLOSE_H

#include <uct/ib/rc/chan.h>

/* The periods of the interface's `closing_timer`, in seconds, for the two phases. */
#define UCT_RC_LINGER_TICK    0.02
#define UCT_RC_HALTED_SECONDS 1.0

/* Begins, for a connection that is new or whose channel is closing. */
void uct_rc_conn_close(uct_rc_conn_t *conn);

/* Takes the next step, if the connection lingers. */
void uct_rc_conn_linger(uct_rc_conn_t *conn);

/* Whether a helper is still at its queue pairs. */
bool uct_rc_conn_is_busy(uct_rc_conn_t *conn);

/* It is halted and in no list, and no helper will touch it. */
void uct_rc_conn_free(uct_rc_conn_t *conn);

#endif
