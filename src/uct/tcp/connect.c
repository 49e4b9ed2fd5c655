/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Outgoing connections.
 *
 * The primary link is the winner of a race, as in Happy Eyeballs: the routes are tried in order, a
 * moment apart, and the first whose reply has the right secret wins. Within a network namespace
 * there is one route and no doubt about where it leads, so data is sent without waiting for the
 * reply (early data).
 *
 * A connected link waits for its reply without a timeout, since replying needs the peer's progress.
 * Rails are connected when the first large message is sent, and each is used once it has its reply.
 *
 * Sending the hello needs this side's progress, which may come hours after the kernel has
 * connected, and the peer's acceptor closes connections that stay unidentified. So a late hello is
 * never followed by early data, and is allowed one more retry.
 */
#include <uct/tcp/tcp.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

static const double tcp_race_stagger_seconds = 0.1;
static const double tcp_late_seconds = 1.0;

static bool tcp_link_is_racing(const tcp_link_t *link)
{
    return !link->origin.rail &&
           (link->state == TCP_LINK_CONNECTING || link->state == TCP_LINK_HELLO_SENT);
}

static void tcp_note_failure(tcp_chan_t *chan, const tcp_route_t *route, ucs_status_t status,
                             const char *what)
{
    ucs_sockaddr_t address = tcp_ifaddr_sockaddr(&route->to);
    char text[UCS_SOCKADDR_TEXT_MAX];

    ucs_sockaddr_format(&address.any, text);
    if (chan->tx.primary != NULL && !chan->connector.local) {
        ucs_diag("tcp: not striping over %s: %s", text, what);
    } else {
        tcp_chan_note_error(chan, status, "cannot connect to %s: %s", text, what);
    }
}

static void tcp_note_errno(tcp_chan_t *chan, const tcp_route_t *route, int error)
{
    ucs_status_t status = ucs_status_from_errno(error);
    bool exhausted = status == UCS_ERR_EXCEEDS_LIMIT || status == UCS_ERR_NO_MEMORY;

    tcp_note_failure(chan, route, exhausted ? status : UCS_ERR_UNREACHABLE,
                     ucs_errno_advice(error));
}

/* Picks the interface where routing has a choice. If it fails, connecting may still work. */
static void tcp_bind_source(int fd, const tcp_ifaddr_t *from)
{
    tcp_ifaddr_t source = *from;

    source.port = 0;
    ucs_sockaddr_t address = tcp_ifaddr_sockaddr(&source);
    ucs_socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    (void)bind(fd, &address.any, ucs_sockaddr_length(&address.any));
}

static int tcp_socket_connect(tcp_chan_t *chan, const tcp_route_t *route)
{
    ucs_sockaddr_t address = tcp_ifaddr_sockaddr(&route->to);

    int fd = ucs_socket_open(address.any.sa_family);
    if (fd < 0) {
        return -1;
    }

    tcp_socket_configure(tcp_iface_of(chan)->config, fd, chan->connector.local);
    if (route->from != NULL) {
        tcp_bind_source(fd, route->from);
    }
    if (connect(fd, &address.any, ucs_sockaddr_length(&address.any)) != 0 && errno != EINPROGRESS) {
        ucs_socket_close(fd);
        return -1;
    }
    return fd;
}

/* 0 while it is connecting, and exactly POLLOUT once it is connected and until the peer closes. */
static int tcp_connect_events(int fd)
{
    struct pollfd socket = {.fd = fd, .events = POLLOUT | POLLRDHUP};
    return poll(&socket, 1, 0) == 1 ? socket.revents : 0;
}

/* A new socket has room for the hello. If it has failed, the next read reports that. */
static void tcp_send_hello(tcp_link_t *link, bool late)
{
    tcp_chan_t *chan = link->chan;
    bool early_data = chan->connector.local && !late;
    tcp_hello_t hello = {.preamble = {TCP_MAGIC, TCP_VERSION},
                         .early_data = early_data,
                         .hello_secret = chan->connector.hello_secret,
                         .src_id = chan->super.iface->id,
                         .src_epoch = chan->epoch,
                         .dst_epoch = chan->peer_epoch};

    send(link->fd, &hello, sizeof(hello), MSG_NOSIGNAL);
    tcp_link_set_state(link, early_data ? TCP_LINK_EARLY_DATA : TCP_LINK_HELLO_SENT);
    if (early_data) {
        tcp_chan_set_primary(link);
    }
}

/* False if connecting has failed at once. */
static bool tcp_link_connect(tcp_chan_t *chan, const tcp_route_t *route, bool rail,
                             uint64_t retries)
{
    int fd = tcp_socket_connect(chan, route);
    if (fd < 0) {
        tcp_note_errno(chan, route, errno);
        return false;
    }

    tcp_link_t *link = tcp_link_create(
        chan, fd,
        (tcp_link_origin_t){.route = route, .local = chan->connector.local, .rail = rail});
    if (link == NULL) {
        ucs_socket_close(fd);
        tcp_note_errno(chan, route, ENOMEM);
        return false;
    }

    link->connect_time = ucs_clock_seconds();
    link->retries_left = retries;
    if (tcp_connect_events(fd) == POLLOUT) {
        tcp_send_hello(link, false);
    } else {
        tcp_link_set_state(link, TCP_LINK_CONNECTING);
    }
    return true;
}

static void tcp_race_start_timer(tcp_chan_t *chan)
{
    tcp_connector_t *connector = &chan->connector;

    if (chan->tx.primary == NULL) {
        uctx_timer_start(tcp_worker_of(chan), &connector->timer,
                         connector->next < connector->count
                             ? tcp_race_stagger_seconds
                             : tcp_iface_of(chan)->config->connect_timeout);
    }
}

static void tcp_race_next_route(tcp_chan_t *chan)
{
    tcp_connector_t *connector = &chan->connector;
    bool started = false;

    while (!started && connector->next < connector->count) {
        started = tcp_link_connect(chan, &connector->routes[connector->next++], false,
                                   tcp_iface_of(chan)->config->max_retries);
    }
    tcp_race_start_timer(chan);
    if (!started) {
        tcp_chan_check_links(chan);
    }
}

/* Closes a link that could not connect. The caller has recorded why. */
static void tcp_connect_fail(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;
    bool racing = tcp_link_is_racing(link);

    if (tcp_tx_uses(link)) {
        tcp_chan_start_draining(chan, ECONNRESET);
    }
    tcp_link_destroy(link);
    if (racing) {
        tcp_race_next_route(chan);
    }
    tcp_chan_check_links(chan);
}

static void tcp_connect_on_timer(uct_timer_t *timer)
{
    tcp_chan_t *chan = ucs_container_of(timer, tcp_chan_t, connector.timer);

    if (chan->connector.next < chan->connector.count) {
        tcp_race_next_route(chan);
        return;
    }

    ucs_list_for_each_safe (element, &chan->links) {
        tcp_link_t *link = tcp_link_at(element);
        if (link->state == TCP_LINK_CONNECTING && tcp_connect_events(link->fd) == 0) {
            tcp_note_failure(chan, link->origin.route, UCS_ERR_UNREACHABLE,
                             "no reply within UCX_TCP_CONNECT_TIMEOUT (is there a firewall?)");
            tcp_link_destroy(link);
        }
    }
    tcp_chan_check_links(chan);
}

void tcp_connect_on_writable(tcp_link_t *link)
{
    int error = ucs_socket_error(link->fd);
    bool late = ucs_clock_seconds() - link->connect_time >= tcp_late_seconds;

    link->retries_left += late;
    if (error == 0 && tcp_connect_events(link->fd) == POLLOUT) {
        tcp_send_hello(link, late);
    } else {
        tcp_connect_on_hangup(link, error);
    }
}

/* Replaces the link with a new connection over the same route. */
static void tcp_connect_retry(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;
    tcp_link_origin_t origin = link->origin;
    uint64_t retries = link->retries_left - 1;

    tcp_link_destroy(link);
    if (tcp_link_connect(chan, origin.route, origin.rail, retries)) {
        tcp_race_start_timer(chan);
    } else if (origin.rail) {
        tcp_chan_check_links(chan);
    } else {
        tcp_race_next_route(chan);
    }
}

void tcp_connect_on_hangup(tcp_link_t *link, int error)
{
    tcp_chan_t *chan = link->chan;
    const tcp_route_t *route = link->origin.route;
    bool hung_up = error == 0 || error == ECONNRESET || error == EPIPE;
    bool wanted = tcp_link_is_racing(link) || (link->origin.rail && !chan->draining);

    assert(link->state == TCP_LINK_CONNECTING || link->state == TCP_LINK_HELLO_SENT);
    if (hung_up && wanted && link->retries_left > 0) {
        tcp_connect_retry(link);
        return;
    }

    if (hung_up) {
        tcp_note_failure(chan, route, UCS_ERR_UNREACHABLE,
                         "it closes the connection without replying");
    } else {
        tcp_note_errno(chan, route, error);
    }
    tcp_connect_fail(link);
}

/* NULL if the right worker has accepted the connection; otherwise the reason. */
static const char *tcp_check_reply(const tcp_chan_t *chan, const tcp_reply_t *reply)
{
    if (reply->preamble.magic != TCP_MAGIC) {
        return "another program answers there";
    }
    if (reply->preamble.version != TCP_VERSION) {
        return "it has another version of the TCP format (run the same Laneway at both ends)";
    }
    if (reply->result == TCP_NO_MEMORY) {
        return "it is out of memory";
    }
    if (reply->result == TCP_STALE) {
        return "it has given the connection up";
    }
    if (reply->result != TCP_ACCEPTED || reply->reply_secret != chan->connector.reply_secret) {
        return "another worker answers there";
    }
    if (chan->peer_epoch != 0 && chan->peer_epoch != reply->epoch) {
        return "it has given the connection up";
    }
    return NULL;
}

static const tcp_route_t *tcp_primary_route(const tcp_chan_t *chan)
{
    ucs_sockaddr_t address = {.any.sa_family = AF_UNSPEC};
    socklen_t length = sizeof(address);
    tcp_ifaddr_t peer;

    if (getpeername(chan->tx.primary->fd, &address.any, &length) != 0) {
        return NULL;
    }
    tcp_ifaddr_set(&peer, &address);
    for (unsigned i = 0; i < chan->connector.count; i++) {
        if (tcp_ifaddr_same_ip(&chan->connector.routes[i].to, &peer)) {
            return &chan->connector.routes[i];
        }
    }
    return NULL;
}

/* All suitable routes were tried, and the first to reply are kept, up to the limit. */
static bool tcp_add_rail(tcp_link_t *link)
{
    tcp_tx_t *tx = &link->chan->tx;
    bool useful =
        !link->chan->draining && tx->rail_count + 1 < tcp_iface_of(link->chan)->config->max_rails;

    for (unsigned i = 0; i < tx->rail_count && useful; i++) {
        useful = tcp_route_complements(link->origin.route, tx->rails[i]->origin.route);
    }
    if (useful) {
        assert(tx->rail_count < TCP_MAX_ADDRS && !tcp_tx_uses(link));
        tx->rails[tx->rail_count++] = link;
    } else {
        tcp_link_destroy(link);
    }
    return useful;
}

bool tcp_connect_on_reply(tcp_link_t *link, const tcp_reply_t *reply)
{
    tcp_chan_t *chan = link->chan;

    const char *fault = tcp_check_reply(chan, reply);
    if (fault != NULL) {
        tcp_note_failure(chan, link->origin.route, UCS_ERR_UNREACHABLE, fault);
        tcp_connect_fail(link);
        return false;
    }

    bool racing = tcp_link_is_racing(link);
    chan->peer_epoch = reply->epoch;
    tcp_link_set_state(link, TCP_LINK_IDLE);
    if (racing) {
        tcp_chan_set_primary(link);
    }
    return !link->origin.rail || tcp_add_rail(link);
}

static void tcp_start_rails(tcp_chan_t *chan)
{
    const tcp_route_t *primary = tcp_primary_route(chan);

    for (unsigned i = 0; primary != NULL && i < chan->connector.count; i++) {
        const tcp_route_t *route = &chan->connector.routes[i];
        if (tcp_route_complements(route, primary)) {
            tcp_link_connect(chan, route, true, tcp_iface_of(chan)->config->max_retries);
        }
    }
}

bool tcp_connect_rails(tcp_chan_t *chan)
{
    if (chan->connector.count < 2 || tcp_iface_of(chan)->config->max_rails < 2) {
        return false;
    }
    if (!chan->connector.rails_started) {
        chan->connector.rails_started = true;
        tcp_start_rails(chan);
    }

    ucs_list_for_each (element, &chan->links) {
        if (tcp_link_at(element)->origin.rail) {
            return true;
        }
    }
    return false;
}

void tcp_connect_start(tcp_chan_t *chan)
{
    if (chan->connector.next == 0 && chan->connector.count > 0) {
        tcp_race_next_route(chan);
    }
}

void tcp_connect_stop(tcp_chan_t *chan)
{
    chan->connector.next = TCP_MAX_ADDRS;
    uct_timer_stop(&chan->connector.timer);
    ucs_list_for_each_safe (element, &chan->links) {
        if (tcp_link_is_racing(tcp_link_at(element))) {
            tcp_link_destroy(tcp_link_at(element));
        }
    }
}

ucs_status_t tcp_connect_set_address(uct_chan_t *base, const void *address)
{
    tcp_chan_t *chan = tcp_chan(base);
    tcp_connector_t *connector = &chan->connector;
    const tcp_address_t *local = tcp_iface_address(tcp_iface_of(chan));
    const tcp_address_t *remote = address;

    if (connector->routes != NULL) {
        return UCS_OK;
    }
    connector->routes = malloc(remote->count * sizeof(*connector->routes));
    if (connector->routes == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    connector->count = tcp_routes_plan(local, remote, connector->routes);
    connector->hello_secret = remote->hello_secret;
    connector->reply_secret = remote->reply_secret;
    connector->local = local->net_namespace == remote->net_namespace;
    return UCS_OK;
}

void tcp_connect_init(tcp_chan_t *chan)
{
    uct_timer_init(&chan->connector.timer, tcp_connect_on_timer);
}
