/* SPDX-License-Identifier: BSD-3-Clause */

/* What a worker has on one port: completion queues, a shared receive queue and buffers. */
#ifndef UCT_IB_RC_RAIL_H
#define UCT_IB_RC_RAIL_H

#include <uct/ib/rc/wire.h>

#include <ucs/datastruct/pool.h>
#include <ucs/sys/machine.h>

enum {
    UCT_RC_BATCH = 16,        /* completions that one poll takes */
    UCT_RC_SIGNAL_EVERY = 16, /* at most; see rail->signal_every */
    UCT_RC_FAST_INLINE = 44   /* the room in an entry that a path's send_short() may count on */
};

typedef struct uct_rc_rail uct_rc_rail_t;
/* These are opaque here. */
typedef struct uct_rc_qp uct_rc_qp_t;
typedef struct uct_rc_work uct_rc_work_t;
typedef struct uct_rc_cm uct_rc_cm_t;

/* Registered memory for one send, or one piece of an access. */
typedef struct uct_rc_buffer {
    struct uct_rc_buffer *next;
    uint32_t lkey;
    _Alignas(UCS_CACHE_LINE) char bytes[UCT_RC_PACKET_MAX];
} uct_rc_buffer_t;

/* A work completion. */
typedef struct {
    uint32_t qpn;
    enum ibv_wc_status status;
    /* Of a receive: */
    uint32_t length;
    uint32_t slot;
    const char *data;
} uct_rc_event_t;

/* A queue as the adapter sees it, for a path that writes or reads its entries itself. */
typedef struct {
    char *entries;
    uint32_t mask;
    uint32_t stride;
    __be32 *record;
    char *doorbell;
} uct_rc_ring_t;

typedef struct {
    struct ibv_cq *verbs;
    unsigned event_count;
    uct_rc_ring_t ring;
    uint32_t consumed;
    uint32_t number;
} uct_rc_cq_t;

typedef ucs_status_t (*uct_rc_send_short_t)(uct_chan_t *chan, uint8_t id, uint64_t header,
                                            const void *body, size_t length);

/* One way to post and poll. */
typedef struct {
    const char *name;
    double overhead; /* of one send, in seconds */
    /* Called once the queues exist. Posts all receives. Returns NULL, or what has gone wrong. */
    const char *(*open)(uct_rc_rail_t *rail);
    /* Called once the queue pairs are gone. */
    void (*close)(uct_rc_rail_t *rail);
    /* Sets `capacity` and `max_entry`. Returns 0 or an errno value, as do the next three. */
    int (*open_qp)(uct_rc_qp_t *qp, const struct ibv_qp_cap *cap);
    /* Advances `head`. */
    int (*post)(uct_rc_qp_t *qp, const uct_rc_work_t *work);
    /* Gives the buffers of the last poll of receives back. */
    int (*recycle)(uct_rc_rail_t *rail, const uct_rc_event_t *events, unsigned count);
    int (*arm)(uct_rc_cq_t *cq);
    /* Takes at most UCT_RC_BATCH completions. Negative if the queue has failed. */
    int (*poll)(uct_rc_rail_t *rail, uct_rc_cq_t *cq, uct_rc_event_t *events);
    /* For a channel that is open. It leaves all but the simplest case to uct_rc_send_short(). */
    uct_rc_send_short_t send_short;
} uct_rc_path_t;

struct uct_rc_rail {
    const uct_rc_path_t *path;
    uint32_t signal_every;
    uint32_t max_inline;
    uint32_t doorbell_size; /* these two are the mlx5 path's */
    uint32_t doorbell_offset;
    unsigned message_qp_count; /* that the worker knows of */
    unsigned op_count;         /* of signalled entries that have not completed */
    unsigned budget; /* the entries that may yet be posted without overrunning `send_cq` */
    uct_rc_cq_t recv_cq;
    uct_rc_cq_t send_cq;
    uct_rc_event_t arrivals[UCT_RC_BATCH]; /* polled, and not yet delivered */
    unsigned arrival_count;
    ucs_hash_t qps;

    struct ibv_srq *srq;
    struct ibv_mr *slots; /* the receive buffers */
    unsigned slot_count;
    void *path_state;

    uct_rc_buffer_t *buffers; /* free ones */
    size_t buffers_in_use;
    size_t shared_buffers; /* see uct_rc_qp_may_take_buffer() */
    struct ibv_mr **chunks;
    unsigned chunk_count;
    bool cannot_grow;
    ucs_pool_t op_pool; /* of uct_rc_send_op_t */

    struct ibv_pd *qp_domain;
    struct ibv_mr *flags; /* UCT_RC_FLAG_COUNT invalidation flags, and then a scratch word */
    struct ibv_comp_channel *channel;
    uct_watch_t watch;
    uct_rc_send_short_t send_short; /* for a channel that is open */

    /* Set before it opens. */
    uct_rc_cm_t *cm; /* the context of its queues, for the adapter's events */
    uct_base_worker_t *worker;
    const uct_ib_config_t *config;
    const uct_rc_port_address_t *address; /* its entry in the interface's address */
    const uct_ib_port_t *port;
    unsigned slot;
    uct_ib_route_t route;
};

static inline char *uct_rc_slot(const uct_rc_rail_t *rail, size_t slot)
{
    return (char *)rail->slots->addr + slot * UCT_RC_PACKET_MAX;
}

/*
 * The members that are not set beforehand are zero. `on_event` is the handler of `watch`, or NULL
 * if the worker never sleeps. Logs a failure.
 */
bool uct_rc_rail_open(uct_rc_rail_t *rail, const uct_rc_path_t *path, size_t op_size,
                      unsigned (*on_event)(uct_watch_t *, uint32_t));
void uct_rc_rail_close(uct_rc_rail_t *rail);

/* A reliable queue pair on the rail's queues, or NULL with errno set. Either thread may call it. */
struct ibv_qp *uct_rc_rail_create_qp(const uct_rc_rail_t *rail, void *context,
                                     struct ibv_qp_cap *cap);

/* NULL if there is none, and no more memory can be pinned. */
uct_rc_buffer_t *uct_rc_buffer_get(uct_rc_rail_t *rail);

static inline void uct_rc_buffer_put(uct_rc_rail_t *rail, uct_rc_buffer_t *buffer)
{
    buffer->next = rail->buffers;
    rail->buffers = buffer;
    rail->buffers_in_use--;
}

/* Acknowledges the completion channel's events. Returns NULL, or what has gone wrong. */
const char *uct_rc_rail_read_events(uct_rc_rail_t *rail);

/* Asks for an event at the next completion. Returns the same. */
const char *uct_rc_rail_arm(uct_rc_rail_t *rail);

#endif
