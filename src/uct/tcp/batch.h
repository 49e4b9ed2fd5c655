/* SPDX-License-Identifier: BSD-3-Clause */

/* Building the iovec of one write. Small parts are copied together; large ones are not copied. */
#ifndef UCT_TCP_BATCH_H
#define UCT_TCP_BATCH_H

#include <uct/tcp/tcp.h>

#include <ucs/sys/copy.h>

enum {
    TCP_BATCH_MESSAGES = 256,
    TCP_BATCH_IOVS = 128,
    TCP_BATCH_BYTES = 1024 * 1024,
    TCP_COPY_LIMIT = 2048 /* a longer part gets an iovec of its own */
};

typedef struct {
    struct iovec iov[TCP_BATCH_IOVS];
    unsigned iov_count;
    size_t length;
    char *copy_end; /* in the interface's buffer */
    size_t copy_room;
} tcp_batch_t;

static inline void tcp_batch_append(tcp_batch_t *batch, const void *data, size_t length)
{
    struct iovec *last = batch->iov_count > 0 ? &batch->iov[batch->iov_count - 1] : NULL;

    if (last != NULL && UCS_PTR_BYTE_OFFSET(last->iov_base, last->iov_len) == data) {
        last->iov_len += length;
    } else {
        assert(batch->iov_count < TCP_BATCH_IOVS);
        batch->iov[batch->iov_count++] = (struct iovec){(void *)data, length};
    }
    batch->length += length;
}

static UCS_F_ALWAYS_INLINE void tcp_batch_add(tcp_batch_t *batch, const void *data, size_t length)
{
    if (length > TCP_COPY_LIMIT) {
        tcp_batch_append(batch, data, length);
    } else if (length > 0) {
        assert(length <= batch->copy_room);
        ucs_copy(batch->copy_end, data, length);
        tcp_batch_append(batch, batch->copy_end, length);
        batch->copy_end += length;
        batch->copy_room -= length;
    }
}

static inline void tcp_batch_begin(tcp_batch_t *batch, const tcp_chan_t *chan)
{
    batch->iov_count = 0;
    batch->length = 0;
    batch->copy_end = tcp_iface_of(chan)->tx_buffer;
    batch->copy_room = TCP_BUFFER_SIZE;
    tcp_batch_add(batch, chan->tx.control, chan->tx.control_length);
}

/* A message has three parts: the frame word, the header and the body. */
static inline bool tcp_batch_takes_message(const tcp_batch_t *batch)
{
    return batch->iov_count + 3 <= TCP_BATCH_IOVS && batch->length < TCP_BATCH_BYTES &&
           batch->copy_room >= (size_t)3 * TCP_COPY_LIMIT;
}

static inline size_t tcp_head_length(const uct_msg_t *msg)
{
    return sizeof(tcp_frame_t) + msg->header_length;
}

/* Returns whether the batch now holds the end of the message. */
static inline bool tcp_batch_add_message(tcp_batch_t *batch, const uct_msg_t *msg,
                                         tcp_frame_t frame, size_t head_sent)
{
    size_t word_sent = ucs_min(head_sent, sizeof(frame)), header_sent = head_sent - word_sent;
    size_t rest = msg->length - msg->sent;
    size_t piece = frame & TCP_FRAME_YIELD ? 0 : ucs_min(rest, TCP_BATCH_BYTES);

    tcp_batch_add(batch, UCS_PTR_BYTE_OFFSET(&frame, word_sent), sizeof(frame) - word_sent);
    tcp_batch_add(batch, UCS_PTR_BYTE_OFFSET(msg->header, header_sent),
                  msg->header_length - header_sent);
    tcp_batch_add(batch, UCS_PTR_BYTE_OFFSET(msg->body, msg->sent), piece);
    return piece == rest;
}

#endif
