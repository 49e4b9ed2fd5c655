/* SPDX-License-Identifier: BSD-3-Clause */

/* The operations of uct/base/keyed.h. */
#ifndef UCT_IB_RC_KEYED_H
#define UCT_IB_RC_KEYED_H

#include <uct/base/keyed.h>

extern const uct_keyed_ops_t uct_rc_keyed_ops;

#endif
