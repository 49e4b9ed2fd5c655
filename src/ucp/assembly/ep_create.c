/* SPDX-License-Identifier: BSD-3-Clause */

/* Creating endpoints, by worker address or through a listener. */
#include <ucp/cm/cm.h>
#include <ucp/core/ep.h>
#include <ucp/wireup/wireup.h>

#include <ucs/log/log.h>

/* Numbers a new endpoint among those to its peer, and tells its partner's number. */
static uint32_t ep_next_serial(ucp_peer_t *peer, const ucp_ep_params_t *params, uint32_t *partner_p)
{
    bool in_pairs = peer->id == peer->worker->id &&
                    (params->field_mask & UCP_EP_PARAM_FIELD_FLAGS) &&
                    (params->flags & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK);

    if (in_pairs && peer->reserved_serial != 0) {
        uint32_t serial = peer->reserved_serial;
        peer->reserved_serial = 0;
        *partner_p = serial - 1;
        return serial;
    }

    uint32_t serial = ++peer->eps_created;
    *partner_p = in_pairs ? peer->reserved_serial = ++peer->eps_created : serial;
    return serial;
}

static void ep_claim(ucp_ep_t *ep, const ucp_ep_params_t *params)
{
    ep->unclaimed = false;
    ucp_ep_modify(ep, params);
    ucp_for_each_module (module, ep->worker->context, ep_claimed) {
        (*module)->ep_claimed(ep);
    }
    if (ep->status != UCS_OK) {
        uct_task_schedule(ep->worker->uct, &ep->error_task);
    }
}

static ucs_status_t ep_create_by_address(ucp_worker_t *worker, const ucp_ep_params_t *params,
                                         ucp_ep_t **ep_p)
{
    ucp_peer_t *peer;
    ucp_ep_t *ep;
    ucs_status_t status = ucp_ep_new(worker, params, &ep);
    if (status != UCS_OK) {
        return status;
    }

    if (ucp_ep_defer(ep, params->address)) {
        *ep_p = ep;
        return UCS_OK;
    }

    status = ucp_peer_get(worker, params->address, UCP_ADDRESS_MAX, &peer);
    if (status != UCS_OK) {
        ucp_ep_free(ep);
        return status;
    }

    uint32_t partner;
    uint64_t key = peer->id + ep_next_serial(peer, params, &partner);
    ucp_ep_t *early = ucp_ep_find(worker, key);
    if (early != NULL && early->unclaimed) {
        ucp_ep_free(ep);
        ep = early;
        ep_claim(ep, params);
    } else {
        ucp_ep_attach(ep, peer);
    }
    ucp_ep_set_keys(ep, key, worker->id + partner);
    *ep_p = ep;
    return UCS_OK;
}

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p)
{
    uint64_t mask = params->field_mask;
    ucs_status_t status = UCS_ERR_INVALID_PARAM;

    ucp_worker_lock(worker);
    if (mask & (UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_CONN_REQUEST)) {
        status = ucp_cm_ep_create(worker, params, ep_p);
    } else if (mask & UCP_EP_PARAM_FIELD_REMOTE_ADDRESS) {
        status = ep_create_by_address(worker, params, ep_p);
    } else {
        ucs_error("ucp_ep_create needs a worker address, a socket address or a connection request");
    }
    ucp_worker_unlock(worker);
    return status;
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t *params)
{
    uint64_t mask = params->field_mask;

    if ((mask & (UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                 UCP_EP_PARAM_FIELD_CONN_REQUEST)) ||
        ((mask & UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE) && params->err_mode != ep->err_mode)) {
        ucs_error("ucp_ep_modify_nb cannot change an endpoint's peer or error handling mode");
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    }

    ucp_worker_lock(ep->worker);
    ucp_ep_modify(ep, params);
    ucp_worker_unlock(ep->worker);
    return NULL;
}
