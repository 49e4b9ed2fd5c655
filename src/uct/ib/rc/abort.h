/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Stopping accesses, and taking memory back. These calls poll the send completions themselves, and
 * so wait for the adapters. Past a deadline they give the connection up.
 */
#ifndef UCT_IB_RC_ABORT_H
#define UCT_IB_RC_ABORT_H

#include <uct/ib/rc/chan.h>

/* These three are as in uct_lane_ops_t. */
void uct_rc_access_cancel(uct_rc_chan_t *chan, uct_access_t *access);
void uct_rc_access_invalidate(uct_rc_chan_t *chan);
void uct_rc_access_revoke(uct_rc_chan_t *chan);

/* Whether the peer has invalidated its keys, by whichever port it has reached. */
static inline bool uct_rc_is_invalidated(const uct_rc_iface_t *iface, uint64_t peer_id)
{
    bool invalidated = false;

    for (unsigned i = 0; i < iface->rail_count; i++) {
        const uint8_t *flags = iface->rails[i].flags->addr;
        invalidated |= __atomic_load_n(&flags[peer_id % UCT_RC_FLAG_COUNT], __ATOMIC_ACQUIRE) != 0;
    }
    return invalidated;
}

/* Completes all accesses with an error. Their callbacks must be unable to start more on `chan`. */
void uct_rc_access_fail_all(uct_rc_chan_t *chan, ucs_status_t status);

#endif
