/* SPDX-License-Identifier: BSD-3-Clause */

/* Reading routes over rtnetlink(7). Nodes with several ports often give each a table of its own. */
#include <uct/ib/base/reach.h>

#include <ucs/sys/math.h>

#include <errno.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    REACH_IPV4_OFFSET = 12,
    REACH_NONE = UINT8_MAX,
    /* A route to other addresses widens the plane only within a block of this size. */
    REACH_MIN_SHARED_BITS = 8,
    REACH_REPLY_MAX = 8192
};

typedef struct {
    uint8_t destination[16];
    bool is_ours;
    bool has_gateway;
} reach_route_t;

static size_t reach_offset(const uint8_t *gid)
{
    struct in6_addr ip;

    memcpy(&ip, gid, sizeof(ip));
    return IN6_IS_ADDR_V4MAPPED(&ip) ? REACH_IPV4_OFFSET : 0;
}

unsigned uct_ib_common_bits(const uint8_t a[16], const uint8_t b[16])
{
    unsigned bits = 0;

    for (size_t i = ucs_min(reach_offset(a), reach_offset(b)); i < 16; i++, bits += 8) {
        if (a[i] != b[i]) {
            return bits + (unsigned)__builtin_clz((unsigned)(a[i] ^ b[i]) << 24);
        }
    }
    return bits;
}

static bool reach_has_hop(struct rtattr *attr, unsigned ifindex)
{
    int left = (int)RTA_PAYLOAD(attr);

    for (struct rtnexthop *hop = RTA_DATA(attr); left >= (int)sizeof(*hop) && RTNH_OK(hop, left);
         left -= RTNH_ALIGN(hop->rtnh_len), hop = RTNH_NEXT(hop)) {
        if ((unsigned)hop->rtnh_ifindex == ifindex) {
            return true;
        }
    }
    return false;
}

static reach_route_t reach_parse(struct nlmsghdr *message, const uint8_t *gid, unsigned ifindex)
{
    reach_route_t route = {0};
    size_t offset = reach_offset(gid);
    int left = (int)RTM_PAYLOAD(message);

    memcpy(route.destination, gid, offset);
    for (struct rtattr *attr = RTM_RTA(NLMSG_DATA(message)); RTA_OK(attr, left);
         attr = RTA_NEXT(attr, left)) {
        if (attr->rta_type == RTA_DST && RTA_PAYLOAD(attr) == 16 - offset) {
            memcpy(route.destination + offset, RTA_DATA(attr), 16 - offset);
        } else if (attr->rta_type == RTA_OIF) {
            route.is_ours = memcmp(RTA_DATA(attr), &ifindex, sizeof(ifindex)) == 0;
        } else if (attr->rta_type == RTA_MULTIPATH) {
            route.is_ours = reach_has_hop(attr, ifindex);
        }
        route.has_gateway |= attr->rta_type == RTA_GATEWAY || attr->rta_type == RTA_VIA ||
                             attr->rta_type == RTA_MULTIPATH;
    }
    return route;
}

static void reach_add(uct_ib_reach_t *reach, struct nlmsghdr *message, const uint8_t *gid,
                      unsigned ifindex)
{
    const struct rtmsg *head = NLMSG_DATA(message);
    reach_route_t route = reach_parse(message, gid, ifindex);
    size_t shared = ucs_min(uct_ib_common_bits(gid, route.destination), head->rtm_dst_len);
    bool covers = shared == head->rtm_dst_len;

    if (!route.is_ours || head->rtm_type != RTN_UNICAST) {
        return;
    }
    if (covers && !route.has_gateway && shared > 0) {
        reach->subnet_bits = ucs_min(reach->subnet_bits, shared);
    }
    if (covers || shared >= REACH_MIN_SHARED_BITS) {
        reach->plane_bits = ucs_min(reach->plane_bits, shared);
    }
    reach->is_default |= head->rtm_dst_len == 0 && head->rtm_table == RT_TABLE_MAIN;
}

/* Returns whether more replies follow. */
static bool reach_receive(int fd, uct_ib_reach_t *reach, const uint8_t *gid, unsigned ifindex)
{
    union {
        struct nlmsghdr first;
        char bytes[REACH_REPLY_MAX];
    } reply;
    ssize_t left = TEMP_FAILURE_RETRY(recv(fd, &reply, sizeof(reply), 0));
    bool more = left > 0;

    for (struct nlmsghdr *message = &reply.first; more && NLMSG_OK(message, left);
         message = NLMSG_NEXT(message, left)) {
        more = message->nlmsg_type == RTM_NEWROUTE;
        if (more) {
            reach_add(reach, message, gid, ifindex);
        }
    }
    return more;
}

uct_ib_reach_t uct_ib_reach_read(const uint8_t gid[16], unsigned ifindex)
{
    bool ipv4 = reach_offset(gid) != 0;
    uct_ib_reach_t reach = {REACH_NONE, REACH_NONE, false};
    struct {
        struct nlmsghdr head;
        struct rtmsg route;
    } request = {{.nlmsg_len = sizeof(request),
                  .nlmsg_type = RTM_GETROUTE,
                  .nlmsg_flags = NLM_F_REQUEST | NLM_F_DUMP},
                 {.rtm_family = ipv4 ? AF_INET : AF_INET6}};

    int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    if (fd >= 0) {
        for (bool more = send(fd, &request, sizeof(request), 0) > 0; more;) {
            more = reach_receive(fd, &reach, gid, ifindex);
        }
        close(fd);
    }
    if (reach.subnet_bits == REACH_NONE) {
        reach.subnet_bits = ipv4 ? 24 : 64;
    }
    reach.plane_bits = ucs_min(reach.plane_bits, reach.subnet_bits);
    return reach;
}
