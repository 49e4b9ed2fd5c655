/* SPDX-License-Identifier: BSD-3-Clause */

/* What all channels share: finding them, receiving bodies, taking messages back, and closing. */
#include <uct/base/chan.h>

#include <ucs/sys/copy.h>

#include <assert.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static ucs_status_t chan_refuse_short(uct_chan_t *chan, uint8_t id, uint64_t header,
                                      const void *body, size_t length)
{
    return UCS_ERR_NO_RESOURCE;
}

static unsigned chan_run_closing(uct_task_t *task)
{
    uct_chan_close(ucs_container_of(task, uct_chan_t, closing));
    return 1;
}

/* Copies to the sink until the channel is paused or fails. Returns how many bytes are left. */
static UCS_F_ALWAYS_INLINE size_t chan_fill_sink(uct_chan_t *chan, const void *data, size_t length)
{
    while (length > 0 && uct_chan_can_deliver(chan)) {
        void *dest;
        size_t piece = ucs_min(uct_chan_sink_acquire(chan, &dest), length);

        assert(piece > 0);
        if (dest != NULL && chan->sink.streams) {
            ucs_copy_streaming(dest, data, piece);
        } else if (dest != NULL) {
            ucs_copy(dest, data, piece);
        }
        uct_chan_sink_release(chan, piece);
        data = UCS_PTR_BYTE_OFFSET(data, piece);
        length -= piece;
    }
    return length;
}

/* The copy is made once, however often the consumer pauses within it. */
static void chan_deliver_unread(uct_chan_t *chan)
{
    size_t left = chan_fill_sink(chan, chan->unread + chan->unread_offset,
                                 chan->unread_length - chan->unread_offset);

    chan->unread_offset = chan->unread_length - left;
    if (left == 0) {
        free(chan->unread);
        chan->unread = NULL;
    }
}

static unsigned chan_run_resuming(uct_task_t *task)
{
    uct_chan_t *chan = ucs_container_of(task, uct_chan_t, resuming);

    assert(chan->paused);
    chan->paused = false;
    if (chan->unread != NULL) {
        chan_deliver_unread(chan);
    }
    if (uct_chan_can_deliver(chan) && chan->ops->resume != NULL) {
        chan->ops->resume(chan);
    }
    return 1;
}

uct_chan_t *uct_chan_find(const uct_base_iface_t *iface, uint64_t peer_id)
{
    ucs_hash_node_t *node = ucs_hash_find(&iface->chans_by_peer, peer_id);
    return node != NULL ? ucs_container_of(node, uct_chan_t, peer) : NULL;
}

uct_chan_t *uct_chan_obtain(uct_base_iface_t *iface, uint64_t peer_id)
{
    const uct_chan_ops_t *ops = iface->component->tl.chan_ops;
    uct_chan_t *chan = uct_chan_find(iface, peer_id);
    if (chan != NULL || (chan = calloc(1, ops->chan_size)) == NULL) {
        return chan;
    }

    chan->send_short = chan_refuse_short;
    chan->consumer = iface->consumer;
    chan->ops = ops;
    chan->iface = iface;
    chan->peer.key = peer_id;
    ucs_list_init(&chan->queue);
    uct_task_init(&chan->closing, chan_run_closing);
    uct_task_init(&chan->resuming, chan_run_resuming);
    chan->owner = chan->consumer->adopt(iface->consumer_arg, chan);
    if (chan->owner == NULL) {
        free(chan);
        return NULL;
    }

    ucs_list_append(&iface->chans, &chan->link);
    ucs_hash_insert(&iface->chans_by_peer, &chan->peer, peer_id);
    ops->init(chan);
    return chan;
}

ucs_status_t uctx_chan_get(uct_base_iface_t *iface, const void *address, uct_chan_t **chan_p)
{
    uint64_t peer_id;
    memcpy(&peer_id, address, sizeof(peer_id));

    uct_chan_t *chan = uct_chan_obtain(iface, peer_id);
    if (chan == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = chan->ops->set_address(chan, address);
    if (status == UCS_OK) {
        *chan_p = chan;
    }
    return status;
}

void uctx_chan_fail(uct_chan_t *chan, ucs_status_t status, const char *format, ...)
{
    if (chan->status != UCS_OK) {
        return;
    }

    va_list args;
    va_start(args, format);
    if (vasprintf(&chan->reason, format, args) < 0) {
        chan->reason = NULL;
    }
    va_end(args);

    chan->status = status;
    chan->send_short = chan_refuse_short;
    ucs_hash_remove(&chan->iface->chans_by_peer, &chan->peer, NULL);
    uct_task_schedule(chan->iface->worker, &chan->closing);
}

void uct_chan_close(uct_chan_t *chan)
{
    uctx_chan_fail(chan, UCS_ERR_CANCELED, "the interface was closed");
    uct_task_cancel(&chan->closing);

    while (!ucs_list_is_empty(&chan->queue)) {
        uct_msg_t *msg = uct_chan_first(chan);
        uct_chan_dequeue(chan, msg);
        msg->done(msg, chan->status);
    }
    chan->consumer->closed(chan->owner, chan->status,
                           chan->reason != NULL ? chan->reason : ucs_status_string(chan->status));

    chan->ops->cleanup(chan);
    ucs_list_remove(&chan->link);
    uct_task_cancel(&chan->resuming);
    free(chan->unread);
    free(chan->reason);
    free(chan);
}

static void chan_free_copy(uct_msg_t *msg, ucs_status_t status)
{
    free(msg);
}

void uctx_chan_detach(uct_chan_t *chan, uct_msg_t *msg)
{
    assert(msg->sent <= msg->length && !ucs_list_is_empty(&chan->queue));

    size_t rest = msg->length - msg->sent;
    uct_msg_t *copy = malloc(sizeof(*copy) + msg->header_length + rest);
    if (copy == NULL) {
        uctx_chan_fail(chan, UCS_ERR_NO_MEMORY, "no memory to keep %zu unsent bytes", rest);
        uct_chan_dequeue(chan, msg);
        return;
    }

    char *header = (char *)(copy + 1);
    char *unsent = header + msg->header_length;
    ucs_copy(header, msg->header, msg->header_length);
    ucs_copy(unsent, UCS_PTR_BYTE_OFFSET(msg->body, msg->sent), rest);

    *copy = *msg;
    copy->header = header;
    copy->body = (const void *)((uintptr_t)unsent - msg->sent);
    copy->done = chan_free_copy;
    ucs_list_replace(&msg->link, &copy->link);
}

size_t uct_chan_sink_acquire(uct_chan_t *chan, void **dest_p)
{
    uct_sink_t *sink = &chan->sink;

    assert(uct_chan_can_deliver(chan));
    if (sink->guard != NULL) {
        pthread_rwlock_rdlock(sink->guard->lock);
    }
    if (sink->room == 0 || (sink->guard != NULL && sink->guard->revoked)) {
        sink->dest = NULL;
    }
    *dest_p = sink->dest;
    return sink->dest != NULL ? ucs_min(sink->room, sink->remaining) : sink->remaining;
}

void uct_chan_sink_release(uct_chan_t *chan, size_t length)
{
    uct_sink_t *sink = &chan->sink;
    bool full = false;

    assert(length <= sink->remaining && (sink->dest == NULL || length <= sink->room));
    if (sink->guard != NULL) {
        pthread_rwlock_unlock(sink->guard->lock);
    }
    if (length == 0) {
        return;
    }

    sink->remaining -= length;
    if (sink->dest != NULL) {
        sink->room -= length;
        full = sink->room == 0;
        sink->dest = full ? NULL : sink->dest + length;
    }
    if (full || sink->remaining == 0) {
        chan->consumer->sink_done(chan->owner);
    }
}

static UCS_F_NOINLINE void chan_keep_unread(uct_chan_t *chan, const void *data, size_t length)
{
    assert(chan->unread == NULL);
    if ((chan->unread = malloc(length)) == NULL) {
        uctx_chan_fail(chan, UCS_ERR_NO_MEMORY, "no memory to keep %zu received bytes", length);
        return;
    }
    memcpy(chan->unread, data, length);
    chan->unread_length = length;
    chan->unread_offset = 0;
}

void uctx_chan_receive(uct_chan_t *chan, const void *data, size_t length)
{
    assert(length <= chan->sink.remaining);

    size_t left = chan_fill_sink(chan, data, length);

    if (ucs_unlikely(left > 0) && chan->status == UCS_OK) {
        chan_keep_unread(chan, UCS_PTR_BYTE_OFFSET(data, length - left), left);
    }
}

void uctx_chan_pause(uct_chan_t *chan)
{
    chan->paused = true;
    uct_task_cancel(&chan->resuming);
}

void uctx_chan_resume(uct_chan_t *chan)
{
    if (chan->paused) {
        uct_task_schedule(chan->iface->worker, &chan->resuming);
    }
}
