/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One socket: its options, its state, and how it is polled.
 *
 * Most links wait in the worker's epoll set. One that brings data twice in a row becomes hot: every
 * progress reads it directly, which saves a system call for each message. It also leaves the set,
 * which saves the kernel a notification for each packet. It goes back after an idle millisecond.
 */
#include <uct/tcp/tcp.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <limits.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef SO_BUF_LOCK
#define SO_BUF_LOCK 72 /* since Linux 5.14 */
#endif

static void tcp_socket_set_buffer(int fd, int option, size_t size)
{
    if (size != UCS_CONFIG_SIZE_AUTO) {
        ucs_socket_set(fd, SOL_SOCKET, option, (int)ucs_min(size, INT_MAX));
    }
}

/*
 * The kernel starts with buffers of some 100 KiB. What does not fit the sender's would wait for the
 * next progress, and what does not fit the receiver's is not safe until it reads. Setting a size
 * stops the kernel from adapting it, which only SO_BUF_LOCK can undo.
 */
static void tcp_socket_widen(int fd)
{
    if (ucs_socket_set(fd, SOL_SOCKET, SO_BUF_LOCK, 0)) {
        tcp_socket_set_buffer(fd, SO_SNDBUF, UCS_MIB);
        tcp_socket_set_buffer(fd, SO_RCVBUF, UCS_MIB);
        ucs_socket_set(fd, SOL_SOCKET, SO_BUF_LOCK, 0);
    }
}

static bool tcp_socket_set_congestion(int fd, const char *name)
{
    return setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strlen(name)) == 0;
}

void tcp_check_congestion(const tcp_config_t *config)
{
    int fd = strcmp(config->congestion, "auto") != 0 ? ucs_socket_open(AF_INET) : -1;
    if (fd < 0) {
        return;
    }

    if (!tcp_socket_set_congestion(fd, config->congestion)) {
        ucs_warn("tcp: the kernel refuses UCX_TCP_CONGESTION=%s, so the system's default is used "
                 "(see net.ipv4.tcp_allowed_congestion_control)",
                 config->congestion);
    }
    close(fd);
}

/* Errors are ignored: a refused option only costs speed, or delays the detection of failures. */
void tcp_socket_configure(const tcp_config_t *config, int fd, bool local)
{
    enum {
        MAX_SYN_COUNT = 127
    };

    ucs_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, config->nodelay);
    if (!local) {
        tcp_socket_widen(fd);
    }
    tcp_socket_set_buffer(fd, SO_SNDBUF, config->send_buffer);
    tcp_socket_set_buffer(fd, SO_RCVBUF, config->receive_buffer);
    if (config->syn_count != UCS_CONFIG_UINT_AUTO) {
        ucs_socket_set(fd, IPPROTO_TCP, TCP_SYNCNT,
                       (int)ucs_min(ucs_max(config->syn_count, 1), MAX_SYN_COUNT));
    }
    if (config->user_timeout > 0 && config->user_timeout < INT_MAX / 1e3) {
        ucs_socket_set(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, (int)(config->user_timeout * 1e3) + 1);
    }

    /* Loopback has no congestion, and pacing as BBR does only slows it. Reno needs no privilege. */
    const char *congestion = config->congestion;
    if (strcmp(congestion, "auto") == 0) {
        congestion = local ? "reno" : NULL;
    }
    if (congestion != NULL) {
        tcp_socket_set_congestion(fd, congestion);
    }
    if (!local) {
        tcp_keepalive_configure(config, fd);
    }
}

bool tcp_socket_is_writable(int fd)
{
    struct pollfd socket = {.fd = fd, .events = POLLOUT};
    return poll(&socket, 1, 0) == 1;
}

static bool tcp_link_is_hot(const tcp_link_t *link)
{
    const tcp_iface_t *iface = tcp_iface_of(link->chan);

    for (int i = 0; i < TCP_MAX_HOT; i++) {
        if (iface->hot[i] == link) {
            return true;
        }
    }
    return false;
}

/* What the link adds to the worker's data_watches: 1 if only epoll tells of its events. */
static unsigned tcp_link_data_watches(const tcp_link_t *link)
{
    return link->watch.fd >= 0 && !tcp_link_is_hot(link);
}

/* A link becomes hot only if a slot is free. */
static void tcp_link_set_hot(tcp_link_t *link, bool hot)
{
    tcp_iface_t *iface = tcp_iface_of(link->chan);
    unsigned before = tcp_link_data_watches(link);

    assert(!hot || !tcp_link_is_hot(link));
    for (int i = 0; i < TCP_MAX_HOT; i++) {
        if (iface->hot[i] == (hot ? NULL : link)) {
            iface->hot[i] = hot ? link : NULL;
            break;
        }
    }
    iface->super.worker->data_watches += tcp_link_data_watches(link) - before;
}

static void tcp_link_promote(tcp_link_t *link)
{
    tcp_iface_t *iface = tcp_iface_of(link->chan);

    if (iface->last_ready == link && !tcp_link_is_hot(link) && !link->origin.rail) {
        link->active = true;
        tcp_link_set_hot(link, true);
        tcp_link_update(link);
        uct_poller_start(iface->super.worker, &iface->poller);
    }
    iface->last_ready = link;
}

static void tcp_link_demote(tcp_link_t *link)
{
    tcp_link_set_hot(link, false);
    tcp_link_update(link);
}

static unsigned tcp_link_serve(tcp_link_t *link, bool readable, bool writable)
{
    tcp_chan_t *chan = link->chan;
    unsigned count = 0;

    if (writable && chan->tx.blocked == link) {
        count = tcp_tx_flush(chan);
    }
    if (readable && tcp_link_is_read(link) && chan->super.status == UCS_OK) {
        count += tcp_rx_read(link);
    }
    return count;
}

static unsigned tcp_link_on_ready(uct_watch_t *watch, uint32_t events)
{
    tcp_link_t *link = ucs_container_of(watch, tcp_link_t, watch);

    if (link->chan->super.status != UCS_OK) {
        return 0;
    }
    if (link->state == TCP_LINK_CONNECTING) {
        tcp_dial_on_writable(link);
        return 1;
    }
    if (link->state == TCP_LINK_RECEIVING) {
        tcp_link_promote(link);
    }
    return tcp_link_serve(link, events & ~EPOLLOUT, events & ~EPOLLIN);
}

static uint32_t tcp_link_events(const tcp_link_t *link)
{
    if (tcp_link_is_hot(link) && !tcp_iface_of(link->chan)->sleeps) {
        return 0;
    }
    if (link->state == TCP_LINK_CONNECTING) {
        return EPOLLOUT;
    }
    return (tcp_link_is_read(link) ? EPOLLIN : 0) | (link->chan->tx.blocked == link ? EPOLLOUT : 0);
}

void tcp_link_update(tcp_link_t *link)
{
    uct_base_worker_t *worker = tcp_worker_of(link->chan);
    unsigned before = tcp_link_data_watches(link);
    uint32_t events = tcp_link_events(link);

    assert(worker->data_watches >= before);
    if (events == 0) {
        uctx_watch_remove(worker, &link->watch);
    } else if (link->watch.fd >= 0) {
        uctx_watch_modify(worker, &link->watch, events);
    } else {
        ucs_status_t status =
            uctx_watch_add(worker, &link->watch, link->fd, events, tcp_link_on_ready);
        if (status != UCS_OK) {
            uctx_chan_fail(&link->chan->super, status, "cannot watch its socket");
        }
    }
    worker->data_watches += tcp_link_data_watches(link) - before;
}

static unsigned tcp_poll(uct_poller_t *poller)
{
    tcp_iface_t *iface = ucs_container_of(poller, tcp_iface_t, poller);
    unsigned count = 0;

    for (int i = 0; i < TCP_MAX_HOT; i++) {
        tcp_link_t *link = iface->hot[i];
        if (link != NULL) {
            count += tcp_link_serve(
                link, true, link->chan->tx.blocked == link && tcp_socket_is_writable(link->fd));
        }
    }
    return count;
}

static void tcp_tick(uct_poller_t *poller)
{
    tcp_iface_t *iface = ucs_container_of(poller, tcp_iface_t, poller);
    bool any = false;

    for (int i = 0; i < TCP_MAX_HOT; i++) {
        tcp_link_t *link = iface->hot[i];
        if (link != NULL && link->active) {
            link->active = false;
            any = true;
        } else if (link != NULL) {
            tcp_link_demote(link);
        }
    }
    if (!any) {
        uct_poller_stop(poller);
    }
}

static bool tcp_arm(uct_poller_t *poller)
{
    tcp_iface_t *iface = ucs_container_of(poller, tcp_iface_t, poller);
    bool watched = true;

    iface->sleeps = true;
    for (int i = 0; i < TCP_MAX_HOT; i++) {
        if (iface->hot[i] != NULL) {
            tcp_link_update(iface->hot[i]);
            watched = watched && iface->hot[i]->chan->super.status == UCS_OK;
        }
    }
    return watched;
}

void tcp_poller_init(tcp_iface_t *iface)
{
    iface->poller = (uct_poller_t){.poll = tcp_poll, .tick = tcp_tick, .arm = tcp_arm};
    ucs_list_init(&iface->poller.link);
}

tcp_link_t *tcp_link_create(tcp_chan_t *chan, int fd, tcp_link_origin_t origin)
{
    tcp_link_t *link = chan->link_count < TCP_MAX_LINKS ? malloc(sizeof(*link)) : NULL;
    if (link == NULL) {
        return NULL;
    }

    *link = (tcp_link_t){.watch.fd = -1,
                         .fd = fd,
                         .state = TCP_LINK_NEW,
                         .chan = chan,
                         .origin = origin,
                         .read_ahead = TCP_BUFFER_SIZE};
    ucs_list_init(&link->monitor);
    ucs_list_append(&chan->links, &link->link);
    chan->link_count++;
    tcp_rails_count(origin.rail);
    tcp_dial_init(link);
    tcp_process_add_link(link);
    return link;
}

static UCS_F_NOINLINE void tcp_link_close(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;

    assert(!tcp_tx_uses(link) && chan->tx.link != link && chan->tx.blocked != link);
    tcp_iface_of(chan)->last_ready = NULL;
    tcp_link_demote(link);
    assert(link->watch.fd < 0);

    tcp_dial_end(link);
    tcp_rails_count(-link->origin.rail);
    ucs_list_unlink(&link->monitor);
    ucs_list_remove(&link->link);
    chan->link_count--;
}

static UCS_F_MAYBE_UNUSED bool tcp_link_may_enter(const tcp_link_t *link, tcp_link_state_t state)
{
    static const unsigned next[] = {
        [TCP_LINK_NEW] = UCS_BIT(TCP_LINK_CONNECTING) | UCS_BIT(TCP_LINK_HELLO_SENT) |
                         UCS_BIT(TCP_LINK_EARLY_DATA) | UCS_BIT(TCP_LINK_IDLE),
        [TCP_LINK_CONNECTING] = UCS_BIT(TCP_LINK_HELLO_SENT) | UCS_BIT(TCP_LINK_EARLY_DATA),
        [TCP_LINK_HELLO_SENT] = UCS_BIT(TCP_LINK_IDLE),
        [TCP_LINK_EARLY_DATA] = UCS_BIT(TCP_LINK_IDLE),
        [TCP_LINK_IDLE] = UCS_BIT(TCP_LINK_PARKED) | UCS_BIT(TCP_LINK_RECEIVING),
        [TCP_LINK_PARKED] = UCS_BIT(TCP_LINK_RECEIVING),
        [TCP_LINK_RECEIVING] = UCS_BIT(TCP_LINK_IDLE) | UCS_BIT(TCP_LINK_PAUSED),
        [TCP_LINK_PAUSED] = UCS_BIT(TCP_LINK_RECEIVING)};

    return link->state != TCP_LINK_CLOSED &&
           (state == TCP_LINK_CLOSED || (next[link->state] & UCS_BIT(state)));
}

static bool tcp_state_has_turn(tcp_link_state_t state)
{
    return state == TCP_LINK_RECEIVING || state == TCP_LINK_PAUSED;
}

void tcp_link_set_state(tcp_link_t *link, tcp_link_state_t state)
{
    tcp_link_state_t before = link->state;
    tcp_rx_t *rx = &link->chan->rx;

    assert(tcp_link_may_enter(link, state));
    assert(tcp_state_has_turn(before) == (rx->link == link));
    link->state = state;
    if (tcp_state_has_turn(before) && !tcp_state_has_turn(state)) {
        assert(link->body_left == 0 || state == TCP_LINK_CLOSED);
        rx->link = NULL;
        link->read_ahead = TCP_SHORT_READ_AHEAD;
    }

    switch (state) {
    case TCP_LINK_HELLO_SENT:
    case TCP_LINK_EARLY_DATA:
        tcp_keepalive_monitor(link);
        break;
    case TCP_LINK_PARKED:
        /* If all links are parked, the turn that they wait for can never come. */
        tcp_chan_check_links(link->chan);
        break;
    case TCP_LINK_RECEIVING:
        assert(!link->chan->super.paused);
        if (before != TCP_LINK_PAUSED) {
            assert(rx->link == NULL && tcp_link_has_next_turn(link));
            rx->link = link;
            rx->turn++;
            link->body_left = tcp_frame_length(link->turn);
        }
        break;
    case TCP_LINK_PAUSED:
        assert(link->chan->super.paused);
        break;
    case TCP_LINK_CLOSED:
        tcp_link_close(link);
        return;
    default:
        break;
    }
    tcp_link_update(link);
}

void tcp_link_destroy(tcp_link_t *link)
{
    bool connected = link->state > TCP_LINK_CONNECTING;

    tcp_link_set_state(link, TCP_LINK_CLOSED);
    free(link->stash);
    tcp_linger_take(link, connected);
}
