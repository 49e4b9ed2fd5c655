/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The tcp transport's hello, reply and frames. An input is a series of steps, each on one of a
 * few sockets. The interface connects to the first socket, and the others connect to it.
 */
#include "fuzz.h"

#include <uct/tcp/tcp.h>

#include <stdlib.h>
#include <unistd.h>

enum {
    SOCKET_COUNT = 4,
    MAX_STEPS = 32,
    HELLO_SECRET = 11,
    REPLY_SECRET = 12,
    PEER_ID = 13
};

enum {
    STEP_SOCKET_MASK = SOCKET_COUNT - 1,
    STEP_REPLY = 1 << 2, /* from now on, each message gets one back */
    STEP_HURRY = 1 << 3, /* no progress follows */
    STEP_END = 1 << 4,   /* the socket sends no more */
    STEP_PAUSE = 1 << 5, /* during this step, each callback pauses its channel */
    STEP_RESUME = 1 << 6 /* all channels are resumed first */
};

static uct_iface_spec_t spec;
static int listener;
static ucs_sockaddr_t listener_address;
static unsigned open_chans;
static bool replies;
static bool pauses;

static void *adopt(void *arg, uct_chan_t *chan)
{
    open_chans++;
    return chan;
}

static void on_closed(void *owner, ucs_status_t status, const char *reason)
{
    fuzz_require(status != UCS_OK && reason[0] != '\0', "a close has a status and a reason");
    open_chans--;
}

static void give_room(uct_chan_t *chan)
{
    static char room[7];

    if (chan->sink.remaining > 0) {
        chan->sink.dest = room;
        chan->sink.room = sizeof(room);
    }
}

static void on_sink_done(void *owner)
{
    fuzz_require(uct_chan_can_deliver(owner), "a paused or failed channel fills no sink");
    give_room(owner);
    if (pauses) {
        uctx_chan_pause(owner);
    }
}

static void on_message(void *owner, const uct_arrival_t *arrival)
{
    uct_chan_t *chan = owner;

    fuzz_require(uct_chan_can_deliver(chan), "a paused or failed channel delivers no message");
    fuzz_require(chan->unread == NULL &&
                     chan->sink.remaining == arrival->length - arrival->available,
                 "the previous body has ended");
    fuzz_require(arrival->header_length <= UCT_CHAN_MAX_HEADER &&
                     arrival->available <= arrival->length,
                 "an arrival is within the limits");
    fuzz_touch(arrival->header, arrival->header_length);
    fuzz_touch(arrival->body, arrival->available);
    if (arrival->id % 4 == 3) {
        chan->sink.remaining = arrival->length;
        give_room(chan);
        uctx_chan_receive(chan, arrival->body, arrival->available);
    } else if (arrival->id % 4 == 1) {
        give_room(chan);
    }
    if (replies) {
        uct_chan_send_short(chan, 0, 0, "reply", 5);
    }
    if (pauses) {
        uctx_chan_pause(chan);
    }
}

static void resume_all(uct_base_iface_t *iface)
{
    ucs_list_for_each (element, &iface->chans) {
        uctx_chan_resume(ucs_container_of(element, uct_chan_t, link));
    }
}

static const uct_chan_consumer_t consumer = {
    .adopt = adopt,
    .message = {[0 ... UCT_CHAN_ID_COUNT - 1] = on_message},
    .sink_done = on_sink_done,
    .closed = on_closed};

static void add_step(uint8_t step, const void *bytes, size_t length)
{
    fuzz_seed_add_byte(step);
    fuzz_seed_add_piece(bytes, length);
}

static void add_frame(uint8_t step, unsigned kind, unsigned count, size_t length, size_t follow)
{
    tcp_frame_t frame[4] = {tcp_frame(kind, count, length)};

    add_step(step, frame, sizeof(*frame) + follow);
}

static void add_opening(uint8_t socket, uint16_t flags)
{
    const tcp_preamble_t preamble = {TCP_MAGIC, TCP_VERSION};

    if (socket == 0) {
        add_step(socket, &(tcp_reply_t){preamble, TCP_ACCEPTED, REPLY_SECRET, 1},
                 sizeof(tcp_reply_t));
    } else {
        add_step(socket, &(tcp_hello_t){preamble, flags, HELLO_SECRET, PEER_ID, 1, 0},
                 sizeof(tcp_hello_t));
    }
}

/* A whole message, one in two parts, a striped one, and a move to the other socket. */
static void add_seed(uint8_t first, uint8_t second, uint16_t flags)
{
    add_opening(first, flags);
    add_frame(first, TCP_KIND_TURN, 0, 0, 0);
    add_frame(first | STEP_REPLY, 0 | TCP_FRAME_BURST, 8, 8, 16);
    add_frame(first, 1, 0, 16, 8);
    add_step(first, "the rest", 8);
    add_opening(second, flags);
    add_frame(second, TCP_KIND_TURN, 2, 10, 10);
    add_frame(first, TCP_KIND_NOP, 0, 0, 0);
    add_frame(first, 1 | TCP_FRAME_YIELD, 0, 20, 0);
    add_frame(first, TCP_KIND_TURN, 1, 10, 10);
    add_frame(first, TCP_KIND_TURN, 3, 0, 0);
    add_frame(first | STEP_END, TCP_KIND_NOP | TCP_FRAME_YIELD, 0, 0, 0);
    add_frame(second, TCP_KIND_TURN, 4, 0, 0);
    add_frame(second | STEP_END, 2, 4, 0, 4);
    fuzz_seed_end();
}

/* Pauses inside a first piece and at the end of a stripe, with hang-ups behind them. */
static void add_pausing_seed(void)
{
    add_opening(1, 0);
    add_frame(1, TCP_KIND_TURN, 0, 0, 0);
    add_frame(1 | STEP_PAUSE, 3, 0, 24, 16);
    add_step(1 | STEP_PAUSE | STEP_RESUME, "the rest", 8);
    add_frame(1 | STEP_RESUME, 1 | TCP_FRAME_YIELD, 0, 20, 0);
    add_frame(1 | STEP_PAUSE | STEP_END, TCP_KIND_TURN, 1, 10, 10);
    add_opening(2, TCP_HELLO_RAIL);
    add_frame(2 | STEP_END, TCP_KIND_TURN, 2, 10, 10);
    fuzz_seed_end();
}

/* A new channel overtakes the end of the old one, which asks for an ACK. */
static void add_successor_seed(void)
{
    add_opening(1, 0);
    add_frame(1, TCP_KIND_TURN, 0, 0, 0);
    add_step(2, &(tcp_hello_t){{TCP_MAGIC, TCP_VERSION}, 0, HELLO_SECRET, PEER_ID, 2, 0},
             sizeof(tcp_hello_t));
    add_frame(2, TCP_KIND_TURN, 0, 0, 0);
    add_frame(1 | STEP_END, TCP_KIND_NOP | TCP_FRAME_BURST, 0, 0, 0);
    add_frame(2 | STEP_REPLY, 0, 8, 8, 16);
    fuzz_seed_end();
}

void fuzz_setup(void)
{
    static uct_tl_resource_desc_t device = {"tcp", "lo", UCT_DEVICE_TYPE_NET, 0};
    uct_worker_h worker;
    void *config;

    fuzz_must(uct_worker_create(NULL, UCS_THREAD_MODE_SINGLE, &worker));
    fuzz_must(ucs_config_read_text(uct_tcp_component.config, "", 0, &config));
    spec = (uct_iface_spec_t){.worker = uct_base_worker(worker),
                              .config = config,
                              .devices = &device,
                              .device_count = 1,
                              .id = PEER_ID + 1,
                              .consumer = &consumer};
    listener = fuzz_listen(&listener_address);
    add_seed(0, 1, TCP_HELLO_EARLY_DATA);
    add_seed(1, 0, TCP_HELLO_EARLY_DATA);
    add_seed(1, 2, 0);
    add_successor_seed();
    add_pausing_seed();
}

static int accept_from_iface(uct_base_iface_t *iface)
{
    tcp_address_t address = *tcp_iface_address((tcp_iface_t *)iface);
    uct_chan_t *chan;

    address.id = PEER_ID;
    address.count = 1;
    tcp_ifaddr_set(&address.addrs[0], &listener_address);
    fuzz_must(uctx_chan_get(iface, &address, &chan));
    uct_chan_is_ready(chan);
    return fuzz_accept(listener);
}

void fuzz_one(fuzz_input_t *input)
{
    int sockets[SOCKET_COUNT] = {[0 ... SOCKET_COUNT - 1] = -1};
    uct_base_iface_t *iface;

    replies = false;
    fuzz_must(uctx_iface_open(&uct_tcp_component, &spec, &iface));
    tcp_address_t *address = tcp_iface_address((tcp_iface_t *)iface);
    ucs_sockaddr_t target = tcp_ifaddr_sockaddr(&address->addrs[0]);
    address->hello_secret = HELLO_SECRET;
    address->reply_secret = REPLY_SECRET;

    for (int i = 0; i < MAX_STEPS && input->length > 0; i++) {
        uint8_t step = fuzz_take_byte(input);
        fuzz_input_t piece = fuzz_take_piece(input);
        int *fd = &sockets[step & STEP_SOCKET_MASK];

        if (*fd < 0) {
            *fd = fd == sockets ? accept_from_iface(iface) : fuzz_connect(&target);
        }
        if (*fd < 0) {
            continue;
        }
        replies |= step & STEP_REPLY;
        pauses = step & STEP_PAUSE;
        if (step & STEP_RESUME) {
            resume_all(iface);
        }
        send(*fd, piece.next, piece.length, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (step & STEP_END) {
            shutdown(*fd, SHUT_WR);
        }
        if (!(step & STEP_HURRY)) {
            fuzz_settle_uct(spec.worker);
        }
    }

    for (int i = 0; i < SOCKET_COUNT; i++) {
        if (sockets[i] >= 0) {
            close(sockets[i]);
        }
    }
    fuzz_settle_uct(spec.worker);
    if (!pauses) {
        resume_all(iface);
        fuzz_settle_uct(spec.worker);
    }
    uctx_iface_close(iface);
    fuzz_require(open_chans == 0 && spec.worker->data_watches == 0, "each channel closes once");
    for (int fd = fuzz_accept(listener); fd >= 0; fd = fuzz_accept(listener)) {
        close(fd);
    }
}
