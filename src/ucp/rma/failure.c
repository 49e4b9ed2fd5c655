/* SPDX-License-Identifier: BSD-3-Clause */

/* Failed accesses. An endpoint keeps the first that no request can report, for its next flush. */
#include <ucp/rma/keyed.h>
#include <ucp/rma/rma.h>

#include <ucs/log/log.h>

#include <inttypes.h>

ucs_status_t ucp_rma_report(const ucp_peer_t *peer, uint64_t address, size_t length,
                            ucs_status_t status)
{
    ucs_error("cannot access %zu bytes at %#" PRIx64 " of %s: %s", length, address,
              peer != NULL ? peer->name : "the peer", ucp_region_explain(status));
    return status;
}

static void failure_keep(ucp_ep_t *ep, ucs_status_t status)
{
    if (ep->rma.failure == UCS_OK) {
        ep->rma.failure = status;
        ep->worker->rma.has_failures = true;
    }
}

void ucp_rma_fail_unwatched(const ucp_request_t *request, ucs_status_t status)
{
    if ((request->flags & UCP_REQUEST_RELEASED) && request->ep != NULL) {
        failure_keep(request->ep, status);
    }
}

void ucp_rma_note_abort(const ucp_request_t *request, ucs_status_t status)
{
    if (request->flags & UCP_REQUEST_ACCESS) {
        ucp_rma_fail_unwatched(request, status);
    }
}

void ucp_rma_blame(ucp_peer_t *peer, ucs_status_t status)
{
    bool by_adapter = peer->status != UCS_OK && ucp_keyed_is_busy(peer);

    ucs_list_for_each (link, &peer->eps) {
        ucp_ep_t *ep = ucs_container_of(link, ucp_ep_t, peer_link);
        if (ep->rma.issued > peer->rma.confirmed || by_adapter) {
            failure_keep(ep, status);
        }
    }
}

ucs_status_t ucp_rma_take_failure(ucp_ep_t *ep)
{
    if (ep == NULL) {
        return UCS_OK;
    }

    ucs_status_t status = ep->rma.failure;
    ep->rma.failure = UCS_OK;
    return status;
}

ucs_status_t ucp_rma_take_failures(ucp_worker_t *worker)
{
    ucs_status_t first = UCS_OK;

    if (ucs_unlikely(worker->rma.has_failures)) {
        worker->rma.has_failures = false;
        ucs_list_for_each (link, &worker->eps) {
            ucs_status_t status =
                ucp_rma_take_failure(ucs_container_of(link, ucp_ep_t, worker_link));
            first = first != UCS_OK ? first : status;
        }
    }
    return first;
}
