/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The sender's side of a ring.
 *
 * A message that fits a cell goes in it. A longer one goes in pieces, each published by a cell as
 * soon as it is written, so that the receiver's copy overlaps the sender's. Small pieces prefer the
 * ring's own data area and large ones the pool, and each takes the other when its own is full. The
 * early area stands in for the pool until the receiver has mapped that.
 */
#include <uct/shm/shm.h>

#include <ucs/sys/copy.h>
#include <ucs/sys/profile.h>

#include <assert.h>

/* A message goes in this many pieces, if that keeps them within these sizes. */
enum {
    SHM_PIECES = 4,
    SHM_MIN_PIECE = 4 * UCS_KIB,
    SHM_MAX_PIECE = 16 * UCS_KIB,
    SHM_MIN_ROOM_BLOCKS = 8, /* shm_tx_room() ignores fewer, to keep fragments large */
    SHM_SMALL_PIECE = 512    /* up to which a piece prefers the ring's own data area */
};

/*
 * In a burst the sender prefetches cells this far ahead, past the pair of lines that the receiver
 * polls. In a ping-pong it must not: the receiver reads the next cell before it replies.
 */
enum {
    SHM_CELLS_AHEAD = 4
};

/* Room for one piece. */
typedef struct {
    char *address;
    uint32_t offset;
    uint8_t flags;
} shm_space_t;

static void shm_tx_set_early_used(shm_chan_t *chan, uint32_t used)
{
    shm_iface_of(chan)->early_used += (size_t)used - chan->tx.early_used;
    chan->tx.early_used = used;
}

static bool shm_tx_may_use_pool(shm_chan_t *chan)
{
    if (ucs_unlikely(!chan->tx.pool_mapped) && shm_ring_is(chan->tx.ring, SHM_RING_POOL_MAPPED)) {
        chan->tx.pool_mapped = true;
        shm_tx_set_early_used(chan, 0);
    }
    return chan->tx.pool_mapped;
}

void shm_tx_tick(shm_chan_t *chan)
{
    if (shm_tx_may_use_pool(chan) && chan->tx.holding.blocks.count > 0) {
        shm_tx_refresh(chan);
    }
}

void shm_tx_cleanup(shm_chan_t *chan)
{
    ucs_list_unlink(&chan->tx.blocked);
    shm_tx_set_early_used(chan, 0);
}

/* Credit only grows, and covers only what has been sent. */
static bool shm_tx_credit_is_valid(const shm_tx_t *tx, shm_cursor_t credit)
{
    return credit.cells - tx->credit.cells <= tx->head.cells - tx->credit.cells &&
           credit.data - tx->credit.data <= tx->head.data - tx->credit.data;
}

static inline shm_cursor_t shm_tx_read_credit(const shm_tx_t *tx)
{
    assert(tx->head.cells - tx->credit.cells <= tx->cells);
    assert(tx->head.data - tx->credit.data <= tx->data_size);

    /* Acquire; pairs with shm_rx_give_credit(). */
    uint64_t word = atomic_load_explicit(&tx->ring->credit, memory_order_acquire);
    return (shm_cursor_t){.cells = (uint32_t)word, .data = (uint32_t)(word >> 32)};
}

static inline bool shm_tx_take_credit(shm_chan_t *chan, shm_cursor_t credit)
{
    shm_tx_t *tx = &chan->tx;

    if (ucs_unlikely(!shm_tx_credit_is_valid(tx, credit))) {
        uctx_chan_fail(&chan->super, UCS_ERR_IO_ERROR, "its credit in the shared ring is corrupt");
        return false;
    }

    tx->credit = credit;
    if (ucs_unlikely(tx->packing) && (int32_t)(credit.cells - tx->reserved.cells) > 0) {
        /* The receiver is past the callback's messages, but the reserved space is in use. */
        tx->credit.data = tx->reserved.data;
        credit.cells = tx->reserved.cells;
    }
    shm_pool_give_back(&shm_iface_of(chan)->pool, &tx->holding, credit.cells);
    return true;
}

bool shm_tx_refresh(shm_chan_t *chan)
{
    shm_cursor_t credit = shm_tx_read_credit(&chan->tx);

    return credit.cells != chan->tx.credit.cells && shm_tx_take_credit(chan, credit);
}

static inline bool shm_tx_is_full(const shm_tx_t *tx)
{
    return tx->head.cells - tx->credit.cells >= tx->cells;
}

/* NULL if the ring is full. */
static inline shm_cell_t *shm_tx_next_cell(shm_chan_t *chan)
{
    shm_tx_t *tx = &chan->tx;

    if (ucs_unlikely(shm_tx_is_full(tx)) && (!shm_tx_refresh(chan) || shm_tx_is_full(tx))) {
        return NULL;
    }
    return &tx->ring->cells[tx->head.cells & (tx->cells - 1)];
}

static UCS_F_NOINLINE void shm_tx_notify(shm_chan_t *chan)
{
    /* Pairs with the fences in doorbell_age() and shm_iface_arm(). */
    atomic_thread_fence(memory_order_seq_cst);
    uint32_t request = atomic_load_explicit(&chan->tx.ring->doorbell_request, memory_order_relaxed);

    shm_ring_doorbell(shm_iface_of(chan), &chan->peer, &chan->remote,
                      request != 0 ? UCS_BIT(request % SHM_DOORBELL_BITS) : 0);
}

/* Whether nothing has been received since the last send. */
static inline bool shm_tx_is_in_burst(const shm_chan_t *chan)
{
    return chan->tx.rx_cells_at_send == chan->rx.tail.cells;
}

/* With a peer that never sleeps there is no fence here; doorbell.c allows for that. */
static inline void shm_tx_publish(shm_chan_t *chan, shm_cell_t *cell)
{
    shm_tx_t *tx = &chan->tx;

    assert(tx->open && !shm_tx_is_full(tx));
    assert(cell == &tx->ring->cells[tx->head.cells & (tx->cells - 1)]);

    /* Release; pairs with shm_rx_has_cell(). */
    atomic_store_explicit(&cell->stamp, (uint16_t)++tx->head.cells, memory_order_release);
    if (shm_tx_is_in_burst(chan)) {
        ucs_prefetch_for_write(
            &tx->ring->cells[(tx->head.cells + SHM_CELLS_AHEAD) & (tx->cells - 1)]);
    }
    tx->rx_cells_at_send = chan->rx.tail.cells;
    if (ucs_unlikely(tx->peer_sleeps || atomic_load_explicit(&tx->ring->doorbell_request,
                                                             memory_order_relaxed) != 0)) {
        shm_tx_notify(chan);
    }
}

static UCS_F_ALWAYS_INLINE bool shm_tx_write_cell(shm_chan_t *chan, uint8_t id, const void *header,
                                                  size_t header_length, const void *body,
                                                  size_t length)
{
    shm_cell_t *cell = shm_tx_next_cell(chan);
    if (ucs_unlikely(cell == NULL)) {
        return false;
    }

    assert(header_length + length <= SHM_CELL_BYTES);
    ucs_copy(cell->bytes + header_length, body, length);
    ucs_copy(cell->bytes, header, header_length);
    cell->id = id;
    cell->flags = 0;
    cell->header_length = (uint16_t)header_length;
    cell->inline_length = (uint16_t)length;
    shm_tx_publish(chan, cell);
    return true;
}

/* A piece never wraps around: the end of the data area is skipped instead. */
static bool shm_tx_take_data(shm_chan_t *chan, size_t size, shm_space_t *space)
{
    shm_tx_t *tx = &chan->tx;
    uint32_t to_end = tx->data_size - (tx->head.data & (tx->data_size - 1));
    uint32_t start = tx->head.data + (size <= to_end ? 0 : to_end);
    uint32_t end = start + (uint32_t)size;

    assert(size % UCS_CACHE_LINE == 0 && size <= tx->data_size / 2);
    if (end - tx->credit.data > tx->data_size &&
        (!shm_tx_refresh(chan) || end - tx->credit.data > tx->data_size)) {
        return false;
    }

    *space = (shm_space_t){.address = tx->data + (start & (tx->data_size - 1)), .offset = start};
    tx->head.data = end;
    return true;
}

/* The early areas of all channels take no more than the pool would, and each no more of a share. */
static UCS_F_NOINLINE bool shm_tx_take_early(shm_chan_t *chan, size_t size, shm_space_t *space)
{
    const shm_iface_t *iface = shm_iface_of(chan);
    const shm_sizes_t *sizes = &chan->remote.sizes;
    uint32_t offset = chan->tx.early_used;

    /* The data area's pages serve again later, so they come first. */
    if (size <= chan->tx.data_size / 2 && shm_tx_take_data(chan, size, space)) {
        return true;
    }
    /* The receiver erases all that precedes a piece here, which may be space that is reserved. */
    if (chan->tx.packing ||
        offset + size > ucs_min(sizes->early_size, (size_t)iface->pool.share * SHM_BLOCK) ||
        iface->early_used + size > iface->sizes.pool_size) {
        return false;
    }

    *space =
        (shm_space_t){UCS_PTR_BYTE_OFFSET(chan->tx.ring, shm_ring_early_offset(sizes) + offset),
                      offset, SHM_CELL_EARLY};
    shm_tx_set_early_used(chan, offset + (uint32_t)size);
    return true;
}

static bool shm_tx_take_pool(shm_chan_t *chan, size_t size, shm_space_t *space)
{
    shm_pool_t *pool = &shm_iface_of(chan)->pool;
    shm_holding_t *holding = &chan->tx.holding;

    if (holding->blocks.count == 0 || holding->fill + size > SHM_BLOCK) {
        if (ucs_unlikely(!shm_tx_may_use_pool(chan))) {
            return shm_tx_take_early(chan, size, space);
        }
        shm_tx_refresh(chan);
        if (!shm_pool_take(pool, holding)) {
            return false;
        }
    }

    uint32_t offset = holding->blocks.last * SHM_BLOCK + holding->fill;
    *space = (shm_space_t){pool->base + offset, offset, SHM_CELL_IN_POOL};
    pool->blocks[holding->blocks.last].last_cell = chan->tx.head.cells;
    holding->fill += (uint32_t)size;
    assert(holding->fill <= SHM_BLOCK);
    return true;
}

/* Finds room for a header's space and `*length_p` bytes, or for fewer if the piece is large. */
static inline bool shm_tx_take_space(shm_chan_t *chan, size_t header_space, size_t *length_p,
                                     shm_space_t *space)
{
    size_t size = header_space + ucs_align_up(*length_p, UCS_CACHE_LINE);

    if (size <= SHM_SMALL_PIECE) {
        return shm_tx_take_data(chan, size, space) || shm_tx_take_pool(chan, size, space);
    }
    if (shm_tx_take_pool(chan, size, space)) {
        return true;
    }

    /* Half of the area is the most that is sure to fit once the receiver has caught up. */
    size = ucs_min(size, chan->tx.data_size / 2);
    *length_p = ucs_min(*length_p, size - header_space);
    return shm_tx_take_data(chan, size, space);
}

static UCS_F_NOINLINE void shm_tx_measure_distance(shm_chan_t *chan)
{
    shm_tx_t *tx = &chan->tx;

    ucs_distance_measure(&tx->distance, &tx->ring->credit, shm_cursor_pack(tx->credit));
    shm_tx_refresh(chan);
}

/* In a burst bandwidth matters and not latency, so streaming stores start at half the length. */
static UCS_F_ALWAYS_INLINE void shm_tx_fill(shm_chan_t *chan, char *to, const void *from,
                                            size_t length)
{
    ucs_distance_t *distance = &chan->tx.distance;
    size_t weight = shm_tx_is_in_burst(chan) && distance->measures ? 2 * length : length;

    if (ucs_distance_is_due(distance, weight)) {
        shm_tx_measure_distance(chan);
    }
    if (ucs_distance_streams(distance, weight)) {
        ucs_copy_streaming(to, from, length);
        return;
    }

    /* The stores of a short copy would take their lines from the reader only a few at a time. */
    if (length <= (chan->tx.writes_plainly ? SHM_MAX_SHORT : SHM_MIN_PIECE)) {
        for (size_t offset = UCS_CACHE_LINE; offset < length; offset += UCS_CACHE_LINE) {
            ucs_prefetch_for_write(to + offset);
        }
    }
    ucs_copy(to, from, length);
}

/* Takes the lines for a later piece of this length, past those that the receiver polls. */
static inline void shm_tx_prefetch_data(const shm_tx_t *tx, size_t length)
{
    for (uint32_t offset = 0; offset < length; offset += UCS_CACHE_LINE) {
        ucs_prefetch_for_write(tx->data +
                               ((tx->head.data + SHM_SMALL_PIECE + offset) & (tx->data_size - 1)));
    }
}

/* Writes the next piece of `msg`, of at most `length` bytes. */
static UCS_F_ALWAYS_INLINE bool shm_tx_write_piece(shm_chan_t *chan, uct_msg_t *msg, size_t length)
{
    size_t header_length = msg->started ? 0 : msg->header_length;
    size_t header_space = shm_header_space(header_length);
    shm_cell_t *cell = shm_tx_next_cell(chan);
    shm_space_t space;

    assert(header_length <= UCT_CHAN_MAX_HEADER && msg->sent + length <= msg->length);
    if (cell == NULL || !shm_tx_take_space(chan, header_space, &length, &space)) {
        return false;
    }

    shm_tx_fill(chan, space.address + header_space, UCS_PTR_BYTE_OFFSET(msg->body, msg->sent),
                length);
    ucs_copy(header_space != 0 ? space.address : cell->piece.header, msg->header, header_length);
    cell->id = msg->id;
    cell->flags = space.flags | (msg->started ? SHM_CELL_MORE : SHM_CELL_FIRST);
    cell->header_length = (uint16_t)header_length;
    cell->piece.total = msg->length;
    cell->piece.offset = space.offset;
    cell->piece.length = (uint32_t)length;
    shm_tx_publish(chan, cell);
    if (space.flags == 0 && length <= SHM_SMALL_PIECE) {
        shm_tx_prefetch_data(&chan->tx, length);
    }

    msg->started = true;
    msg->sent += length;
    return true;
}

/* Writes as much of the message as there is room for, and returns whether all is now written. */
static bool shm_tx_write(shm_chan_t *chan, uct_msg_t *msg)
{
    if (msg->header_length + msg->length <= SHM_CELL_BYTES) {
        return shm_tx_write_cell(chan, msg->id, msg->header, msg->header_length, msg->body,
                                 msg->length);
    }

    /* A string instruction is slow to start, and a near reader gains less from the overlap. */
    size_t least =
        chan->tx.writes_plainly && !chan->tx.distance.far ? 2 * SHM_MIN_PIECE : SHM_MIN_PIECE;
    size_t piece = ucs_align_up(msg->length / SHM_PIECES, UCS_CACHE_LINE);
    piece = msg->flags & UCT_MSG_UNSPLIT ? SHM_MAX_PIECE
                                         : ucs_min(ucs_max(piece, least), SHM_MAX_PIECE);
    do {
        if (!shm_tx_write_piece(chan, msg, ucs_min(piece, msg->length - msg->sent))) {
            return false;
        }
    } while (msg->sent < msg->length);
    return true;
}

static UCS_F_NOINLINE bool shm_tx_write_short_piece(shm_chan_t *chan, uint8_t id, uint64_t header,
                                                    const void *body, size_t length)
{
    uct_msg_t msg = {.id = id,
                     .header = &header,
                     .header_length = sizeof(header),
                     .body = body,
                     .length = length};
    return shm_tx_write_piece(chan, &msg, length);
}

static ucs_status_t shm_tx_send_short(uct_chan_t *base, uint8_t id, uint64_t header,
                                      const void *body, size_t length)
{
    if (ucs_unlikely(!ucs_list_is_empty(&base->queue))) {
        return UCS_ERR_NO_RESOURCE;
    }

    shm_chan_t *chan = shm_chan(base);
    bool sent = ucs_likely(length <= SHM_CELL_BYTES - sizeof(header))
                    ? shm_tx_write_cell(chan, id, &header, sizeof(header), body, length)
                    : shm_tx_write_short_piece(chan, id, header, body, length);
    return sent ? UCS_OK : UCS_ERR_NO_RESOURCE;
}

static void shm_tx_block(shm_chan_t *chan)
{
    if (chan->tx.open && ucs_list_is_empty(&chan->tx.blocked)) {
        ucs_list_append(&shm_iface_of(chan)->blocked, &chan->tx.blocked);
    }
}

void shm_tx_open(shm_chan_t *chan)
{
    const shm_sizes_t *sizes = &chan->remote.sizes;
    shm_tx_t *tx = &chan->tx;

    tx->ring = chan->remote.ring;
    tx->cells = sizes->cells;
    tx->data = UCS_PTR_BYTE_OFFSET(tx->ring, shm_ring_data_offset(sizes));
    tx->data_size = sizes->data_size;
    tx->writes_plainly = ucs_profile()->writes_plainly;
    tx->open = true;
    chan->super.local_words = tx->ring->words;
    chan->super.send_short = shm_tx_send_short;
    if (!ucs_list_is_empty(&chan->super.queue)) {
        shm_tx_block(chan);
    }
}

static inline bool shm_tx_ensure_open(shm_chan_t *chan)
{
    if (ucs_unlikely(!chan->tx.open)) {
        shm_chan_connect(chan);
    }
    return chan->tx.open;
}

ucs_status_t shm_tx_post(uct_chan_t *base, uct_msg_t *msg)
{
    shm_chan_t *chan = shm_chan(base);

    if (shm_tx_ensure_open(chan) && ucs_list_is_empty(&base->queue) && shm_tx_write(chan, msg)) {
        return UCS_OK;
    }
    ucs_list_append(&base->queue, &msg->link);
    shm_tx_block(chan);
    return UCS_INPROGRESS;
}

_Static_assert((int)SHM_MAX_SHORT <= SHM_MIN_DATA / 2, "a short message is never split");
_Static_assert(UCT_CHAN_MAX_HEADER <= SHM_MIN_DATA / 2, "a packed message is never split");
_Static_assert((int)UCT_CHAN_MAX_PACKED_HEADER <= SHM_CELL_HEADER, "its header is in its cell");

/* Gives the reserved space up, and sends a copy of its contents behind the other messages. */
static UCS_F_NOINLINE ssize_t shm_tx_send_overtaken(shm_chan_t *chan, const uct_msg_t *msg,
                                                    const char *packed, size_t length,
                                                    uint32_t data_end)
{
    shm_tx_t *tx = &chan->tx;
    char body[UCT_CHAN_MAX_HEADER];
    uct_msg_t copy = {.id = msg->id,
                      .flags = UCT_MSG_UNSPLIT,
                      .header = msg->header,
                      .header_length = msg->header_length,
                      .body = body,
                      .length = length};

    memcpy(body, packed, length != SIZE_MAX ? length : 0);
    /* Only the credit for a later piece would return it. */
    if (tx->head.data == data_end) {
        tx->head.data = tx->reserved.data;
    }
    shm_tx_take_credit(chan, shm_tx_read_credit(tx));
    if (length == SIZE_MAX) {
        return UCS_ERR_CANCELED;
    }
    if (chan->super.ops->post(&chan->super, &copy) != UCS_OK) {
        uct_chan_owe(&chan->super, &copy);
        uctx_chan_detach(&chan->super, &copy);
    }
    return (ssize_t)length;
}

/*
 * `pack` may itself send here. Those messages go first and as usual, since only space is reserved
 * and no cell, and credit does not free that space while `packing` is set.
 */
ssize_t shm_tx_send_packed(uct_chan_t *base, const uct_msg_t *msg, uct_pack_callback_t pack,
                           void *arg)
{
    shm_chan_t *chan = shm_chan(base);
    shm_tx_t *tx = &chan->tx;
    shm_cell_t *cell = !tx->packing && shm_tx_ensure_open(chan) ? shm_tx_next_cell(chan) : NULL;
    size_t limit = ucs_max(msg->length, 1);
    shm_cursor_t before = tx->head;
    shm_space_t space;

    if (cell == NULL || !shm_tx_take_space(chan, 0, &limit, &space)) {
        return UCS_ERR_NO_RESOURCE;
    }

    uint32_t data_end = tx->head.data;
    tx->reserved = before;
    tx->packing = true;
    size_t length = pack(space.address, arg);
    tx->packing = false;
    if (ucs_unlikely(tx->head.cells != before.cells || !ucs_list_is_empty(&base->queue))) {
        return shm_tx_send_overtaken(chan, msg, space.address, length, data_end);
    }

    /* Return the unused space, which is all of it if the message fits in the cell. */
    bool has_piece = length != SIZE_MAX && msg->header_length + length > SHM_CELL_BYTES;
    uint32_t used = has_piece ? (uint32_t)ucs_align_up(length, UCS_CACHE_LINE) : 0;
    if (space.flags & SHM_CELL_IN_POOL) {
        tx->holding.fill = space.offset % SHM_BLOCK + used;
    } else if (space.flags & SHM_CELL_EARLY) {
        shm_tx_set_early_used(chan, tx->pool_mapped ? 0 : space.offset + used);
    } else {
        tx->head.data = used != 0 ? space.offset + used : before.data;
    }
    if (length == SIZE_MAX) {
        return UCS_ERR_CANCELED;
    }
    if (!has_piece) {
        shm_tx_write_cell(chan, msg->id, msg->header, msg->header_length, space.address, length);
        return (ssize_t)length;
    }

    ucs_copy(cell->piece.header, msg->header, msg->header_length);
    cell->id = msg->id;
    cell->flags = space.flags | SHM_CELL_FIRST;
    cell->header_length = msg->header_length;
    cell->piece.total = cell->piece.length = (uint32_t)length;
    cell->piece.offset = space.offset;
    shm_tx_publish(chan, cell);
    return (ssize_t)length;
}

static bool shm_tx_is_half_empty(const shm_tx_t *tx)
{
    return tx->head.cells - tx->credit.cells <= tx->cells / 2 &&
           tx->head.data - tx->credit.data <= tx->data_size / 2;
}

bool shm_tx_ready(uct_chan_t *base)
{
    shm_chan_t *chan = shm_chan(base);

    return shm_tx_ensure_open(chan) && (shm_tx_is_half_empty(&chan->tx) ||
                                        (shm_tx_refresh(chan) && shm_tx_is_half_empty(&chan->tx)));
}

/*
 * Half of the cells are kept for short messages. Each block is sure to take one piece, and an empty
 * ring half of its data area.
 */
static size_t shm_tx_find_room(shm_chan_t *chan)
{
    const shm_pool_t *pool = &shm_iface_of(chan)->pool;
    const shm_tx_t *tx = &chan->tx;

    shm_tx_refresh(chan);
    size_t used = tx->head.cells - tx->credit.cells;
    size_t cells = tx->cells / 2 - ucs_min(used, tx->cells / 2);
    size_t blocks = shm_tx_may_use_pool(chan) ? shm_pool_available(pool, &tx->holding) : 0;
    size_t bytes = used == 0 ? tx->data_size / 2 : 0;

    if (blocks > 0 && blocks >= ucs_min(pool->share, SHM_MIN_ROOM_BLOCKS)) {
        bytes = blocks * SHM_MAX_PIECE;
    }
    return ucs_min(bytes, cells * (cells > SHM_PIECES ? SHM_MAX_PIECE : SHM_MIN_PIECE));
}

size_t shm_tx_room(uct_chan_t *base, uct_task_t *waiter)
{
    shm_chan_t *chan = shm_chan(base);
    size_t room = chan->tx.open && ucs_list_is_empty(&base->queue) ? shm_tx_find_room(chan) : 0;

    if (room == 0) {
        chan->tx.waiter = waiter;
        shm_tx_block(chan);
    }
    return room;
}

/* Schedules the waiter if there is room. Returns false if it has to go on waiting. */
static bool shm_tx_serve_waiter(shm_chan_t *chan)
{
    if (chan->tx.waiter != NULL && chan->super.status == UCS_OK) {
        if (shm_tx_find_room(chan) == 0) {
            return false;
        }
        uct_task_schedule(chan->super.iface->worker, chan->tx.waiter);
    }
    chan->tx.waiter = NULL;
    return true;
}

unsigned shm_tx_progress(shm_chan_t *chan)
{
    uct_chan_t *base = &chan->super;
    uint32_t start = chan->tx.head.cells;

    /* At most one ring's worth: completions may keep posting, and must not starve receiving. */
    while (base->status == UCS_OK && !ucs_list_is_empty(&base->queue)) {
        if (chan->tx.head.cells - start >= chan->tx.cells ||
            !shm_tx_write(chan, uct_chan_first(base))) {
            return chan->tx.head.cells - start;
        }
        uct_chan_sent(base);
    }
    if (shm_tx_serve_waiter(chan)) {
        ucs_list_unlink(&chan->tx.blocked);
    }
    return chan->tx.head.cells - start;
}

bool shm_tx_awaits_credit(shm_chan_t *chan)
{
    shm_tx_refresh(chan);
    return chan->super.status == UCS_OK && chan->tx.credit.cells != chan->tx.head.cells;
}
