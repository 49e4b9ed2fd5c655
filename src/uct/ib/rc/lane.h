/* SPDX-License-Identifier: BSD-3-Clause */

/* The access lane of rc. */
#ifndef UCT_IB_RC_LANE_H
#define UCT_IB_RC_LANE_H

#include <uct/ib/rc/chan.h>

extern const uct_lane_ops_t uct_rc_lane_ops;

/* The channel is closing. Its lanes will get another when they need one. */
void uct_rc_lanes_unbind(uct_rc_chan_t *chan);

#endif
