/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The self transport: an interface's channel to itself, and its own memory.
 *
 * A message is copied when it is sent and delivered by the next progress, so a handler never runs
 * inside a send. Past SELF_MAX_BUFFERED, messages wait in the channel's queue uncopied.
 */
#include <uct/base/chan.h>
#include <uct/base/lane.h>

#include <ucs/sys/copy.h>

#include <assert.h>
#include <stdlib.h>

enum {
    SELF_MAX_SHORT = 8 * UCS_KIB,
    SELF_MAX_BUFFERED = UCS_MIB
};

typedef struct {
    ucs_list_t link;
    size_t size;
    uct_arrival_t arrival;
    char bytes[];
} self_copy_t;

typedef struct {
    uct_chan_t super;
    ucs_list_t copies;
    size_t buffered;
    uct_task_t delivery;
    uint64_t words[UCT_CHAN_WORD_COUNT];
} self_chan_t;

static bool self_ready(uct_chan_t *chan)
{
    return ucs_derived_of(chan, self_chan_t)->buffered < SELF_MAX_BUFFERED;
}

static bool self_take(self_chan_t *chan, const uct_msg_t *msg)
{
    if (!self_ready(&chan->super)) {
        return false;
    }

    size_t size = sizeof(self_copy_t) + msg->header_length + msg->length;
    self_copy_t *copy = malloc(size);
    if (copy == NULL) {
        uctx_chan_fail(&chan->super, UCS_ERR_NO_MEMORY, "no memory for %zu bytes", msg->length);
        return false;
    }

    char *body = copy->bytes + msg->header_length;
    ucs_copy(copy->bytes, msg->header, msg->header_length);
    ucs_copy(body, msg->body, msg->length);
    copy->size = size;
    copy->arrival = (uct_arrival_t){.id = msg->id,
                                    .header = copy->bytes,
                                    .header_length = msg->header_length,
                                    .body = body,
                                    .available = msg->length,
                                    .length = msg->length};
    chan->buffered += size;
    ucs_list_append(&chan->copies, &copy->link);
    if (!chan->super.paused) {
        uct_task_schedule(chan->super.iface->worker, &chan->delivery);
    }
    return true;
}

static ucs_status_t self_send_short(uct_chan_t *chan, uint8_t id, uint64_t header, const void *body,
                                    size_t length)
{
    uct_msg_t msg = {.id = id,
                     .header = &header,
                     .header_length = sizeof(header),
                     .body = body,
                     .length = length};

    return ucs_list_is_empty(&chan->queue) && self_take(ucs_derived_of(chan, self_chan_t), &msg)
               ? UCS_OK
               : UCS_ERR_NO_RESOURCE;
}

static ucs_status_t self_post(uct_chan_t *chan, uct_msg_t *msg)
{
    if (ucs_list_is_empty(&chan->queue) && self_take(ucs_derived_of(chan, self_chan_t), msg)) {
        return UCS_OK;
    }
    ucs_list_append(&chan->queue, &msg->link);
    return UCS_INPROGRESS;
}

static unsigned self_deliver(uct_task_t *task)
{
    self_chan_t *chan = ucs_container_of(task, self_chan_t, delivery);
    uct_chan_t *base = &chan->super;
    unsigned count = 0;

    /* What the handlers send waits for the next progress. */
    ucs_list_t batch;
    ucs_list_init(&batch);
    ucs_list_splice(&batch, &chan->copies);
    while (!ucs_list_is_empty(&batch) && uct_chan_can_deliver(base)) {
        self_copy_t *copy = ucs_container_of(ucs_list_pop(&batch), self_copy_t, link);

        uct_chan_deliver(base, &copy->arrival);
        assert(chan->buffered >= copy->size);
        chan->buffered -= copy->size;
        free(copy);
        count++;
    }

    /* What a pause has left goes back to the front. */
    ucs_list_splice(&batch, &chan->copies);
    ucs_list_splice(&chan->copies, &batch);
    assert((chan->buffered == 0) == ucs_list_is_empty(&chan->copies));

    while (base->status == UCS_OK && !ucs_list_is_empty(&base->queue) &&
           self_take(chan, uct_chan_first(base))) {
        uct_chan_sent(base);
    }
    return count;
}

static void self_resume(uct_chan_t *base)
{
    uct_task_schedule(base->iface->worker, &ucs_derived_of(base, self_chan_t)->delivery);
}

static void self_chan_init(uct_chan_t *base)
{
    self_chan_t *chan = ucs_derived_of(base, self_chan_t);

    base->send_short = self_send_short;
    base->local_words = base->remote_words = chan->words;
    ucs_list_init(&chan->copies);
    uct_task_init(&chan->delivery, self_deliver);
}

static void self_chan_cleanup(uct_chan_t *base)
{
    self_chan_t *chan = ucs_derived_of(base, self_chan_t);

    uct_task_cancel(&chan->delivery);
    ucs_list_for_each_safe (link, &chan->copies) {
        free(ucs_container_of(link, self_copy_t, link));
    }
}

static ucs_status_t self_set_address(uct_chan_t *chan, const void *address)
{
    return UCS_OK;
}

static const char *self_unreachable(const void *local, const void *remote, size_t length)
{
    bool same = length >= sizeof(uint64_t) && memcmp(local, remote, sizeof(uint64_t)) == 0;
    return same ? NULL : "the peer is another worker";
}

static ucs_status_t self_open(uct_base_iface_t *iface, const uct_iface_spec_t *spec)
{
    memcpy(iface->address, &iface->id, sizeof(iface->id));
    iface->max_short = SELF_MAX_SHORT;
    iface->attr.iface_addr_len = sizeof(iface->id);
    iface->attr.cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE;
    iface->attr.overhead = 10e-9;
    iface->attr.latency.c = 30e-9;
    iface->attr.bandwidth.dedicated = 25e9;
    uct_iface_use_direct_access(iface, false);
    return UCS_OK;
}

static const uct_chan_ops_t self_chan_ops = {
    .chan_size = sizeof(self_chan_t),
    .init = self_chan_init,
    .set_address = self_set_address,
    .post = self_post,
    .ready = self_ready,
    .resume = self_resume,
    .cleanup = self_chan_cleanup,
};

const uct_component_t uct_self_component = {
    .name = "self",
    .access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
    .tl = {.name = "self",
           .aliases = (const char *const[]){NULL},
           .iface_size = sizeof(uct_base_iface_t),
           .device_type = UCT_DEVICE_TYPE_SELF,
           .open = self_open,
           .unreachable = self_unreachable,
           .chan_ops = &self_chan_ops,
           .lane_ops = &uct_direct_lane_ops},
};
