/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Sending. A message is done once the kernel has all of it. One write takes as many queued messages
 * as fit, or one stripe.
 */
#include <uct/tcp/batch.h>

#include <ucs/sys/memcheck.h>

#include <errno.h>
#include <string.h>

enum {
    TCP_WRITES_AT_ONCE = 4,
    TCP_WRITE_OVERHEAD = 1024 /* what the kernel may charge for a write beyond its bytes */
};

static void tcp_tx_set_blocked(tcp_tx_t *tx, tcp_link_t *link)
{
    tcp_link_t *before = tx->blocked;

    if (before != link) {
        tx->blocked = link;
        if (before != NULL) {
            tcp_link_update(before);
        }
        if (link != NULL) {
            tcp_link_update(link);
        }
    }
}

/* Returns the bytes written, not counting control bytes. A short write blocks the link. */
static size_t tcp_tx_write(tcp_chan_t *chan, tcp_batch_t *batch)
{
    tcp_tx_t *tx = &chan->tx;
    tcp_link_t *link = tx->link;
    struct msghdr message = {.msg_iov = batch->iov, .msg_iovlen = batch->iov_count};

    assert(link != NULL && tcp_tx_uses(link) && batch->length >= tx->control_length);
    bool muted = ucs_memcheck_begin_send(batch->iov, batch->iov_count);
    ssize_t result = batch->iov_count == 1
                         ? send(link->fd, batch->iov[0].iov_base, batch->length, MSG_NOSIGNAL)
                         : sendmsg(link->fd, &message, MSG_NOSIGNAL);
    ucs_memcheck_end_send(muted);
    if (ucs_unlikely(result < 0)) {
        if (errno == EAGAIN || errno == EINTR) {
            tcp_tx_set_blocked(tx, link);
        } else {
            tcp_chan_start_draining(chan, errno);
        }
        return 0;
    }

    size_t length = (size_t)result, control = ucs_min(length, tx->control_length);
    if (ucs_unlikely(control > 0)) {
        tx->control_length -= control;
        memmove(tx->control, tx->control + control, tx->control_length);
    }
    link->output.written += length;
    if (length > control || tx->yield_queued) {
        link->output.needed = link->output.written;
    }
    tx->room -= ucs_min(tx->room, length + TCP_WRITE_OVERHEAD);
    tx->writes++;
    link->active = true;
    tcp_keepalive_monitor(link);
    tcp_tx_set_blocked(tx, length < batch->length ? link : NULL);
    return length - control;
}

static void tcp_tx_add_control(tcp_tx_t *tx, const void *bytes, size_t length)
{
    assert(tx->control_length + length <= sizeof(tx->control));
    memcpy(tx->control + tx->control_length, bytes, length);
    tx->control_length += length;
}

/*
 * The kernel copies with string instructions, and mostly to the start of a page. On Zen 3 those
 * take twelve times as long if the target's page offset is 1 to 31 bytes past the source's. A short
 * frame header in front of an aligned body causes just that, so NOP frames move the body further.
 */
static void tcp_tx_pad(tcp_tx_t *tx, size_t head_length, const void *body, size_t length)
{
    size_t distance = (head_length - (uintptr_t)body) % (4 * UCS_KIB);
    tcp_frame_t nop = tcp_frame(TCP_KIND_NOP, 0, 0);

    if (length > TCP_COPY_LIMIT && distance > 0 && distance < TCP_PADDING &&
        tx->control_length == 0) {
        while (tx->control_length < TCP_PADDING) {
            tcp_tx_add_control(tx, &nop, sizeof(nop));
        }
    }
}

static void tcp_tx_begin_turn(tcp_tx_t *tx, tcp_link_t *link, size_t length)
{
    tcp_frame_t frame = tcp_frame(TCP_KIND_TURN, tx->turn++, length);

    assert(tx->link == NULL && !tx->burst.nagle && link->state >= TCP_LINK_EARLY_DATA);
    if (link->origin.defers_reply && !link->has_sent) {
        tcp_reply_t reply = tcp_accepting_reply(link->chan);
        tcp_tx_add_control(tx, &reply, sizeof(reply));
    }
    tcp_tx_add_control(tx, &frame, sizeof(frame));
    link->has_sent = true;
    tx->link = link;
    tx->stripe_left = length;
}

void tcp_tx_announce(tcp_chan_t *chan)
{
    tcp_tx_begin_turn(&chan->tx, chan->tx.primary, 0);
}

static void tcp_tx_end_turn(tcp_tx_t *tx)
{
    tcp_burst_push(tx);
    tx->link = NULL;
}

static tcp_frame_t tcp_tx_frame_for(tcp_chan_t *chan, const uct_msg_t *msg, unsigned flags)
{
    if (msg->length / 2 >= tcp_iface_of(chan)->config->stripe_size && tcp_rails_connect(chan)) {
        flags = TCP_FRAME_YIELD;
    }
    return tcp_frame(msg->id | flags, msg->header_length, msg->length);
}

/* The first queued message that has not been written whole, or the head of the queue. */
static ucs_list_t *tcp_tx_unfinished(const tcp_chan_t *chan)
{
    ucs_list_t *element = chan->super.queue.next;

    for (unsigned i = 0; i < chan->tx.finished; i++) {
        element = element->next;
    }
    return element;
}

/* Moves the cursors of the first `count` unfinished messages on by `length` bytes. */
static void tcp_tx_account(tcp_chan_t *chan, const tcp_frame_t *frames, unsigned count,
                           size_t length)
{
    tcp_tx_t *tx = &chan->tx;
    ucs_list_t *element = tcp_tx_unfinished(chan);

    for (unsigned i = 0; i < count && length > 0; i++, element = element->next) {
        uct_msg_t *msg = ucs_container_of(element, uct_msg_t, link);
        assert(element != &chan->super.queue && (i == 0 || !msg->started));
        if (!msg->started) {
            msg->started = true;
            tx->head_sent = 0;
        }
        tx->frame = frames[i];

        size_t head = ucs_min(length, tcp_head_length(msg) - tx->head_sent);
        size_t body = ucs_min(length - head, msg->length - msg->sent);
        tx->head_sent += head;
        msg->sent += body;
        length -= head + body;
        if (tx->head_sent < tcp_head_length(msg)) {
            break;
        }
        if (tx->frame & TCP_FRAME_YIELD) {
            tcp_tx_end_turn(tx);
        }
        tx->finished += msg->sent == msg->length;
    }
}

static void tcp_tx_write_messages(tcp_chan_t *chan)
{
    tcp_tx_t *tx = &chan->tx;
    tcp_frame_t frames[TCP_BATCH_MESSAGES];
    unsigned count = 0;
    tcp_batch_t batch;

    if (tx->link == NULL) {
        tcp_tx_begin_turn(tx, tx->primary, 0);
    }

    ucs_list_t *element = tcp_tx_unfinished(chan);
    const uct_msg_t *first = ucs_container_of(element, uct_msg_t, link);
    if (element != &chan->super.queue && !first->started) {
        tcp_tx_pad(tx, tcp_head_length(first), first->body, first->length);
    }

    unsigned flags = tcp_burst_before_write(chan);
    tcp_batch_begin(&batch, chan);
    for (; element != &chan->super.queue; element = element->next) {
        const uct_msg_t *msg = ucs_container_of(element, uct_msg_t, link);
        tcp_frame_t frame = msg->started ? tx->frame : tcp_tx_frame_for(chan, msg, flags);
        frames[count++] = frame;
        if (!tcp_batch_add_message(&batch, msg, frame, msg->started ? tx->head_sent : 0) ||
            count == TCP_BATCH_MESSAGES || !tcp_batch_takes_message(&batch) ||
            tx->link != tx->primary) {
            break;
        }
    }
    tcp_tx_account(chan, frames, count, tcp_tx_write(chan, &batch));
    tx->burst.wrote_at = ucs_clock_rough_ns();
}

/* Equal stripes go to the links round-robin. The socket buffers keep all links busy at once. */
static void tcp_tx_write_stripe(tcp_chan_t *chan, uct_msg_t *msg)
{
    tcp_tx_t *tx = &chan->tx;
    const void *rest = UCS_PTR_BYTE_OFFSET(msg->body, msg->sent);
    tcp_batch_t batch;

    if (tx->link == NULL) {
        unsigned rail = tx->next_rail++ % (tx->rail_count + 1);
        tcp_link_t *link = rail < tx->rail_count ? tx->rails[rail] : tx->primary;
        size_t length = ucs_min(msg->length - msg->sent, tcp_iface_of(chan)->config->stripe_size);
        if (link->has_sent) {
            tcp_tx_pad(tx, sizeof(tcp_frame_t), rest, length);
        }
        tcp_tx_begin_turn(tx, link, length);
    }

    assert(tx->stripe_left > 0 && tx->stripe_left <= msg->length - msg->sent);
    tcp_batch_begin(&batch, chan);
    tcp_batch_add(&batch, rest, tx->stripe_left);
    size_t length = tcp_tx_write(chan, &batch);
    msg->sent += length;
    tx->stripe_left -= length;
    if (tx->stripe_left == 0) {
        tcp_tx_end_turn(tx);
        tx->finished += msg->sent == msg->length;
    }
}

/* Half-closes the link that lost a simultaneous connect. The peer then closes its end. */
static void tcp_tx_retire(tcp_tx_t *tx, tcp_link_t *link)
{
    assert(tx->link != link);
    if (tx->blocked == link) {
        tcp_tx_set_blocked(tx, NULL);
    }
    shutdown(link->fd, SHUT_WR);
    link->output.written++;
    tx->old_primary = NULL;
    tx->yield_queued = false;
}

/* Ends the turn on the old primary link, if it has it, and retires that link. */
static void tcp_tx_switch_primary(tcp_chan_t *chan)
{
    tcp_tx_t *tx = &chan->tx;
    tcp_link_t *link = tx->old_primary;
    tcp_batch_t batch;

    if (tx->link == link) {
        tcp_frame_t frame = tcp_frame(TCP_KIND_NOP | TCP_FRAME_YIELD, 0, 0);
        if (!tx->yield_queued) {
            tcp_tx_add_control(tx, &frame, sizeof(frame));
            tx->yield_queued = true;
        }
        tcp_batch_begin(&batch, chan);
        tcp_tx_write(chan, &batch);
        if (tx->control_length > 0) {
            return;
        }
        tcp_tx_end_turn(tx);
    }
    tcp_tx_retire(tx, link);
}

bool tcp_tx_has_work(const tcp_chan_t *chan)
{
    const tcp_tx_t *tx = &chan->tx;

    return tx->primary != NULL && chan->super.status == UCS_OK &&
           (tcp_tx_unfinished(chan) != &chan->super.queue || tx->control_length > 0 ||
            tx->old_primary != NULL);
}

void tcp_tx_step(tcp_chan_t *chan)
{
    const tcp_tx_t *tx = &chan->tx;
    ucs_list_t *next = tcp_tx_unfinished(chan);
    uct_msg_t *msg = next != &chan->super.queue ? ucs_container_of(next, uct_msg_t, link) : NULL;
    bool started = msg != NULL && msg->started;

    assert(tx->primary != NULL);
    assert(!started || tx->head_sent < tcp_head_length(msg) || msg->sent < msg->length);
    if (ucs_unlikely(tx->old_primary != NULL) && !started) {
        tcp_tx_switch_primary(chan);
    } else if (started && (tx->frame & TCP_FRAME_YIELD) && tx->head_sent == tcp_head_length(msg)) {
        tcp_tx_write_stripe(chan, msg);
    } else {
        tcp_tx_write_messages(chan);
    }
}

/* A writable socket has at least a third of its buffer free. */
bool tcp_tx_has_room(tcp_tx_t *tx, size_t length)
{
    if (ucs_likely(tx->room >= length + TCP_WRITE_OVERHEAD)) {
        return true;
    }

    int size = 0;
    if (!tcp_socket_is_writable(tx->primary->fd)) {
        return false;
    }
    getsockopt(tx->primary->fd, SOL_SOCKET, SO_SNDBUF, &size, &(socklen_t){sizeof(size)});
    tx->room = (size_t)size / 3;
    return true;
}

/* With nothing to write, a link stays blocked only to wake a consumer that is waiting for room. */
static unsigned tcp_tx_wait_for_room(tcp_tx_t *tx)
{
    bool wanted = tx->wants_room;

    tx->wants_room = wanted && tx->primary != NULL && !tcp_tx_has_room(tx, UCT_CHAN_MAX_HEADER);
    tcp_tx_set_blocked(tx, tx->wants_room ? tx->primary : NULL);
    return wanted && !tx->wants_room;
}

static unsigned tcp_tx_complete(tcp_chan_t *chan)
{
    unsigned count = 0;

    for (; chan->tx.finished > 0 && chan->super.status == UCS_OK; count++) {
        assert(uct_chan_first(&chan->super)->sent == uct_chan_first(&chan->super)->length);
        /* Decrement first: a completion callback may post, and so write. */
        chan->tx.finished--;
        uct_chan_sent(&chan->super);
    }
    return count;
}

unsigned tcp_tx_flush(tcp_chan_t *chan)
{
    tcp_tx_t *tx = &chan->tx;
    unsigned writes = tx->writes;

    tx->held = false;
    unsigned pushed = tcp_tx_complete(chan);
    for (int i = 0; tcp_tx_has_work(chan); i++) {
        if (i == TCP_WRITES_AT_ONCE) {
            uct_task_schedule(tcp_worker_of(chan), &tx->flush);
            return 1;
        }

        tcp_tx_step(chan);
        tcp_tx_complete(chan);
        if (tx->blocked != NULL) {
            return pushed + tx->writes - writes;
        }
    }
    return pushed + tx->writes - writes + tcp_tx_wait_for_room(tx);
}

static unsigned tcp_tx_run_flush(uct_task_t *task)
{
    return tcp_tx_flush(ucs_container_of(task, tcp_chan_t, tx.flush));
}

void tcp_tx_ask_for_ack(tcp_chan_t *chan)
{
    tcp_tx_t *tx = &chan->tx;
    tcp_frame_t frame = tcp_frame(TCP_KIND_NOP | TCP_FRAME_BURST, 0, 0);

    if (tx->link != NULL && tx->link == tx->primary && tx->control_length == 0 &&
        ucs_list_is_empty(&chan->super.queue)) {
        tcp_tx_add_control(tx, &frame, sizeof(frame));
        tcp_tx_flush(chan);
    }
}

void tcp_tx_init(tcp_chan_t *chan)
{
    chan->super.send_short = tcp_tx_send_short;
    uct_task_init(&chan->tx.flush, tcp_tx_run_flush);
}

bool tcp_tx_uses(const tcp_link_t *link)
{
    const tcp_tx_t *tx = &link->chan->tx;
    bool used = link == tx->primary || link == tx->old_primary;

    for (unsigned i = 0; i < tx->rail_count && !used; i++) {
        used = link == tx->rails[i];
    }
    return used;
}

void tcp_tx_stop(tcp_chan_t *chan)
{
    tcp_tx_t *tx = &chan->tx;

    tcp_tx_set_blocked(tx, NULL);
    tcp_tx_end_turn(tx);
    tx->primary = NULL;
    tx->old_primary = NULL;
    tx->rail_count = 0;
    uct_task_cancel(&tx->flush);
    uct_task_cancel(&tx->burst.push);
}
