/* SPDX-License-Identifier: BSD-3-Clause */

/* Choosing a port's GID and partition, and addressing a peer. */
#include <uct/ib/base/route.h>

#include <uct/ib/base/node.h>
#include <uct/ib/base/reach.h>

#include <ucs/log/log.h>
#include <ucs/sys/math.h>

#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROUTE_AUTO = -1,
    ROUTE_FULL_MEMBER = 0x8000, /* of a P_Key; the other bits name the partition */
    ROUTE_PARTITION = 0x7fff,
    ROUTE_PREFIX_BYTES = 8,
    ROUTE_MAX_SPEED = 63,
    ROUTE_MAX_ORDINAL = 15,
    ROUTE_MAX_SUBNET = 127
};

/* From the worst to the best. The first three do not pass routers. */
enum {
    GID_OTHER = 1,
    GID_IPV6_LINK_LOCAL,
    GID_IPV4_LINK_LOCAL,
    GID_IPV6,
    GID_IPV4
};

static bool route_parse(const char *name, const char *text, long max, long *value_p)
{
    char *end;

    *value_p = ROUTE_AUTO;
    if (text == NULL || strcmp(text, "auto") == 0) {
        return true;
    }

    *value_p = strtol(text, &end, 0);
    if (end != text && *end == '\0' && *value_p >= 0 && *value_p <= max) {
        return true;
    }
    ucs_setting_error("invalid UCX_IB_%s: '%s'; accepted are auto and the numbers up to %ld", name,
                      text, max);
    return false;
}

static struct in6_addr route_ip(const struct ibv_gid_entry *entry)
{
    struct in6_addr ip;

    memcpy(&ip, entry->gid.raw, sizeof(ip));
    return ip;
}

static uct_ib_network_t route_network(const struct ibv_gid_entry *entry)
{
    struct in6_addr ip = route_ip(entry);

    if (entry->gid_type == IBV_GID_TYPE_ROCE_V2) {
        return IN6_IS_ADDR_V4MAPPED(&ip) ? UCT_IB_NETWORK_ROCE_IPV4 : UCT_IB_NETWORK_ROCE_IPV6;
    }
    return entry->gid_type == IBV_GID_TYPE_ROCE_V1 ? UCT_IB_NETWORK_ROCE_V1 : UCT_IB_NETWORK_IB;
}

/* How good a source address is by default: the highest wins, and 0 is unusable. */
static unsigned route_gid_rank(const struct ibv_gid_entry *entry)
{
    struct in6_addr ip = route_ip(entry);

    if (IN6_IS_ADDR_UNSPECIFIED(&ip)) {
        return 0;
    }
    switch (route_network(entry)) {
    case UCT_IB_NETWORK_ROCE_IPV4:
        return ip.s6_addr[12] == 169 && ip.s6_addr[13] == 254 ? GID_IPV4_LINK_LOCAL : GID_IPV4;
    case UCT_IB_NETWORK_ROCE_IPV6:
        return IN6_IS_ADDR_LINKLOCAL(&ip) ? GID_IPV6_LINK_LOCAL : GID_IPV6;
    default:
        return GID_OTHER;
    }
}

static bool route_choose_gid(const uct_ib_port_t *port, long wanted, uct_ib_route_t *route,
                             unsigned *ifindex_p)
{
    unsigned best = 0;

    /* On InfiniBand, entry 0 is the port's own, and the others are aliases. */
    if (wanted == ROUTE_AUTO && port->attr.link_layer != IBV_LINK_LAYER_ETHERNET) {
        wanted = 0;
    }
    for (int index = 0; index < port->attr.gid_tbl_len && index <= UINT8_MAX; index++) {
        struct ibv_gid_entry entry;
        if ((wanted == ROUTE_AUTO || wanted == index) &&
            ibv_query_gid_ex(port->context, port->num, index, &entry, 0) == 0 &&
            route_gid_rank(&entry) > best) {
            best = route_gid_rank(&entry);
            memcpy(route->address.gid, entry.gid.raw, sizeof(route->address.gid));
            route->address.network = route_network(&entry);
            route->gid_index = (uint8_t)index;
            *ifindex_p = entry.ndev_ifindex;
        }
        /* The rest of the table cannot do better, and each entry costs a system call. */
        if (best == GID_IPV4) {
            break;
        }
    }
    return best > 0;
}

/* Two limited members cannot talk to each other, so a full membership comes first. */
static bool route_choose_pkey(const uct_ib_port_t *port, long wanted, uct_ib_route_t *route)
{
    for (int index = 0;
         index < port->attr.pkey_tbl_len && !(route->address.pkey & ROUTE_FULL_MEMBER); index++) {
        __be16 entry = 0;
        uint16_t pkey =
            ibv_query_pkey(port->context, port->num, index, &entry) == 0 ? be16toh(entry) : 0;
        if ((pkey & ROUTE_PARTITION) != 0 &&
            (wanted == ROUTE_AUTO || ((pkey ^ wanted) & ROUTE_PARTITION) == 0) &&
            (route->address.pkey == 0 || (pkey & ROUTE_FULL_MEMBER))) {
            route->address.pkey = pkey;
            route->pkey_index = (uint16_t)index;
        }
    }
    return route->address.pkey != 0;
}

static ucs_status_t route_refuse(const uct_ib_port_t *port, const char *what, const char *name,
                                 long wanted)
{
    if (wanted == ROUTE_AUTO) {
        ucs_diag("ib: %s has no suitable %s", port->name, what);
        return UCS_ERR_UNSUPPORTED;
    }
    ucs_setting_error("ib: %s has no %s %#lx, which UCX_IB_%s asks for", port->name, what, wanted,
                      name);
    return UCS_ERR_INVALID_PARAM;
}

double uct_ib_address_gbps(const uct_ib_address_t *address)
{
    static const double steps[UCT_IB_SPEED_DOUBLING] = {1, 1.149, 1.32, 1.516, 1.741};

    return steps[address->speed % UCT_IB_SPEED_DOUBLING] *
           (double)UCS_BIT(address->speed / UCT_IB_SPEED_DOUBLING);
}

/* Fills in what peers pair their ports by, and what a connection to this one has to heed. */
static void route_describe(const uct_ib_port_t *port, unsigned paths, unsigned ifindex,
                           uct_ib_address_t *address)
{
    static const double half_step = 1.072;

    while (address->speed < ROUTE_MAX_SPEED &&
           uct_ib_address_gbps(address) * half_step < port->bandwidth * 8e-9) {
        address->speed++;
    }
    if (paths == 0 || paths == UCS_CONFIG_UINT_AUTO) {
        paths = uct_ib_node_links("", port->name);
    }
    address->extra_paths = ucs_min(paths, UCT_IB_MAX_RAILS) - 1;
    address->ordinal = port->ordinal & ROUTE_MAX_ORDINAL;
    address->is_relaxed = port->ordering != 0;
    if (address->network == UCT_IB_NETWORK_IB) {
        address->subnet = address->plane = port->attr.sm_lid % ROUTE_MAX_SUBNET;
        return;
    }

    uct_ib_reach_t reach = uct_ib_reach_read(address->gid, ifindex);
    address->subnet = ucs_min(reach.subnet_bits, ROUTE_MAX_SUBNET);
    address->plane = ucs_min(reach.plane_bits, ROUTE_MAX_SUBNET);
    address->is_default = reach.is_default;
}

static ucs_status_t route_choose(const uct_ib_port_t *port, const uct_ib_route_config_t *config,
                                 bool insists, uct_ib_route_t *route)
{
    static const uct_ib_route_config_t defaults = {.hop_limit = UINT8_MAX};
    long gid_index, pkey, sl, traffic_class;
    unsigned ifindex = 0;

    config = config != NULL ? config : &defaults;
    if (!route_parse("GID_INDEX", config->gid_index, UINT8_MAX, &gid_index) ||
        !route_parse("PKEY", config->pkey, UINT16_MAX, &pkey) ||
        !route_parse("SL", config->sl, 15, &sl) ||
        !route_parse("TRAFFIC_CLASS", config->traffic_class, UINT8_MAX, &traffic_class)) {
        return UCS_ERR_INVALID_PARAM;
    }

    /* EFA has no link layer, and addresses by GID. */
    bool has_lids = port->attr.link_layer == IBV_LINK_LAYER_INFINIBAND;
    bool smaller = config->mtu != 0 && config->mtu < port->attr.active_mtu;
    *route = (uct_ib_route_t){
        .address = {.lid = port->attr.lid, .mtu = smaller ? config->mtu : port->attr.active_mtu},
        .port_num = port->num,
        .sl = sl != ROUTE_AUTO ? sl : 0,
        .traffic_class = traffic_class != ROUTE_AUTO ? traffic_class : 0,
        .hop_limit = config->hop_limit,
        .is_global = config->is_global || !has_lids || (port->attr.flags & IBV_QPF_GRH_REQUIRED)};
    if (!route_choose_gid(port, gid_index, route, &ifindex)) {
        return route_refuse(port, "GID", "GID_INDEX", insists ? gid_index : ROUTE_AUTO);
    }
    if (!route_choose_pkey(port, pkey, route)) {
        return route_refuse(port, "partition", "PKEY", insists ? pkey : ROUTE_AUTO);
    }
    if (traffic_class == ROUTE_AUTO && route->address.network >= UCT_IB_NETWORK_ROCE_IPV4) {
        route->traffic_class = uct_ib_node_traffic_class("", port->name);
    }
    route_describe(port, config->paths, ifindex, &route->address);
    return UCS_OK;
}

ucs_status_t uct_ib_route_choose(const uct_ib_port_t *port, const uct_ib_route_config_t *config,
                                 uct_ib_route_t *route)
{
    return route_choose(port, config, true, route);
}

ucs_status_t uct_ib_route_try(const uct_ib_port_t *port, const uct_ib_route_config_t *config,
                              uct_ib_route_t *route)
{
    return route_choose(port, config, false, route);
}

/* Separate InfiniBand fabrics often keep the default prefix, and differ only in their managers. */
uct_ib_closeness_t uct_ib_address_closeness(const uct_ib_address_t *a, const uct_ib_address_t *b)
{
    if (uct_ib_address_unreachable(a, b) != NULL) {
        return UCT_IB_UNREACHABLE;
    }
    if (a->network == UCT_IB_NETWORK_IB) {
        return a->subnet == b->subnet ? UCT_IB_SAME_SUBNET : UCT_IB_APART;
    }

    unsigned shared = uct_ib_common_bits(a->gid, b->gid);
    if (shared >= ucs_max(a->subnet, b->subnet)) {
        return UCT_IB_SAME_SUBNET;
    }
    return shared >= ucs_max(a->plane, b->plane) ? UCT_IB_ROUTED : UCT_IB_APART;
}

bool uct_ib_address_is_routable(const uct_ib_address_t *address)
{
    struct ibv_gid_entry entry = {.gid_type = IBV_GID_TYPE_ROCE_V2};

    memcpy(entry.gid.raw, address->gid, sizeof(address->gid));
    return address->network == UCT_IB_NETWORK_IB ||
           (address->network != UCT_IB_NETWORK_ROCE_V1 && route_gid_rank(&entry) >= GID_IPV6);
}

const char *uct_ib_address_unreachable(const uct_ib_address_t *a, const uct_ib_address_t *b)
{
    if (a->network != b->network) {
        return "the ports differ in link layer, RoCE version or IP version (see UCX_IB_GID_INDEX)";
    }
    if (((a->pkey ^ b->pkey) & ROUTE_PARTITION) != 0 ||
        !((a->pkey | b->pkey) & ROUTE_FULL_MEMBER)) {
        return "the ports share no partition (see UCX_IB_PKEY)";
    }
    return a->network == UCT_IB_NETWORK_IB && memcmp(a->gid, b->gid, ROUTE_PREFIX_BYTES) != 0
               ? "the ports are in different InfiniBand subnets"
               : NULL;
}

struct ibv_ah_attr uct_ib_route_to(const uct_ib_route_t *route, const uct_ib_address_t *peer)
{
    struct ibv_ah_attr attr = {.sl = route->sl, .port_num = route->port_num};

    if (peer->network == UCT_IB_NETWORK_IB) {
        attr.dlid = peer->lid;
    }
    if (route->is_global) {
        attr.is_global = 1;
        attr.grh.sgid_index = route->gid_index;
        attr.grh.hop_limit = route->hop_limit;
        attr.grh.traffic_class = route->traffic_class;
        memcpy(attr.grh.dgid.raw, peer->gid, sizeof(peer->gid));
    }
    return attr;
}
