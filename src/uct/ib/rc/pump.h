/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending what a connection owes by datagram, and its timers. All of it needs the lock. */
#ifndef UCT_IB_RC_PUMP_H
#define UCT_IB_RC_PUMP_H

#include <uct/ib/rc/qpset.h>

void uct_rc_pump_init(uct_rc_cm_t *cm);

/* Sends what is due, hands work to a helper, and sets the alarm. It may end the connection. */
void uct_rc_pump(uct_rc_conn_t *conn, double now);

/* As `resume` in uct_rc_udqp_t. */
void uct_rc_pump_resume(ucs_list_t *waiter);

/* Pumps the connections whose time has come. */
void uct_rc_pump_alarms(uct_rc_cm_t *cm, double now);

/* Makes a connection and begins its handshake. It may have ended at once. NULL with no memory. */
uct_rc_conn_t *uct_rc_pump_dial(uct_rc_cm_t *cm, const uct_rc_address_t *peer);

/* Asks for a level. */
void uct_rc_pump_raise(uct_rc_conn_t *conn, unsigned level);

/* Asks the peer's thread for a sign of life, and ends the connection if none comes. */
void uct_rc_pump_probe(uct_rc_conn_t *conn);

/* Gives an established connection its flow, if it has none. False with no memory. */
bool uct_rc_pump_open_flow(uct_rc_conn_t *conn);

/* Sends a packet on the flow. False if the connection has ended, perhaps for lack of memory. */
bool uct_rc_pump_send(uct_rc_conn_t *conn, const void *packet, size_t length);

/* Tells a peer, by one datagram that may be lost, that its connection `serial` has no partner. */
void uct_rc_pump_reject(uct_rc_cm_t *cm, const uct_rc_address_t *peer, unsigned choice,
                        uint32_t serial);

#endif
