/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Making calls.
 *
 * The first link is raced for: the routes are called one after another, a moment apart, and the
 * first to bring the right countersign wins. Within a namespace there is one route and no doubt
 * about where it leads, so the caller trusts it and sends at once.
 *
 * A call that has connected waits for its answer without limit, since answering takes the peer's
 * progress. Rails are called when the first large message goes, and join in as they are answered.
 *
 * The greeting takes the caller's progress, which may come hours after the connection, and the peer
 * hangs up on a silent caller. So a call that is greeted late is never trusted, and is repeated
 * without limit if it ends unanswered.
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
    return link->route != NULL && !link->rail && !link->needed && !link->has_sent &&
           link->state <= TCP_LINK_GREETED;
}

static void tcp_note_failure(tcp_chan_t *chan, const tcp_route_t *route, ucs_status_t status,
                             const char *what)
{
    ucs_sockaddr_t address = tcp_place_sockaddr(&route->to);
    char text[UCS_SOCKADDR_TEXT_MAX];

    ucs_sockaddr_format(&address.any, text);
    if (chan->tx.home != NULL && !chan->dial.trusting) {
        ucs_diag("tcp: not striping over %s: %s", text, what);
    } else {
        tcp_chan_note_trouble(chan, status, "cannot connect to %s: %s", text, what);
    }
}

static void tcp_note_error(tcp_chan_t *chan, const tcp_route_t *route, int error)
{
    ucs_status_t status = ucs_status_from_errno(error);
    bool exhausted = status == UCS_ERR_EXCEEDS_LIMIT || status == UCS_ERR_NO_MEMORY;

    tcp_note_failure(chan, route, exhausted ? status : UCS_ERR_UNREACHABLE,
                     ucs_errno_advice(error));
}

/* Binding picks the interface where routing has a choice. Without it, the call may still work. */
static void tcp_bind_source(int fd, const tcp_place_t *from)
{
    tcp_place_t source = *from;

    source.port = 0;
    ucs_sockaddr_t address = tcp_place_sockaddr(&source);
    ucs_socket_set(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    (void)bind(fd, &address.any, ucs_sockaddr_length(&address.any));
}

static int tcp_connect(tcp_chan_t *chan, const tcp_route_t *route)
{
    ucs_sockaddr_t address = tcp_place_sockaddr(&route->to);

    int fd = ucs_socket_open(address.any.sa_family);
    if (fd < 0) {
        return -1;
    }

    tcp_socket_configure(tcp_iface_of(chan)->config, fd, chan->dial.trusting);
    if (route->from != NULL) {
        tcp_bind_source(fd, route->from);
    }
    if (connect(fd, &address.any, ucs_sockaddr_length(&address.any)) != 0 && errno != EINPROGRESS) {
        ucs_socket_close(fd);
        return -1;
    }
    return fd;
}

/* 0 while it is connecting, and exactly POLLOUT once it is connected and until it is hung up on. */
static int tcp_call_events(int fd)
{
    struct pollfd socket = {.fd = fd, .events = POLLOUT | POLLRDHUP};
    return poll(&socket, 1, 0) == 1 ? socket.revents : 0;
}

/* A new socket has room for the greeting. If it has broken, its reader finds out. */
static void tcp_greet(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;
    bool trusting = chan->dial.trusting && !link->greeted_late;
    tcp_greeting_t greeting = {.preamble = {TCP_MAGIC, TCP_VERSION},
                               .trusting = trusting,
                               .password = chan->dial.password,
                               .caller_id = chan->super.iface->id,
                               .caller_epoch = chan->epoch,
                               .callee_epoch = chan->peer_epoch};

    send(link->fd, &greeting, sizeof(greeting), MSG_NOSIGNAL);
    link->state = TCP_LINK_GREETED;
    tcp_keepalive_audit(link);
    if (trusting) {
        tcp_chan_settle(link);
    }
}

/* NULL if the call has failed at once. */
static tcp_link_t *tcp_call(tcp_chan_t *chan, const tcp_route_t *route)
{
    int fd = tcp_connect(chan, route);
    if (fd < 0) {
        tcp_note_error(chan, route, errno);
        return NULL;
    }

    tcp_link_t *link = tcp_link_create(chan, fd, TCP_LINK_CONNECTING, chan->dial.trusting);
    if (link == NULL) {
        ucs_socket_close(fd);
        tcp_note_error(chan, route, ENOMEM);
        return NULL;
    }

    link->route = route;
    link->called_at = ucs_clock_seconds();
    if (tcp_call_events(fd) == POLLOUT) {
        tcp_greet(link);
    }
    tcp_link_update(link);
    return link;
}

static void tcp_race_wait(tcp_chan_t *chan)
{
    tcp_dial_t *dial = &chan->dial;

    if (chan->tx.home == NULL) {
        uctx_timer_start(tcp_worker_of(chan), &dial->timer,
                         dial->next < dial->count ? tcp_race_stagger_seconds
                                                  : tcp_iface_of(chan)->config->connect_timeout);
    }
}

static void tcp_race_on(tcp_chan_t *chan)
{
    tcp_dial_t *dial = &chan->dial;
    bool called = false;

    while (!called && dial->next < dial->count) {
        called = tcp_call(chan, &dial->routes[dial->next++]) != NULL;
    }
    tcp_race_wait(chan);
    if (!called) {
        tcp_chan_review(chan);
    }
}

/* The failure has been noted. */
static void tcp_give_up(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;
    bool racing = tcp_link_is_racing(link);

    if (link->needed) {
        tcp_chan_lose(chan, ECONNRESET);
    }
    tcp_link_destroy(link);
    if (racing) {
        tcp_race_on(chan);
    }
    tcp_chan_review(chan);
}

static void tcp_dial_on_timer(uct_timer_t *timer)
{
    tcp_chan_t *chan = ucs_container_of(timer, tcp_chan_t, dial.timer);

    if (chan->dial.next < chan->dial.count) {
        tcp_race_on(chan);
        return;
    }

    ucs_list_for_each_safe (element, &chan->links) {
        tcp_link_t *link = tcp_link_at(element);
        if (link->state == TCP_LINK_CONNECTING && tcp_call_events(link->fd) == 0) {
            tcp_note_failure(chan, link->route, UCS_ERR_UNREACHABLE,
                             "no reply within UCX_TCP_CONNECT_TIMEOUT (is there a firewall?)");
            tcp_link_destroy(link);
        }
    }
    tcp_chan_review(chan);
}

void tcp_dial_on_connect(tcp_link_t *link)
{
    int error = ucs_socket_error(link->fd);

    link->greeted_late = ucs_clock_seconds() - link->called_at >= tcp_late_seconds;
    if (error == 0 && tcp_call_events(link->fd) == POLLOUT) {
        tcp_greet(link);
        tcp_link_update(link);
    } else {
        tcp_dial_on_hangup(link, error);
    }
}

/* Replaces the link with a new call of the same route. */
static void tcp_redial(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;
    const tcp_route_t *route = link->route;
    unsigned redials = link->redials + !link->greeted_late;
    bool rail = link->rail;

    tcp_link_destroy(link);
    link = tcp_call(chan, route);
    if (link != NULL) {
        link->redials = redials;
        link->rail = rail;
        tcp_race_wait(chan);
    } else if (rail) {
        tcp_chan_review(chan);
    } else {
        tcp_race_on(chan);
    }
}

void tcp_dial_on_hangup(tcp_link_t *link, int error)
{
    tcp_chan_t *chan = link->chan;
    const tcp_route_t *route = link->route;
    bool hung_up = error == 0 || error == ECONNRESET || error == EPIPE;
    bool wanted = tcp_link_is_racing(link) || (link->rail && !chan->lost);

    if (hung_up && wanted &&
        (link->greeted_late || link->redials < tcp_iface_of(chan)->config->max_redials)) {
        tcp_redial(link);
        return;
    }

    if (hung_up) {
        tcp_note_failure(chan, route, UCS_ERR_UNREACHABLE, "it hangs up without an answer");
    } else {
        tcp_note_error(chan, route, error);
    }
    tcp_give_up(link);
}

/* NULL if the answer is a welcome by the right worker. */
static const char *tcp_judge_answer(const tcp_chan_t *chan, const tcp_answer_t *answer)
{
    if (answer->preamble.magic != TCP_MAGIC) {
        return "another program answers there";
    }
    if (answer->preamble.version != TCP_VERSION) {
        return "it has another version of the TCP format (run the same Laneway at both ends)";
    }
    if (answer->verdict == TCP_NO_ROOM) {
        return "it is out of memory";
    }
    if (answer->verdict == TCP_STALE) {
        return "it has given the connection up";
    }
    if (answer->verdict != TCP_WELCOME || answer->countersign != chan->dial.countersign) {
        return "another worker answers there";
    }
    if (chan->peer_epoch != 0 && chan->peer_epoch != answer->epoch) {
        return "it has given the connection up";
    }
    return NULL;
}

static const tcp_route_t *tcp_home_route(const tcp_chan_t *chan)
{
    ucs_sockaddr_t address = {.any.sa_family = AF_UNSPEC};
    socklen_t length = sizeof(address);
    tcp_place_t peer;

    if (getpeername(chan->tx.home->fd, &address.any, &length) != 0) {
        return NULL;
    }
    tcp_place_set(&peer, &address);
    for (unsigned i = 0; i < chan->dial.count; i++) {
        if (tcp_place_same_ip(&chan->dial.routes[i].to, &peer)) {
            return &chan->dial.routes[i];
        }
    }
    return NULL;
}

/* All that might serve were called, and the first to answer are kept. */
static bool tcp_add_rail(tcp_link_t *link)
{
    tcp_tx_t *tx = &link->chan->tx;
    bool useful =
        !link->chan->lost && tx->rail_count + 1 < tcp_iface_of(link->chan)->config->max_rails;

    for (unsigned i = 0; i < tx->rail_count && useful; i++) {
        useful = tcp_route_complements(link->route, tx->rails[i]->route);
    }
    if (useful) {
        link->needed = true;
        tx->rails[tx->rail_count++] = link;
    } else {
        tcp_link_destroy(link);
    }
    return useful;
}

bool tcp_dial_on_answer(tcp_link_t *link, const tcp_answer_t *answer)
{
    tcp_chan_t *chan = link->chan;

    const char *fault = tcp_judge_answer(chan, answer);
    if (fault != NULL) {
        tcp_note_failure(chan, link->route, UCS_ERR_UNREACHABLE, fault);
        tcp_give_up(link);
        return false;
    }

    bool racing = tcp_link_is_racing(link);
    chan->peer_epoch = answer->epoch;
    link->state = TCP_LINK_WAITING;
    if (racing) {
        tcp_chan_settle(link);
    }
    return !link->rail || tcp_add_rail(link);
}

static void tcp_call_rails(tcp_chan_t *chan)
{
    const tcp_route_t *home = tcp_home_route(chan);

    for (unsigned i = 0; home != NULL && i < chan->dial.count; i++) {
        const tcp_route_t *route = &chan->dial.routes[i];
        tcp_link_t *link = tcp_route_complements(route, home) ? tcp_call(chan, route) : NULL;
        if (link != NULL) {
            link->rail = true;
        }
    }
}

bool tcp_dial_rails(tcp_chan_t *chan)
{
    if (chan->dial.count < 2 || tcp_iface_of(chan)->config->max_rails < 2) {
        return false;
    }
    if (!chan->dial.rails_called) {
        chan->dial.rails_called = true;
        tcp_call_rails(chan);
    }

    ucs_list_for_each (element, &chan->links) {
        if (tcp_link_at(element)->rail) {
            return true;
        }
    }
    return false;
}

void tcp_dial_start(tcp_chan_t *chan)
{
    if (chan->dial.next == 0 && chan->dial.count > 0) {
        tcp_race_on(chan);
    }
}

void tcp_dial_stop(tcp_chan_t *chan)
{
    chan->dial.next = TCP_MAX_PLACES;
    uct_timer_stop(&chan->dial.timer);
    ucs_list_for_each_safe (element, &chan->links) {
        if (tcp_link_is_racing(tcp_link_at(element))) {
            tcp_link_destroy(tcp_link_at(element));
        }
    }
}

ucs_status_t tcp_dial_set_address(uct_chan_t *base, const void *address)
{
    tcp_chan_t *chan = tcp_chan(base);
    tcp_dial_t *dial = &chan->dial;
    const tcp_address_t *local = tcp_iface_address(tcp_iface_of(chan));
    const tcp_address_t *remote = address;

    if (dial->routes != NULL) {
        return UCS_OK;
    }
    dial->routes = malloc(remote->count * sizeof(*dial->routes));
    if (dial->routes == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    dial->count = tcp_routes_plan(local, remote, dial->routes);
    dial->password = remote->password;
    dial->countersign = remote->countersign;
    dial->trusting = local->net_namespace == remote->net_namespace;
    return UCS_OK;
}

void tcp_dial_init(tcp_chan_t *chan)
{
    uct_timer_init(&chan->dial.timer, tcp_dial_on_timer);
}
