/* SPDX-License-Identifier: BSD-3-Clause */

/* IP addresses, and ranking the routes to a peer. These are pure functions. */
#ifndef UCT_TCP_ROUTE_H
#define UCT_TCP_ROUTE_H

#include <uct/tcp/wire.h>

#include <ucs/sys/socket.h>

BEGIN_C_DECLS

typedef struct {
    tcp_ifaddr_t to;
    const tcp_ifaddr_t *from; /* the local address in the same subnet, or NULL */
    unsigned speed;           /* of the slower end; 0 if unknown */
} tcp_route_t;

/* Fills in the IP address and the port. */
void tcp_ifaddr_set(tcp_ifaddr_t *addr, const ucs_sockaddr_t *address);

ucs_sockaddr_t tcp_ifaddr_sockaddr(const tcp_ifaddr_t *addr);

bool tcp_ifaddr_is_loopback(const tcp_ifaddr_t *addr);

bool tcp_ifaddr_same_ip(const tcp_ifaddr_t *a, const tcp_ifaddr_t *b);

bool tcp_subnet_holds(const tcp_ifaddr_t *subnet, const tcp_ifaddr_t *addr);

/* Writes at most TCP_MAX_ADDRS routes, the most promising first, and returns how many. */
unsigned tcp_routes_plan(const tcp_address_t *local, const tcp_address_t *remote,
                         tcp_route_t *routes);

/* Whether `rail` adds to the bandwidth of `other`, and is fast enough not to slow it down. */
bool tcp_route_complements(const tcp_route_t *rail, const tcp_route_t *other);

/* How many sockets fill the route, where each flow may be capped. */
unsigned tcp_route_sockets(const tcp_route_t *route);

/* See uct_tl_t. */
const char *tcp_unreachable(const void *local, const void *remote, size_t length);

END_C_DECLS

#endif
