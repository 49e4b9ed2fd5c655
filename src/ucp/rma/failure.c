/* SPDX-License-Identifier: BSD-3-Clause */

/* Failed accesses. An endpoint keeps the first that no request can report, for its next flush. */
#include <ucp/rma/access.h>

#include <ucs/log/log.h>

#include <inttypes.h>

ucs_status_t ucp_rma_report(const ucp_peer_t *peer, uint64_t address, size_t length,
                            ucs_status_t status)
{
    ucs_error("cannot access %zu bytes at %#" PRIx64 " of %s: %s", length, address,
              peer != NULL ? peer->name : "the peer", ucp_region_explain(status));
    return status;
}

void ucp_rma_blame(ucp_peer_t *peer, ucs_status_t status)
{
    bool on_lane =
        peer->status != UCS_OK && ucp_rma_busy_lanes(peer, ucp_rma_peer(peer)->used_lanes) != 0;

    ucs_list_for_each (link, &peer->eps) {
        ucp_ep_t *ep = ucs_container_of(link, ucp_ep_t, peer_link);
        if (ucp_rma_ep(ep)->issued > ucp_rma_peer(peer)->confirmed || on_lane) {
            ucp_ep_keep_failure(ep, status);
        }
    }
}

ucs_status_t ucp_rma_take_failure(ucp_ep_t *ep)
{
    if (ep == NULL) {
        return UCS_OK;
    }

    ucs_status_t status = ep->failure;
    ep->failure = UCS_OK;
    return status;
}

ucs_status_t ucp_rma_take_failures(ucp_request_t *group, ucs_status_t first)
{
    ucp_worker_t *worker = group->worker;

    if (ucs_unlikely(worker->has_failures)) {
        worker->has_failures = false;
        ucs_list_for_each (link, &worker->eps) {
            ucs_status_t status =
                ucp_rma_take_failure(ucs_container_of(link, ucp_ep_t, worker_link));
            first = first != UCS_OK ? first : status;
        }
    }
    return first;
}
