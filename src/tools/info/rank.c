/* SPDX-License-Identifier: BSD-3-Clause */

/* Opening, connecting and closing ranks. The library logs the causes of failures. */
#include "rank.h"

ucs_status_t info_rank_open(info_rank_t *rank, const ucp_params_t *params,
                            const info_override_t *overrides, bool with_worker)
{
    ucp_config_t *config;

    *rank = (info_rank_t){0};
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK) {
        return status;
    }

    for (; overrides->name != NULL && status == UCS_OK; overrides++) {
        if (overrides->value != NULL) {
            status = ucp_config_modify(config, overrides->name, overrides->value);
        }
    }
    if (status == UCS_OK) {
        status = ucp_init(params, config, &rank->context);
    }
    ucp_config_release(config);
    return status == UCS_OK && with_worker
               ? ucp_worker_create(rank->context, &(ucp_worker_params_t){0}, &rank->worker)
               : status;
}

void info_rank_close(info_rank_t *rank)
{
    if (rank->worker != NULL) {
        ucp_worker_destroy(rank->worker);
    }
    if (rank->context != NULL) {
        ucp_cleanup(rank->context);
    }
}

ucs_status_t info_rank_connect(const info_rank_t *from, const info_rank_t *to, bool peer_errors,
                               ucp_ep_h *ep_p)
{
    ucp_address_t *address;
    size_t length;
    ucs_status_t status = ucp_worker_get_address(to->worker, &address, &length);
    if (status != UCS_OK) {
        return status;
    }

    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
        .address = address,
        .err_mode = peer_errors ? UCP_ERR_HANDLING_MODE_PEER : UCP_ERR_HANDLING_MODE_NONE};
    status = ucp_ep_create(from->worker, &params, ep_p);
    ucp_worker_release_address(to->worker, address);
    return status;
}
