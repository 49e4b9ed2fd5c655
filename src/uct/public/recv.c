/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Delivering active messages.
 *
 * A message that lies in one piece in the transport's memory is handed over in place. Any other is
 * put together in a buffer, which its handler may then keep. A buffer is one allocation: the
 * uct_recv_desc_t, padding, a pointer back to that, the headroom, and room for the longest message.
 */
#include <uct/public/public.h>

#include <ucs/log/log.h>
#include <ucs/sys/copy.h>

#include <stdlib.h>

static void buffer_release(uct_recv_desc_t *buffer, void *desc)
{
    free(buffer);
}

static char *buffer_data(const uct_api_iface_t *api, uct_recv_desc_t *buffer)
{
    uintptr_t data = (uintptr_t)(buffer + 1) + sizeof(buffer) + api->headroom;

    return (char *)(ucs_align_up(data + api->align_offset, api->alignment) - api->align_offset);
}

static uct_recv_desc_t *buffer_get(uct_api_iface_t *api)
{
    uct_recv_desc_t *buffer = api->spare;
    if (buffer != NULL) {
        api->spare = NULL;
        return buffer;
    }

    buffer = malloc(sizeof(*buffer) + sizeof(buffer) + api->headroom + api->alignment +
                    UCT_AM_MAX_LENGTH);
    if (buffer != NULL) {
        buffer->cb = buffer_release;
        memcpy(buffer_data(api, buffer) - api->headroom - sizeof(buffer), &buffer, sizeof(buffer));
    }
    return buffer;
}

static void buffer_put(uct_api_iface_t *api, uct_recv_desc_t *buffer)
{
    free(api->spare);
    api->spare = buffer;
}

static inline ucs_status_t am_call(uct_api_iface_t *api, uint8_t id, void *data, size_t length,
                                   unsigned flags)
{
    uct_am_handler_t *handler = &api->handlers[id];

    if (ucs_likely(handler->callback != NULL)) {
        return handler->callback(handler->arg, data, length, flags);
    }
    if (!handler->warned) {
        handler->warned = true;
        ucs_warn("dropping active messages with id %u, which has no handler", id);
    }
    return UCS_OK;
}

static void am_on_assembled(void *owner)
{
    uct_am_peer_t *peer = owner;
    uct_recv_desc_t *buffer = peer->assembly;

    peer->assembly = NULL;
    if (am_call(peer->api, peer->assembly_id, buffer_data(peer->api, buffer), peer->assembly_length,
                UCT_CB_PARAM_FLAG_DESC) != UCS_INPROGRESS) {
        buffer_put(peer->api, buffer);
    }
}

static UCS_F_NOINLINE void am_assemble(uct_am_peer_t *peer, const uct_arrival_t *arrival)
{
    if (!ucs_range_fits(arrival->header_length, arrival->length, UCT_AM_MAX_LENGTH)) {
        uctx_chan_fail(peer->chan, UCS_ERR_IO_ERROR, "it sent an active message of over %d bytes",
                       UCT_AM_MAX_LENGTH);
        return;
    }

    peer->assembly = buffer_get(peer->api);
    if (peer->assembly == NULL) {
        uctx_chan_fail(peer->chan, UCS_ERR_NO_MEMORY, "no memory to receive its message");
        return;
    }

    char *data = buffer_data(peer->api, peer->assembly);
    ucs_copy(data, arrival->header, arrival->header_length);
    ucs_copy(data + arrival->header_length, arrival->body, arrival->available);
    peer->assembly_id = arrival->id;
    peer->assembly_length = arrival->header_length + arrival->length;
    if (arrival->available == arrival->length) {
        am_on_assembled(peer);
    } else {
        peer->chan->sink.dest = data + arrival->header_length + arrival->available;
        peer->chan->sink.room = arrival->length - arrival->available;
    }
}

static void am_on_message(void *owner, const uct_arrival_t *arrival)
{
    uct_am_peer_t *peer = owner;
    uct_api_iface_t *api = peer->api;
    const char *data = arrival->header_length != 0 ? arrival->header : arrival->body;

    if (ucs_likely(arrival->available == arrival->length &&
                   (data + arrival->header_length == arrival->body || arrival->length == 0) &&
                   (((uintptr_t)data + api->align_offset) & (api->alignment - 1)) == 0)) {
        am_call(api, arrival->id, (void *)data, arrival->header_length + arrival->length, 0);
    } else {
        am_assemble(peer, arrival);
    }
}

static void *am_adopt(void *api, uct_chan_t *chan)
{
    uct_am_peer_t *peer = malloc(sizeof(*peer));

    if (peer != NULL) {
        *peer = (uct_am_peer_t){.api = api, .chan = chan};
        ucs_list_init(&peer->eps);
    }
    return peer;
}

static void am_on_closed(void *owner, ucs_status_t status, const char *reason)
{
    uct_am_peer_t *peer = owner;

    uct_am_peer_fail(peer, status, reason);
    free(peer->assembly);
    free(peer);
}

_Static_assert(UCT_AM_ID_MAX == UCT_CHAN_ID_COUNT, "the ids are the channel's");

const uct_chan_consumer_t uct_am_consumer = {
    .adopt = am_adopt,
    .message = {[0 ... UCT_CHAN_ID_COUNT - 1] = am_on_message},
    .sink_done = am_on_assembled,
    .closed = am_on_closed,
};

ucs_status_t uct_iface_set_am_handler(uct_iface_h iface, uint8_t id, uct_am_callback_t cb,
                                      void *arg, uint32_t flags)
{
    if (id >= UCT_AM_ID_MAX) {
        ucs_error("active-message id %u is not below %lu", id, UCT_AM_ID_MAX);
        return UCS_ERR_INVALID_PARAM;
    }
    if (uct_base_iface(iface)->component->tl.chan_ops == NULL) {
        return UCS_ERR_UNSUPPORTED;
    }

    uct_api_iface(iface)->handlers[id] = (uct_am_handler_t){.callback = cb, .arg = arg};
    return UCS_OK;
}
