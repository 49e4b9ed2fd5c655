/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One outgoing connection, until its hello has arrived.
 *
 * The peer's acceptor closes connections that stay unidentified, and this side's next progress may
 * be hours away. So the hello is given to the kernel along with the connect. Where the kernel does
 * not take it, it goes at the next progress. If the peer has hung up by then, the next attempt
 * waits for its handshake, and so cannot be late again.
 *
 * A listener whose backlog is full ignores a SYN, or forgets a connection that seems made here. In
 * the first case a probe shows that the host is there, and in the second the hello is never
 * acknowledged. Either way the connection is made again. A firewall that drops only that port looks
 * the same, so this ends after UCX_TCP_BACKLOG_TIMEOUT.
 */
#include <uct/tcp/tcp.h>

#include <ucs/log/log.h>

#include <errno.h>
#include <poll.h>
#include <unistd.h>

/* A connection that has ended sooner counts as turned away, whatever became of its hello. */
static const double tcp_prompt_seconds = 1.0;

/* How long a socket that is bound to an interface may take to connect. */
static const double tcp_pinned_seconds = 1.0;

/* The most that one attempt counts for: the kernel stops trying while the caller computes on. */
static const double tcp_max_attempt_seconds = 60.0;

/* Connecting a datagram socket sends nothing, and shows the source that routing picks. */
static bool tcp_routing_picks_source(const tcp_route_t *route)
{
    ucs_sockaddr_t address = tcp_ifaddr_sockaddr(&route->to);
    tcp_ifaddr_t source = {0};

    int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        return false;
    }
    if (connect(fd, &address.any, ucs_sockaddr_length(&address.any)) == 0 &&
        getsockname(fd, &address.any, &(socklen_t){sizeof(address)}) == 0) {
        tcp_ifaddr_set(&source, &address);
    }
    close(fd);
    return tcp_ifaddr_same_ip(&source, route->from);
}

/*
 * Among interfaces on one subnet, the source address does not decide which one a packet leaves by.
 * Returns whether the socket is bound to an interface, in which case it receives only from that.
 */
static bool tcp_choose_source(tcp_iface_t *iface, int fd, const tcp_route_t *route)
{
    int pin = iface->pins[route->from - tcp_iface_address(iface)->addrs];
    bool pinned = pin != 0 && !tcp_routing_picks_source(route) &&
                  ucs_socket_set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, pin);
    tcp_ifaddr_t source = *route->from;

    /* If this fails, connecting may still work. */
    source.port = 0;
    ucs_sockaddr_t address = tcp_ifaddr_sockaddr(&source);
    ucs_socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    (void)bind(fd, &address.any, ucs_sockaddr_length(&address.any));
    return pinned;
}

static tcp_hello_t tcp_hello_of(const tcp_link_t *link)
{
    const tcp_chan_t *chan = link->chan;

    return (tcp_hello_t){.preamble = {TCP_MAGIC, TCP_VERSION},
                         .flags = link->origin.rail ? TCP_HELLO_RAIL : 0,
                         .hello_secret = chan->connector.hello_secret,
                         .src_id = chan->super.iface->id,
                         .src_epoch = chan->epoch,
                         .dst_epoch = chan->peer_epoch};
}

/* A new socket has room for the hello. If it has failed, the next read reports that. */
static void tcp_dial_on_connected(tcp_link_t *link, bool early_data)
{
    tcp_hello_t hello = tcp_hello_of(link);

    if (!link->dial.hello_queued) {
        hello.flags |= early_data ? TCP_HELLO_EARLY_DATA : 0;
        send(link->fd, &hello, sizeof(hello), MSG_NOSIGNAL);
    }
    tcp_dial_end(link);
    tcp_link_set_state(link, early_data ? TCP_LINK_EARLY_DATA : TCP_LINK_HELLO_SENT);
    if (early_data) {
        tcp_chan_set_primary(link);
    }
}

static void tcp_dial_probe(tcp_link_t *link)
{
    ucs_sockaddr_t address = tcp_ifaddr_sockaddr(&link->origin.route->to);

    link->dial.probe_fd = ucs_socket_probe(&address);
}

/* The first half of the timeout passes without a probe, and the second with one. */
static void tcp_dial_start_timer(tcp_link_t *link)
{
    double seconds = tcp_iface_of(link->chan)->config->connect_timeout / 2;

    uctx_timer_start(tcp_worker_of(link->chan), &link->dial.timer,
                     link->dial.pinned && tcp_pinned_seconds < seconds ? tcp_pinned_seconds
                                                                       : seconds);
}

static bool tcp_dial_connect(tcp_link_t *link)
{
    tcp_iface_t *iface = tcp_iface_of(link->chan);
    tcp_dial_t *dial = &link->dial;
    const tcp_route_t *route = link->origin.route;
    ucs_sockaddr_t address = tcp_ifaddr_sockaddr(&route->to);
    tcp_hello_t hello = tcp_hello_of(link);

    tcp_socket_configure(iface->config, link->fd, link->origin.local);
    if (route->from != NULL && !dial->attempt.unpinned) {
        dial->pinned = tcp_choose_source(iface, link->fd, route);
    }

    /* A local hello says whether early data follows, which depends on how connect() ends. */
    ssize_t queued =
        ucs_socket_connect(link->fd, &address, &hello, link->origin.local ? 0 : sizeof(hello));
    if (queued < 0) {
        return false;
    }

    dial->started = ucs_clock_seconds();
    dial->hello_queued = queued > 0;
    int events = ucs_socket_connect_events(link->fd, queued > 0 ? 0 : dial->attempt.wait_ms);
    dial->prompt = queued > 0 || events != 0;
    if (events == POLLOUT) {
        tcp_dial_on_connected(link, link->origin.local);
        return true;
    }

    tcp_link_set_state(link, TCP_LINK_CONNECTING);
    tcp_dial_start_timer(link);
    if (dial->attempt.probes) {
        tcp_dial_probe(link);
    }
    return true;
}

static bool tcp_dial_attempt(tcp_chan_t *chan, tcp_link_origin_t origin, tcp_attempt_t attempt)
{
    if (origin.rail && !tcp_rails_have_room(chan->tx.primary->fd)) {
        errno = EMFILE;
        return false;
    }

    int fd = ucs_socket_open(tcp_ifaddr_sockaddr(&origin.route->to).any.sa_family);
    if (fd < 0) {
        return false;
    }

    bool affordable = !origin.rail || tcp_rails_have_room(fd);
    tcp_link_t *link = affordable ? tcp_link_create(chan, fd, origin) : NULL;
    if (link == NULL) {
        close(fd);
        errno = affordable ? ENOMEM : EMFILE;
        return false;
    }

    link->dial.attempt = attempt;
    if (!tcp_dial_connect(link)) {
        int error = errno;
        tcp_link_destroy(link);
        errno = error;
        return false;
    }
    return true;
}

bool tcp_dial(tcp_chan_t *chan, tcp_link_origin_t origin)
{
    return tcp_dial_attempt(chan, origin,
                            (tcp_attempt_t){.retries = tcp_iface_of(chan)->config->max_retries});
}

/* Replaces the link with a new connection over the same route. */
static void tcp_dial_again(tcp_link_t *link, tcp_attempt_t attempt)
{
    tcp_chan_t *chan = link->chan;
    tcp_link_origin_t origin = link->origin;

    attempt.unpinned |= link->dial.pinned && link->state == TCP_LINK_CONNECTING;
    tcp_link_destroy(link);
    if (chan->draining) {
        tcp_chan_check_links(chan);
    } else if (!tcp_dial_attempt(chan, origin, attempt)) {
        tcp_connect_note_errno(chan, origin.route, errno);
        tcp_connect_go_on(chan);
    }
}

/* The host is there, and the port has ignored this attempt. */
static void tcp_dial_persist(tcp_link_t *link, tcp_attempt_t attempt)
{
    double seconds = ucs_clock_seconds() - link->dial.started;

    attempt.silence += seconds < tcp_max_attempt_seconds ? seconds : tcp_max_attempt_seconds;
    if (attempt.silence < tcp_iface_of(link->chan)->config->backlog_timeout) {
        tcp_dial_again(link, attempt);
    } else {
        tcp_connect_note_failure(link->chan, link->origin.route,
                                 "no reply from that port within UCX_TCP_BACKLOG_TIMEOUT (does a "
                                 "firewall drop it, or is a busy worker's backlog full?)");
        tcp_connect_fail(link);
    }
}

/* The SYN has had no answer for as long as the kernel or the timeout allows. */
static void tcp_dial_on_silence(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;
    tcp_attempt_t attempt = link->dial.attempt;
    bool probed = link->dial.probe_fd >= 0;

    if (probed && !ucs_socket_probe_was_answered(link->dial.probe_fd)) {
        tcp_connect_note_failure(chan, link->origin.route,
                                 "no reply within UCX_TCP_CONNECT_TIMEOUT, from that port or "
                                 "another (is the host down, or behind a firewall?)");
        tcp_connect_fail(link);
        return;
    }

    if (probed && !link->origin.rail && !chan->connector.backlog_logged) {
        ucs_sockaddr_t address = tcp_ifaddr_sockaddr(&link->origin.route->to);
        char text[UCS_SOCKADDR_TEXT_MAX];
        chan->connector.backlog_logged = true;
        ucs_warn("tcp: still connecting to %s, for up to UCX_TCP_BACKLOG_TIMEOUT: the host answers "
                 "and the port does not, as when a busy worker's backlog is full (see "
                 "net.core.somaxconn there) or the port is filtered",
                 ucs_sockaddr_format(&address.any, text));
    }
    attempt.probes = true;
    attempt.wait_ms = 0;
    tcp_dial_persist(link, attempt);
}

static void tcp_dial_on_timer(uct_timer_t *timer)
{
    tcp_link_t *link = ucs_container_of(timer, tcp_link_t, dial.timer);

    if (link->chan->super.status != UCS_OK || ucs_socket_connect_events(link->fd, 0) != 0) {
        return;
    }
    if (link->dial.pinned) {
        tcp_dial_again(link, link->dial.attempt);
    } else if (link->dial.probe_fd >= 0) {
        tcp_dial_on_silence(link);
    } else {
        tcp_dial_probe(link);
        tcp_dial_start_timer(link);
    }
}

static bool tcp_is_hangup(int error)
{
    return error == 0 || error == ECONNRESET || error == EPIPE;
}

void tcp_dial_on_writable(tcp_link_t *link)
{
    int error = ucs_socket_error(link->fd);

    /* A hello that the kernel has sent may have had its reply before a hang-up. */
    if (link->dial.hello_queued ? tcp_is_hangup(error)
                                : error == 0 && ucs_socket_connect_events(link->fd, 0) == POLLOUT) {
        tcp_dial_on_connected(link, false);
    } else {
        tcp_dial_on_hangup(link, error);
    }
}

void tcp_dial_on_hangup(tcp_link_t *link, int error)
{
    const tcp_dial_t *dial = &link->dial;
    tcp_attempt_t attempt = dial->attempt;
    bool connected = link->state == TCP_LINK_HELLO_SENT;
    bool forgotten = connected && ucs_socket_unacknowledged(link->fd) > 0 &&
                     ucs_clock_seconds() - dial->started >= tcp_prompt_seconds;
    bool late = tcp_is_hangup(error) && !dial->prompt;

    assert(connected || link->state == TCP_LINK_CONNECTING);
    if (forgotten) {
        attempt.wait_ms = ucs_socket_handshake_time(link->fd);
        tcp_dial_persist(link, attempt);
    } else if (late || (tcp_is_hangup(error) && attempt.retries > 0)) {
        attempt.retries -= !late;
        attempt.wait_ms = ucs_socket_handshake_time(link->fd);
        tcp_dial_again(link, attempt);
    } else if (tcp_is_hangup(error)) {
        tcp_connect_note_failure(link->chan, link->origin.route,
                                 "it closes the connection without replying");
        tcp_connect_fail(link);
    } else if (!connected && dial->pinned) {
        tcp_dial_again(link, attempt);
    } else if (!connected && error == ETIMEDOUT) {
        tcp_dial_on_silence(link);
    } else {
        tcp_connect_note_errno(link->chan, link->origin.route, error);
        tcp_connect_fail(link);
    }
}

bool tcp_dial_is_accepted(const tcp_link_t *link)
{
    return link->state == TCP_LINK_HELLO_SENT || ucs_socket_connect_events(link->fd, 0) == POLLOUT;
}

void tcp_dial_init(tcp_link_t *link)
{
    link->dial.probe_fd = -1;
    uct_timer_init(&link->dial.timer, tcp_dial_on_timer);
}

void tcp_dial_end(tcp_link_t *link)
{
    uct_timer_stop(&link->dial.timer);
    if (link->dial.probe_fd >= 0) {
        close(link->dial.probe_fd);
        link->dial.probe_fd = -1;
    }
}
