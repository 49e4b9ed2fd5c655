/* SPDX-License-Identifier: BSD-3-Clause */

/* The message about an exhausted adapter. */
#ifndef UCT_IB_RC_REFUSAL_H
#define UCT_IB_RC_REFUSAL_H

#include <uct/ib/base/port.h>

#define UCT_RC_WITHOUT_RAIL "this worker gets no reliable ones on that port"

/* Logs, once in a process, which limit has made the adapter refuse a queue pair. It may block. */
void uct_rc_log_refusal(const uct_ib_port_t *port, int error, const char *consequence);

#endif
