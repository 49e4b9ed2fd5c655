/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A thread for each interface, which stands in while the application computes or sleeps: it answers
 * handshakes, acknowledges and repeats datagrams, and keeps what arrives for the worker. It also
 * ends connections when the adapter reports an asynchronous error. With no traffic it sleeps.
 */
#ifndef UCT_IB_RC_ASYNC_H
#define UCT_IB_RC_ASYNC_H

#include <uct/ib/base/md.h>
#include <uct/ib/rc/handshake.h>

typedef struct {
    uct_rc_cm_t *cm; /* NULL unless the thread runs */
    uct_ib_md_t *md;
    ucs_list_t md_link; /* in md->threads */
    pthread_t thread;
    bool stopping; /* under the manager's lock */
} uct_rc_async_t;

/* `async` is zero. */
ucs_status_t uct_rc_async_start(uct_rc_async_t *async, uct_rc_cm_t *cm, uct_ib_md_t *md);

/* Stops the helpers too. Does nothing if the thread does not run. */
void uct_rc_async_stop(uct_rc_async_t *async);

#endif
