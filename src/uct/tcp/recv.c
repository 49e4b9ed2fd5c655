/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Receiving. Frames are read into the interface's buffer, as many as have come, and delivered from
 * there. The rest of a large body is read straight into its sink. Whatever a read leaves unused,
 * half a header or the start of a later turn, waits in the link's stash; so no length from the wire
 * ever sizes an allocation.
 *
 * While the consumer has paused the channel, the link that has the turn is not read and no turn
 * begins. The other links are read only up to their next TURN, so connecting goes on. Each link
 * then holds at most one buffer's worth in its stash, and TCP's flow control stops the sender.
 */
#include <uct/tcp/tcp.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* After a body this long another is likely, and reading ahead would only copy it twice. */
    TCP_LARGE_BODY = 32 * 1024
};

/* Input that is in memory. */
typedef struct {
    const char *next;
    size_t length;
} tcp_input_t;

typedef enum {
    TCP_PARSE_ON,
    TCP_PARSE_STOP,
    TCP_PARSE_LINK_FREED
} tcp_parse_t;

static const void *tcp_input_take(tcp_input_t *input, size_t length)
{
    const char *taken = input->next;

    assert(length <= input->length);
    input->next += length;
    input->length -= length;
    return taken;
}

static tcp_parse_t tcp_rx_reject(tcp_link_t *link, const char *what)
{
    uctx_chan_fail(&link->chan->super, UCS_ERR_IO_ERROR, "it has sent %s", what);
    return TCP_PARSE_STOP;
}

static bool tcp_rx_is_due(const tcp_link_t *link)
{
    return link->chan->rx.link == NULL && !link->chan->super.paused && tcp_link_has_next_turn(link);
}

static void tcp_rx_begin_turn(tcp_link_t *link)
{
    size_t length = tcp_frame_length(link->turn), remaining = link->chan->super.sink.remaining;

    if (length > remaining || (length == 0 && remaining > 0)) {
        tcp_rx_reject(link, "a stripe that does not fit its message");
    } else {
        tcp_link_set_state(link, TCP_LINK_RECEIVING);
    }
}

/* Gives the turn to the parked link that is next in order, if there is one. */
static void tcp_rx_pass_turn(tcp_chan_t *chan)
{
    ucs_list_for_each (element, &chan->links) {
        tcp_link_t *next = tcp_link_at(element);
        if (next->state == TCP_LINK_PARKED && tcp_rx_is_due(next)) {
            tcp_rx_begin_turn(next);
            /* No epoll event announces the bytes in its stash. */
            uct_task_schedule(tcp_worker_of(chan), &chan->rx.parse_stash);
        }
    }
}

static void tcp_rx_end_turn(tcp_link_t *link)
{
    tcp_link_set_state(link, TCP_LINK_IDLE);
    tcp_rx_pass_turn(link->chan);
}

static void tcp_rx_count_body(tcp_link_t *link, size_t length)
{
    assert(link->state == TCP_LINK_RECEIVING && length <= link->body_left);
    link->body_left -= length;
    if (link->body_left == 0 && tcp_frame_length(link->turn) != 0) {
        tcp_rx_end_turn(link);
    }
}

static tcp_parse_t tcp_parse_reply(tcp_link_t *link, tcp_input_t *input)
{
    tcp_reply_t reply = {0};
    size_t length = ucs_min(input->length, sizeof(reply));

    /* Another version's reply may be shorter. */
    memcpy(&reply, input->next, length);
    if (length < sizeof(reply.preamble) ||
        (length < sizeof(reply) && reply.preamble.magic == TCP_MAGIC &&
         reply.preamble.version == TCP_VERSION)) {
        return TCP_PARSE_STOP;
    }

    tcp_input_take(input, length);
    return tcp_connect_on_reply(link, &reply) ? TCP_PARSE_ON : TCP_PARSE_LINK_FREED;
}

static tcp_parse_t tcp_parse_turn(tcp_link_t *link, tcp_input_t *input)
{
    if (input->length < sizeof(link->turn)) {
        return TCP_PARSE_STOP;
    }

    memcpy(&link->turn, tcp_input_take(input, sizeof(link->turn)), sizeof(link->turn));
    if (link->turn == tcp_frame(TCP_KIND_NOP, 0, 0)) {
        return TCP_PARSE_ON;
    }
    if (tcp_frame_kind(link->turn) != TCP_KIND_TURN) {
        return tcp_rx_reject(link, "a frame out of turn");
    }

    if (tcp_frame_length(link->turn) == 0) {
        tcp_chan_on_peer_primary(link);
    }
    if (tcp_rx_is_due(link)) {
        tcp_rx_begin_turn(link);
    } else {
        tcp_link_set_state(link, TCP_LINK_PARKED);
    }
    return TCP_PARSE_ON;
}

static tcp_parse_t tcp_parse_body(tcp_link_t *link, tcp_input_t *input)
{
    size_t length = ucs_min(input->length, link->body_left);

    assert(link->body_left <= link->chan->super.sink.remaining);
    uctx_chan_receive(&link->chan->super, tcp_input_take(input, length), length);
    tcp_rx_count_body(link, length);
    return TCP_PARSE_ON;
}

static tcp_parse_t tcp_parse_frame(tcp_link_t *link, tcp_input_t *input)
{
    tcp_frame_t frame;
    if (input->length < sizeof(frame)) {
        return TCP_PARSE_STOP;
    }

    memcpy(&frame, input->next, sizeof(frame));
    uct_arrival_t arrival = {.id = (uint8_t)tcp_frame_kind(frame),
                             .header_length = tcp_frame_count(frame),
                             .length = tcp_frame_length(frame)};
    bool is_message = arrival.id < UCT_CHAN_ID_COUNT, yields = frame & TCP_FRAME_YIELD;
    if (ucs_unlikely(is_message ? arrival.header_length > UCT_CHAN_MAX_HEADER
                                : (frame & ~(tcp_frame_t)(TCP_FRAME_YIELD | TCP_FRAME_BURST)) !=
                                      tcp_frame(TCP_KIND_NOP, 0, 0))) {
        return tcp_rx_reject(link, "a damaged frame");
    }
    if (input->length < sizeof(frame) + arrival.header_length) {
        return TCP_PARSE_STOP;
    }

    tcp_input_take(input, sizeof(frame));
    arrival.header = tcp_input_take(input, arrival.header_length);
    arrival.available = yields ? 0 : ucs_min(input->length, arrival.length);
    arrival.body = tcp_input_take(input, arrival.available);
    link->body_left = yields ? 0 : arrival.length - arrival.available;
    link->read_ahead = arrival.length >= TCP_LARGE_BODY ? TCP_SHORT_READ_AHEAD : TCP_BUFFER_SIZE;
    link->chan->rx.in_burst = frame & TCP_FRAME_BURST;
    assert(link->chan->super.sink.remaining == 0);
    if (is_message) {
        uct_chan_deliver(&link->chan->super, &arrival);
    }
    if (yields) {
        tcp_rx_end_turn(link);
    }
    return TCP_PARSE_ON;
}

static tcp_parse_t tcp_parse_next(tcp_link_t *link, tcp_input_t *input)
{
    switch (link->state) {
    case TCP_LINK_RECEIVING:
        if (ucs_unlikely(link->chan->super.paused)) {
            return TCP_PARSE_STOP;
        }
        return link->body_left > 0 ? tcp_parse_body(link, input) : tcp_parse_frame(link, input);
    case TCP_LINK_IDLE:
        return tcp_parse_turn(link, input);
    case TCP_LINK_HELLO_SENT:
    case TCP_LINK_EARLY_DATA:
        return tcp_parse_reply(link, input);
    default:
        return TCP_PARSE_STOP;
    }
}

static void tcp_rx_stash(tcp_link_t *link, const tcp_input_t *input)
{
    assert(link->stash == NULL && input->length <= TCP_BUFFER_SIZE);
    link->stash = malloc(input->length);
    if (link->stash == NULL) {
        uctx_chan_fail(&link->chan->super, UCS_ERR_NO_MEMORY,
                       "no memory to keep %zu bytes of input", input->length);
        return;
    }
    memcpy(link->stash, input->next, input->length);
    link->stash_length = input->length;
}

/* Parses the stash, and the `length` bytes that were read into the buffer behind room for it. */
static void tcp_rx_parse(tcp_link_t *link, size_t length)
{
    const uct_chan_t *chan = &link->chan->super;
    char *buffer = tcp_iface_of(link->chan)->rx_buffer;
    tcp_input_t input = {buffer, link->stash_length + length};

    assert(input.length <= TCP_BUFFER_SIZE && (link->stash != NULL) == (link->stash_length > 0));
    if (ucs_unlikely(link->stash != NULL)) {
        memcpy(buffer, link->stash, link->stash_length);
        free(link->stash);
        link->stash = NULL;
        link->stash_length = 0;
    }

    tcp_parse_t result = TCP_PARSE_ON;
    while (result == TCP_PARSE_ON && input.length > 0 && chan->status == UCS_OK) {
        result = tcp_parse_next(link, &input);
    }
    if (ucs_unlikely(result == TCP_PARSE_LINK_FREED)) {
        return;
    }

    if (input.length > 0) {
        tcp_rx_stash(link, &input);
    }
    if (ucs_unlikely(chan->paused) && link->state == TCP_LINK_RECEIVING) {
        tcp_link_set_state(link, TCP_LINK_PAUSED);
    }
    if (link->chan->rx.in_burst) {
        tcp_burst_acknowledge(link->chan);
    }
}

/* Comes before any delivery, since a handler that replies must not count as sending a burst. */
static void tcp_rx_note_input(tcp_link_t *link)
{
    link->active = true;
    link->chan->rx.had_input = true;
    link->chan->tx.burst.writes = 0;
}

/* Takes the result of a read. The kernel's lock on the socket orders the load. */
static ssize_t tcp_rx_unless_exiting(ssize_t result)
{
    if (ucs_unlikely(__atomic_load_n(&tcp_process_drops_input, __ATOMIC_RELAXED))) {
        errno = EAGAIN;
        return -1;
    }
    return result;
}

/* These two return what recv() does. `*buffered_p` is how much of that is in the buffer. */
static ssize_t tcp_rx_read_buffered(tcp_link_t *link, size_t limit, size_t *buffered_p)
{
    char *buffer = tcp_iface_of(link->chan)->rx_buffer;

    /* A read of no bytes would look like end-of-file. */
    assert(limit > 0 && link->stash_length < TCP_BUFFER_SIZE);
    ssize_t result = recv(link->fd, buffer + link->stash_length,
                          ucs_min(limit, TCP_BUFFER_SIZE - link->stash_length), 0);
    result = tcp_rx_unless_exiting(result);
    if (result > 0) {
        tcp_rx_note_input(link);
        *buffered_p = (size_t)result;
    }
    return result;
}

/* Reads into the sink and, if this link's part of the body ends there, on into the buffer. */
static ssize_t tcp_rx_read_body(tcp_link_t *link, size_t *buffered_p)
{
    uct_chan_t *chan = &link->chan->super;
    void *dest;
    size_t room = ucs_min(uct_chan_sink_acquire(chan, &dest), link->body_left);

    assert(link->stash == NULL && link->body_left <= chan->sink.remaining);
    if (dest == NULL) {
        uct_chan_sink_release(chan, 0);
        return tcp_rx_read_buffered(link, TCP_BUFFER_SIZE, buffered_p);
    }

    struct iovec iov[] = {{dest, room}, {tcp_iface_of(link->chan)->rx_buffer, link->read_ahead}};
    struct msghdr message = {.msg_iov = iov, .msg_iovlen = room == link->body_left ? 2 : 1};
    ssize_t result = tcp_rx_unless_exiting(recvmsg(link->fd, &message, 0));
    if (result <= 0) {
        uct_chan_sink_release(chan, 0);
        return result;
    }

    size_t in_place = ucs_min(room, (size_t)result);
    tcp_rx_note_input(link);
    uct_chan_sink_release(chan, in_place);
    tcp_rx_count_body(link, in_place);
    *buffered_p = (size_t)result - in_place;
    return result;
}

unsigned tcp_rx_read(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;
    size_t buffered = 0;

    assert(tcp_link_is_read(link) && chan->super.status == UCS_OK);
    /* A callback of another channel has paused this one. */
    if (ucs_unlikely(chan->super.paused) && link->state == TCP_LINK_RECEIVING) {
        tcp_rx_parse(link, 0);
        return 0;
    }
    /* Its turn has just begun, and the stash has to be parsed first. */
    if (ucs_unlikely(uct_task_is_scheduled(&chan->rx.parse_stash)) && link == chan->rx.link &&
        link->stash != NULL) {
        return 0;
    }

    ssize_t result = link->body_left > 0 ? tcp_rx_read_body(link, &buffered)
                                         : tcp_rx_read_buffered(link, link->read_ahead, &buffered);
    if (result < 0 && (errno == EAGAIN || errno == EINTR)) {
        return 0;
    }
    if (ucs_unlikely(result <= 0)) {
        tcp_chan_on_hangup(link, result < 0 ? errno : 0);
    } else {
        tcp_rx_parse(link, buffered);
    }
    return 1;
}

static void tcp_rx_parse_stash(tcp_chan_t *chan)
{
    if (chan->rx.link != NULL && chan->rx.link->state == TCP_LINK_RECEIVING) {
        chan->rx.had_input = true;
        tcp_rx_parse(chan->rx.link, 0);
    }
}

static unsigned tcp_rx_run_parse_stash(uct_task_t *task)
{
    tcp_rx_parse_stash(ucs_container_of(task, tcp_chan_t, rx.parse_stash));
    return 1;
}

void tcp_rx_resume(tcp_chan_t *chan)
{
    tcp_link_t *link = chan->rx.link;

    if (link == NULL) {
        tcp_rx_pass_turn(chan);
    } else if (link->state == TCP_LINK_PAUSED) {
        tcp_link_set_state(link, TCP_LINK_RECEIVING);
    }
    tcp_rx_parse_stash(chan);
}

void tcp_rx_init(tcp_chan_t *chan)
{
    uct_task_init(&chan->rx.parse_stash, tcp_rx_run_parse_stash);
}
