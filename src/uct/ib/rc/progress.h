/* SPDX-License-Identifier: BSD-3-Clause */

/* The interface's poller, watches and timers. */
#ifndef UCT_IB_RC_PROGRESS_H
#define UCT_IB_RC_PROGRESS_H

#include <uct/ib/rc/chan.h>

void uct_rc_progress_init(uct_rc_iface_t *iface);

/* Lets the connection manager wake the worker. Logs its errors. */
ucs_status_t uct_rc_progress_watch_cm(uct_rc_iface_t *iface);

/* For uct_rc_rail_open(). */
unsigned uct_rc_progress_on_rail_event(uct_watch_t *watch, uint32_t events);

/* The channels have closed. Waits for what lingers, stops the threads, and frees the rest. */
void uct_rc_progress_cleanup(uct_rc_iface_t *iface);

#endif
