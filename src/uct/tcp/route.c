/* SPDX-License-Identifier: BSD-3-Clause */

/* Ranking the routes to a peer. */
#include <uct/tcp/route.h>

#include <string.h>

enum {
    TCP_V4_OFFSET = 12,
    TCP_SPEED_PER_SOCKET = 100, /* 10 Gb/s */
    TCP_MAX_AUTO_SOCKETS = 8
};

static const uint8_t tcp_v4_prefix[TCP_V4_OFFSET] = {[10] = 0xff, [11] = 0xff};

static bool tcp_ifaddr_is_v4(const tcp_ifaddr_t *addr)
{
    return memcmp(addr->ip, tcp_v4_prefix, TCP_V4_OFFSET) == 0;
}

void tcp_ifaddr_set(tcp_ifaddr_t *addr, const ucs_sockaddr_t *address)
{
    if (address->any.sa_family == AF_INET) {
        memcpy(addr->ip, tcp_v4_prefix, TCP_V4_OFFSET);
        memcpy(addr->ip + TCP_V4_OFFSET, &address->v4.sin_addr, sizeof(address->v4.sin_addr));
        addr->port = ntohs(address->v4.sin_port);
    } else {
        memcpy(addr->ip, &address->v6.sin6_addr, sizeof(addr->ip));
        addr->port = ntohs(address->v6.sin6_port);
    }
}

ucs_sockaddr_t tcp_ifaddr_sockaddr(const tcp_ifaddr_t *addr)
{
    ucs_sockaddr_t address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(addr->port)}};

    if (tcp_ifaddr_is_v4(addr)) {
        address.v4.sin_family = AF_INET;
        memcpy(&address.v4.sin_addr, addr->ip + TCP_V4_OFFSET, sizeof(address.v4.sin_addr));
    } else {
        memcpy(&address.v6.sin6_addr, addr->ip, sizeof(addr->ip));
    }
    return address;
}

bool tcp_ifaddr_is_loopback(const tcp_ifaddr_t *addr)
{
    return tcp_ifaddr_is_v4(addr) ? addr->ip[TCP_V4_OFFSET] == IN_LOOPBACKNET
                                  : memcmp(addr->ip, &in6addr_loopback, sizeof(addr->ip)) == 0;
}

bool tcp_ifaddr_same_ip(const tcp_ifaddr_t *a, const tcp_ifaddr_t *b)
{
    return memcmp(a->ip, b->ip, sizeof(a->ip)) == 0;
}

bool tcp_subnet_holds(const tcp_ifaddr_t *subnet, const tcp_ifaddr_t *addr)
{
    size_t bytes = subnet->prefix / 8;
    unsigned bits = subnet->prefix % 8;

    return memcmp(subnet->ip, addr->ip, bytes) == 0 &&
           (bits == 0 || (subnet->ip[bytes] ^ addr->ip[bytes]) >> (8 - bits) == 0);
}

static bool tcp_address_has_ip(const tcp_address_t *address, const tcp_ifaddr_t *addr)
{
    for (unsigned i = 0; i < address->count; i++) {
        if (tcp_ifaddr_same_ip(&address->addrs[i], addr)) {
            return true;
        }
    }
    return false;
}

/* Within a namespace every address is local, and one is enough. */
static tcp_route_t tcp_route_local(const tcp_address_t *remote)
{
    for (unsigned i = 0; i < remote->count; i++) {
        if (tcp_ifaddr_is_loopback(&remote->addrs[i])) {
            return (tcp_route_t){.to = remote->addrs[i]};
        }
    }
    return (tcp_route_t){.to = remote->addrs[0]};
}

/*
 * False if no local address has the family of `to`. `taken` has a bit for each local address that
 * is already the source of a route, so that several interfaces in one subnet are paired one to one.
 */
static bool tcp_route_remote(const tcp_address_t *local, const tcp_ifaddr_t *to, unsigned *taken,
                             tcp_route_t *route)
{
    bool possible = false;

    *route = (tcp_route_t){.to = *to, .speed = to->speed};
    for (unsigned i = 0; i < local->count; i++) {
        const tcp_ifaddr_t *from = &local->addrs[i];
        if (tcp_ifaddr_is_loopback(from) || tcp_ifaddr_is_v4(from) != tcp_ifaddr_is_v4(to)) {
            continue;
        }
        possible = true;
        if (tcp_subnet_holds(from, to)) {
            route->from = from;
            if (!(*taken & UCS_BIT(i))) {
                *taken |= UCS_BIT(i);
                break;
            }
        }
    }

    unsigned speed = route->from != NULL ? route->from->speed : 0;
    if (speed != 0 && (route->speed == 0 || speed < route->speed)) {
        route->speed = speed;
    }
    return possible;
}

/* Where only one end can have a near interface, this one gets it. */
static unsigned tcp_route_distance(const tcp_route_t *route)
{
    return (route->from != NULL && route->from->far ? 2 : 0) + (route->to.far ? 1 : 0);
}

static bool tcp_route_beats(const tcp_route_t *a, const tcp_route_t *b)
{
    if ((a->from != NULL) != (b->from != NULL)) {
        return a->from != NULL;
    }
    return a->speed != b->speed ? a->speed > b->speed
                                : tcp_route_distance(a) < tcp_route_distance(b);
}

static unsigned tcp_routes_collect(const tcp_address_t *local, const tcp_address_t *remote,
                                   bool own_ips, tcp_route_t *routes)
{
    unsigned count = 0, taken = 0;

    for (unsigned i = 0; i < remote->count; i++) {
        const tcp_ifaddr_t *to = &remote->addrs[i];
        tcp_route_t route;
        if (tcp_ifaddr_is_loopback(to) || tcp_address_has_ip(local, to) != own_ips ||
            !tcp_route_remote(local, to, &taken, &route)) {
            continue;
        }

        unsigned at = count++;
        for (; at > 0 && tcp_route_beats(&route, &routes[at - 1]); at--) {
            routes[at] = routes[at - 1];
        }
        routes[at] = route;
    }
    return count;
}

unsigned tcp_routes_plan(const tcp_address_t *local, const tcp_address_t *remote,
                         tcp_route_t *routes)
{
    if (local->net_namespace == remote->net_namespace) {
        routes[0] = tcp_route_local(remote);
        return 1;
    }

    /*
     * An IP address that this host has too, such as a container bridge's, leads back here. Use it
     * only if there is no other: the peer may be local, with a wrong namespace id for lack of
     * /proc.
     */
    unsigned count = tcp_routes_collect(local, remote, false, routes);
    return count > 0 ? count : tcp_routes_collect(local, remote, true, routes);
}

bool tcp_route_complements(const tcp_route_t *rail, const tcp_route_t *other)
{
    return rail->from != NULL && other->from != NULL && rail->to.device != other->to.device &&
           rail->from->device != other->from->device && 2 * rail->speed >= other->speed;
}

unsigned tcp_route_sockets(const tcp_route_t *route)
{
    unsigned sockets = (route->speed + TCP_SPEED_PER_SOCKET - 1) / TCP_SPEED_PER_SOCKET;

    return ucs_min(ucs_max(sockets, 1), TCP_MAX_AUTO_SOCKETS);
}

const char *tcp_unreachable(const void *local, const void *remote, size_t length)
{
    const tcp_address_t *theirs = remote;
    tcp_route_t routes[TCP_MAX_ADDRS];

    if (length < tcp_address_length(0) || theirs->version != TCP_VERSION) {
        return "the peer has another version of the TCP format";
    }
    if (theirs->count == 0 || theirs->count > TCP_MAX_ADDRS ||
        length < tcp_address_length(theirs->count)) {
        return "the peer's TCP address is damaged";
    }
    if (tcp_routes_plan(local, theirs, routes) == 0) {
        return "the peer is on another host, and apart from loopback the two have no interfaces "
               "of the same IP family (check UCX_NET_DEVICES and UCX_TCP_AF_PRIO)";
    }
    return NULL;
}
