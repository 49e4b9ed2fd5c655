/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The receiver's side of a ring.
 *
 * The sender can write to the ring at any moment, so each field is read once, and checked before
 * it is used.
 */
#include <uct/shm/shm.h>

#include <ucs/sys/copy.h>

#include <assert.h>

#define SHM_READ_ONCE(field) __atomic_load_n(&(field), __ATOMIC_RELAXED)

enum {
    SHM_PREFETCH = UCS_KIB,
    SHM_MAX_EXPECTED = 256 /* polling more lines would take them from a sender that is writing */
};

void shm_rx_attach(shm_chan_t *chan, const shm_slot_t *slot, uint32_t serial)
{
    const shm_sizes_t *sizes = &shm_iface_of(chan)->sizes;
    shm_rx_t *rx = &chan->rx;

    rx->ring = slot->ring;
    rx->slot = slot->index;
    rx->serial = serial;
    rx->cells = sizes->cells;
    rx->next = rx->ring->cells;
    rx->data = UCS_PTR_BYTE_OFFSET(rx->ring, shm_ring_data_offset(sizes));
    rx->data_size = sizes->data_size;
    chan->super.remote_words = rx->ring->words;
    shm_rx_share_pool(chan);
    shm_doorbell_attach(chan);
}

void shm_rx_share_pool(shm_chan_t *chan)
{
    shm_rx_t *rx = &chan->rx;

    if (rx->ring != NULL && chan->remote.inbox != NULL) {
        rx->pool = UCS_PTR_BYTE_OFFSET(chan->remote.inbox, SHM_POOL_OFFSET);
        rx->pool_size = chan->remote.sizes.pool_size;
        atomic_fetch_or(&rx->ring->state, SHM_RING_POOL_MAPPED);
    }
}

/* Gives the pages of the early area back to the kernel once they have been read. */
void shm_rx_tick(shm_chan_t *chan)
{
    const shm_iface_t *iface = shm_iface_of(chan);
    shm_rx_t *rx = &chan->rx;

    if (rx->early_read != 0) {
        shm_slot_erase(iface, rx->slot, shm_ring_early_offset(&iface->sizes),
                       rx->early_read - rx->early_read % ucs_machine_page_size());
        rx->early_read = 0;
    }
}

static inline void shm_rx_give_credit(shm_chan_t *chan)
{
    shm_rx_t *rx = &chan->rx;

    /* Release; pairs with shm_tx_refresh(). */
    atomic_store_explicit(&rx->ring->credit, shm_cursor_pack(rx->tail), memory_order_release);
    if (ucs_unlikely(chan->tx.peer_sleeps)) {
        /* Pairs with the fence in shm_iface_arm(). */
        atomic_thread_fence(memory_order_seq_cst);
        if (atomic_load(&rx->ring->credit_wanted) && atomic_exchange(&rx->ring->credit_wanted, 0)) {
            shm_wake(shm_iface_of(chan), &chan->peer, &chan->remote);
        }
    }
}

/* Where a piece of `size` bytes is, or NULL if it lies outside. Moves the tail past it. */
static const char *shm_rx_locate(shm_chan_t *chan, uint8_t flags, uint32_t offset, size_t size)
{
    shm_rx_t *rx = &chan->rx;

    if (flags & SHM_CELL_IN_POOL) {
        return rx->pool != NULL && ucs_range_fits(offset, size, rx->pool_size) ? rx->pool + offset
                                                                               : NULL;
    }
    if (ucs_unlikely(flags & SHM_CELL_EARLY)) {
        const shm_sizes_t *sizes = &shm_iface_of(chan)->sizes;
        if (!ucs_range_fits(offset, size, sizes->early_size)) {
            return NULL;
        }
        rx->early_read = offset + (uint32_t)size;
        return UCS_PTR_BYTE_OFFSET(rx->ring, shm_ring_early_offset(sizes) + offset);
    }

    rx->expected = size <= SHM_MAX_EXPECTED ? (uint32_t)size : 0;
    rx->tail.data = offset + (uint32_t)ucs_align_up(size, UCS_CACHE_LINE);
    offset &= rx->data_size - 1;
    return ucs_range_fits(offset, size, rx->data_size) ? rx->data + offset : NULL;
}

static UCS_F_NOINLINE bool shm_rx_read_piece(shm_chan_t *chan, const shm_cell_t *cell,
                                             uint8_t flags, uct_arrival_t *arrival)
{
    uct_chan_t *base = &chan->super;
    size_t header_space = shm_header_space(arrival->header_length);
    size_t length = SHM_READ_ONCE(cell->piece.length);
    const char *piece =
        shm_rx_locate(chan, flags, SHM_READ_ONCE(cell->piece.offset), header_space + length);
    if (piece == NULL) {
        return false;
    }

    /* Fetch the payload while the consumer looks for a matching receive. */
    for (size_t offset = 0; offset < ucs_min(length, SHM_PREFETCH); offset += UCS_CACHE_LINE) {
        __builtin_prefetch(piece + offset);
    }
    if (flags & SHM_CELL_MORE) {
        if (length > base->sink.remaining) {
            return false;
        }
        uctx_chan_receive(base, piece, length);
        return true;
    }

    arrival->header = header_space != 0 ? piece : cell->piece.header;
    arrival->body = piece + header_space;
    arrival->available = length;
    arrival->length = SHM_READ_ONCE(cell->piece.total);
    if (base->sink.remaining != 0 || length > arrival->length ||
        arrival->header_length > UCT_CHAN_MAX_HEADER) {
        return false;
    }
    uct_chan_deliver(base, arrival);
    return true;
}

/* Returns false if the cell is malformed. */
static inline bool shm_rx_read_cell(shm_chan_t *chan, const shm_cell_t *cell)
{
    uint8_t flags = SHM_READ_ONCE(cell->flags);
    uct_arrival_t arrival;

    arrival.id = SHM_READ_ONCE(cell->id);
    arrival.header_length = SHM_READ_ONCE(cell->header_length);
    if (ucs_unlikely(arrival.id >= UCT_CHAN_ID_COUNT)) {
        return false;
    }
    if (flags != 0) {
        return shm_rx_read_piece(chan, cell, flags, &arrival);
    }

    arrival.header = cell->bytes;
    arrival.body = cell->bytes + arrival.header_length;
    arrival.available = arrival.length = SHM_READ_ONCE(cell->inline_length);
    if (ucs_unlikely(arrival.header_length + arrival.length > SHM_CELL_BYTES ||
                     chan->super.sink.remaining != 0)) {
        return false;
    }
    uct_chan_deliver(&chan->super, &arrival);
    return true;
}

/*
 * The first cell to arrive after a send suggests a ping-pong, so a reply is likely. The peer polls
 * the reply's cell; prefetching it for writing overlaps that miss with the application's work.
 */
static inline void shm_rx_prefetch_reply_cell(const shm_chan_t *chan)
{
    const shm_tx_t *tx = &chan->tx;

    if (tx->rx_cells_at_send == chan->rx.tail.cells && tx->open &&
        SHM_READ_ONCE(chan->rx.next->flags) == 0) {
        ucs_prefetch_for_write(&tx->ring->cells[tx->head.cells & (tx->cells - 1)]);
    }
}

unsigned shm_rx_read(shm_chan_t *chan, unsigned max_cells)
{
    shm_rx_t *rx = &chan->rx;
    unsigned count = 0;

    assert(rx->next == &rx->ring->cells[rx->tail.cells & (rx->cells - 1)]);
    shm_rx_prefetch_reply_cell(chan);
    while (count < max_cells && shm_rx_has_cell(rx) && uct_chan_can_deliver(&chan->super)) {
        if (ucs_unlikely(!shm_rx_read_cell(chan, rx->next))) {
            uctx_chan_fail(&chan->super, UCS_ERR_IO_ERROR, "its shared ring is corrupt");
        }
        rx->next = &rx->ring->cells[++rx->tail.cells & (rx->cells - 1)];
        count++;
    }
    if (count != 0) {
        shm_rx_give_credit(chan);
    }
    return count;
}
