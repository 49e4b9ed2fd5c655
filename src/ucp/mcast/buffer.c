/* SPDX-License-Identifier: BSD-3-Clause */

/* Moving a broadcast's data; buffer.h describes the three ways. */
#include <ucp/api/ucpx_memory.h>
#include <ucp/core/worker.h>
#include <ucp/mcast/buffer.h>

#include <ucs/log/log.h>

#include <string.h>

enum {
    BUFFER_CHUNK = 2 * UCS_MIB,
    /* Below this, a root copies its data in less time than it would take to register it. */
    BUFFER_DIRECT_SEND = 64 * UCS_KIB
};

void mcast_buffer_init(mcast_buffer_t *buffer, ucp_worker_t *worker, uct_group_link_t *net,
                       size_t packet_size, size_t window)
{
    size_t chunk = ucs_div_round_up(BUFFER_CHUNK, packet_size);

    *buffer =
        (mcast_buffer_t){.worker = worker,
                         .net = net,
                         .packet_size = packet_size,
                         .chunk = chunk * packet_size,
                         .ring_size = (ucs_div_round_up(window, chunk) + 1) * chunk * packet_size,
                         .direct_refused = net->provider->add_device_buffer == NULL ||
                                           !worker->context->config->settings->mcast.gpu_direct};
}

void mcast_buffer_cleanup(mcast_buffer_t *buffer)
{
    ucpx_mem_free(buffer->worker->context, buffer->ring);
    ucpx_mem_free(buffer->worker->context, buffer->device_queue);
}

/* The link's queue takes up what arrives meanwhile, so waiting here stalls no other member. */
ucs_status_t mcast_buffer_copy(mcast_buffer_t *buffer, void *dest, const void *src, size_t length)
{
    const ucp_context_t *context = buffer->worker->context;
    uct_copy_t copy = {.dest = dest, .src = src, .length = length, .count = 1};
    ucp_place_t to, from;

    if (buffer->status == UCS_OK &&
        (buffer->status = ucp_place_find(&context->memtypes, dest, UCS_MEMORY_TYPE_UNKNOWN, &to)) ==
            UCS_OK &&
        (buffer->status =
             ucp_place_find(&context->memtypes, src, UCS_MEMORY_TYPE_UNKNOWN, &from)) == UCS_OK) {
        buffer->status = ucp_memtype_copy(&buffer->worker->stager, &copy, 1, to, from, NULL);
    }
    return buffer->status;
}

static bool buffer_add_device_queue(mcast_buffer_t *buffer)
{
    uct_group_link_t *net = buffer->net;
    ucp_context_h context = buffer->worker->context;
    void *device_queue;

    if (ucpx_mem_alloc(context, UCS_MEMORY_TYPE_CUDA, 2 * net->capacity * buffer->packet_size,
                       buffer->data, &device_queue) != UCS_OK) {
        return false;
    }
    if (net->provider->add_device_buffer(net, device_queue, buffer->packet_size) != UCS_OK) {
        ucpx_mem_free(context, device_queue);
        return false;
    }
    buffer->device_queue = device_queue;
    return true;
}

static bool buffer_try_direct(mcast_buffer_t *buffer)
{
    uct_group_link_t *net = buffer->net;

    if (buffer->direct_refused) {
        return false;
    }
    if (buffer->is_root) {
        return buffer->length >= BUFFER_DIRECT_SEND &&
               net->provider->send_from(net, buffer->data, buffer->length) == UCS_OK;
    }
    if ((buffer->device_queue != NULL || buffer_add_device_queue(buffer)) &&
        net->provider->use_device_buffer(net, true) == UCS_OK) {
        return true;
    }
    ucs_diag("%s cannot receive multicast in device memory (GPUDirect), so that is staged",
             net->device);
    buffer->direct_refused = true;
    return false;
}

void mcast_buffer_begin(mcast_buffer_t *buffer, void *data, size_t length, ucs_memory_type_t type,
                        bool is_root)
{
    buffer->is_root = is_root;
    buffer->data = data;
    buffer->length = length;
    buffer->staged = 0;
    if (type == UCS_MEMORY_TYPE_CUDA && buffer_try_direct(buffer)) {
        buffer->mode = MCAST_BUFFER_DIRECT;
        return;
    }

    buffer->mode = type == UCS_MEMORY_TYPE_HOST ? MCAST_BUFFER_HOST : MCAST_BUFFER_STAGED;
    /* Should this fail, payloads only take a longer way. */
    if (buffer->device_queue != NULL && !is_root) {
        buffer->net->provider->use_device_buffer(buffer->net, false);
    }
    if (buffer->mode == MCAST_BUFFER_STAGED && buffer->ring == NULL) {
        buffer->status = ucpx_mem_alloc(buffer->worker->context, UCS_MEMORY_TYPE_HOST,
                                        buffer->ring_size, data, (void **)&buffer->ring);
    }
}

void mcast_buffer_end(mcast_buffer_t *buffer)
{
    buffer->run.length = 0;
    if (buffer->mode == MCAST_BUFFER_DIRECT && buffer->is_root) {
        buffer->net->provider->send_from(buffer->net, NULL, 0);
    }
}

static void buffer_flush_run(mcast_buffer_t *buffer)
{
    if (buffer->run.length != 0) {
        mcast_buffer_copy(buffer, buffer->run.dest, buffer->run.src, buffer->run.length);
        buffer->run.length = 0;
    }
}

bool mcast_buffer_receive(mcast_buffer_t *buffer, uct_datagram_t *datagram)
{
    uct_group_link_t *net = buffer->net;

    if (net->provider->release != NULL && buffer->held >= net->capacity / 2) {
        buffer_flush_run(buffer);
        net->provider->release(net);
        buffer->held = 0;
    }

    bool received = net->provider->receive(net, datagram);
    buffer->held += received;
    return received;
}

/* Where a byte of the broadcast is kept, with how many more follow it there. */
static char *buffer_place(const mcast_buffer_t *buffer, size_t offset, size_t *length_p)
{
    if (buffer->mode != MCAST_BUFFER_STAGED) {
        return buffer->data + offset;
    }
    offset %= buffer->ring_size;
    *length_p = ucs_min(*length_p, buffer->ring_size - offset);
    return buffer->ring + offset;
}

void mcast_buffer_take(mcast_buffer_t *buffer, size_t offset, const uct_datagram_t *datagram)
{
    size_t length = datagram->length - UCT_GROUP_HEADER;
    if (buffer->status != UCS_OK) {
        return;
    }

    char *dest = buffer_place(buffer, offset, &length);
    if (buffer->mode != MCAST_BUFFER_DIRECT && !datagram->on_device) {
        memcpy(dest, datagram->payload, length);
        return;
    }
    if (buffer->run.length == 0 || dest != buffer->run.dest + buffer->run.length ||
        datagram->payload != buffer->run.src + buffer->run.length) {
        buffer_flush_run(buffer);
        buffer->run.dest = dest;
        buffer->run.src = datagram->payload;
    }
    buffer->run.length += length;
}

void mcast_buffer_write(mcast_buffer_t *buffer, size_t offset, const void *data, size_t length)
{
    for (size_t done = 0, piece; done < length && buffer->status == UCS_OK; done += piece) {
        piece = length - done;
        char *dest = buffer_place(buffer, offset + done, &piece);
        if (buffer->mode == MCAST_BUFFER_DIRECT) {
            mcast_buffer_copy(buffer, dest, (const char *)data + done, piece);
        } else {
            memcpy(dest, (const char *)data + done, piece);
        }
    }
}

/* Moves the next chunk. Chunks divide the ring, so none wraps around. */
static void buffer_stage_chunk(mcast_buffer_t *buffer)
{
    size_t length = ucs_min(buffer->chunk, buffer->length - buffer->staged);
    char *host = buffer_place(buffer, buffer->staged, &length);
    char *device = buffer->data + buffer->staged;

    buffer_flush_run(buffer);
    mcast_buffer_copy(buffer, buffer->is_root ? host : device, buffer->is_root ? device : host,
                      length);
    buffer->staged += length;
}

void mcast_buffer_commit(mcast_buffer_t *buffer, size_t offset)
{
    if (offset == buffer->length) {
        buffer_flush_run(buffer);
    }
    while (buffer->mode == MCAST_BUFFER_STAGED && !buffer->is_root && buffer->status == UCS_OK &&
           buffer->staged < buffer->length &&
           ucs_min(buffer->staged + buffer->chunk, buffer->length) <= offset) {
        buffer_stage_chunk(buffer);
    }
}

const void *mcast_buffer_read(mcast_buffer_t *buffer, size_t offset, size_t *length_p)
{
    buffer_flush_run(buffer);
    if (buffer->mode == MCAST_BUFFER_STAGED && buffer->is_root) {
        while (buffer->staged < offset + *length_p && buffer->status == UCS_OK) {
            buffer_stage_chunk(buffer);
        }
    }
    return buffer->status == UCS_OK ? buffer_place(buffer, offset, length_p) : NULL;
}
