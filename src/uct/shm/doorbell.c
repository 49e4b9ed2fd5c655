/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Which rings a poll reads. Polling one ring is cheaper than the doorbell, which costs the sender
 * an atomic operation and the message a cache miss, but polling many idle rings is not. So only a
 * few rings stay active, and any number that are busy.
 *
 *   active        every poll reads it
 *   deactivating  the same, but its sender has been asked to ring the doorbell after every cell
 *   inactive      it is read only when its bit in the doorbell is set
 *
 * A ring moves one state down when it has been idle for a tick, or for a sweep (a number of polls
 * in which other rings had cells). The middle state exists because a sender executes no fence: it
 * gives a cell that was written before the sender saw the request time to become visible. A cell
 * that takes longer still is found by the next tick.
 */
#include <uct/shm/shm.h>

#include <assert.h>

enum {
    DOORBELL_MIN_ACTIVE = 8, /* sweeps deactivate rings only while there are more than this */
    DOORBELL_BUSY_GAP = 4    /* a ring with cells twice within this many busy polls is activated */
};

static shm_chan_t *doorbell_chan_of(ucs_list_t *active_link)
{
    return ucs_container_of(active_link, shm_chan_t, rx.link);
}

static void doorbell_deactivate(shm_chan_t *chan)
{
    if (chan->rx.state != SHM_RX_INACTIVE) {
        assert(shm_iface_of(chan)->active_count > 0);
        ucs_list_unlink(&chan->rx.link);
        shm_iface_of(chan)->active_count--;
        chan->rx.state = SHM_RX_INACTIVE;
    }
}

void shm_doorbell_activate(shm_chan_t *chan)
{
    shm_iface_t *iface = shm_iface_of(chan);
    shm_rx_t *rx = &chan->rx;

    if (rx->ring == NULL || rx->state == SHM_RX_ACTIVE) {
        return;
    }
    if (rx->state == SHM_RX_INACTIVE) {
        ucs_list_append(&iface->active, &rx->link);
        iface->active_count++;
    }
    rx->state = SHM_RX_ACTIVE;
    atomic_store_explicit(&rx->ring->doorbell_request, 0, memory_order_relaxed);
}

void shm_doorbell_attach(shm_chan_t *chan)
{
    shm_iface_t *iface = shm_iface_of(chan);

    chan->rx.bit = (uint8_t)(iface->rings_received++ % SHM_DOORBELL_EVENT);
    ucs_list_append(&iface->rings_by_bit[chan->rx.bit], &chan->rx.doorbell_link);
    shm_doorbell_activate(chan);
}

void shm_doorbell_detach(shm_chan_t *chan)
{
    doorbell_deactivate(chan);
    ucs_list_unlink(&chan->rx.doorbell_link);
}

static unsigned doorbell_read_inactive(shm_chan_t *chan)
{
    const shm_iface_t *iface = shm_iface_of(chan);
    shm_rx_t *rx = &chan->rx;
    unsigned count = shm_rx_read(chan, SHM_POLL_BATCH);

    if (count == SHM_POLL_BATCH || iface->busy_polls - rx->doorbell_at <= DOORBELL_BUSY_GAP ||
        iface->active_count < DOORBELL_MIN_ACTIVE) {
        shm_doorbell_activate(chan);
    }
    rx->doorbell_at = iface->busy_polls;
    return count;
}

unsigned shm_doorbell_poll(shm_iface_t *iface)
{
    /* Pairs with the setting of a bit in shm_tx_notify(). */
    uint64_t bits = atomic_exchange(&iface->inbox->doorbell, 0);
    unsigned count = 0;

    if (bits & UCS_BIT(SHM_DOORBELL_EVENT)) {
        shm_handle_events(iface);
        count++;
    }
    for (; bits != 0; bits &= bits - 1) {
        ucs_list_for_each (link, &iface->rings_by_bit[__builtin_ctzll(bits)]) {
            shm_chan_t *chan = ucs_container_of(link, shm_chan_t, rx.doorbell_link);
            if (chan->rx.state != SHM_RX_INACTIVE) {
                shm_doorbell_activate(chan);
            } else if (shm_rx_has_work(chan)) {
                count += doorbell_read_inactive(chan);
            }
        }
    }
    return count;
}

/* Moves a ring one state down unless it has had a cell since `*last_tail` was noted. */
static void doorbell_age(shm_chan_t *chan, uint32_t *last_tail)
{
    shm_rx_t *rx = &chan->rx;

    assert(rx->state != SHM_RX_INACTIVE);
    if (rx->tail.cells != *last_tail) {
        *last_tail = rx->tail.cells;
    } else if (rx->state == SHM_RX_ACTIVE) {
        rx->state = SHM_RX_DEACTIVATING;
        rx->expected = 0;
        atomic_store_explicit(&rx->ring->doorbell_request, SHM_DOORBELL_REQUESTED | rx->bit,
                              memory_order_relaxed);
        /* Pairs with the fence in shm_tx_notify(). */
        atomic_thread_fence(memory_order_seq_cst);
    } else if (!shm_rx_has_work(chan)) {
        doorbell_deactivate(chan);
    }
}

void shm_doorbell_sweep(shm_iface_t *iface)
{
    assert((iface->active_count == 0) == ucs_list_is_empty(&iface->active));
    if (iface->active_count > DOORBELL_MIN_ACTIVE) {
        ucs_list_for_each_safe (link, &iface->active) {
            doorbell_age(doorbell_chan_of(link), &doorbell_chan_of(link)->rx.tail_at_sweep);
        }
    }
}

void shm_doorbell_tick(shm_chan_t *chan)
{
    if (chan->rx.state != SHM_RX_INACTIVE) {
        doorbell_age(chan, &chan->rx.tail_at_tick);
    } else if (shm_rx_has_work(chan)) {
        shm_doorbell_activate(chan);
    }
}
