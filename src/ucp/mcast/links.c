/* SPDX-License-Identifier: BSD-3-Clause */

/* Joining, probing and leaving the links of a group that is being set up. */
#include <ucp/mcast/links.h>

#include <ucp/mcast/flow.h>

#include <ucs/log/log.h>
#include <ucs/sys/math.h>

enum {
    LINKS_PROBE_COPIES = 4,
    LINKS_READ_LIMIT = 4096 /* datagrams from a link in one round */
};

/* The link's own limit, then what an IPoIB group, plain Ethernet and RoCE on that carry. */
static const size_t links_sizes[MCAST_PACKET_SIZES] = {SIZE_MAX, 2032, 1436, 1008};

void mcast_links_join(mcast_links_t *links, const ucp_settings_t *settings,
                      const ucpx_group_params_t *params)
{
    uct_group_spec_t spec = {.providers = &settings->mcast.providers,
                             .devices = &settings->net_devices,
                             .port = (uint16_t)settings->mcast.port,
                             .window = settings->mcast.window,
                             .loop = !(params->flags & UCPX_GROUP_FLAG_ONE_PER_HOST)};

    links->secret = params->secret;
    if (uctx_group_prepare(&spec, settings->mcast.addresses, params->secret)) {
        links->count = uctx_group_join(&spec, links->list);
    }
}

static void links_leave_one(mcast_links_t *links, unsigned index)
{
    if (links->list[index] != NULL) {
        links->list[index]->provider->leave(links->list[index]);
        links->list[index] = NULL;
    }
}

void mcast_links_leave(mcast_links_t *links)
{
    for (unsigned i = 0; i < links->count; i++) {
        links_leave_one(links, i);
    }
}

bool mcast_links_joined(mcast_links_t *links, bool may_wait)
{
    bool ended = true;

    for (unsigned i = 0; i < links->count; i++) {
        uct_group_link_t *link = links->list[i];
        if (link == NULL || link->provider->joined == NULL) {
            continue;
        }

        ucs_status_t status = link->provider->joined(link);
        if (status == UCS_INPROGRESS && may_wait) {
            ended = false;
        } else if (status != UCS_OK) {
            ucs_diag("%s: multicast leaves out %s: %s", link->provider->name, link->device,
                     status == UCS_INPROGRESS ? "no answer to the join"
                                              : ucs_status_string(status));
            links_leave_one(links, i);
        }
    }
    return ended;
}

/*
 * The network that passes multicast may be only a cluster's slow one, for management. The best tree
 * takes twice the wire's time, and the kernel's sockets are no match for RDMA even on the same
 * wire.
 */
void mcast_links_leave_slow(mcast_links_t *links, const uct_base_iface_t *lane)
{
    const uct_tl_t *tl = &lane->component->tl;
    double bandwidth = lane->attr.bandwidth.dedicated + lane->attr.bandwidth.shared;
    bool lane_uses_sockets = tl->device_type == UCT_DEVICE_TYPE_NET && tl->lane_ops == NULL;

    for (unsigned i = 0; i < links->count; i++) {
        const uct_group_link_t *link = links->list[i];
        if (link != NULL && (2 * link->bandwidth < bandwidth ||
                             (link->provider->uses_sockets && !lane_uses_sockets))) {
            ucs_diag("%s: multicast leaves out %s, since trees over %s are faster",
                     link->provider->name, link->device, tl->name);
            links_leave_one(links, i);
        }
    }
}

static void links_probe_one(mcast_links_t *links, unsigned index, const void *zeros)
{
    uct_group_link_t *link = links->list[index];

    for (unsigned i = 0; i < MCAST_PACKET_SIZES; i++) {
        if (i > 0 && links_sizes[i] >= link->max_payload) {
            continue;
        }

        size_t size = ucs_min(links_sizes[i], link->max_payload);
        mcast_header_t header = {.secret = links->secret,
                                 .seq = index * MCAST_PACKET_SIZES + i,
                                 .kind = MCAST_PACKET_PROBE};
        links->heard[header.seq].size = size;
        links->heard[header.seq].link = &links->list[index];
        for (unsigned copy = 0; copy < LINKS_PROBE_COPIES; copy++) {
            link->provider->send(link, &header, zeros, size, size);
        }
    }
}

void mcast_links_probe(mcast_links_t *links)
{
    const char zeros[UCT_GROUP_MAX_PAYLOAD] = {0};

    for (unsigned i = 0; i < links->count; i++) {
        if (links->list[i] != NULL) {
            links_probe_one(links, i, zeros);
        }
    }
}

static void links_read(mcast_links_t *links, unsigned index, ucpx_group_counters_t *counters)
{
    uct_group_link_t *link = links->list[index];
    uct_datagram_t datagram;
    mcast_header_t header;

    for (unsigned i = 0; i < LINKS_READ_LIMIT && link->provider->receive(link, &datagram); i++) {
        if (!mcast_read_header(counters, links->secret, datagram.header, datagram.length,
                               &header)) {
            continue;
        }

        /* Every member may be the root, so it must be able to send what it hears. */
        size_t size = datagram.length - sizeof(header);
        if (header.kind == MCAST_PACKET_PROBE && header.seq < MCAST_CANDIDATES &&
            size <= link->max_payload && links->heard[header.seq].size == 0) {
            links->heard[header.seq].size = size;
            links->heard[header.seq].link = &links->list[index];
        }
    }
    if (link->provider->release != NULL) {
        link->provider->release(link);
    }
}

bool mcast_links_listen(mcast_links_t *links, ucpx_group_counters_t *counters)
{
    bool any = false;

    for (unsigned i = 0; i < links->count; i++) {
        if (links->list[i] != NULL) {
            any = true;
            links_read(links, i, counters);
        }
    }
    return any;
}
