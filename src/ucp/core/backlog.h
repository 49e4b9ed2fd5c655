/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Back-pressure on senders that outrun the application (UCX_BACKPRESSURE_THRESH).
 *
 * The backlog is the memory of all descriptors: unexpected messages, unread stream data, and active
 * messages that the application keeps. While it is over a ceiling, a peer that adds to it is
 * paused, until the application has brought it back under.
 *
 * The application may instead be waiting for something that lies behind the pause. So when it makes
 * progress for a while and the backlog does not shrink, the ceiling doubles. That while grows with
 * the ceiling, so a slow reader still bounds it, and a program that counts on buffering gets any
 * amount at a steady rate.
 */
#ifndef UCP_CORE_BACKLOG_H
#define UCP_CORE_BACKLOG_H

#include <ucp/core/peer.h>

void ucp_backlog_init(ucp_worker_t *worker);
void ucp_backlog_cleanup(ucp_worker_t *worker);

void ucp_backlog_throttle(ucp_peer_t *peer, size_t size);
void ucp_backlog_resume(ucp_worker_t *worker);

/* The last step of receiving a message that has taken a descriptor of `size` bytes. */
static inline void ucp_backlog_check(ucp_peer_t *peer, size_t size)
{
    if (ucs_unlikely(peer->worker->backlog.bytes > peer->worker->backlog.threshold)) {
        ucp_backlog_throttle(peer, size);
    }
}

static inline void ucp_backlog_remove(ucp_worker_t *worker, size_t size)
{
    assert(worker->backlog.bytes >= size);
    worker->backlog.bytes -= size;
    if (ucs_unlikely(!ucs_list_is_empty(&worker->backlog.paused)) &&
        worker->backlog.bytes <= worker->backlog.ceiling) {
        ucp_backlog_resume(worker);
    }
}

#endif
