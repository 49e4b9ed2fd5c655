/* SPDX-License-Identifier: BSD-3-Clause */

/* Descriptors, and receiving bodies in them, in requests and in memory. */
#include <ucp/core/body.h>

#include <ucp/core/backlog.h>
#include <ucp/dt/stage.h>

#include <stdlib.h>

/* A descriptor starts with at most this much room, and grows by this factor as bytes arrive. */
enum {
    BODY_FIRST_ROOM = 256 * UCS_KIB,
    BODY_GROWTH = 4
};

/* With room for `length` bytes of body. With no memory it fails the peer and returns NULL. */
static ucp_desc_t *body_new_desc(ucp_peer_t *peer, const uct_arrival_t *arrival, size_t length,
                                 size_t alignment)
{
    alignment = ucs_max(alignment, _Alignof(ucp_desc_t));

    size_t prefix = ucs_align_up(arrival->header_length, _Alignof(ucp_desc_t)) + sizeof(ucp_desc_t);
    char *block =
        length < PTRDIFF_MAX ? malloc(prefix + alignment - _Alignof(ucp_desc_t) + length) : NULL;
    if (ucs_unlikely(block == NULL)) {
        char what[128];
        snprintf(what, sizeof(what),
                 "its message of %zu bytes, on top of %zu bytes not yet received", arrival->length,
                 peer->worker->backlog.bytes);
        ucp_peer_lack_memory(peer, what);
        return NULL;
    }

    size_t padding = -(uintptr_t)(block + prefix) & (alignment - 1);
    ucp_desc_t *desc = ucp_desc_of(block + prefix + padding);
    ucs_copy(block, arrival->header, arrival->header_length);
    desc->peer = NULL;
    desc->worker = peer->worker;
    desc->header = block;
    desc->length = length;
    desc->block = block;
    desc->header_length = (uint16_t)arrival->header_length;
    desc->id = arrival->id;
    desc->flags = 0;
    desc->alignment = (uint32_t)alignment;
    peer->worker->backlog.bytes += ucp_desc_size(desc);
    return desc;
}

void ucp_desc_free(ucp_desc_t *desc)
{
    if (desc->peer != NULL) {
        ucp_peer_release(desc->peer);
    }
    ucp_backlog_remove(desc->worker, ucp_desc_size(desc));
    free(desc->block);
}

/* Clears the state before `done` runs, since that may start on the next body. */
static ucp_body_t body_end(ucp_peer_t *peer)
{
    ucp_body_t body = peer->body;

    peer->body = (ucp_body_t){0};
    return body;
}

static inline void body_desc_done(ucp_peer_t *peer, ucp_desc_t *desc,
                                  void (*done)(ucp_peer_t *peer, ucp_desc_t *desc))
{
    size_t size = ucp_desc_size(desc);

    done(peer, desc);
    ucp_backlog_check(peer, size);
}

static void body_desc_step(ucp_peer_t *peer)
{
    ucp_desc_t *old = peer->body.desc;
    size_t remaining = peer->chan->sink.remaining;

    if (remaining == 0) {
        body_desc_done(peer, old, body_end(peer).desc_done);
        return;
    }

    uct_arrival_t arrival = {.id = old->id,
                             .header = old->header,
                             .header_length = old->header_length,
                             .length = old->length + remaining};
    size_t room = ucs_min(remaining, old->length * (BODY_GROWTH - 1));
    ucp_desc_t *desc = body_new_desc(peer, &arrival, old->length + room, old->alignment);
    if (desc == NULL) {
        ucp_body_discard(peer);
        return;
    }

    memcpy(ucp_desc_body(desc), ucp_desc_body(old), old->length);
    ucp_body_set_room(peer, ucp_desc_body(desc) + old->length, room);
    peer->body.desc = desc;
    ucp_desc_free(old);
}

void ucp_body_to_desc(ucp_peer_t *peer, const uct_arrival_t *arrival, size_t alignment,
                      void (*done)(ucp_peer_t *peer, ucp_desc_t *desc))
{
    size_t room = ucs_min(arrival->length - arrival->available, BODY_FIRST_ROOM);
    ucp_desc_t *desc = body_new_desc(peer, arrival, arrival->available + room, alignment);
    if (ucs_unlikely(desc == NULL)) {
        return;
    }

    ucs_copy(ucp_desc_body(desc), arrival->body, arrival->available);
    if (room == 0) {
        body_desc_done(peer, desc, done);
    } else {
        peer->body = (ucp_body_t){.step = body_desc_step, .desc = desc, .desc_done = done};
        ucp_body_set_room(peer, ucp_desc_body(desc) + arrival->available, room);
    }
}

static void body_request_step(ucp_peer_t *peer);

static void body_resume(ucp_data_t *data)
{
    ucp_peer_t *peer = ucs_container_of(data, ucp_request_t, data)->peer;

    uctx_chan_resume(peer->chan);
    body_request_step(peer);
}

static void body_request_step(ucp_peer_t *peer)
{
    ucp_request_t *request = peer->body.request;
    size_t remaining = peer->chan->sink.remaining;
    char *run;

    if (remaining == 0) {
        ucp_body_t body = body_end(peer);
        if (body.flattened) {
            ucp_data_unflatten(&request->data);
        }
        body.request_done(request);
    } else if (!ucp_data_await(&request->data, body_resume)) {
        uctx_chan_pause(peer->chan);
    } else if (request->data.kind != UCP_DATATYPE_GENERIC) {
        size_t room = ucp_data_next_run(&request->data, remaining, &run);
        ucp_body_set_room(peer, run, room);
    }
}

void ucp_body_to_request(ucp_peer_t *peer, const uct_arrival_t *arrival, ucp_request_t *request,
                         void (*done)(ucp_request_t *request))
{
    ucp_data_t *data = &request->data;
    bool on_device = ucp_data_is_on_device(data) && arrival->length > 0;

    if (arrival->available == arrival->length && !on_device) {
        ucp_data_unpack(data, arrival->body, arrival->length);
        done(request);
        return;
    }

    peer->body = (ucp_body_t){.step = body_request_step, .request = request, .request_done = done};
    if (on_device) {
        peer->chan->sink = (uct_sink_t){.remaining = arrival->length};
        body_request_step(peer);
        uctx_chan_receive(peer->chan, arrival->body, arrival->available);
        return;
    }

    /* Some generic datatypes cannot resume inside an element, so they get each body whole. */
    if (ucs_unlikely(data->kind == UCP_DATATYPE_GENERIC)) {
        peer->body.flattened = true;
        /* After a failure the rest of the body is dropped, but the cursor has to pass it. */
        if (ucp_data_flatten(data, arrival->length, UCP_DATA_UNPACK) != UCS_OK) {
            data->offset += ucs_min(arrival->length - arrival->available, ucp_data_remaining(data));
        }
    }
    ucp_data_unpack(data, arrival->body, arrival->available);
    body_request_step(peer);
}

void ucp_body_to_sink(ucp_peer_t *peer, const uct_arrival_t *arrival, uct_sink_t sink,
                      void (*step)(ucp_peer_t *peer))
{
    sink.remaining = arrival->length;
    peer->chan->sink = sink;
    peer->body = (ucp_body_t){.step = step};
    uctx_chan_receive(peer->chan, arrival->body, arrival->available);
}

void ucp_body_discard(ucp_peer_t *peer)
{
    ucp_body_t body = body_end(peer);

    if (body.desc != NULL) {
        ucp_desc_free(body.desc);
    }
    if (body.request != NULL) {
        ucp_data_stop_waiting(&body.request->data);
        uctx_chan_resume(peer->chan);
    }
    ucp_body_set_room(peer, NULL, 0);
    peer->chan->sink.guard = NULL;
}

void ucp_body_on_sink_done(void *owner)
{
    ucp_peer_t *peer = owner;

    if (peer->body.step != NULL) {
        peer->body.step(peer);
    }
}
