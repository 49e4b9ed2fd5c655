/* SPDX-License-Identifier: BSD-3-Clause */

/* The target: carrying out the accesses that arrive as messages. */
#include <ucp/rma/answer.h>

#include <ucp/proto/land.h>
#include <ucp/rma/device.h>
#include <ucp/rma/keyed.h>
#include <ucp/rma/rma.h>
#include <ucp/rma/wire.h>

void ucp_rma_note_outcome(ucp_peer_t *peer, const ucp_span_t *span, ucs_status_t status)
{
    if (ucs_unlikely(status != UCS_OK) && peer->rma.refusal.status == UCS_OK) {
        peer->rma.refusal = (ucp_rma_refusal_t){span->address, span->length, status};
    }
}

static void target_release_landing(ucp_peer_t *peer)
{
    if (peer->rma.landing_region != NULL) {
        ucp_region_release(peer->rma.landing_region);
        peer->rma.landing_region = NULL;
    }
}

void ucp_rma_target_cleanup(ucp_peer_t *peer)
{
    target_release_landing(peer);
    ucp_device_land_cleanup(peer);
    ucp_answers_drop(peer);
}

static void target_put_landed(ucp_peer_t *peer, bool intact)
{
    ucp_rma_note_outcome(peer, &peer->rma.landing, intact ? UCS_OK : UCS_ERR_INVALID_ADDR);
    target_release_landing(peer);
}

static void target_put_bytes(ucp_peer_t *peer, const ucp_span_t *span, const void *bytes)
{
    ucp_rma_note_outcome(peer, span, ucp_region_copy(peer->worker->context, span, (void *)bytes));
}

static void target_put_staged(ucp_peer_t *peer, ucp_desc_t *desc)
{
    target_put_bytes(peer, &peer->rma.landing, ucp_desc_body(desc));
    ucp_desc_free(desc);
}

/* The lock covers the first piece, and the guard is read before an unmap can come. */
static void target_land_put(ucp_peer_t *peer, const uct_arrival_t *arrival, const ucp_span_t *span)
{
    ucp_region_t *region;

    ucs_status_t status = ucp_region_lock(peer->worker->context, span, &region);
    if (status != UCS_OK) {
        ucp_rma_note_outcome(peer, span, status);
        return;
    }

    peer->rma.landing = *span;
    if (ucp_region_is_on_device(region)) {
        ucp_place_t place = ucp_region_place(region);
        ucp_region_unlock(region);
        ucp_device_land(peer, arrival, place);
        return;
    }
    if (region->local != NULL) {
        peer->rma.landing_region = ucp_region_hold(region);
        ucp_land_in_memory(peer, arrival, ucp_region_at(region, span->address), &region->sink_guard,
                           target_put_landed);
    } else {
        ucp_land_in_desc(peer, arrival, 0, target_put_staged);
    }
    ucp_region_unlock(region);
}

void ucp_rma_on_put(void *owner, const uct_arrival_t *arrival)
{
    ucp_rma_put_t put;

    if (!ucp_peer_read_header(owner, arrival, &put, sizeof(put))) {
        return;
    }

    ucp_span_t span = {put.token, put.address, arrival->length, UCP_RMA_WRITE};
    if (arrival->available == arrival->length) {
        target_put_bytes(owner, &span, arrival->body);
    } else {
        target_land_put(owner, arrival, &span);
    }
}

void ucp_rma_on_get(void *owner, const uct_arrival_t *arrival)
{
    ucp_rma_get_t get;

    if (ucp_peer_read_header(owner, arrival, &get, sizeof(get))) {
        ucp_span_t span = {get.place.token, get.place.address, get.length, UCP_RMA_READ};
        ucp_answer_with_data(owner, get.id, &span);
    }
}

void ucp_rma_on_atomic(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    ucp_rma_atomic_t atomic;

    if (!ucp_peer_read_header(peer, arrival, &atomic, sizeof(atomic))) {
        return;
    }
    if (atomic.op >= UCS_ATOMIC_LAST || (atomic.size != 4 && atomic.size != 8) ||
        (atomic.place.address & (atomic.size - 1U))) {
        ucp_peer_reject(peer, "a malformed atomic");
        return;
    }

    ucp_span_t span = {atomic.place.token, atomic.place.address, atomic.size,
                       UCP_RMA_WRITE | (atomic.id != 0 ? UCP_RMA_READ : 0)};
    uint64_t value = atomic.value;
    ucs_status_t status = ucp_keyed_own_atomic(peer->worker, &span, (ucs_atomic_op_t)atomic.op,
                                               atomic.compare, &value);
    if (atomic.id != 0) {
        ucp_answer(peer, atomic.id, status, value);
    } else {
        ucp_rma_note_outcome(peer, &span, status);
    }
}

void ucp_rma_on_flush(void *owner, const uct_arrival_t *arrival)
{
    uint64_t id;

    if (!ucp_peer_read_header(owner, arrival, &id, sizeof(id))) {
        return;
    }
    if (id != 0) {
        ucp_answer(owner, id, UCS_OK, 0);
    } else {
        ucp_answers_fence(owner);
    }
}
