/* SPDX-License-Identifier: BSD-3-Clause */

/* Connections that the peer has made. */
#ifndef UCT_IB_RC_ACCEPT_H
#define UCT_IB_RC_ACCEPT_H

#include <uct/ib/rc/chan.h>

/* Gives a connection its channel if it is new, or else closes it; and refreshes it. */
void uct_rc_accept(uct_rc_conn_t *conn);

/*
 * The first packet has arrived on a queue pair, which shows that the peer has connected its own.
 * Returns its connection, or NULL if there is none.
 */
uct_rc_conn_t *uct_rc_accept_find(uct_rc_rail_t *rail, uint32_t number);

#endif
