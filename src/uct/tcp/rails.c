/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Rails: further links that carry stripes, over other interfaces or over the same one. They are
 * connected when the first large message is sent, and each is used once it has its reply. A channel
 * can do without them, so they get only a share of the process's descriptors.
 */
#include <uct/tcp/tcp.h>

#include <ucs/sys/limits.h>

#include <errno.h>
#include <stdatomic.h>

enum {
    TCP_RAIL_SHARE = 8 /* the soft limit, divided by this */
};

static atomic_int tcp_rails_in_process;

void tcp_rails_count(int change)
{
    atomic_fetch_add_explicit(&tcp_rails_in_process, change, memory_order_relaxed);
}

/* The kernel gives out the lowest free descriptor, so `fd` tells how many are in use at least. */
bool tcp_rails_have_room(int fd)
{
    int limit = (int)ucs_fd_limit(), share = limit / TCP_RAIL_SHARE;

    return atomic_load_explicit(&tcp_rails_in_process, memory_order_relaxed) < share &&
           fd < limit - 2 * share;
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

static void tcp_rails_dial(tcp_chan_t *chan, const tcp_route_t *route, bool extra)
{
    if (!tcp_dial(chan, (tcp_link_origin_t){.route = route, .rail = true, .extra = extra})) {
        tcp_connect_note_errno(chan, route, errno);
    }
}

static void tcp_rails_dial_extras(tcp_chan_t *chan, const tcp_route_t *route)
{
    unsigned sockets = tcp_iface_of(chan)->config->sockets;

    if (sockets == UCS_CONFIG_UINT_AUTO) {
        sockets = tcp_route_sockets(route);
    }
    for (unsigned i = 1; i < sockets && chan->tx.rail_count + i <= TCP_MAX_RAILS; i++) {
        tcp_rails_dial(chan, route, true);
    }
}

/* All suitable routes were tried, and the first to reply are kept, up to the limit. */
static bool tcp_rails_want_route(const tcp_chan_t *chan, const tcp_route_t *route)
{
    unsigned routes = 1;

    for (unsigned i = 0; i < chan->tx.rail_count; i++) {
        const tcp_link_origin_t *other = &chan->tx.rails[i]->origin;
        if (!other->extra && !tcp_route_complements(route, other->route)) {
            return false;
        }
        routes += !other->extra;
    }
    return routes < tcp_iface_of(chan)->config->max_rails;
}

bool tcp_rails_add(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;

    if (chan->draining || chan->tx.rail_count == TCP_MAX_RAILS ||
        !(link->origin.extra || tcp_rails_want_route(chan, link->origin.route))) {
        tcp_link_destroy(link);
        return false;
    }

    assert(!tcp_tx_uses(link));
    chan->tx.rails[chan->tx.rail_count++] = link;
    if (!link->origin.extra) {
        tcp_rails_dial_extras(chan, link->origin.route);
    }
    return true;
}

static void tcp_rails_start(tcp_chan_t *chan)
{
    const tcp_route_t *primary = tcp_primary_route(chan);
    if (primary == NULL) {
        return;
    }

    for (unsigned i = 0; i < chan->connector.count; i++) {
        const tcp_route_t *route = &chan->connector.routes[i];
        if (tcp_iface_of(chan)->config->max_rails > 1 && tcp_route_complements(route, primary)) {
            tcp_rails_dial(chan, route, false);
        }
    }
    tcp_rails_dial_extras(chan, primary);
}

bool tcp_rails_connect(tcp_chan_t *chan)
{
    if (chan->connector.count == 0 || chan->connector.local) {
        return false;
    }
    if (!chan->connector.rails_started) {
        chan->connector.rails_started = true;
        tcp_rails_start(chan);
    }

    ucs_list_for_each (element, &chan->links) {
        const tcp_link_origin_t *origin = &tcp_link_at(element)->origin;
        if (origin->rail && origin->route != NULL) {
            return true;
        }
    }
    return false;
}
