/* SPDX-License-Identifier: BSD-3-Clause */

/* How packets leave a port: its GID, LID, partition and service level, and the way to a peer. */
#ifndef UCT_IB_BASE_ROUTE_H
#define UCT_IB_BASE_ROUTE_H

#include <uct/ib/base/port.h>

#include <ucs/config/config.h>

BEGIN_C_DECLS

/* The UCX_IB_* settings. The strings are a number or "auto". */
typedef struct {
    char *gid_index;
    char *pkey;
    char *sl;
    char *traffic_class;
    unsigned hop_limit;
    unsigned mtu; /* an enum ibv_mtu, or 0 for the port's */
    bool is_global;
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
    uint8_t network; /* uct_ib_network_t */
    uint8_t mtu;     /* enum ibv_mtu */
} UCS_S_PACKED uct_ib_address_t;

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

/* NULL if packets can pass between the two, or else the reason. */
const char *uct_ib_address_unreachable(const uct_ib_address_t *a, const uct_ib_address_t *b);

/* Whether the two seem to need no router. A GID has no netmask, so IPv4 is taken to use 24 bits. */
bool uct_ib_address_is_near(const uct_ib_address_t *a, const uct_ib_address_t *b);

/* Whether its packets can pass a router. */
bool uct_ib_address_is_routable(const uct_ib_address_t *address);

struct ibv_ah_attr uct_ib_route_to(const uct_ib_route_t *route, const uct_ib_address_t *peer);

END_C_DECLS

#endif
