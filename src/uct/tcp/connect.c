/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The race for the primary link, as in Happy Eyeballs: the routes are tried in order, a moment
 * apart, and the first whose reply has the right secret wins. Within a network namespace there is
 * one route and no doubt about where it leads, so data is sent without waiting for the reply (early
 * data).
 *
 * Replying needs the peer's progress, so a link that a host has accepted waits without a timeout,
 * and the race pauses. In case another program has accepted it, the race goes on after
 * UCX_TCP_CONNECT_TIMEOUT, but only until a second link has been accepted.
 */
#include <uct/tcp/tcp.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <stdlib.h>

enum {
    /* In a crowd, other connections are about to close. Each wait lasts for the stagger. */
    TCP_MAX_DESCRIPTOR_WAITS = 10
};

static const double tcp_race_stagger_seconds = 0.1;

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

void tcp_connect_note_failure(tcp_chan_t *chan, const tcp_route_t *route, const char *what)
{
    tcp_note_failure(chan, route, UCS_ERR_UNREACHABLE, what);
}

void tcp_connect_note_errno(tcp_chan_t *chan, const tcp_route_t *route, int error)
{
    ucs_status_t status = ucs_status_from_errno(error);
    bool exhausted = status == UCS_ERR_EXCEEDS_LIMIT || status == UCS_ERR_NO_MEMORY;

    tcp_note_failure(chan, route, exhausted ? status : UCS_ERR_UNREACHABLE,
                     ucs_errno_advice(error));
}

static void tcp_race_next_route(tcp_chan_t *chan)
{
    tcp_connector_t *connector = &chan->connector;
    bool started = false;

    while (!started && connector->next < connector->count) {
        const tcp_route_t *route = &connector->routes[connector->next++];
        started = tcp_dial(chan, (tcp_link_origin_t){.route = route, .local = connector->local});
        if (!started && (errno == EMFILE || errno == ENFILE) &&
            connector->descriptor_waits++ < TCP_MAX_DESCRIPTOR_WAITS) {
            connector->next--;
            break;
        }
        if (!started) {
            tcp_connect_note_errno(chan, route, errno);
        }
    }

    if (connector->next < connector->count) {
        uctx_timer_start(tcp_worker_of(chan), &connector->timer, tcp_race_stagger_seconds);
    } else if (!started) {
        tcp_chan_check_links(chan);
    }
}

void tcp_connect_go_on(tcp_chan_t *chan)
{
    tcp_connector_t *connector = &chan->connector;
    double now = ucs_clock_seconds();
    unsigned accepted = 0;

    ucs_list_for_each (element, &chan->links) {
        const tcp_link_t *link = tcp_link_at(element);
        accepted += tcp_link_is_racing(link) && tcp_dial_is_accepted(link);
    }
    if (accepted == 0 || connector->busy_since == 0) {
        connector->busy_since = accepted > 0 ? now : 0;
    }

    double pause = connector->busy_since + tcp_iface_of(chan)->config->connect_timeout - now;
    if (accepted == 0 || (accepted == 1 && pause <= 0)) {
        tcp_race_next_route(chan);
    } else if (accepted == 1 && connector->next < connector->count) {
        uctx_timer_start(tcp_worker_of(chan), &connector->timer, pause);
    }
}

static void tcp_race_on_timer(uct_timer_t *timer)
{
    tcp_connect_go_on(ucs_container_of(timer, tcp_chan_t, connector.timer));
}

void tcp_connect_fail(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;
    bool racing = tcp_link_is_racing(link);

    if (tcp_tx_uses(link)) {
        tcp_receipts_write_off(link);
        tcp_chan_start_draining(chan, 0);
    }
    tcp_link_destroy(link);
    if (racing) {
        tcp_connect_go_on(chan);
    }
    tcp_chan_check_links(chan);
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
    if (reply->result == TCP_NO_DESCRIPTORS) {
        return "it has no descriptor to spare (raise \"ulimit -n\" there)";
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

bool tcp_connect_on_reply(tcp_link_t *link, const tcp_reply_t *reply)
{
    tcp_chan_t *chan = link->chan;

    const char *fault = tcp_check_reply(chan, reply);
    if (fault != NULL) {
        tcp_connect_note_failure(chan, link->origin.route, fault);
        tcp_connect_fail(link);
        return false;
    }

    bool racing = tcp_link_is_racing(link);
    chan->peer_epoch = reply->epoch;
    tcp_link_set_state(link, TCP_LINK_IDLE);
    if (racing) {
        tcp_chan_set_primary(link);
    }
    return !link->origin.rail || tcp_rails_add(link);
}

void tcp_connect_peek_epoch(tcp_chan_t *chan)
{
    ucs_list_for_each (element, &chan->links) {
        const tcp_link_t *link = tcp_link_at(element);
        tcp_reply_t reply;
        if ((link->state == TCP_LINK_HELLO_SENT || link->state == TCP_LINK_EARLY_DATA) &&
            link->stash == NULL &&
            recv(link->fd, &reply, sizeof(reply), MSG_PEEK) == sizeof(reply) &&
            tcp_check_reply(chan, &reply) == NULL) {
            chan->peer_epoch = reply.epoch;
        }
    }
}

void tcp_connect_start(tcp_chan_t *chan)
{
    if (!chan->connector.started && chan->connector.count > 0) {
        chan->connector.started = true;
        tcp_race_next_route(chan);
    }
}

void tcp_connect_stop(tcp_chan_t *chan)
{
    chan->connector.started = true;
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
    uct_timer_init(&chan->connector.timer, tcp_race_on_timer);
}
