/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Channels: reliable, ordered, two-way message connections, one for each pair of interfaces,
 * whichever side asks first and even if both do. A channel connects on its first message, and
 * lasts until it fails or either interface closes.
 *
 * A message is an id, a header and a body. The header arrives in one piece. The body has any
 * length and may arrive in many: the consumer sees the first piece and names a sink for the rest,
 * so a transport can overlap its copies or receive in place. A consumer that has no room pauses the
 * channel, and the sender then feels back-pressure.
 *
 * Every callback runs inside progress (or inside uctx_iface_close()), never inside a send. A
 * callback may send on, detach from or fail any channel.
 */
#ifndef UCT_BASE_CHAN_H
#define UCT_BASE_CHAN_H

#include <uct/base/iface.h>

#include <ucs/sys/math.h>

#include <assert.h>
#include <pthread.h>
#include <string.h>

BEGIN_C_DECLS

enum {
    UCT_CHAN_ID_COUNT = 32,
    UCT_CHAN_MAX_HEADER = 8192,
    UCT_CHAN_MAX_PACKED_HEADER = 40,
    UCT_CHAN_WORD_COUNT = 128,
    UCT_CHAN_MAX_DEVICES = 32
};

enum {
    /*
     * May wait even when there is room, to share a system call: until a message without this flag,
     * uct_chan_push() or the next progress.
     */
    UCT_MSG_MAY_WAIT = 1 << 0,
    /* Its receiver has to copy a body that arrives in pieces, so a short one should not. */
    UCT_MSG_UNSPLIT = 1 << 1,
    /* See uct_chan_owe(). */
    UCT_MSG_OWED = 1 << 2
};

/* An outgoing message. The channel owns it, and what it points to, while it is queued. */
typedef struct uct_msg {
    ucs_list_t link;
    const void *header;
    const void *body;
    size_t length; /* of the body */
    uint16_t header_length;
    uint8_t id;
    uint8_t flags;
    /*
     * The transport's cursor, both zero at first. Once `started`, the message cannot be withdrawn.
     * The transport never again reads the body before `sent`, and keeps no pointer into the
     * message between calls, other than through the queue: uctx_chan_detach() moves messages.
     */
    bool started;
    size_t sent;
    /* The message will arrive with no further call on this side, or the channel has failed. */
    void (*done)(struct uct_msg *msg, ucs_status_t status);
} uct_msg_t;

/* A wait for what has been sent to become safe; see uct_chan_is_safe(). Unlink it to cancel. */
typedef struct uct_receipt {
    ucs_list_t link;
    /* Not called if the channel closes first. */
    void (*done)(struct uct_receipt *receipt);
} uct_receipt_t;

/* What the end of a channel has cost, as far as its transport knows. */
enum {
    UCT_CHAN_LOST_INPUT = 1 << 0, /* it broke, so the peer's last messages may be missing */
    UCT_CHAN_LOST_OUTPUT = 1 << 1 /* messages that were done did not reach the peer */
};

/* How long closing the interface waits for a channel's messages to become safe. */
typedef enum {
    UCT_CHAN_LINGER_FULLY,
    UCT_CHAN_LINGER_BRIEFLY, /* the application has given the peer up */
    UCT_CHAN_LINGER_NOT      /* nothing that matters is on its way */
} uct_chan_linger_t;

/* An incoming message. It is valid during the callback, and its pointers may be unaligned. */
typedef struct {
    const void *header;
    size_t header_length;
    const void *body;
    size_t available; /* how much of the body is at `body` */
    size_t length;    /* of the whole body; the peer's claim, until it has arrived */
    uint8_t id;
} uct_arrival_t;

/* Lets another thread take a sink's memory away. It sets `revoked` with `lock` held for writing. */
typedef struct {
    pthread_rwlock_t *lock;
    bool revoked;
} uct_sink_guard_t;

/* Where the rest of a body goes. */
typedef struct {
    size_t remaining; /* of the body; not zero exactly while one is being received */
    char *dest;       /* NULL discards all that remains */
    size_t room;
    const uct_sink_guard_t *guard; /* may be NULL; once it is revoked, the rest is discarded */
    bool streams;                  /* the bytes will have left the cache before they are read */
} uct_sink_t;

struct uct_chan_consumer {
    /* Returns the owner of a new channel, whichever side made it; NULL if there is no memory. */
    void *(*adopt)(void *consumer_arg, uct_chan_t *chan);
    /*
     * By message id; none is NULL. If the body is not all available, chan->sink is set to discard
     * the rest, and the handler may point it at memory.
     */
    void (*message[UCT_CHAN_ID_COUNT])(void *owner, const uct_arrival_t *arrival);
    /*
     * The sink has no room left, or the body has ended. In the first case `dest` has become NULL,
     * and the consumer may give more room.
     */
    void (*sink_done)(void *owner);
    /*
     * The last call about a channel, after all that arrived whole was delivered and all queued
     * messages were failed. `reason` completes a sentence such as "lost the peer: ...".
     */
    void (*closed)(void *owner, ucs_status_t status, const char *reason);
};

struct uct_chan {
    /* See uct_chan_send_short(). Here, and not in `ops`, to save the fastest path a load. */
    ucs_status_t (*send_short)(uct_chan_t *chan, uint8_t id, uint64_t header, const void *body,
                               size_t length);
    ucs_list_t queue; /* of uct_msg_t */
    const uct_chan_consumer_t *consumer;
    void *owner;
    ucs_status_t status; /* UCS_OK until it fails */
    bool paused;         /* see uctx_chan_pause() */
    uint8_t lost;        /* UCT_CHAN_LOST_*; the transport sets it before it fails the channel */
    uint8_t linger;      /* uct_chan_linger_t; the consumer sets it */
    uct_sink_t sink;
    const uct_chan_ops_t *ops;
    uct_base_iface_t *iface;
    /*
     * On one machine: UCT_CHAN_WORD_COUNT words, at first zero, that each side offers the other for
     * atomic access. One side's `local` is the other's `remote`. NULL where there are none.
     */
    uint64_t *local_words;
    uint64_t *remote_words;
    ucs_list_t link;      /* in iface->chans */
    ucs_hash_node_t peer; /* its key is the id of the other interface */
    uct_task_t closing;
    uct_task_t resuming;
    char *unread; /* a copy of the rest of the piece in which it was paused, or NULL */
    size_t unread_length;
    size_t unread_offset; /* how much of the copy has been delivered since */
    char *reason;
};

/* A device that a channel goes through. The names last as long as the interface. */
typedef struct {
    const char *tl_name;
    const char *dev_name;
} uct_chan_device_t;

struct uct_chan_ops {
    size_t chan_size; /* of a struct that begins with uct_chan_t */

    /* Initialises the transport's part of a new channel, which is zeroed. No system call. */
    void (*init)(uct_chan_t *chan);
    /*
     * Gives the channel the peer's address, which has passed `unreachable` and is valid during the
     * call. It comes any number of times, also to a channel that the peer made. No system call.
     */
    ucs_status_t (*set_address)(uct_chan_t *chan, const void *address);
    /*
     * UCS_OK if the message has gone whole. Otherwise appends it to chan->queue, behind any others,
     * and answers UCS_INPROGRESS; from progress, uct_chan_sent() then completes each in turn. On
     * trouble it calls uctx_chan_fail() and still queues the message.
     */
    ucs_status_t (*post)(uct_chan_t *chan, uct_msg_t *msg);
    /*
     * Whether a message of UCT_CHAN_MAX_HEADER bytes in all would go at once, as far as can be
     * told. Begins to connect, if that has not begun. It is called only while the queue is empty.
     */
    bool (*ready)(uct_chan_t *chan);
    /*
     * How long a body, behind a header of one word, is sure to be taken whole now and to leave room
     * for short messages. After an answer of 0, `waiter` is scheduled once that has changed. Only
     * for a channel that has sent before. May be NULL.
     */
    size_t (*room)(uct_chan_t *chan, uct_task_t *waiter);
    /* See uct_chan_send_packed(). It is called only while the queue is empty. May be NULL. */
    ssize_t (*send_packed)(uct_chan_t *chan, const uct_msg_t *msg, uct_pack_callback_t pack,
                           void *arg);
    /* Called from progress when a pause has ended, to deliver what has waited. May be NULL. */
    void (*resume)(uct_chan_t *chan);
    /* See uct_chan_push(). May be NULL. */
    void (*push)(uct_chan_t *chan);
    /* See uct_chan_is_safe(). NULL, with the next, if a message is safe once it is done. */
    bool (*is_safe)(uct_chan_t *chan);
    /* Has progress call `done` when the messages that are done by now are safe. */
    void (*await_receipt)(uct_chan_t *chan, uct_receipt_t *receipt);

    /* Whether the peer has certainly gone; asks the kernel, and changes nothing. May be NULL. */
    bool (*peer_gone)(uct_chan_t *chan);
    /*
     * Lists at most UCT_CHAN_MAX_DEVICES that the channel uses or, before it has connected, would
     * use; that of the messages first. `opened` is the list that the interface was opened with.
     * Returns how many, or 0 if it cannot tell. NULL if the transport has only one device.
     */
    unsigned (*list_devices)(uct_chan_t *chan, const uct_tl_resource_desc_t *opened,
                             uct_chan_device_t *list);
    /* Releases all but the struct. What was reported done must still arrive. */
    void (*cleanup)(uct_chan_t *chan);
};

/* ---- For consumers ---- */

/* Finds or makes the channel to an address that has passed `unreachable`. No system call. */
ucs_status_t uctx_chan_get(uct_base_iface_t *iface, const void *address, uct_chan_t **chan_p);

/*
 * Sends an 8-byte header and at most iface->max_short bytes, whole and at once, or else answers
 * UCS_ERR_NO_RESOURCE and sends nothing. It never overtakes a queued message.
 */
static inline ucs_status_t uct_chan_send_short(uct_chan_t *chan, uint8_t id, uint64_t header,
                                               const void *body, size_t length)
{
    return chan->send_short(chan, id, header, body, length);
}

/*
 * Lets `pack` write a body into the transport's own memory, and returns its length. Of `msg` it
 * reads the id, a header of at most UCT_CHAN_MAX_PACKED_HEADER bytes, and as the length the most
 * that `pack` may write, which is at most UCT_CHAN_MAX_HEADER. The body arrives in one piece.
 *
 * If the transport cannot do that now, or ever, it answers UCS_ERR_NO_RESOURCE and does not call
 * `pack`. If `pack` returns SIZE_MAX, nothing is sent, and the answer is UCS_ERR_CANCELED.
 *
 * `pack` may send on the channel. Those messages go first, and a copy of this one may then be left
 * in the queue.
 */
static inline ssize_t uct_chan_send_packed(uct_chan_t *chan, const uct_msg_t *msg,
                                           uct_pack_callback_t pack, void *arg)
{
    assert(msg->header_length <= UCT_CHAN_MAX_PACKED_HEADER && msg->length <= UCT_CHAN_MAX_HEADER);
    if (chan->ops->send_packed == NULL || chan->status != UCS_OK ||
        !ucs_list_is_empty(&chan->queue)) {
        return UCS_ERR_NO_RESOURCE;
    }
    return chan->ops->send_packed(chan, msg, pack, arg);
}

/* UCS_OK: the message has gone, and `done` is not called. UCS_INPROGRESS: it will be. */
static inline ucs_status_t uct_chan_post(uct_chan_t *chan, uct_msg_t *msg)
{
    assert(msg->id < UCT_CHAN_ID_COUNT && msg->header_length <= UCT_CHAN_MAX_HEADER);
    msg->started = false;
    msg->sent = 0;
    if (ucs_unlikely(chan->status != UCS_OK)) {
        ucs_list_append(&chan->queue, &msg->link);
        return UCS_INPROGRESS;
    }
    return chan->ops->post(chan, msg);
}

static inline bool uct_chan_is_ready(uct_chan_t *chan)
{
    return chan->status == UCS_OK && ucs_list_is_empty(&chan->queue) && chan->ops->ready(chan);
}

/* Sends what UCT_MSG_MAY_WAIT has held back. The next progress completes it. */
static inline void uct_chan_push(uct_chan_t *chan)
{
    if (chan->ops->push != NULL) {
        chan->ops->push(chan);
    }
}

/* Whether the messages that are done will arrive even if this process ends now. */
static inline bool uct_chan_is_safe(uct_chan_t *chan)
{
    return chan->ops->is_safe == NULL || chan->ops->is_safe(chan);
}

/*
 * Marks a queued message that the peer waits for, and that no pending operation of this side
 * covers. The worker counts it until it, or its detached copy, leaves the queue.
 */
static inline void uct_chan_owe(uct_chan_t *chan, uct_msg_t *msg)
{
    assert(!(msg->flags & UCT_MSG_OWED));
    msg->flags |= UCT_MSG_OWED;
    chan->iface->worker->owed++;
}

static inline void uct_chan_dequeue(uct_chan_t *chan, uct_msg_t *msg)
{
    assert(!ucs_list_is_empty(&chan->queue));
    assert(msg->link.prev->next == &msg->link && msg->link.next->prev == &msg->link);
    ucs_list_remove(&msg->link);
    if (ucs_unlikely(msg->flags & UCT_MSG_OWED)) {
        assert(chan->iface->worker->owed > 0);
        chan->iface->worker->owed--;
    }
}

/* Takes a queued message back, and leaves a copy in its place. `done` is not called. */
void uctx_chan_detach(uct_chan_t *chan, uct_msg_t *msg);

/* Takes a queued message back. Only if it has started does it still arrive, through a copy. */
static inline void uct_chan_withdraw(uct_chan_t *chan, uct_msg_t *msg)
{
    if (msg->started) {
        uctx_chan_detach(chan, msg);
    } else {
        uct_chan_dequeue(chan, msg);
    }
}

/*
 * Ends the channel: nothing more is delivered, and the next progress closes it. Only the first
 * call counts. It logs nothing; the consumer decides what the reason is worth.
 */
void uctx_chan_fail(uct_chan_t *chan, ucs_status_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));

/*
 * From `message` or `sink_done`: nothing more is delivered until uctx_chan_resume(), not even the
 * peer's close. Sending goes on. What the peer sends meanwhile takes bounded memory, and a worker
 * whose only input is on a paused channel is idle and can sleep. A fault of the connection may
 * still fail a paused channel at once, as it would lose what is in flight on any other.
 */
void uctx_chan_pause(uct_chan_t *chan);

/* Delivery goes on at the next progress, into the sink as it is then. */
void uctx_chan_resume(uct_chan_t *chan);

/*
 * Passes the body's next `length` bytes, at most sink.remaining, to the sink. If the channel is or
 * becomes paused, it keeps a copy of the rest. A `message` handler may call it for the bytes that
 * are available, after it has set sink.remaining to the length of the whole body.
 */
void uctx_chan_receive(uct_chan_t *chan, const void *data, size_t length);

/* ---- For transports ---- */

/* The channel to the interface `peer_id` that has not failed, or NULL. */
uct_chan_t *uct_chan_find(const uct_base_iface_t *iface, uint64_t peer_id);

/* Finds or makes that channel. NULL if there is no memory. */
uct_chan_t *uct_chan_obtain(uct_base_iface_t *iface, uint64_t peer_id);

/* Whether anything waits for the peer or wants to hear of its death, so that probing it pays. */
static inline bool uct_chan_is_watched(const uct_chan_t *chan)
{
    return !ucs_list_is_empty(&chan->queue) || chan->sink.remaining != 0 ||
           chan->iface->watches == NULL || chan->iface->watches(chan->owner);
}

/* Fails the channel if it has not failed, and closes it now. */
void uct_chan_close(uct_chan_t *chan);

static inline uct_msg_t *uct_chan_first(const uct_chan_t *chan)
{
    return ucs_list_first(&chan->queue, uct_msg_t, link);
}

/* Completes the first queued message. */
static inline void uct_chan_sent(uct_chan_t *chan)
{
    uct_msg_t *msg = uct_chan_first(chan);

    uct_chan_dequeue(chan, msg);
    msg->done(msg, UCS_OK);
}

/* A transport asks before each delivery, and looks at the sink only while this is true. */
static inline bool uct_chan_can_deliver(const uct_chan_t *chan)
{
    uint16_t status_and_paused; /* one compare for both, since this is asked for every message */

    static_assert(UCS_OK == 0 && offsetof(uct_chan_t, paused) == offsetof(uct_chan_t, status) + 1,
                  "`status` and `paused` are adjacent bytes, zero when delivery is allowed");
    memcpy(&status_and_paused, (const char *)chan + offsetof(uct_chan_t, status),
           sizeof(status_and_paused));
    return status_and_paused == 0;
}

/* Delivers the start of a message, whose id the caller has checked. */
static inline void uct_chan_deliver(uct_chan_t *chan, const uct_arrival_t *arrival)
{
    assert(uct_chan_can_deliver(chan) && chan->sink.remaining == 0 && chan->unread == NULL);
    assert(arrival->id < UCT_CHAN_ID_COUNT && arrival->available <= arrival->length);
    if (arrival->available < arrival->length) {
        uct_sink_t discard = {arrival->length - arrival->available, NULL, 0, NULL, false};
        chan->sink = discard;
    }
    chan->consumer->message[arrival->id](chan->owner, arrival);
}

/*
 * For receiving in place. Returns how many of the body's next bytes may go to `*dest_p`; if that is
 * NULL, drop them. The memory stays valid until uct_chan_sink_release(), which has to follow before
 * any other call on the channel and with no waiting in between.
 */
size_t uct_chan_sink_acquire(uct_chan_t *chan, void **dest_p);

/* Counts the bytes that were written or dropped, which may be none. */
void uct_chan_sink_release(uct_chan_t *chan, size_t length);

END_C_DECLS

#endif
