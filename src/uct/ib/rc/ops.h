/* SPDX-License-Identifier: BSD-3-Clause */

/* The operations of a channel, and the interface's counters. */
#ifndef UCT_IB_RC_OPS_H
#define UCT_IB_RC_OPS_H

#include <uct/ib/rc/chan.h>

#define UCT_RC_UD_NAME "ud_verbs"

extern const uct_chan_ops_t uct_rc_chan_ops;

/* As in uct_tl_t. */
void uct_rc_print_counters(uct_base_iface_t *base, FILE *stream);

#endif
