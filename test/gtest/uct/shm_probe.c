/* SPDX-License-Identifier: BSD-3-Clause */

#include "shm_probe.h"

#include <uct/shm/shm.h>

#include <sys/stat.h>

void shm_probe_forge(uct_chan_t *chan, shm_forgery_t forgery)
{
    shm_tx_t *tx = &shm_chan(chan)->tx;
    shm_cell_t *cell = &tx->ring->cells[(tx->head.cells - 1) & (tx->cells - 1)];

    switch (forgery) {
    case SHM_FORGE_ID:
        cell->id = UCT_CHAN_ID_COUNT;
        break;
    case SHM_FORGE_INLINE_LENGTH:
        cell->flags = 0;
        cell->inline_length = SHM_CELL_BYTES + 1;
        break;
    case SHM_FORGE_HEADER_LENGTH:
        cell->header_length = UCT_CHAN_MAX_HEADER + 1;
        break;
    case SHM_FORGE_DATA_OFFSET:
        cell->flags = SHM_CELL_FIRST;
        cell->piece.offset = tx->data_size - 1;
        break;
    case SHM_FORGE_POOL_OFFSET:
        cell->flags |= SHM_CELL_IN_POOL;
        cell->piece.offset = UINT32_MAX - 1;
        break;
    case SHM_FORGE_EARLY_OFFSET:
        cell->flags |= SHM_CELL_EARLY;
        cell->piece.offset = SHM_MAX_EARLY - 1;
        break;
    case SHM_FORGE_TOTAL:
        cell->piece.total = 1;
        break;
    case SHM_FORGE_STRAY_PIECE:
        cell->flags ^= SHM_CELL_FIRST | SHM_CELL_MORE;
        break;
    default:
        cell->piece.total++;
    }
}

void shm_probe_forge_credit(uct_chan_t *chan, uint32_t extra_cells, uint32_t extra_data)
{
    shm_rx_t *rx = &shm_chan(chan)->rx;

    rx->ring->credit =
        shm_cursor_pack((shm_cursor_t){rx->tail.cells + extra_cells, rx->tail.data + extra_data});
}

bool shm_probe_is_inactive(uct_chan_t *chan)
{
    return shm_chan(chan)->rx.state == SHM_RX_INACTIVE;
}

size_t shm_probe_bytes_held(uct_chan_t *chan)
{
    return (size_t)shm_chan(chan)->tx.holding.blocks.count * SHM_BLOCK;
}

unsigned shm_probe_last_block(uct_chan_t *chan)
{
    return shm_chan(chan)->tx.holding.blocks.last;
}

size_t shm_probe_segment_memory(uct_base_iface_t *iface)
{
    struct stat status = {0};

    fstat(ucs_derived_of(iface, shm_iface_t)->segment_fd, &status);
    return (size_t)status.st_blocks * 512;
}

unsigned shm_probe_slots_taken(uct_base_iface_t *iface)
{
    shm_inbox_t *inbox = ucs_derived_of(iface, shm_iface_t)->inbox;
    unsigned count = 0;

    for (size_t i = 0; i < ucs_static_array_size(inbox->taken); i++) {
        count += (unsigned)__builtin_popcountll(inbox->taken[i]);
    }
    return count;
}

int shm_probe_segment_fd(uct_base_iface_t *iface)
{
    return ucs_derived_of(iface, shm_iface_t)->segment_fd;
}

socklen_t shm_probe_socket_name(const void *address, int type, struct sockaddr_un *name)
{
    shm_name_t made = shm_socket_name(((const shm_address_t *)address)->id, type);

    *name = made.local;
    return made.length;
}

static void probe_publish_address(uct_base_iface_t *iface)
{
    shm_iface_t *shm = ucs_derived_of(iface, shm_iface_t);
    shm->inbox->label.owner = *shm_iface_address(shm);
}

void shm_probe_leave_pid_namespace(uct_base_iface_t *iface)
{
    ((shm_address_t *)iface->address)->segment.pid_namespace = iface->id;
    probe_publish_address(iface);
}

void shm_probe_leave_net_namespace(uct_base_iface_t *iface)
{
    ((shm_address_t *)iface->address)->net_namespace = iface->id;
    probe_publish_address(iface);
}

void shm_probe_forge_arrival(uct_base_iface_t *iface, uint32_t slot)
{
    shm_inbox_t *inbox = ucs_derived_of(iface, shm_iface_t)->inbox;

    inbox->arrivals = slot + 1;
    inbox->doorbell |= UCS_BIT(SHM_DOORBELL_EVENT);
}

size_t shm_probe_incoming_count(uct_base_iface_t *iface)
{
    size_t count = 0;

    ucs_list_for_each (link, &ucs_derived_of(iface, shm_iface_t)->arrived) {
        count++;
    }
    return count;
}

void shm_probe_spoil_secret(void *address)
{
    ((shm_address_t *)address)->secret++;
}

void shm_probe_late_doorbell(uct_chan_t *chan)
{
    shm_tx_t *tx = &shm_chan(chan)->tx;

    shm_chan(chan)->remote.inbox->doorbell |= UINT64_C(1)
                                              << tx->ring->doorbell_request % SHM_DOORBELL_BITS;
}

void shm_probe_disarm(uct_base_iface_t *iface)
{
    ucs_derived_of(iface, shm_iface_t)->inbox->armed = 0;
}

ucs_status_t shm_probe_send_without_doorbell(uct_chan_t *chan)
{
    shm_ring_t *ring = shm_chan(chan)->tx.ring;
    uint32_t request = atomic_exchange(&ring->doorbell_request, 0);
    ucs_status_t status = uct_chan_send_short(chan, 0, 0, NULL, 0);

    ring->doorbell_request = request;
    return status;
}

void shm_probe_overstate_segment(uct_base_iface_t *iface)
{
    ucs_derived_of(iface, shm_iface_t)->inbox->label.sizes.pool_size *= 2;
}

static void probe_set_mapping(shm_chan_t *chan, shm_ring_t *ring, shm_inbox_t *inbox)
{
    shm_rx_t *rx = &chan->rx;

    rx->ring = ring;
    rx->next = &ring->cells[rx->tail.cells & (rx->cells - 1)];
    rx->data = UCS_PTR_BYTE_OFFSET(ring, shm_ring_data_offset(&shm_iface_of(chan)->sizes));
    rx->pool = UCS_PTR_BYTE_OFFSET(inbox, SHM_POOL_OFFSET);
    chan->remote.inbox = inbox;
}

shm_probe_alias_t shm_probe_use_senders_mapping(uct_chan_t *receiver, uct_chan_t *sender)
{
    shm_chan_t *chan = shm_chan(receiver);
    shm_probe_alias_t alias = {receiver, chan->rx.ring, chan->remote.inbox};

    probe_set_mapping(chan, shm_chan(sender)->tx.ring, shm_iface_of(shm_chan(sender))->inbox);
    return alias;
}

void shm_probe_restore_mapping(const shm_probe_alias_t *alias)
{
    probe_set_mapping(shm_chan(alias->receiver), alias->ring, alias->inbox);
}

unsigned shm_probe_poll(uct_base_iface_t *iface)
{
    uct_poller_t *poller = &ucs_derived_of(iface, shm_iface_t)->poller;
    return poller->poll(poller);
}

void shm_probe_tick(uct_base_iface_t *iface)
{
    uct_poller_t *poller = &ucs_derived_of(iface, shm_iface_t)->poller;
    poller->tick(poller);
}

bool shm_probe_has_pool_room(uct_chan_t *chan)
{
    shm_tx_refresh(shm_chan(chan));
    return shm_pool_available(&shm_iface_of(shm_chan(chan))->pool, &shm_chan(chan)->tx.holding) > 0;
}

size_t shm_probe_data_area_used(uct_chan_t *chan)
{
    return shm_chan(chan)->tx.head.data;
}
