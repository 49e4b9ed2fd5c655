/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The links on which one member tries multicast during set-up, and what it hears on them. A
 * candidate is one of member 0's links together with a packet size. The better come first.
 */
#ifndef UCP_MCAST_LINKS_H
#define UCP_MCAST_LINKS_H

#include <ucp/api/ucpx_group.h>
#include <ucp/core/config.h>

#include <uct/base/group.h>
#include <uct/base/iface.h>

enum {
    MCAST_PACKET_SIZES = 4,
    MCAST_CANDIDATES = UCT_GROUP_MAX_LINKS * MCAST_PACKET_SIZES
};

typedef struct {
    uint64_t secret;
    unsigned count;
    uct_group_link_t *list[UCT_GROUP_MAX_LINKS]; /* NULL where one has been left or taken */
    struct {
        size_t size;             /* 0 until it has been heard, or at member 0 sent */
        uct_group_link_t **link; /* in `list` */
    } heard[MCAST_CANDIDATES];
} mcast_links_t;

/* Begins to join wherever the settings allow; nowhere if they are wrong. `links` is zero. */
void mcast_links_join(mcast_links_t *links, const ucp_settings_t *settings,
                      const ucpx_group_params_t *params);

/* Whether all joins have ended. Leaves those that fail, and unless it `may_wait` the late ones. */
bool mcast_links_joined(mcast_links_t *links, bool may_wait);

/* Leaves those on which multicast would not beat a tree of messages over `lane`. */
void mcast_links_leave_slow(mcast_links_t *links, const uct_base_iface_t *lane);

/* Multicasts a probe of every candidate. Only member 0 does so. */
void mcast_links_probe(mcast_links_t *links);

/* Notes the probes that have arrived. False if there is no link. */
bool mcast_links_listen(mcast_links_t *links, ucpx_group_counters_t *counters);

void mcast_links_leave(mcast_links_t *links);

#endif
