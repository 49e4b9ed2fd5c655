/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Deferred endpoints. A rank of a large job may create an endpoint to every other and use few, so
 * the first endpoint to a distant worker keeps only a copy of the address. It gets its peer as soon
 * as there is one, whatever has called for that.
 *
 * One that closes before then has still taken the first serial number. The memory of its address
 * becomes a record of that.
 */
#include <ucp/core/ep.h>
#include <ucp/wireup/wireup.h>

#include <stdlib.h>

enum {
    DEFERRED_SERIAL = 1
};

typedef struct {
    ucs_hash_node_t key; /* the endpoint's */
    ucs_list_t link;
} deferred_record_t;

typedef struct {
    ucs_hash_t closed_by_key;
    ucs_list_t closed;
} deferred_worker_t;

static deferred_worker_t *deferred_worker(const ucp_worker_t *worker)
{
    return UCS_PTR_BYTE_OFFSET(worker, ucp_deferred_module.offsets.worker);
}

static bool deferred_is_stranger(ucp_worker_t *worker, uint64_t id)
{
    return id != worker->id && ucs_hash_find(&worker->peers_by_id, id) == NULL &&
           ucp_ep_find(worker, id + DEFERRED_SERIAL) == NULL &&
           ucs_hash_find(&deferred_worker(worker)->closed_by_key, id + DEFERRED_SERIAL) == NULL;
}

/* A plan shows that the lanes reach the peer, and that there is nothing new to log about them. */
static bool deferred_has_network_plan(ucp_worker_t *worker, const ucp_unpacked_address_t *address)
{
    ucp_lane_reasons_t reasons;
    ucp_lanes_t lanes;

    ucp_lanes_select(worker->tls, worker->context->tl_count, address, &lanes, &reasons);
    return ucp_wireup_find_plan(worker, &lanes) != NULL &&
           worker->tls[lanes.message].component->tl.device_type == UCT_DEVICE_TYPE_NET;
}

bool ucp_ep_defer(ucp_ep_t *ep, const void *packed)
{
    ucp_worker_t *worker = ep->worker;
    ucp_unpacked_address_t address;

    if (worker->peers_by_id.count < UCP_DEFER_FROM_PEERS || ucp_ep_handles_failure(ep) ||
        ucp_address_unpack(packed, UCP_ADDRESS_MAX, &address) != NULL ||
        !deferred_is_stranger(worker, address.worker_id) ||
        !deferred_has_network_plan(worker, &address) ||
        (ep->address = malloc(ucs_max(address.length, sizeof(deferred_record_t)))) == NULL) {
        return false;
    }

    memcpy(ep->address, packed, address.length);
    ucp_ep_set_keys(ep, address.worker_id + DEFERRED_SERIAL, worker->id + DEFERRED_SERIAL);
    return true;
}

void ucp_deferred_take_peer(ucp_peer_t *peer)
{
    deferred_worker_t *state = deferred_worker(peer->worker);
    ucs_hash_node_t *closed = ucs_hash_find(&state->closed_by_key, peer->id + DEFERRED_SERIAL);
    ucp_ep_t *ep = ucp_ep_find(peer->worker, peer->id + DEFERRED_SERIAL);

    if (closed != NULL) {
        deferred_record_t *record = ucs_container_of(closed, deferred_record_t, key);
        ucs_hash_remove(&state->closed_by_key, closed, NULL);
        ucs_list_remove(&record->link);
        free(record);
        peer->eps_created = DEFERRED_SERIAL;
    } else if (ep != NULL && ucp_ep_is_deferred(ep)) {
        free(ep->address);
        ep->address = NULL;
        peer->eps_created = DEFERRED_SERIAL;
        ucp_ep_attach(ep, peer);
    }
}

static void deferred_ep_cleanup(ucp_ep_t *ep)
{
    if (ucp_ep_is_deferred(ep)) {
        deferred_worker_t *state = deferred_worker(ep->worker);
        deferred_record_t *record = ep->address;

        ep->address = NULL;
        ucs_hash_insert(&state->closed_by_key, &record->key, ep->key.key);
        ucs_list_append(&state->closed, &record->link);
    }
}

static void deferred_ep_wake(ucp_ep_t *ep)
{
    ucp_peer_t *peer;
    ucs_status_t status = ucp_peer_get(ep->worker, ep->address, UCP_ADDRESS_MAX, &peer);

    if (status != UCS_OK) {
        deferred_ep_cleanup(ep);
        ucp_ep_fail(ep, status);
    }
}

static ucs_status_t deferred_worker_init(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    ucs_hash_init(&deferred_worker(worker)->closed_by_key);
    ucs_list_init(&deferred_worker(worker)->closed);
    return UCS_OK;
}

static void deferred_worker_cleanup(ucp_worker_t *worker)
{
    ucs_list_for_each_safe (link, &deferred_worker(worker)->closed) {
        free(ucs_container_of(link, deferred_record_t, link));
    }
    ucs_hash_cleanup(&deferred_worker(worker)->closed_by_key);
}

ucp_module_t ucp_deferred_module = {
    .sizes = {.worker = sizeof(deferred_worker_t)},
    .worker_init = deferred_worker_init,
    .worker_cleanup = deferred_worker_cleanup,
    .ep_wake = deferred_ep_wake,
    .ep_cleanup = deferred_ep_cleanup,
};
