/* SPDX-License-Identifier: BSD-3-Clause */

/* Send completions. */
#ifndef UCT_IB_RC_COMPLETION_H
#define UCT_IB_RC_COMPLETION_H

#include <uct/ib/rc/rail.h>

/* Takes them all, with no callback. Returns how many channels it has woken. */
unsigned uct_rc_poll_sends(uct_rc_rail_t *rail);

#endif
