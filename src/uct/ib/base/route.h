/* SPDX-License-Identifier: BSD-3-Clause */

/* How packets leave a port: its GID, LID, partition and service level, and the way to a peer. */
#ifndef UCT_IB_BASE_ROUTE_H
#define UCT_IB_BASE_ROUTE_H

#include <uct/ib/base/port.h>

#include <ucs/config/config.h>

BEGIN_C_DECLS

enum {
    UCT_IB_MAX_RAILS = 4,
    UCT_IB_SPEED_DOUBLING = 5 /* what twice the bandwidth adds to an address's `speed` */
};

/* The UCX_IB_* settings. The strings are a number or "auto". */
typedef struct {
    char *gid_index;
    char *pkey;
    char *sl;
    char *traffic_class;
    unsigned hop_limit;
    unsigned mtu; /* an enum ibv_mtu, or 0 for the port's */
    bool is_global;
    unsigned paths; /* 0 stands for auto too */
} uct_ib_route_config_t;

typedef enum {
    UCT_IB_NETWORK_IB = 1,
    UCT_IB_NETWORK_ROCE_V1,
    UCT_IB_NETWORK_ROCE_IPV4,
    UCT_IB_NETWORK_ROCE_IPV6
} uct_ib_network_t;

/* What a peer has to know of a port. This is its wire format. */
typedef struct {
    uint8_t gid[16];
    uint16_t lid;
    uint16_t pkey;
    uint8_t network : 3;     /* uct_ib_network_t */
    uint8_t mtu : 3;         /* enum ibv_mtu */
    uint8_t is_default : 1;  /* it has the node's default route, as a management port does */
    uint8_t is_relaxed : 1;  /* writes through it may reach memory in any order */
    uint8_t speed : 6;       /* logarithmic; see uct_ib_address_gbps() */
    uint8_t extra_paths : 2; /* the queue pairs beyond one that it takes to fill the port */
    uint8_t ordinal;         /* the low 4 bits of the port's */
    /* Below 128. On RoCE, as in uct_ib_reach_t; on InfiniBand, a hash of the manager's LID. */
    uint8_t subnet;
    uint8_t plane;
} UCS_S_PACKED uct_ib_address_t;

typedef enum {
    UCT_IB_UNREACHABLE,
    UCT_IB_APART, /* nothing shows that their planes are joined */
    UCT_IB_ROUTED,
    UCT_IB_SAME_SUBNET
} uct_ib_closeness_t;

typedef struct {
    uct_ib_address_t address;
    uint8_t port_num;
    uint8_t gid_index;
    uint16_t pkey_index;
    uint8_t sl;
    uint8_t traffic_class;
    uint8_t hop_limit;
    bool is_global;
} uct_ib_route_t;

/*
 * `config` may be NULL, for the defaults. UCS_ERR_INVALID_PARAM: a setting is wrong, which it has
 * logged. UCS_ERR_UNSUPPORTED: the port has no usable GID or partition.
 */
ucs_status_t uct_ib_route_choose(const uct_ib_port_t *port, const uct_ib_route_config_t *config,
                                 uct_ib_route_t *route);

/* The same, but a port that lacks the GID or partition that is asked for is only unsupported. */
ucs_status_t uct_ib_route_try(const uct_ib_port_t *port, const uct_ib_route_config_t *config,
                              uct_ib_route_t *route);

/* NULL if packets can pass between the two, or else the reason. */
const char *uct_ib_address_unreachable(const uct_ib_address_t *a, const uct_ib_address_t *b);

uct_ib_closeness_t uct_ib_address_closeness(const uct_ib_address_t *a, const uct_ib_address_t *b);

/* The port's bandwidth, to within 8%. */
double uct_ib_address_gbps(const uct_ib_address_t *address);

/* Whether its packets can pass a router. */
bool uct_ib_address_is_routable(const uct_ib_address_t *address);

struct ibv_ah_attr uct_ib_route_to(const uct_ib_route_t *route, const uct_ib_address_t *peer);

END_C_DECLS

#endif
