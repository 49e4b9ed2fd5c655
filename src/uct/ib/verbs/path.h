/* SPDX-License-Identifier: BSD-3-Clause */

/* The rc_verbs path. */
#ifndef UCT_IB_VERBS_PATH_H
#define UCT_IB_VERBS_PATH_H

#include <uct/ib/rc/rail.h>

extern const uct_rc_path_t uct_rc_verbs_path;

#endif
