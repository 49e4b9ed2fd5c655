/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Receiving the body of a message, which may arrive in pieces over many calls of progress.
 *
 * A message handler makes at most one of these calls, as its last step; with none, the body is
 * dropped. `done` runs once the whole body is in, which may be before the call returns, and before
 * the peer's next message. It does not run if the peer fails first, or the request is aborted.
 */
#ifndef UCP_CORE_BODY_H
#define UCP_CORE_BODY_H

#include <ucp/core/request.h>

/*
 * A descriptor: a message that UCP keeps. The body follows the struct, and a copy of the header
 * precedes it, so a pointer to the body leads back to all of it.
 */
struct ucp_recv_desc {
    ucs_list_t link;
    ucp_peer_t *peer; /* held; NULL unless the message needs an answer */
    ucp_worker_t *worker;
    const void *header;
    size_t length; /* of the body */
    void *block;   /* what was allocated */
    uint16_t header_length;
    uint8_t id;
    uint8_t flags; /* its user's; 0 at first */
    uint32_t alignment;
    uint64_t state[2]; /* for the module that keeps it */
} UCS_V_ALIGNED(16);

static inline char *ucp_desc_body(ucp_desc_t *desc)
{
    return (char *)(desc + 1);
}

/* About how much memory it takes. */
static inline size_t ucp_desc_size(const ucp_desc_t *desc)
{
    return desc->header_length + sizeof(*desc) + desc->length;
}

static inline ucp_desc_t *ucp_desc_of(void *body)
{
    return (ucp_desc_t *)body - 1;
}

/* The descriptor must be in no list. */
void ucp_desc_free(ucp_desc_t *desc);

/*
 * Into a new descriptor, which `done` takes over. Its body is at a multiple of `alignment` (a power
 * of two, or 0), and grows as bytes arrive, not by their claim. With no memory, the peer fails.
 */
void ucp_body_to_desc(ucp_peer_t *peer, const uct_arrival_t *arrival, size_t alignment,
                      void (*done)(ucp_peer_t *peer, ucp_desc_t *desc));

/*
 * Into the data of a request tracked at `peer`, from its cursor on. What does not fit is dropped.
 * The channel is paused while a device is behind.
 */
void ucp_body_to_request(ucp_peer_t *peer, const uct_arrival_t *arrival, ucp_request_t *request,
                         void (*done)(ucp_request_t *request));

/*
 * Into the memory of `sink`, whose `remaining` is ignored. `step` runs whenever that is full, and
 * may then call ucp_body_set_room(), and once more when the body has ended.
 */
void ucp_body_to_sink(ucp_peer_t *peer, const uct_arrival_t *arrival, uct_sink_t sink,
                      void (*step)(ucp_peer_t *peer));

static inline void ucp_body_set_room(ucp_peer_t *peer, char *dest, size_t room)
{
    peer->chan->sink.dest = room > 0 ? dest : NULL;
    peer->chan->sink.room = room;
}

/* Drops the rest of the body that is being received, if any. */
void ucp_body_discard(ucp_peer_t *peer);

/* The channel's `sink_done` event; `owner` is the peer. */
void ucp_body_on_sink_done(void *owner);

#endif
