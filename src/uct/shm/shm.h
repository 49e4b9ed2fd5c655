/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The shm transport: channels over shared rings (layout.h).
 *
 *   iface.c     the component, its settings, and the poll over all channels
 *   connect.c   opening and ending a channel
 *   segment.c   this interface's segment, and the slots in a peer's
 *   file.c      opening a peer's segment through /proc
 *   handover.c  getting it over a socket, where that is refused
 *   arrivals.c  the rings that new senders have announced
 *   closing.c   what is left of a channel until the peer has closed it too
 *   wakeup.c    waking a peer, and asking whether it lives
 *   send.c      the sender's side of a ring
 *   pool.c      the blocks that carry bulk data
 *   recv.c      the receiver's side
 *   doorbell.c  which rings a poll reads, and the doorbell for the others
 *   md.c        memory that peers reach by loads and stores
 */
#ifndef UCT_SHM_SHM_H
#define UCT_SHM_SHM_H

#include <uct/shm/layout.h>

#include <ucs/sys/distance.h>

#include <sys/socket.h>
#include <sys/un.h>

#define SHM_NO_BLOCK UINT32_MAX

enum {
    SHM_POLL_BATCH = 64,        /* cells from one ring in one poll */
    SHM_MAX_SHORT = 2 * UCS_KIB /* goes in one piece */
};

/* A peer is asked whether it lives at most, and at least, this often. */
enum {
    SHM_PROBE_MIN_NS = 20 * UCS_NS_PER_MS,
    SHM_PROBE_MAX_NS = 400 * UCS_NS_PER_MS
};

typedef struct shm_handover shm_handover_t;
typedef struct shm_fetch shm_fetch_t;

/* A peer's ring in this interface's segment. */
typedef struct {
    shm_ring_t *ring;
    uint32_t index;
} shm_slot_t;

/* A peer's segment, and this side's ring in it. The pointers are NULL while it is not mapped. */
typedef struct {
    shm_inbox_t *inbox;
    shm_ring_t *ring;
    uint32_t slot;
    shm_sizes_t sizes;
    shm_file_t wake_pipe;
} shm_remote_t;

typedef struct {
    union {
        struct sockaddr any;
        struct sockaddr_un local;
    };
    socklen_t length;
} shm_name_t;

typedef struct {
    uint32_t next;      /* in the free stack, or in a queue */
    uint32_t last_cell; /* the block is free once the receiver is past this position */
} shm_block_t;

/* Blocks, oldest first. */
typedef struct {
    uint32_t first;
    uint32_t last;
    uint32_t count;
} shm_queue_t;

typedef struct {
    char *base;
    shm_block_t *blocks;
    uint32_t free;       /* the top of a stack */
    shm_queue_t delayed; /* returned, but not to be reused yet */
    uint32_t count;
    uint32_t populated;   /* pool_populate() has dealt with the blocks below this one */
    uint32_t available;   /* free or delayed */
    uint32_t reuse_delay; /* the most blocks that are delayed at a time */
    uint32_t share;       /* the most blocks that one channel may hold */
} shm_pool_t;

/* The blocks that one channel holds. */
typedef struct {
    shm_queue_t blocks;
    uint32_t fill; /* of the last one, in bytes */
} shm_holding_t;

typedef struct {
    shm_ring_t *ring;    /* NULL until the channel connects */
    shm_cursor_t head;   /* where the next cell and the next data go */
    shm_cursor_t credit; /* as last read */
    uint32_t cells;
    uint32_t rx_cells_at_send; /* rx.tail.cells when the last cell was sent */
    bool peer_sleeps;          /* so every message needs a fence */
    bool open;                 /* the ring is announced, so what is written will arrive */
    bool pool_mapped;          /* by the peer, as last read */
    bool writes_plainly;       /* as in ucs_profile_t */
    uint32_t data_size;
    char *data;
    shm_holding_t holding;
    ucs_distance_t distance;
    ucs_list_t blocked;  /* in iface->blocked while an open channel has a queue or a waiter */
    uct_task_t *waiter;  /* scheduled when there is room; or NULL */
    uint32_t early_used; /* bytes of the early area, until the pool is mapped */
    uint32_t serial;
    bool packing;          /* a callback is writing to reserved space; see shm_tx_send_packed() */
    shm_cursor_t reserved; /* `head` before that space was taken */
} shm_tx_t;

typedef enum {
    SHM_RX_INACTIVE,
    SHM_RX_DEACTIVATING,
    SHM_RX_ACTIVE
} shm_rx_state_t;

typedef struct {
    ucs_list_t link;  /* in iface->active, unless it is inactive */
    shm_cell_t *next; /* the cell to read */
    shm_cursor_t tail;
    shm_ring_t *ring; /* NULL until the peer's has arrived */
    uint32_t cells;
    uint32_t data_size;
    uint32_t expected; /* bytes of the data area that a poll prefetches */
    const char *data;
    const char *pool; /* the peer's; NULL until it is mapped */
    uint32_t pool_size;
    uint32_t early_read; /* the end of the last piece in the early area, since the last tick */
    uint32_t slot;
    uint32_t serial;
    ucs_list_t doorbell_link; /* in iface->rings_by_bit[bit] */
    shm_rx_state_t state;
    uint8_t bit;
    uint32_t doorbell_at; /* iface->busy_polls, when its doorbell last announced a cell */
    uint32_t tail_at_tick;
    uint32_t tail_at_sweep;
} shm_rx_t;

typedef struct {
    uct_chan_t super;
    shm_tx_t tx;
    shm_rx_t rx;
    shm_remote_t remote;
    shm_address_t peer;
    shm_fetch_t *fetch; /* while the peer's segment is being handed over; or NULL */
    uint64_t probed_at; /* by shm_clock_ns() */
    bool connecting;    /* that has begun, and may have ended */
    bool wants_to_send;
    bool hung_up;
    uct_task_t hangup;
    ucs_list_t in_use_link;
} shm_chan_t;

typedef struct {
    uct_base_iface_t super;
    uct_poller_t poller;
    shm_inbox_t *inbox;
    ucs_list_t active;   /* the rings that every poll reads */
    ucs_list_t blocked;  /* the channels that wait for room */
    uint32_t busy_polls; /* counts the polls that have found cells */
    uint32_t active_count;
    shm_pool_t pool;
    shm_sizes_t sizes;
    size_t stream_from; /* UCX_SHM_STREAM_FROM */
    int segment_fd;
    uint32_t rings_received;
    uint32_t rings_made;
    size_t early_used; /* by all channels; at most the size of the pool */

    uint32_t untaken;      /* what is left of the stack of arrivals that is being taken; or 0 */
    ucs_list_t taking;     /* the rest of that stack */
    ucs_list_t arrived;    /* rings that wait for a paused channel to end */
    bool arrivals_delayed; /* for lack of memory */
    ucs_list_t in_use;     /* the channels that either side has begun to connect */
    ucs_list_t closing;

    uct_watch_t wake_socket;
    uct_watch_t wake_pipe;
    int probe_fd;                               /* sends wake-ups too */
    uct_timer_t probe_timer;                    /* ends a sleep when probes are due */
    uct_watch_t listener;                       /* until the handover thread takes it over */
    shm_handover_t *handover;                   /* NULL until then */
    ucs_list_t rings_by_bit[SHM_DOORBELL_BITS]; /* all rings, by their bit in the doorbell */
} shm_iface_t;

static inline shm_chan_t *shm_chan(uct_chan_t *chan)
{
    return (shm_chan_t *)chan;
}

static inline shm_iface_t *shm_iface_of(const shm_chan_t *chan)
{
    return (shm_iface_t *)chan->super.iface;
}

static inline const shm_address_t *shm_iface_address(const shm_iface_t *iface)
{
    return (const shm_address_t *)iface->super.address;
}

/* Probes keep a promise in seconds, which the rough clock could not. */
static inline uint64_t shm_clock_ns(void)
{
    return (uint64_t)(ucs_clock_seconds() * 1e9);
}

static inline bool shm_sees_sockets(const shm_address_t *ours, const shm_address_t *theirs)
{
    return ours->net_namespace == theirs->net_namespace;
}

static inline bool shm_sees_process(const shm_address_t *ours, const shm_address_t *theirs)
{
    return ours->segment.pid_namespace == theirs->segment.pid_namespace && theirs->segment.pid > 0;
}

/* Whether either side has begun to connect. */
static inline bool shm_chan_is_in_use(const shm_chan_t *chan)
{
    return !ucs_list_is_empty(&chan->in_use_link);
}

/* Whether a ring, which may be NULL, has a bit of the state. */
static inline bool shm_ring_is(shm_ring_t *ring, uint32_t state)
{
    return ring != NULL && (atomic_load(&ring->state) & state);
}

/* Whether the next cell has been published. Acquire; pairs with shm_tx_publish(). */
static inline bool shm_rx_has_cell(const shm_rx_t *rx)
{
    return atomic_load_explicit(&rx->next->stamp, memory_order_acquire) ==
           (uint16_t)(rx->tail.cells + 1);
}

/*
 * A piece in the data area would cost a second miss after that on its cell. Its place is known, and
 * its length is likely that of the last one, so both can be waited for at once.
 */
static inline void shm_rx_prefetch_piece(const shm_rx_t *rx)
{
    for (uint32_t offset = 0; ucs_unlikely(offset < rx->expected); offset += UCS_CACHE_LINE) {
        __builtin_prefetch(rx->data + ((rx->tail.data + offset) & (rx->data_size - 1)));
    }
}

/* A paused ring counts as idle, whatever it holds. */
static inline bool shm_rx_has_work(const shm_chan_t *chan)
{
    return shm_rx_has_cell(&chan->rx) && !chan->super.paused;
}

/* Below, a result of type int is 0 or an errno value, unless it is a descriptor. */

/* connect.c */
void shm_chan_init(uct_chan_t *base);
ucs_status_t shm_chan_set_address(uct_chan_t *base, const void *address);
void shm_chan_connect(shm_chan_t *chan);
bool shm_chan_admit(shm_iface_t *iface, const shm_slot_t *slot, const shm_hello_t *hello);
/* Ends the channel at the next progress if its peer has gone. */
void shm_chan_probe(shm_chan_t *chan);
void shm_chan_resume(uct_chan_t *base);
bool shm_chan_peer_gone(uct_chan_t *base);
void shm_chan_cleanup(uct_chan_t *base);
/* Does what SHM_DOORBELL_EVENT calls for. */
void shm_handle_events(shm_iface_t *iface);

/* segment.c */
int shm_segment_create(shm_iface_t *iface, int node);
void shm_segment_destroy(shm_iface_t *iface);
/* NULL, with errno, on failure. */
shm_ring_t *shm_slot_map(int fd, const shm_sizes_t *sizes, uint32_t slot);
/* Turns part of a slot into zeros that take no memory. */
bool shm_slot_erase(const shm_iface_t *iface, uint32_t slot, size_t offset, size_t length);
void shm_slot_free(const shm_iface_t *iface, uint32_t slot);
/*
 * Maps a segment and takes a slot in it; any thread may. ESTALE: the segment is not that peer's.
 * EPROTO: it is malformed. EUSERS: it has no free slot.
 */
int shm_remote_attach(shm_remote_t *remote, const shm_address_t *peer, int fd);
void shm_remote_unmap(shm_remote_t *remote);
/* The same for a ring that was never announced, whose slot it gives back. */
void shm_remote_abandon(shm_remote_t *remote);

/* handover.c */
int shm_handover_open(shm_iface_t *iface);
void shm_handover_close(shm_iface_t *iface);
/* Starts to get the peer's segment. SHM_DOORBELL_EVENT announces the end. */
int shm_handover_fetch(shm_chan_t *chan);
void shm_handover_cancel(shm_chan_t *chan);
/* A channel whose fetch has ended, with `remote` mapped unless there is an error; or NULL. */
shm_chan_t *shm_handover_collect(shm_iface_t *iface, int *error_p);

/* arrivals.c */
void shm_arrivals_admit(shm_iface_t *iface);
void shm_arrivals_refuse(shm_iface_t *iface);

/* closing.c: the first two take the rings over. */
void shm_closing_begin(const shm_chan_t *chan);
void shm_closing_refuse(shm_iface_t *iface, const shm_slot_t *slot, const shm_address_t *peer);
void shm_closing_tick(shm_iface_t *iface, uint64_t now);
void shm_closing_cleanup(shm_iface_t *iface);

/* wakeup.c */
int shm_socket(int type);
shm_name_t shm_socket_name(uint64_t id, int type);
int shm_wakeup_open(shm_iface_t *iface);
void shm_wakeup_close(shm_iface_t *iface);
void shm_wake(const shm_iface_t *iface, const shm_address_t *peer, const shm_remote_t *remote);
/* Sets `bits`, which may be none, in a mapped peer's doorbell, and wakes it if it sleeps. */
void shm_ring_doorbell(const shm_iface_t *iface, const shm_address_t *peer,
                       const shm_remote_t *remote, uint64_t bits);
/* Whether the peer's interface has certainly gone. */
bool shm_peer_is_gone(const shm_iface_t *iface, const shm_address_t *peer);

/* send.c */
void shm_tx_open(shm_chan_t *chan);
void shm_tx_tick(shm_chan_t *chan);
void shm_tx_cleanup(shm_chan_t *chan);
ucs_status_t shm_tx_post(uct_chan_t *base, uct_msg_t *msg);
ssize_t shm_tx_send_packed(uct_chan_t *base, const uct_msg_t *msg, uct_pack_callback_t pack,
                           void *arg);
bool shm_tx_ready(uct_chan_t *base);
size_t shm_tx_room(uct_chan_t *base, uct_task_t *waiter);
/* Writes queued messages while there is room, and returns the number of cells. */
unsigned shm_tx_progress(shm_chan_t *chan);
/* Whether the receiver has cells yet to read, and so will give credit again. */
bool shm_tx_awaits_credit(shm_chan_t *chan);
/* Reads the receiver's credit and takes back blocks; returns whether it has moved. */
bool shm_tx_refresh(shm_chan_t *chan);

/* pool.c */
ucs_status_t shm_pool_init(shm_pool_t *pool, char *base, size_t size, size_t reuse_delay);
void shm_pool_cleanup(shm_pool_t *pool);
/* How many more blocks a channel could take. */
uint32_t shm_pool_available(const shm_pool_t *pool, const shm_holding_t *holding);
/* Appends an empty block, unless the pool is empty or the holder has its share. */
bool shm_pool_take(shm_pool_t *pool, shm_holding_t *holding);
/* Frees the blocks of the first `cells_read` cells. */
void shm_pool_give_back(shm_pool_t *pool, shm_holding_t *holding, uint32_t cells_read);

/* recv.c */
void shm_rx_attach(shm_chan_t *chan, const shm_slot_t *slot, uint32_t serial);
/* Lets the peer send from its pool, once both that and its ring are mapped. */
void shm_rx_share_pool(shm_chan_t *chan);
void shm_rx_tick(shm_chan_t *chan);
unsigned shm_rx_read(shm_chan_t *chan, unsigned max_cells);

/* doorbell.c */
void shm_doorbell_attach(shm_chan_t *chan);
void shm_doorbell_detach(shm_chan_t *chan);
void shm_doorbell_activate(shm_chan_t *chan);
/* Handles events and reads the inactive rings whose bits are set. Returns how much it did. */
unsigned shm_doorbell_poll(shm_iface_t *iface);
void shm_doorbell_sweep(shm_iface_t *iface);
void shm_doorbell_tick(shm_chan_t *chan);

#endif
