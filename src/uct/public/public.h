/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The public interface of uct.h, on the channels and lanes of any transport.
 *
 *   component.c  discovery and settings
 *   md.c         memory domains and keys
 *   alloc.c      uct_mem_alloc()
 *   iface.c      opening, closing and progress
 *   ep.c         endpoints: pending requests, flushes and failure
 *   send.c       active messages, as messages on a channel
 *   recv.c       their delivery
 *   access.c     put, get, atomics, flush and fence, on a lane
 *   lane.c       the lanes of endpoints
 *   dispatch.c   the functions that only go through the operation table
 *
 * uct_iface_open() makes a uct_api_iface_t, which is the consumer of the interface's channels. Each
 * has a worker of its own, so that it can be polled, disabled and armed apart from the others. The
 * program's worker only calls it.
 */
#ifndef UCT_PUBLIC_PUBLIC_H
#define UCT_PUBLIC_PUBLIC_H

#include <uct/base/chan.h>
#include <uct/base/lane.h>

enum {
    UCT_AM_MAX_COPY = UCT_CHAN_MAX_HEADER, /* of what is packed in a transport's memory */
    UCT_AM_MAX_LENGTH = 64 * UCS_KIB,
    /* Up to here, uct_chan_send_short() is faster than packing, and arrives in one piece too. */
    UCT_AM_MAX_TINY = 48
};

/* A uct_md_config_t is one of these too. */
struct uct_iface_config {
    const uct_component_t *component;
    void *values; /* NULL if there are no settings */
};

typedef struct {
    uct_am_callback_t callback;
    void *arg;
    bool warned; /* about a message that arrived while there was no callback */
} uct_am_handler_t;

typedef struct uct_am_ep uct_am_ep_t;

typedef struct {
    uct_base_iface_t *iface;
    uct_base_worker_t *own_worker;
    bool in_progress;
    uct_worker_h worker;
    uct_worker_cb_id_t progress_id;
    unsigned progress_flags;
    uct_md_h md;

    uct_am_handler_t handlers[UCT_AM_ID_MAX];
    size_t headroom;
    size_t alignment; /* of a message's byte at `align_offset` */
    size_t align_offset;
    uct_recv_desc_t *spare; /* a receive buffer, or NULL */
    uct_error_handler_t on_error;
    void *error_arg;

    ucs_list_t waiting; /* endpoints with pending requests or flushes */
    ucs_list_t flushes; /* of the whole interface */
    ucs_list_t failed;  /* endpoints that have no channel any more */
    /* The endpoint whose callbacks are running; NULL once one of them has destroyed it. */
    uct_am_ep_t *current;
    uct_poller_t poller; /* runs while anything waits */
    uct_timer_t wakeup_timer;

    bool has_lanes;       /* its endpoints do */
    ucs_list_t lanes;     /* of uct_api_lane_t */
    unsigned accesses;    /* in progress */
    ucs_status_t failure; /* of one that had no completion; the next flush reports it */
} uct_api_iface_t;

typedef struct uct_api_ep uct_api_ep_t;

typedef struct {
    uct_lane_t *lane;
    unsigned users;   /* its endpoint or `last_flush`, and each access in progress */
    uct_api_ep_t *ep; /* NULL once that has released it */
    ucs_list_t link;
    uct_access_t last_flush;
} uct_api_lane_t;

struct uct_api_ep {
    uct_ep_t super;
    uct_api_lane_t *lane; /* NULL if the interface has none, and once the endpoint has failed */
};

/* The owner of a channel. All endpoints to one peer share it. */
typedef struct {
    uct_api_iface_t *api;
    uct_chan_t *chan;
    ucs_list_t eps;
    /* Counts the messages that had to be queued. The queue never holds two. */
    uint64_t queued;
    uct_recv_desc_t *assembly; /* the buffer of a message that is arriving in pieces */
    size_t assembly_length;
    uint8_t assembly_id;
} uct_am_peer_t;

struct uct_am_ep {
    uct_api_ep_t base;
    uct_chan_t *chan; /* NULL once it has failed */
    ucs_list_t pending;
    size_t short_limit; /* payloads below this go by uct_chan_send_short() */
    bool retrying;      /* a pending request is running, and its sends go first */
    ucs_status_t status;
    char *unreported; /* why it failed, until an error handler or a message has told */
    ucs_list_t flushes;
    ucs_list_t waiting; /* in api->waiting */
    ucs_list_t link;    /* in peer->eps or api->failed */
};

static inline uct_api_iface_t *uct_api_iface(uct_iface_h iface)
{
    return uct_base_iface(iface)->consumer_arg;
}

static inline uct_api_ep_t *uct_api_ep(uct_ep_h ep)
{
    return (uct_api_ep_t *)ep;
}

static inline uct_am_ep_t *uct_am_ep(uct_ep_h ep)
{
    return (uct_am_ep_t *)ep;
}

/* component.c: logs its error. */
ucs_status_t uct_md_check_tl_name(uct_md_h md, const char *tl_name);

/* lane.c */
/* Gives the endpoint a lane, if the interface has them. */
ucs_status_t uct_api_lane_open(uct_api_ep_t *ep, const void *address);
/* Takes the endpoint's lane away, if it has one. That closes once its accesses have ended. */
void uct_api_lane_release(uct_api_ep_t *ep);
/* Counts one user off. */
void uct_api_lane_put(uct_api_lane_t *lane);
/* For an interface with no channels: makes progress until all its lanes have closed. */
void uct_api_lanes_drain(uct_api_iface_t *api);

/* ep.c */
void uct_am_eps_init(uct_api_iface_t *api);
void uct_am_eps_install(uct_base_iface_t *iface);
/* Destroys the endpoints that the program has left. The channels must have closed. */
void uct_am_eps_cleanup(uct_api_iface_t *api);
void uct_am_peer_fail(uct_am_peer_t *peer, ucs_status_t status, const char *reason);
/* Returns the status of a failed endpoint, and logs the reason if nobody has been told yet. */
ucs_status_t uct_am_ep_failure(uct_am_ep_t *ep);
/* UCS_OK if the channel's queue is empty. Or else UCS_INPROGRESS, and `comp` completes when it is.
 */
ucs_status_t uct_am_ep_await(uct_am_ep_t *ep, uct_completion_t *comp);
/* The flushes of the operation table, as far as messages go. */
ucs_status_t uct_am_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp);
ucs_status_t uct_am_iface_flush(uct_iface_h iface, unsigned flags, uct_completion_t *comp);

/* UCS_OK if the endpoint may send now: it has not failed, and no pending request comes first. */
static inline ucs_status_t uct_am_ep_admit(uct_am_ep_t *ep)
{
    if (ucs_unlikely(ep->chan == NULL)) {
        return uct_am_ep_failure(ep);
    }
    return ucs_likely(ucs_list_is_empty(&ep->pending)) || ep->retrying ? UCS_OK
                                                                       : UCS_ERR_NO_RESOURCE;
}

/* access.c */
void uct_api_access_install(uct_base_iface_t *iface);

/* send.c */
void uct_am_send_install(uct_base_iface_t *iface);

/* recv.c */
extern const uct_chan_consumer_t uct_am_consumer;

#endif
