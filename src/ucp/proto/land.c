/* SPDX-License-Identifier: BSD-3-Clause */

/* Descriptors, and landing bodies in them, in requests and in memory. */
#include <ucp/proto/land.h>

#include <stdlib.h>

/* A descriptor starts with at most this much room, and grows by this factor as bytes arrive. */
enum {
    LAND_FIRST_ROOM = 256 * UCS_KIB,
    LAND_GROWTH = 4
};

ucp_desc_t *ucp_desc_new(ucp_peer_t *peer, const uct_arrival_t *arrival, size_t length,
                         size_t alignment)
{
    alignment = ucs_max(alignment, _Alignof(ucp_desc_t));

    size_t prefix = ucs_align_up(arrival->header_length, _Alignof(ucp_desc_t)) + sizeof(ucp_desc_t);
    char *block =
        length < PTRDIFF_MAX ? malloc(prefix + alignment - _Alignof(ucp_desc_t) + length) : NULL;
    if (ucs_unlikely(block == NULL)) {
        uctx_chan_fail(peer->chan, UCS_ERR_NO_MEMORY, "no memory to keep its message of %zu bytes",
                       arrival->length);
        return NULL;
    }

    size_t padding = -(uintptr_t)(block + prefix) & (alignment - 1);
    ucp_desc_t *desc = ucp_desc_of(block + prefix + padding);
    ucs_copy(block, arrival->header, arrival->header_length);
    desc->peer = NULL;
    desc->header = block;
    desc->length = length;
    desc->block = block;
    desc->header_length = (uint16_t)arrival->header_length;
    desc->id = arrival->id;
    desc->flags = 0;
    desc->alignment = (uint32_t)alignment;
    return desc;
}

void ucp_desc_free(ucp_desc_t *desc)
{
    if (desc->peer != NULL) {
        ucp_peer_release(desc->peer);
    }
    free(desc->block);
}

/* Returns the landing that has ended, so that what it calls back may start the next. */
static ucp_landing_t land_end(ucp_peer_t *peer)
{
    ucp_landing_t landing = peer->landing;

    peer->landing = (ucp_landing_t){0};
    return landing;
}

static void land_point_sink(ucp_peer_t *peer, char *dest, size_t room)
{
    peer->chan->sink.dest = room > 0 ? dest : NULL;
    peer->chan->sink.room = room;
}

static void land_desc_step(ucp_peer_t *peer)
{
    ucp_desc_t *old = peer->landing.desc;
    size_t remaining = peer->chan->sink.remaining;

    if (remaining == 0) {
        land_end(peer).desc_done(peer, old);
        return;
    }

    uct_arrival_t arrival = {.id = old->id,
                             .header = old->header,
                             .header_length = old->header_length,
                             .length = old->length + remaining};
    size_t room = ucs_min(remaining, old->length * (LAND_GROWTH - 1));
    ucp_desc_t *desc = ucp_desc_new(peer, &arrival, old->length + room, old->alignment);
    if (desc == NULL) {
        ucp_land_cancel(peer);
        return;
    }

    memcpy(ucp_desc_body(desc), ucp_desc_body(old), old->length);
    land_point_sink(peer, ucp_desc_body(desc) + old->length, room);
    peer->landing.desc = desc;
    ucp_desc_free(old);
}

void ucp_land_in_desc(ucp_peer_t *peer, const uct_arrival_t *arrival, size_t alignment,
                      void (*done)(ucp_peer_t *peer, ucp_desc_t *desc))
{
    size_t room = ucs_min(arrival->length - arrival->available, LAND_FIRST_ROOM);
    ucp_desc_t *desc = ucp_desc_new(peer, arrival, arrival->available + room, alignment);
    if (ucs_unlikely(desc == NULL)) {
        return;
    }

    ucs_copy(ucp_desc_body(desc), arrival->body, arrival->available);
    if (room == 0) {
        done(peer, desc);
    } else {
        peer->landing = (ucp_landing_t){.landed = land_desc_step, .desc = desc, .desc_done = done};
        land_point_sink(peer, ucp_desc_body(desc) + arrival->available, room);
    }
}

static void land_request_step(ucp_peer_t *peer)
{
    ucp_request_t *request = peer->landing.request;
    char *run;

    if (peer->chan->sink.remaining == 0) {
        land_end(peer).request_done(request);
    } else {
        size_t room = ucp_data_next_run(&request->data, peer->chan->sink.remaining, &run);
        land_point_sink(peer, run, room);
    }
}

static void land_staged_step(ucp_peer_t *peer)
{
    ucp_request_t *request = peer->landing.request;

    if (peer->chan->sink.remaining == 0) {
        ucp_landing_t landing = land_end(peer);
        ucp_data_unpack(&request->data, request->staging, landing.staged);
        free(request->staging);
        request->staging = NULL;
        landing.request_done(request);
    }
}

/* Some generic datatypes cannot resume inside an element, so they get each body in one piece. */
static void land_in_staging(ucp_peer_t *peer, const uct_arrival_t *arrival, ucp_request_t *request)
{
    size_t length = ucs_min(arrival->length, ucp_data_remaining(&request->data));
    size_t available = ucs_min(arrival->available, length);

    request->staging = malloc(length + 1);
    if (request->staging == NULL) {
        request->data.status = UCS_ERR_NO_MEMORY;
    } else {
        ucs_copy(request->staging, arrival->body, available);
        land_point_sink(peer, (char *)request->staging + available, length - available);
    }
    peer->landing.landed = land_staged_step;
    peer->landing.staged = length;
}

void ucp_land_in_request(ucp_peer_t *peer, const uct_arrival_t *arrival, ucp_request_t *request,
                         void (*done)(ucp_request_t *request))
{
    if (arrival->available == arrival->length) {
        ucp_data_unpack(&request->data, arrival->body, arrival->length);
        done(request);
        return;
    }

    peer->landing =
        (ucp_landing_t){.landed = land_request_step, .request = request, .request_done = done};
    if (ucs_unlikely(request->data.kind == UCP_DATATYPE_GENERIC)) {
        land_in_staging(peer, arrival, request);
    } else {
        ucp_data_unpack(&request->data, arrival->body, arrival->available);
        land_request_step(peer);
    }
}

static void land_memory_step(ucp_peer_t *peer)
{
    const uct_sink_t *sink = &peer->chan->sink;
    ucp_landing_t landing = land_end(peer);

    if (landing.memory_done != NULL) {
        landing.memory_done(peer, sink->guard == NULL ||
                                      !__atomic_load_n(&sink->guard->revoked, __ATOMIC_RELAXED));
    }
}

void ucp_land_in_memory(ucp_peer_t *peer, const uct_arrival_t *arrival, void *dest,
                        const uct_sink_guard_t *guard, void (*done)(ucp_peer_t *peer, bool intact))
{
    uct_sink_t *sink = &peer->chan->sink;

    sink->guard = guard;
    ucs_copy(dest, arrival->body, arrival->available);
    peer->landing = (ucp_landing_t){.landed = land_memory_step, .memory_done = done};
    if (arrival->available == arrival->length) {
        land_memory_step(peer);
    } else {
        land_point_sink(peer, (char *)dest + arrival->available, sink->remaining);
    }
}

void ucp_land_cancel(ucp_peer_t *peer)
{
    ucp_landing_t landing = land_end(peer);

    if (landing.desc != NULL) {
        ucp_desc_free(landing.desc);
    }
    if (peer->chan != NULL) {
        land_point_sink(peer, NULL, 0);
        peer->chan->sink.guard = NULL;
    }
}

void ucp_land_on_landed(void *owner)
{
    ucp_peer_t *peer = owner;

    if (peer->landing.landed != NULL) {
        peer->landing.landed(peer);
    }
}
