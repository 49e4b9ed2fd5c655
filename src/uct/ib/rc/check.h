/* SPDX-License-Identifier: BSD-3-Clause */

/* Whether an adapter can carry the transport, and the loopback test that a path drives it right. */
#ifndef UCT_IB_RC_CHECK_H
#define UCT_IB_RC_CHECK_H

#include <uct/ib/rc/rail.h>

/* Whether a port has what reliable queue pairs need. It warns of what is missing. */
bool uct_rc_port_is_usable(const uct_ib_port_t *port);

/* On failure, `*fault_p` tells what has gone wrong; or is NULL after a refusal, which is logged. */
bool uct_rc_rail_check(uct_rc_rail_t *rail, const char **fault_p);

#endif
