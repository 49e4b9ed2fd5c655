/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Which rings a poll looks at. A look is cheap beside the doorbell, which costs the sender an
 * atomic and the message a cache miss, but most looks at many rings are in vain. So only a few
 * rings stay awake, and any number that are busy.
 *
 *   awake   every poll looks at it
 *   drowsy  the same, but its sender has been asked to ring the doorbell with every cell
 *   asleep  only the doorbell leads to it
 *
 * A ring moves one state down when it has been silent for a tick, or for a sweep's worth of polls
 * in which others had cells. The drowsy state is there because a sender makes no fence: it gives a
 * cell that was written before the request was seen the time to become visible. A cell that takes
 * longer still is found by the next tick.
 */
#include <uct/shm/shm.h>

enum {
    BELL_FEW_RINGS = 8,
    BELL_BUSY_GAP = 4 /* a ring with cells twice within this many harvests is busy */
};

static shm_chan_t *bell_chan_of(ucs_list_t *awake_link)
{
    return ucs_container_of(awake_link, shm_chan_t, rx.link);
}

static void bell_unlist(shm_chan_t *chan)
{
    if (chan->rx.state != SHM_RX_ASLEEP) {
        ucs_list_unlink(&chan->rx.link);
        shm_iface_of(chan)->awake_count--;
        chan->rx.state = SHM_RX_ASLEEP;
    }
}

void shm_bell_wake(shm_chan_t *chan)
{
    shm_iface_t *iface = shm_iface_of(chan);
    shm_rx_t *rx = &chan->rx;

    if (rx->ring == NULL || rx->state == SHM_RX_AWAKE) {
        return;
    }
    if (rx->state == SHM_RX_ASLEEP) {
        ucs_list_append(&iface->awake, &rx->link);
        iface->awake_count++;
    }
    rx->state = SHM_RX_AWAKE;
    atomic_store_explicit(&rx->ring->bell, 0, memory_order_relaxed);
}

void shm_bell_attach(shm_chan_t *chan)
{
    shm_iface_t *iface = shm_iface_of(chan);

    chan->rx.bit = (uint8_t)(iface->rings_received++ % SHM_BELL_BITS);
    ucs_list_append(&iface->bells[chan->rx.bit], &chan->rx.bell_link);
    shm_bell_wake(chan);
}

void shm_bell_detach(shm_chan_t *chan)
{
    bell_unlist(chan);
    ucs_list_unlink(&chan->rx.bell_link);
}

static unsigned bell_read_sleeper(shm_chan_t *chan)
{
    const shm_iface_t *iface = shm_iface_of(chan);
    shm_rx_t *rx = &chan->rx;
    unsigned count = shm_rx_read(chan, SHM_POLL_BATCH);

    if (count == SHM_POLL_BATCH || iface->harvests - rx->rang_at <= BELL_BUSY_GAP ||
        iface->awake_count < BELL_FEW_RINGS) {
        shm_bell_wake(chan);
    }
    rx->rang_at = iface->harvests;
    return count;
}

unsigned shm_bell_answer(shm_iface_t *iface)
{
    /* Pairs with the setting of a bit in shm_tx_notify(). */
    uint64_t bits = atomic_exchange(&iface->inbox->doorbell, 0);
    unsigned count = 0;

    for (; bits != 0; bits &= bits - 1) {
        ucs_list_for_each (link, &iface->bells[__builtin_ctzll(bits)]) {
            shm_chan_t *chan = ucs_container_of(link, shm_chan_t, rx.bell_link);
            if (chan->rx.state != SHM_RX_ASLEEP) {
                shm_bell_wake(chan);
            } else if (shm_rx_has_work(chan)) {
                count += bell_read_sleeper(chan);
            }
        }
    }
    return count;
}

/* Moves a ring one state down unless it has had a cell since `*last_tail` was noted. */
static void bell_review(shm_chan_t *chan, uint32_t *last_tail)
{
    shm_rx_t *rx = &chan->rx;

    if (rx->tail.cells != *last_tail) {
        *last_tail = rx->tail.cells;
    } else if (rx->state == SHM_RX_AWAKE) {
        rx->state = SHM_RX_DROWSY;
        atomic_store_explicit(&rx->ring->bell, SHM_BELL_WANTED | rx->bit, memory_order_relaxed);
        /* Pairs with the fence in shm_tx_notify(). */
        atomic_thread_fence(memory_order_seq_cst);
    } else if (!shm_rx_has_work(chan)) {
        bell_unlist(chan);
    }
}

void shm_bell_sweep(shm_iface_t *iface)
{
    if (iface->awake_count > BELL_FEW_RINGS) {
        ucs_list_for_each_safe (link, &iface->awake) {
            bell_review(bell_chan_of(link), &bell_chan_of(link)->rx.tail_at_sweep);
        }
    }
}

void shm_bell_tick(shm_chan_t *chan)
{
    if (chan->rx.state != SHM_RX_ASLEEP) {
        bell_review(chan, &chan->rx.tail_at_tick);
    } else if (shm_rx_has_work(chan)) {
        shm_bell_wake(chan);
    }
}
