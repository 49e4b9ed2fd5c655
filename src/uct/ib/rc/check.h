/* SPDX-License-Identifier: BSD-3-Clause */

/* The loopback test by which a path shows that it drives the adapter correctly. */
#ifndef UCT_IB_RC_CHECK_H
#define UCT_IB_RC_CHECK_H

#include <uct/ib/rc/rail.h>

/* Returns NULL, or what has gone wrong. */
const char *uct_rc_rail_check(uct_rc_rail_t *rail);

#endif
