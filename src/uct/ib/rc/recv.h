/* SPDX-License-Identifier: BSD-3-Clause */

/* Receiving messages. */
#ifndef UCT_IB_RC_RECV_H
#define UCT_IB_RC_RECV_H

#include <uct/ib/rc/chan.h>

/* Fills rail->arrivals if that is empty, and returns how many it has. */
unsigned uct_rc_peek(uct_rc_rail_t *rail);

/* Delivers one batch, and returns its size. */
unsigned uct_rc_receive(uct_rc_rail_t *rail);

/* Delivers all that has arrived. */
void uct_rc_receive_all(uct_rc_rail_t *rail);

/* Delivers what a connection's flow has received, after it has accepted a new one. */
void uct_rc_receive_flow(uct_rc_conn_t *conn);

/* The channel's connection has ended. It fails now or, if it is paused, after what it holds. */
void uct_rc_recv_end(uct_rc_chan_t *chan);

/* As in uct_chan_ops_t. */
void uct_rc_recv_resume(uct_chan_t *base);

/* Frees the packets that a closing channel holds. */
void uct_rc_recv_cleanup(uct_rc_chan_t *chan);

#endif
