/* SPDX-License-Identifier: BSD-3-Clause */

/* Connections that the peer has made. */
#ifndef UCT_IB_RC_ACCEPT_H
#define UCT_IB_RC_ACCEPT_H

#include <uct/ib/rc/chan.h>

/* Gives a new connection its channel, in place of any older connection's, or else closes it. */
void uct_rc_accept(uct_rc_conn_t *conn);

/*
 * A packet has arrived on a queue pair that is not open here, which establishes its connection.
 * Returns the queue pair, or NULL if there is none.
 */
uct_rc_qp_t *uct_rc_accept_by_packet(uct_rc_rail_t *rail, uint32_t number);

#endif
