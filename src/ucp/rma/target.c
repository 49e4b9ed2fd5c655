/* SPDX-License-Identifier: BSD-3-Clause */

/* The target: carrying out the accesses that arrive as messages. */
#include <ucp/rma/rma.h>

#include <ucp/core/body.h>
#include <ucp/proto/zcopy.h>
#include <ucp/wireup/wireup.h>

/* For an access that has no reply. Does nothing with UCS_OK. */
static void target_note_outcome(ucp_peer_t *peer, const ucp_span_t *span, ucs_status_t status)
{
    ucp_rma_refusal_t *refusal = &ucp_rma_peer(peer)->refusal;

    if (ucs_unlikely(status != UCS_OK) && refusal->status == UCS_OK) {
        *refusal = (ucp_rma_refusal_t){span->address, span->length, status};
    }
}

/* ---- Put and get ---- */

static void target_release_put(ucp_peer_t *peer)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(peer);

    if (rma->put_region != NULL) {
        ucp_region_release(rma->put_region);
    }
    ucp_bounce_put(&peer->worker->stager, rma->put_bounce);
    rma->put_region = NULL;
    rma->put_bounce = NULL;
}

void ucp_rma_target_cleanup(ucp_peer_t *peer)
{
    target_release_put(peer);
    ucp_answers_drop(peer);
}

static void target_end_put(ucp_peer_t *peer, ucs_status_t status)
{
    target_note_outcome(peer, &ucp_rma_peer(peer)->put, status);
    ucp_body_discard(peer);
    target_release_put(peer);
}

static void target_put_in_place(ucp_peer_t *peer)
{
    const uct_sink_guard_t *guard = &ucp_rma_peer(peer)->put_region->sink_guard;

    target_end_put(peer, __atomic_load_n(&guard->revoked, __ATOMIC_RELAXED) ? UCS_ERR_INVALID_ADDR
                                                                            : UCS_OK);
}

/* A chunk has arrived in the bounce buffer. */
static void target_put_chunk(ucp_peer_t *peer)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(peer);
    ucp_span_t chunk = rma->put;

    chunk.length = ucs_min(chunk.length, rma->put_chunk);
    ucs_status_t status = ucp_region_copy(peer->worker->context, &chunk, rma->put_bounce->bytes);
    if (status != UCS_OK || chunk.length == rma->put.length) {
        target_end_put(peer, status);
        return;
    }
    rma->put.address += chunk.length;
    rma->put.length -= chunk.length;
    ucp_body_set_room(peer, rma->put_bounce->bytes, rma->put_chunk);
}

/* A region that loads and stores do not reach gets the body chunk by chunk. */
static void target_receive_put(ucp_peer_t *peer, const uct_arrival_t *arrival, ucp_span_t span)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(peer);
    ucp_region_t *region;
    ucs_status_t status = ucp_region_lock(peer->worker->context, &span, &region);

    rma->put = span;
    if (status != UCS_OK) {
        target_end_put(peer, status);
        return;
    }
    rma->put_region = ucp_region_hold(region);
    ucp_region_unlock(region);

    if (region->local != NULL) {
        uct_sink_t sink = {.dest = ucp_region_at(region, span.address),
                           .room = span.length,
                           .guard = &region->sink_guard};
        ucp_body_to_sink(peer, arrival, sink, target_put_in_place);
    } else if ((status = ucp_span_bounce(peer->worker, ucp_region_place(region), &span,
                                         &rma->put_bounce)) == UCS_OK) {
        uct_sink_t sink = {.dest = rma->put_bounce->bytes, .room = rma->put_chunk = span.length};
        ucp_body_to_sink(peer, arrival, sink, target_put_chunk);
    } else {
        target_end_put(peer, status);
    }
}

void ucp_rma_on_put(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    ucp_rma_put_t put;

    if (!ucp_peer_read_header(peer, arrival, &put, sizeof(put))) {
        return;
    }

    ucp_span_t span = {put.token, put.address, arrival->length, UCP_RMA_WRITE};
    if (arrival->available == arrival->length) {
        target_note_outcome(peer, &span,
                            ucp_region_copy(peer->worker->context, &span, (void *)arrival->body));
    } else {
        target_receive_put(peer, arrival, span);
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

/* ---- Atomics and flush ---- */

static void target_end_atomic(ucp_peer_t *peer, const ucp_span_t *span, uint64_t id,
                              ucs_status_t status, uint64_t value)
{
    if (id != 0) {
        ucp_answer(peer, id, status, value);
    } else {
        target_note_outcome(peer, span, status);
    }
}

/*
 * The state of a request, at this worker as its own peer, that applies an atomic by loopback. The
 * initiator's channel is paused meanwhile, which keeps the order of its accesses.
 */
typedef struct {
    ucp_peer_t *initiator; /* held */
    ucp_zcopy_t *zcopy;
    ucp_span_t span;
    uint64_t id;
    ucs_status_t status;
} target_loopback_t;

static void target_loopback_stop(ucp_request_t *request)
{
    target_loopback_t *loop = (target_loopback_t *)request->state;

    if (ucp_peer_status(loop->initiator) == UCS_OK) {
        target_end_atomic(loop->initiator, &loop->span, loop->id, loop->status,
                          loop->zcopy != NULL ? loop->zcopy->access.value : 0);
        uctx_chan_resume(loop->initiator->chan);
    }
    ucp_zcopy_free(&loop->zcopy);
    ucp_peer_release(loop->initiator);
}

static void target_loopback_done(ucp_request_t *request, ucs_status_t status)
{
    target_loopback_t *loop = (target_loopback_t *)request->state;

    /* A lane that is refused its loopback is refused to peers too, so the CPU has no rival. */
    if (status == UCS_ERR_UNSUPPORTED) {
        uct_access_t *access = &loop->zcopy->access;
        status = ucp_region_atomic(request->worker->context, &loop->span, access->op,
                                   access->compare, &access->value);
    }
    if (status != UCS_INPROGRESS) {
        loop->status = status;
        target_loopback_stop(request);
        ucp_request_finish(request, status);
    }
}

static void target_loop_back(ucp_peer_t *peer, const ucp_rma_atomic_t *atomic,
                             const ucp_span_t *span, unsigned tl, const void *key)
{
    ucp_worker_t *worker = peer->worker;
    ucp_request_t *request;
    ucp_peer_t *self;

    /* A lane that has opened and was refused later says so again, which leads to the CPU. */
    if (worker->destroying ||
        ucp_peer_get(worker, worker->address, worker->address_length, &self) != UCS_OK ||
        (ucp_peer_lane(self, tl) == NULL && self->lanes[tl] == NULL) ||
        (request = ucp_request_get_empty(worker, &(ucp_request_param_t){0})) == NULL) {
        target_end_atomic(peer, span, atomic->id, UCS_ERR_UNREACHABLE, 0);
        return;
    }

    target_loopback_t *loop = (target_loopback_t *)request->state;
    ucs_status_t status = UCS_ERR_NO_MEMORY;

    ucp_request_track(request, self);
    request->flags |= UCP_REQUEST_RELEASED;
    request->stop = target_loopback_stop;
    *loop = (target_loopback_t){ucp_peer_hold(peer), ucp_zcopy_new(request, tl), *span, atomic->id,
                                UCS_ERR_CANCELED};
    if (loop->zcopy != NULL) {
        loop->zcopy->access = (uct_access_t){.kind = UCT_ACCESS_ATOMIC,
                                             .length = span->length,
                                             .address = span->address,
                                             .op = (ucs_atomic_op_t)atomic->op,
                                             .value = atomic->value,
                                             .compare = atomic->compare};
        if (ucp_zcopy_unpack_key(loop->zcopy, key, loop->zcopy->md->component->rkey_packed_size)) {
            status = ucp_zcopy_start(loop->zcopy, target_loopback_done);
        }
    }
    if (status == UCS_INPROGRESS) {
        uctx_chan_pause(peer->chan);
    }
    target_loopback_done(request, status);
}

/* The lane that has to apply the atomic, with the region's key for it; or UCP_NO_TL. */
static unsigned target_find_lane(ucp_worker_t *worker, const ucp_span_t *span, void *key)
{
    ucp_region_t *region;

    if (span->length != sizeof(uint64_t) || !worker->exclusive_atomics ||
        ucp_region_lock(worker->context, span, &region) != UCS_OK) {
        return UCP_NO_TL;
    }

    unsigned tl = ucp_region_atomics_tl(region);
    if (tl != UCP_NO_TL) {
        const ucp_resource_t *resource = &worker->context->resources[tl];
        resource->component->md_ops.mkey_pack(resource->md, region->memhs[tl], key);
    }
    ucp_region_unlock(region);
    return tl != UCP_NO_TL && worker->ifaces[tl] != NULL ? tl : UCP_NO_TL;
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
    char key[UCT_RKEY_MAX];
    unsigned tl = target_find_lane(peer->worker, &span, key);

    if (tl != UCP_NO_TL) {
        target_loop_back(peer, &atomic, &span, tl, key);
        return;
    }

    ucs_status_t status = ucp_region_atomic(peer->worker->context, &span,
                                            (ucs_atomic_op_t)atomic.op, atomic.compare, &value);
    target_end_atomic(peer, &span, atomic.id, status, value);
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
