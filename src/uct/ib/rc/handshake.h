/* SPDX-License-Identifier: BSD-3-Clause */

/* Acting on the datagrams that arrive. The worker or its thread does it, with the lock held. */
#ifndef UCT_IB_RC_HANDSHAKE_H
#define UCT_IB_RC_HANDSHAKE_H

#include <uct/ib/rc/pump.h>

/* Takes a batch from each port, and sends what has waited. Returns whether there may be more. */
bool uct_rc_read_datagrams(uct_rc_cm_t *cm);

/* Has the next datagram wake the thread. Those that are there already raise no event. */
void uct_rc_arm_datagrams(uct_rc_cm_t *cm);

#endif
