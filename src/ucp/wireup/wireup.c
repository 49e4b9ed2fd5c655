/* SPDX-License-Identifier: BSD-3-Clause */

/* Finding or making the peer at an address. No message and no system call is needed for that. */
#include <ucp/wireup/wireup.h>

#include <ucs/log/log.h>
#include <ucs/type/text.h>

#include <stdlib.h>

/* The output is one write, so that the tables of several ranks do not mix. */
static void wireup_announce_plan(const ucp_peer_t *peer, const ucp_plan_t *plan)
{
    const ucp_worker_t *worker = peer->worker;
    char *text = NULL;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (stream == NULL) {
        return;
    }

    fprintf(stream, "# From worker %s to %s, and to others like it:\n", worker->name, peer->name);
    ucp_plan_print(plan, worker->tls, worker->context->tl_count, stream);
    if (fclose(stream) == 0) {
        fputs(text, stderr);
    }
    free(text);
}

static void wireup_log_lanes(const ucp_peer_t *peer, const ucp_lanes_t *lanes,
                             const ucp_lane_reasons_t *reasons)
{
    const ucp_worker_t *worker = peer->worker;
    char text[2048] = "";

    for (unsigned tl = 0; tl < worker->context->tl_count; tl++) {
        const char *role = lanes->allocated_types[tl] != 0 ? "memory access" : NULL;
        const char *reason =
            reasons->message[tl] != NULL ? reasons->message[tl] : "the peer chose another";
        if (tl == lanes->message) {
            role = role != NULL ? "messages and memory access" : "messages";
        }

        ucs_text_append(text, sizeof(text), "%s%s %s %s", tl > 0 ? "; " : "",
                        worker->tls[tl].component->tl.name, role != NULL ? "for" : "not used, as",
                        role != NULL ? role : reason);
    }
    ucs_info("from worker %s to %s, and to others like it: %s", worker->name, peer->name, text);
}

static const ucp_plan_t *wireup_get_plan(const ucp_peer_t *peer, const ucp_lanes_t *lanes,
                                         const ucp_lane_reasons_t *reasons)
{
    ucp_worker_t *worker = peer->worker;
    const ucp_settings_t *settings = worker->context->config->settings;

    ucs_list_for_each (link, &worker->plans) {
        const ucp_plan_t *plan = ucs_container_of(link, ucp_plan_t, link);
        if (ucp_lanes_equal(&plan->lanes, lanes)) {
            return plan;
        }
    }

    ucp_plan_t *plan = malloc(sizeof(*plan));
    if (plan != NULL) {
        ucp_plan_build(plan, worker->tls, worker->context->tl_count, lanes, settings);
        ucs_list_append(&worker->plans, &plan->link);
        wireup_log_lanes(peer, lanes, reasons);
        if (settings->proto_info) {
            wireup_announce_plan(peer, plan);
        }
    }
    return plan;
}

static unsigned wireup_channel_tl(const ucp_peer_t *peer)
{
    unsigned tl = 0;

    while (peer->worker->ifaces[tl] != peer->chan->iface) {
        tl++;
    }
    return tl;
}

ucs_status_t ucp_wireup_learn_address(ucp_peer_t *peer, const void *packed,
                                      const ucp_unpacked_address_t *address)
{
    ucp_worker_t *worker = peer->worker;
    ucp_lane_reasons_t reasons;
    ucp_lanes_t lanes;
    if (peer->plan != NULL) {
        return UCS_OK;
    }

    /* A peer that called first has chosen the message lane. */
    ucp_lanes_select(worker->tls, worker->context->tl_count, address, &lanes, &reasons);
    lanes.message = (uint8_t)wireup_channel_tl(peer);
    const ucp_address_entry_t *entry = ucp_lanes_reach(&worker->tls[lanes.message], address, NULL);
    if (entry != NULL && peer->chan->ops->set_address(peer->chan, entry->address) != UCS_OK) {
        return UCS_ERR_NO_MEMORY;
    }

    memcpy(peer->name, address->worker_name, sizeof(peer->name));
    const ucp_plan_t *plan = wireup_get_plan(peer, &lanes, &reasons);
    if (plan == NULL || (peer->address = malloc(address->length)) == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    memcpy(peer->address, packed, address->length);
    peer->plan = plan;
    ucs_hash_insert(&worker->peers_by_id, &peer->by_id, peer->id);
    return UCS_OK;
}

static void wireup_report_unreachable(const ucp_worker_t *worker, const char *name,
                                      const ucp_lane_reasons_t *reasons)
{
    char text[1024] = "";
    char tls[256];

    for (unsigned tl = 0; tl < worker->context->tl_count; tl++) {
        ucs_text_append(text, sizeof(text), "%s%s: %s", tl > 0 ? "; " : "",
                        worker->tls[tl].component->tl.name, reasons->message[tl]);
    }
    ucs_config_get(worker->context->config->settings, "TLS", tls, sizeof(tls));
    ucs_error("worker %s is unreachable with UCX_TLS=%s. %s", name, tls, text);
}

/* A channel that has failed stays in the table until it closes, but is of no more use. */
static ucp_peer_t *wireup_find_peer(ucp_worker_t *worker, uint64_t id)
{
    ucs_hash_node_t *node = ucs_hash_find(&worker->peers_by_id, id);
    ucp_peer_t *peer = node != NULL ? ucs_container_of(node, ucp_peer_t, by_id) : NULL;

    if (peer != NULL && ucp_peer_status(peer) != UCS_OK) {
        ucs_hash_remove(&worker->peers_by_id, node, NULL);
        return NULL;
    }
    return peer;
}

static ucs_status_t wireup_open_channel(ucp_worker_t *worker, const ucp_unpacked_address_t *address,
                                        uct_chan_t **chan_p)
{
    ucp_lane_reasons_t reasons;
    ucp_lanes_t lanes;

    ucp_lanes_select(worker->tls, worker->context->tl_count, address, &lanes, &reasons);
    if (lanes.message == UCP_NO_TL) {
        wireup_report_unreachable(worker, address->worker_name, &reasons);
        return UCS_ERR_UNREACHABLE;
    }
    return uctx_chan_get(worker->ifaces[lanes.message],
                         ucp_lanes_reach(&worker->tls[lanes.message], address, NULL)->address,
                         chan_p);
}

ucs_status_t ucp_peer_get(ucp_worker_t *worker, const void *packed, size_t limit,
                          ucp_peer_t **peer_p)
{
    ucp_unpacked_address_t address;
    uct_chan_t *chan;
    ucs_status_t status = ucp_address_read(packed, limit, &address);
    if (status != UCS_OK) {
        return status;
    }

    ucp_peer_t *peer = wireup_find_peer(worker, address.worker_id);
    if (peer == NULL && (status = wireup_open_channel(worker, &address, &chan)) == UCS_OK) {
        peer = chan->owner;
        status = ucp_wireup_learn_address(peer, packed, &address);
    }
    if (status == UCS_OK) {
        ucs_hash_insert(&worker->peers_by_id, &peer->by_id, peer->id);
        *peer_p = peer;
    }
    return status;
}

const void *ucp_wireup_lane_address(const ucp_peer_t *peer, unsigned tl)
{
    ucp_unpacked_address_t address;

    ucp_address_unpack(peer->address, UCP_ADDRESS_MAX, &address);
    const ucp_address_entry_t *entry = ucp_lanes_reach(&peer->worker->tls[tl], &address, NULL);
    return entry != NULL ? entry->address : NULL;
}

/* The channel of a transport that has them belongs to UCP, and access does not involve it. */
static bool wireup_ep_is_bare(const uct_base_iface_t *iface)
{
    return iface->component->tl.chan_ops != NULL;
}

static uct_ep_h wireup_create_access_ep(const ucp_peer_t *peer, unsigned tl)
{
    uct_base_iface_t *iface = peer->worker->ifaces[tl];
    uct_ep_h ep = NULL;

    if (wireup_ep_is_bare(iface)) {
        ep = malloc(sizeof(*ep));
        if (ep != NULL) {
            ep->iface = &iface->super;
        }
        return ep;
    }

    uct_ep_params_t params = {.field_mask =
                                  UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_IFACE_ADDR,
                              .iface = &iface->super,
                              .iface_addr = ucp_wireup_lane_address(peer, tl)};
    return params.iface_addr != NULL && iface->super.ops.ep_create(&params, &ep) == UCS_OK ? ep
                                                                                           : NULL;
}

uct_ep_h ucp_peer_access_ep(ucp_peer_t *peer, unsigned tl)
{
    if (ucs_unlikely(peer->refused_lanes & UCS_BIT(tl))) {
        return NULL;
    }
    if (ucs_unlikely(peer->access_eps[tl] == NULL) &&
        (peer->access_eps[tl] = wireup_create_access_ep(peer, tl)) == NULL) {
        ucp_peer_refuse_lane(peer, tl);
    }
    return peer->access_eps[tl];
}

void ucp_wireup_forget(ucp_peer_t *peer)
{
    ucs_hash_remove(&peer->worker->peers_by_id, &peer->by_id, NULL);
    for (unsigned tl = 0; tl < UCP_MAX_TLS; tl++) {
        uct_ep_h ep = peer->access_eps[tl];
        if (ep != NULL && !wireup_ep_is_bare(uct_base_iface(ep->iface))) {
            ep->iface->ops.ep_destroy(ep);
        } else {
            free(ep);
        }
        peer->access_eps[tl] = NULL;
        ucp_peer_refuse_lane(peer, tl);
    }
}

void ucp_wireup_print(const ucp_peer_t *peer, FILE *stream)
{
    const ucp_worker_t *worker = peer->worker;
    ucp_unpacked_address_t address;
    ucp_lane_reasons_t reasons;
    ucp_lanes_t lanes;

    ucp_plan_print(peer->plan, worker->tls, worker->context->tl_count, stream);
    ucp_address_unpack(peer->address, UCP_ADDRESS_MAX, &address);
    ucp_lanes_select(worker->tls, worker->context->tl_count, &address, &lanes, &reasons);
    for (unsigned tl = 0; tl < worker->context->tl_count; tl++) {
        const char *name = worker->tls[tl].component->tl.name;
        if (tl != peer->plan->lanes.message) {
            fprintf(stream, "# %s is not the message lane: %s\n", name,
                    reasons.message[tl] != NULL ? reasons.message[tl] : "the peer chose another");
        }
        if (reasons.access[tl] != NULL) {
            fprintf(stream, "# %s is no access lane: %s\n", name, reasons.access[tl]);
        } else if (peer->chan != NULL && (peer->refused_lanes & UCS_BIT(tl))) {
            fprintf(stream, "# %s has been refused by the kernel; messages replace it\n", name);
        }
    }
}
