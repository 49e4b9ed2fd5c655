/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What is left of a channel that this side has closed. Until the peer has closed too, or has died,
 * it may still write to its slot in this segment, and read the blocks that it was sent. A peer that
 * never makes progress again keeps only a slot with one page, which is not mapped here.
 */
#include <uct/shm/shm.h>

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define CLOSING_NO_SLOT UINT32_MAX

/* Each is looked at after this long, and then after twice as long as before. */
static const uint64_t closing_first_wait_ns = UCS_NS_PER_MS / 2;
static const uint64_t closing_longest_wait_ns = UINT64_C(4000) * UCS_NS_PER_MS;

typedef struct {
    ucs_list_t link;
    shm_address_t peer;
    uint64_t due_at;
    uint64_t wait_ns;
    uint32_t slot;
    uint32_t cells_sent;
    shm_remote_t remote; /* its ring is NULL once it has been unmapped */
    shm_holding_t holding;
} shm_closing_t;

static void closing_leave(shm_closing_t *closing)
{
    if (closing->remote.ring != NULL) {
        atomic_fetch_or(&closing->remote.ring->state, SHM_RING_WRITER_LEFT);
        shm_remote_unmap(&closing->remote);
    }
}

static bool closing_blocks_are_read(const shm_closing_t *closing)
{
    return closing->holding.blocks.count == 0 ||
           shm_ring_is(closing->remote.ring, SHM_RING_READER_CLOSED) ||
           (uint32_t)atomic_load(&closing->remote.ring->credit) == closing->cells_sent;
}

static bool closing_writer_has_left(const shm_iface_t *iface, uint32_t slot)
{
    off_t offset = (off_t)(shm_slot_offset(&iface->sizes, slot) + offsetof(shm_ring_t, state));
    uint32_t state;

    return pread(iface->segment_fd, &state, sizeof(state), offset) == sizeof(state) &&
           (state & SHM_RING_WRITER_LEFT);
}

/* Releases what the peer can no longer touch, and returns whether that is all. */
static bool closing_release(shm_iface_t *iface, shm_closing_t *closing, bool peer_gone)
{
    if (peer_gone || closing_blocks_are_read(closing)) {
        /* A message whose packing failed has marked a block with a cell that was never sent. */
        shm_pool_give_back(&iface->pool, &closing->holding, closing->cells_sent + 1);
        closing_leave(closing);
    }
    if (closing->slot != CLOSING_NO_SLOT &&
        (peer_gone || closing_writer_has_left(iface, closing->slot))) {
        shm_slot_free(iface, closing->slot);
        closing->slot = CLOSING_NO_SLOT;
    }
    return closing->remote.ring == NULL && closing->slot == CLOSING_NO_SLOT;
}

static void closing_start(shm_iface_t *iface, shm_closing_t *closing, const shm_slot_t *slot)
{
    size_t page = ucs_machine_page_size();
    size_t size = shm_slot_size(&iface->sizes);

    if (closing->remote.ring != NULL) {
        atomic_fetch_or(&closing->remote.ring->state, SHM_RING_WRITER_CLOSED);
    }
    closing->slot = slot->ring != NULL ? slot->index : CLOSING_NO_SLOT;
    if (slot->ring != NULL) {
        atomic_fetch_or(&slot->ring->state, SHM_RING_READER_CLOSED);
        munmap(slot->ring, size);
        shm_slot_erase(iface, slot->index, page, size - page);
    }
    /* A peer that cannot be told finds out with its next probe. */
    if (closing->remote.inbox != NULL) {
        atomic_store(&closing->remote.inbox->closings, 1);
        shm_ring_doorbell(iface, &closing->peer, &closing->remote, UCS_BIT(SHM_DOORBELL_EVENT));
    }
    if (closing_release(iface, closing, false)) {
        return;
    }

    /* With no memory, the slot and the blocks are never reused. */
    shm_closing_t *kept = malloc(sizeof(*kept));
    if (kept == NULL) {
        closing_leave(closing);
        return;
    }
    *kept = *closing;
    kept->wait_ns = closing_first_wait_ns;
    ucs_list_append(&iface->closing, &kept->link);
}

void shm_closing_begin(const shm_chan_t *chan)
{
    shm_closing_t closing = {.peer = chan->peer,
                             .remote = chan->remote,
                             .holding = chan->tx.holding,
                             .cells_sent = chan->tx.head.cells};

    closing_start(shm_iface_of(chan), &closing, &(shm_slot_t){chan->rx.ring, chan->rx.slot});
}

void shm_closing_refuse(shm_iface_t *iface, const shm_slot_t *slot, const shm_address_t *peer)
{
    closing_start(iface, &(shm_closing_t){.peer = *peer}, slot);
}

static void closing_free(shm_closing_t *closing)
{
    closing_leave(closing);
    ucs_list_remove(&closing->link);
    free(closing);
}

void shm_closing_tick(shm_iface_t *iface, uint64_t now)
{
    ucs_list_for_each_safe (link, &iface->closing) {
        shm_closing_t *closing = ucs_container_of(link, shm_closing_t, link);
        if (now < closing->due_at) {
            continue;
        }
        closing->wait_ns = ucs_min(2 * closing->wait_ns, closing_longest_wait_ns);
        closing->due_at = now + closing->wait_ns;
        if (closing_release(iface, closing, shm_peer_is_gone(iface, &closing->peer))) {
            closing_free(closing);
        }
    }
}

void shm_closing_cleanup(shm_iface_t *iface)
{
    ucs_list_for_each_safe (link, &iface->closing) {
        closing_free(ucs_container_of(link, shm_closing_t, link));
    }
}
