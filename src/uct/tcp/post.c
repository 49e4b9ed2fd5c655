/* SPDX-License-Identifier: BSD-3-Clause */

/* Taking messages from the consumer, and writing them within its call where that is possible. */
#include <uct/tcp/tcp.h>

enum {
    TCP_WRITES_IN_POST = 64, /* more than the socket buffers take, unless the peer keeps up */
    TCP_HOLD_LIMIT = 16 * 1024
};

/* Whether a message that is posted now can be written now. */
static bool tcp_tx_is_open(tcp_chan_t *chan)
{
    if (ucs_unlikely(chan->tx.primary == NULL)) {
        tcp_connect_start(chan);
    }
    return chan->tx.primary != NULL && ucs_list_is_empty(&chan->super.queue);
}

/* The flush that completes these messages has been scheduled since the first was held. */
void tcp_tx_push(uct_chan_t *base)
{
    tcp_chan_t *chan = tcp_chan(base);

    while (chan->tx.held && chan->tx.blocked == NULL && tcp_tx_has_work(chan)) {
        tcp_tx_step(chan);
    }
}

ucs_status_t tcp_tx_post(uct_chan_t *base, uct_msg_t *msg)
{
    tcp_chan_t *chan = tcp_chan(base);
    tcp_tx_t *tx = &chan->tx;

    if (ucs_unlikely(msg->length > TCP_FRAME_MAX_LENGTH)) {
        uctx_chan_fail(base, UCS_ERR_EXCEEDS_LIMIT, "a message over TCP must be under 4 TiB");
    }

    bool open = tcp_tx_is_open(chan);
    ucs_list_append(&base->queue, &msg->link);
    bool may_wait = msg->flags & UCT_MSG_MAY_WAIT;
    if (!open) {
        if (!may_wait) {
            tcp_tx_push(base);
        }
        return UCS_INPROGRESS;
    }

    tx->held = may_wait && msg->length <= TCP_HOLD_LIMIT;
    int writes = tx->held ? 0 : TCP_WRITES_IN_POST;
    for (; writes > 0 && tcp_tx_has_work(chan); writes--) {
        tcp_tx_step(chan);
        if (tx->finished > 0) {
            assert(tx->finished == 1 && uct_chan_first(base) == msg);
            tx->finished = 0;
            ucs_list_remove(&msg->link);
            return UCS_OK;
        }
        if (tx->blocked != NULL) {
            return UCS_INPROGRESS;
        }
    }
    uct_task_schedule(tcp_worker_of(chan), &tx->flush);
    return UCS_INPROGRESS;
}

static bool tcp_tx_takes(tcp_chan_t *chan, size_t length)
{
    tcp_tx_t *tx = &chan->tx;

    if (!tcp_tx_is_open(chan)) {
        return false;
    }
    if (!tcp_tx_has_room(tx, length)) {
        /* Schedule only once, so that a consumer that keeps retrying can still sleep. */
        if (!tx->wants_room) {
            tx->wants_room = true;
            uct_task_schedule(tcp_worker_of(chan), &tx->flush);
        }
        return false;
    }
    return true;
}

bool tcp_tx_ready(uct_chan_t *base)
{
    return tcp_tx_takes(tcp_chan(base), UCT_CHAN_MAX_HEADER);
}

ucs_status_t tcp_tx_send_short(uct_chan_t *base, uint8_t id, uint64_t header, const void *body,
                               size_t length)
{
    uct_msg_t msg = {.header = &header,
                     .header_length = sizeof(header),
                     .body = body,
                     .length = length,
                     .id = id};

    if (!tcp_tx_takes(tcp_chan(base), length)) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (ucs_likely(tcp_tx_post(base, &msg) == UCS_OK)) {
        return UCS_OK;
    }

    /* The socket had room, so the write is short only if the kernel is low on memory. */
    uct_chan_owe(base, &msg);
    uct_chan_withdraw(base, &msg);
    return msg.started ? UCS_OK : UCS_ERR_NO_RESOURCE;
}
