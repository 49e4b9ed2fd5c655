/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The shm transport: channels over shared rings (layout.h).
 *
 *   iface.c     the component, its settings, and the poll over all channels
 *   connect.c   the Unix sockets, which carry descriptors and wake-ups and detect the peer's exit
 *   send.c      the sender's side of a ring
 *   pool.c      the blocks that carry bulk data
 *   recv.c      the receiver's side
 *   doorbell.c  which rings a poll reads, and the doorbell for the others
 *   md.c        memory that peers reach by loads and stores
 */
#ifndef UCT_SHM_SHM_H
#define UCT_SHM_SHM_H

#include <uct/base/acceptor.h>
#include <uct/shm/layout.h>

#include <ucs/sys/distance.h>

#define SHM_NO_BLOCK UINT32_MAX

enum {
    SHM_POLL_BATCH = 64,        /* cells from one ring in one poll */
    SHM_MAX_SHORT = 2 * UCS_KIB /* goes in one piece */
};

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
    bool open;                 /* the hello has been sent, so what is written will arrive */
    uint32_t data_size;
    char *data;
    shm_holding_t holding;
    ucs_distance_t distance;
    ucs_list_t blocked; /* in iface->blocked while an open channel has a queue or a waiter */
    uct_task_t *waiter; /* scheduled when there is room; or NULL */
    int ring_fd;        /* until the hello has been sent */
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
    shm_ring_t *ring; /* NULL until the peer's hello */
    shm_sizes_t sizes;
    const char *data;
    shm_inbox_t *inbox;       /* the start of the peer's segment */
    ucs_list_t doorbell_link; /* in iface->rings_by_bit[bit] */
    shm_rx_state_t state;
    uint8_t bit;
    uint32_t doorbell_at; /* iface->busy_polls, when its doorbell last announced a cell */
    uint32_t tail_at_tick;
    uint32_t tail_at_sweep;
} shm_rx_t;

typedef struct {
    uct_watch_t watch;
    struct shm_chan *chan;
} shm_socket_t;

typedef struct shm_chan {
    uct_chan_t super;
    shm_tx_t tx;
    shm_rx_t rx;
    /* The second is used only when both sides have connected at once. */
    shm_socket_t sockets[2];
    uint64_t peer_secret;
    int peer_node;
    bool connecting;    /* connecting has begun, and may be waiting for `retry` */
    bool hello_pending; /* this side has connected the first socket, but sent no hello on it */
    bool hung_up;
    uct_timer_t retry;
    uct_task_t hangup;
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
    uct_acceptor_t acceptor;
    ucs_list_t incoming; /* identified connections that wait for a paused channel to end */
    uct_task_t admission;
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

/* Whether the next cell has been published. Acquire; pairs with shm_tx_publish(). */
static inline bool shm_rx_has_cell(const shm_rx_t *rx)
{
    return atomic_load_explicit(&rx->next->stamp, memory_order_acquire) ==
           (uint16_t)(rx->tail.cells + 1);
}

/* A paused ring counts as idle, whatever it holds. */
static inline bool shm_rx_has_work(const shm_chan_t *chan)
{
    return shm_rx_has_cell(&chan->rx) && !chan->super.paused;
}

/* iface.c: running out of a resource is an error; any other failure only disables the transport. */
ucs_status_t shm_report_open_error(int error, const char *doing);

/* connect.c */
ucs_status_t shm_listen(shm_iface_t *iface);
void shm_stop_listening(shm_iface_t *iface);
void shm_chan_init(uct_chan_t *base);
ucs_status_t shm_chan_set_address(uct_chan_t *base, const void *address);
void shm_chan_connect(shm_chan_t *chan);
void shm_chan_wake_peer(shm_chan_t *chan);
void shm_chan_resume(uct_chan_t *base);
bool shm_chan_peer_gone(uct_chan_t *base);
void shm_chan_cleanup(uct_chan_t *base);

/* send.c */
ucs_status_t shm_tx_create(shm_chan_t *chan);
void shm_tx_open(shm_chan_t *chan);
void shm_tx_cleanup(shm_chan_t *chan);
ucs_status_t shm_tx_post(uct_chan_t *base, uct_msg_t *msg);
ssize_t shm_tx_send_packed(uct_chan_t *base, uint8_t id, uct_pack_callback_t pack, void *arg,
                           size_t limit);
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
ucs_status_t shm_rx_attach(shm_chan_t *chan, const shm_sizes_t *sizes, int ring_fd, int segment_fd);
void shm_rx_cleanup(shm_chan_t *chan);
unsigned shm_rx_read(shm_chan_t *chan, unsigned max_cells);

/* doorbell.c */
void shm_doorbell_attach(shm_chan_t *chan);
void shm_doorbell_detach(shm_chan_t *chan);
void shm_doorbell_activate(shm_chan_t *chan);
/* Reads the inactive rings whose bits are set, and returns the number of cells. */
unsigned shm_doorbell_poll(shm_iface_t *iface);
void shm_doorbell_sweep(shm_iface_t *iface);
void shm_doorbell_tick(shm_chan_t *chan);

#endif
