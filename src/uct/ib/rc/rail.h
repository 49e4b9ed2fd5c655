/* SPDX-License-Identifier: BSD-3-Clause */

/* What a worker has on one port: its queues and queue pairs, and the path that drives them. */
#ifndef UCT_IB_RC_RAIL_H
#define UCT_IB_RC_RAIL_H

#include <uct/base/keyed.h>
#include <uct/ib/rc/wire.h>

#include <ucs/datastruct/pool.h>
#include <ucs/sys/machine.h>

enum {
    UCT_RC_BATCH = 16,        /* completions that one poll takes */
    UCT_RC_SIGNAL_EVERY = 16, /* at most; see rail->signal_every */
    UCT_RC_QUICK_INLINE = 44  /* the room in an entry that a path's send_short() may count on */
};

typedef struct uct_rc_iface uct_rc_iface_t;
typedef struct uct_rc_rail uct_rc_rail_t;
typedef struct uct_rc_conn uct_rc_conn_t;

/* Registered memory for one send, or one piece of an access. */
typedef struct uct_rc_buffer {
    struct uct_rc_buffer *next;
    uint32_t lkey;
    _Alignas(UCS_CACHE_LINE) char bytes[UCT_RC_PACKET_MAX];
} uct_rc_buffer_t;

/* What a signalled entry leaves to be done at its completion. */
typedef struct uct_rc_ticket {
    struct uct_rc_ticket *next;
    uint64_t head;   /* of the queue pair, just after it */
    unsigned charge; /* on the rail's budget */
    uint32_t length;
    uct_rc_buffer_t *buffer;
    uct_access_t *access;
    size_t offset; /* in the access */
} uct_rc_ticket_t;

/* One entry of a send queue. */
typedef struct {
    enum ibv_wr_opcode opcode;
    bool signaled;
    bool is_inline;
    void *data;
    uint32_t length;
    uint32_t lkey;
    uint32_t rkey;
    uint64_t address;
    uint64_t compare_add;
    uint64_t swap;
    uct_rc_ticket_t ticket; /* only its `length`, `buffer`, `access` and `offset` */
} uct_rc_work_t;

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

typedef struct {
    /* In the path's own units, of which an entry takes at most `widest`. */
    uint64_t head;
    uint64_t limit; /* an entry may be posted while `head` is below it */
    uint64_t tail;
    uint32_t capacity;
    uint32_t widest;
    uint32_t unsignaled;
    uint32_t number;
    uct_rc_ring_t ring;
    uct_rc_rail_t *rail;
    struct ibv_qp *verbs;
    uct_rc_conn_t *conn;
    uct_rc_ticket_t *tickets; /* oldest first */
    uct_rc_ticket_t **last_ticket;
    size_t load; /* bytes of access under way */
    ucs_hash_node_t by_number;
    uint8_t remote_port; /* an index in the peer's address */
    bool halted;         /* it has been put in the error state */
    bool broken;         /* the adapter has given up all that was posted */
} uct_rc_qp_t;

typedef struct {
    const char *name;
    /* Its queues exist. Posts all receives. Returns NULL, or what has gone wrong. */
    const char *(*open)(uct_rc_rail_t *rail);
    /* Its queue pairs are gone. */
    void (*close)(uct_rc_rail_t *rail);
    /* Sets `capacity` and `widest`. Returns 0 or an errno value, as do the next three. */
    int (*open_qp)(uct_rc_qp_t *qp, const struct ibv_qp_cap *cap);
    /* Advances `head`. */
    int (*post)(uct_rc_qp_t *qp, const uct_rc_work_t *work);
    /* Gives the buffers of the last poll of receives back. */
    int (*recycle)(uct_rc_rail_t *rail, const uct_rc_event_t *events, unsigned count);
    int (*arm)(uct_rc_cq_t *cq);
    /* Takes at most UCT_RC_BATCH completions. Negative if the queue has failed. */
    int (*poll)(uct_rc_rail_t *rail, uct_rc_cq_t *cq, uct_rc_event_t *events);
    /* For a channel that is open. It leaves all but the simplest case to uct_rc_send_short(). */
    ucs_status_t (*send_short)(uct_chan_t *chan, uint8_t id, uint64_t header, const void *body,
                               size_t length);
} uct_rc_path_t;

extern const uct_rc_path_t uct_rc_verbs_path;
extern const uct_rc_path_t uct_rc_mlx5_path;

/* The datagram queue pair of a rail, under the interface's lock. */
typedef struct {
    struct ibv_comp_channel *channel;
    struct ibv_cq *send_cq;
    struct ibv_cq *recv_cq;
    struct ibv_qp *qp;
    struct ibv_mr *buffers;
} uct_rc_mailbox_t;

struct uct_rc_rail {
    const uct_rc_path_t *path;
    uint32_t signal_every;
    uint32_t max_inline;
    uint32_t doorbell_size; /* these two are the direct path's */
    uint32_t doorbell_offset;
    unsigned message_qp_count; /* that the worker knows of */
    unsigned ticket_count;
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
    struct ibv_mr **chunks;
    unsigned chunk_count;
    bool cannot_grow;
    ucs_pool_t tickets;

    uct_rc_iface_t *iface;
    const uct_ib_port_t *port;
    unsigned slot;
    uct_ib_route_t route;
    struct ibv_pd *qp_domain;
    struct ibv_mr *marks; /* followed by a word that nobody reads */
    struct ibv_comp_channel *channel;
    uct_watch_t watch;
    uct_rc_mailbox_t mailbox;
};

static inline char *uct_rc_slot(const uct_rc_rail_t *rail, size_t slot)
{
    return (char *)rail->slots->addr + slot * UCT_RC_PACKET_MAX;
}

static inline uct_rc_qp_t *uct_rc_find_qp(const uct_rc_rail_t *rail, uint32_t number)
{
    ucs_hash_node_t *node = ucs_hash_find(&rail->qps, number);
    return node != NULL ? ucs_container_of(node, uct_rc_qp_t, by_number) : NULL;
}

/* ---- rail.c ---- */

/* Only `iface`, `port`, `slot` and `route` are set, and the rest is 0. False after a complaint. */
bool uct_rc_rail_open(uct_rc_rail_t *rail, const uct_rc_path_t *path, bool sleeps);
void uct_rc_rail_close(uct_rc_rail_t *rail);

/* NULL if there is none, and no more memory can be pinned. */
uct_rc_buffer_t *uct_rc_buffer_get(uct_rc_rail_t *rail);

static inline void uct_rc_buffer_put(uct_rc_rail_t *rail, uct_rc_buffer_t *buffer)
{
    buffer->next = rail->buffers;
    rail->buffers = buffer;
}

/* Asks for an event at the next completion. */
void uct_rc_rail_arm(uct_rc_rail_t *rail);

/* ---- qp.c; the first three may run on either thread, and return 0 or an errno value ---- */

int uct_rc_qp_open(uct_rc_qp_t *qp, uct_rc_rail_t *rail, uct_rc_conn_t *conn);
int uct_rc_qp_link(uct_rc_qp_t *qp, const uct_rc_port_address_t *peer, uint32_t number,
                   uint32_t psn, uint32_t peer_psn);
/* Finds the rail's `max_inline`. */
int uct_rc_qp_measure(uct_rc_rail_t *rail);
void uct_rc_qp_close(uct_rc_qp_t *qp);

/* Lets it post. */
void uct_rc_qp_start(uct_rc_qp_t *qp);

/* Puts it in the error state. */
void uct_rc_qp_halt(uct_rc_qp_t *qp);

/* Gives up all that was posted, which the adapter must have done too. */
void uct_rc_qp_abandon(uct_rc_qp_t *qp);

/* If not, its channel is served when that may have changed. */
bool uct_rc_qp_has_room(uct_rc_qp_t *qp);

/*
 * Gives `work` memory of its own for `length` bytes: `small`, which has UCT_IB_MAX_INLINE and may
 * be NULL, or a buffer. False as above.
 */
bool uct_rc_qp_stage(uct_rc_qp_t *qp, uct_rc_work_t *work, size_t length, void *small);

/* There has to be room. A failure ends the connection. */
void uct_rc_qp_post(uct_rc_qp_t *qp, uct_rc_work_t *work);

/* Ends the connection for a completion with an error, or a refused post. */
void uct_rc_qp_fail(uct_rc_qp_t *qp, enum ibv_wc_status status);

/* Takes all send completions, with no callback. Returns how many channels have something to do. */
unsigned uct_rc_reap(uct_rc_rail_t *rail);

/* ---- check.c ---- */

/* Returns NULL, or what has gone wrong. */
const char *uct_rc_rail_check(uct_rc_rail_t *rail);

/* ---- mailbox.c ---- */

bool uct_rc_mailbox_open(uct_rc_rail_t *rail);
void uct_rc_mailbox_close(uct_rc_rail_t *rail);

/* With the lock held. A failure is like a loss on the way. */
void uct_rc_mailbox_send(uct_rc_rail_t *rail, const uct_rc_port_address_t *to,
                         const uct_rc_hello_t *hello);

/* Hands the hellos that have come to conn.c. False if the mailbox is of no more use. */
bool uct_rc_mailbox_read(uct_rc_rail_t *rail);

#endif
