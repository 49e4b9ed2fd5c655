/* SPDX-License-Identifier: BSD-3-Clause */

/* Joining and leaving an IP multicast group. */
#include <uct/udp/udp.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>
#include <ucs/sys/math.h>

#include <errno.h>
#include <limits.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    UDP_MIN_MTU = 576,
    UDP_V4_HEADERS = 28,
    UDP_V6_HEADERS = 48,
    /* The kernel charges a socket for a packet's whole buffer, and for its sk_buff. */
    UDP_SKB_OVERHEAD = 1024
};

extern const uct_group_provider_t uct_udp_provider;

/* Packets stay on the link, and are never fragmented: a probe of a size must fail if it is too
 * large. */
static bool udp_subscribe_v4(int fd, const uct_group_netif_t *netif, bool loop)
{
    struct ip_mreqn request = {.imr_multiaddr = netif->group.v4.sin_addr,
                               .imr_address = netif->local.v4.sin_addr,
                               .imr_ifindex = (int)netif->index};

    return ucs_socket_set(fd, IPPROTO_IP, IP_MULTICAST_TTL, 1) &&
           ucs_socket_set(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO) &&
           ucs_socket_set(fd, IPPROTO_IP, IP_MULTICAST_LOOP, loop) &&
           ucs_socket_set(fd, IPPROTO_IP, IP_MULTICAST_ALL, 0) &&
           setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof(request)) == 0 &&
           setsockopt(fd, IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof(request)) == 0;
}

/* The group's scope has bound the socket to the interface. */
static bool udp_subscribe_v6(int fd, const uct_group_netif_t *netif, bool loop)
{
    struct ipv6_mreq request = {netif->group.v6.sin6_addr, netif->index};

    return ucs_socket_set(fd, IPPROTO_IPV6, IPV6_MULTICAST_HOPS, 1) &&
           ucs_socket_set(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO) &&
           ucs_socket_set(fd, IPPROTO_IPV6, IPV6_MULTICAST_LOOP, loop) &&
           setsockopt(fd, IPPROTO_IPV6, IPV6_JOIN_GROUP, &request, sizeof(request)) == 0;
}

static bool udp_subscribe(int fd, const uct_group_netif_t *netif, bool loop)
{
    const struct sockaddr *group = &netif->group.any;

    return ucs_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1) &&
           bind(fd, group, ucs_sockaddr_length(group)) == 0 &&
           (group->sa_family == AF_INET ? udp_subscribe_v4 : udp_subscribe_v6)(fd, netif, loop);
}

static bool udp_set_capacity(uct_group_link_t *link, const uct_group_netif_t *netif, size_t window)
{
    struct ifreq request = {0};
    int room = (int)ucs_min(2 * window, INT_MAX / 2);
    socklen_t length = sizeof(room);

    /* The kernel doubles the figure. Without privilege it first caps it at net.core.rmem_max. */
    if (!ucs_socket_set(link->fd, SOL_SOCKET, SO_RCVBUFFORCE, room)) {
        ucs_socket_set(link->fd, SOL_SOCKET, SO_RCVBUF, room);
    }
    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", netif->name);
    if (getsockopt(link->fd, SOL_SOCKET, SO_RCVBUF, &room, &length) != 0 ||
        ioctl(link->fd, SIOCGIFMTU, &request) != 0) {
        return false;
    }
    if (request.ifr_mtu < UDP_MIN_MTU) {
        errno = EMSGSIZE;
        return false;
    }

    size_t mtu = ucs_min((size_t)request.ifr_mtu, UCT_GROUP_MAX_PAYLOAD);
    link->max_payload = mtu - UCT_GROUP_HEADER -
                        (netif->group.any.sa_family == AF_INET ? UDP_V4_HEADERS : UDP_V6_HEADERS);
    link->capacity = ucs_max((size_t)room / (2 * mtu + UDP_SKB_OVERHEAD), 1);
    if (link->capacity < window / link->max_payload) {
        ucs_diag("udp: net.core.rmem_max leaves %s room for %zu packets, less than "
                 "UCX_MCAST_WINDOW; %zu would do",
                 netif->name, link->capacity, 2 * window);
    }
    return true;
}

static void udp_leave(uct_group_link_t *link)
{
    if (link->fd >= 0) {
        close(link->fd);
    }
    free(udp_link(link));
}

static ucs_status_t udp_join(const uct_group_spec_t *spec, const uct_group_netif_t *netif,
                             uct_group_link_t **link_p)
{
    if (!ucs_config_allows(spec->devices, netif->name)) {
        return UCS_ERR_NO_DEVICE;
    }

    udp_link_t *link = calloc(1, sizeof(*link));
    if (link == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    int fd = socket(netif->group.any.sa_family, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    link->super = (uct_group_link_t){.provider = &uct_udp_provider, .fd = fd};
    if (fd < 0 || !udp_set_capacity(&link->super, netif, spec->window) ||
        !udp_subscribe(fd, netif, spec->loop)) {
        int error = errno;
        ucs_diag("udp: cannot join a group on %s: %s", netif->name, ucs_errno_advice(error));
        udp_leave(&link->super);
        return ucs_status_from_errno(error);
    }

    snprintf(link->super.device, sizeof(link->super.device), "%s", netif->name);
    link->group = netif->group;
    link->gso = ucs_socket_set(fd, SOL_UDP, UDP_SEGMENT, 0);
    ucs_socket_set(fd, SOL_UDP, UDP_GRO, 1);
    *link_p = &link->super;
    return UCS_OK;
}

static bool udp_arm(uct_group_link_t *link)
{
    return udp_link(link)->next == udp_link(link)->count;
}

const uct_group_provider_t uct_udp_provider = {
    .name = "udp",
    .uses_sockets = true,
    .join = udp_join,
    .leave = udp_leave,
    .send = udp_send,
    .receive = udp_receive,
    .arm = udp_arm,
};
