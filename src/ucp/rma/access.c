/* SPDX-License-Identifier: BSD-3-Clause */

/* The initiator: numbering the accesses that travel as messages, and taking their replies. */
#include <ucp/rma/access.h>

#include <ucp/proto/land.h>
#include <ucp/rma/answer.h>
#include <ucp/rma/keyed.h>
#include <ucp/rma/rma.h>

void ucp_rma_peer_init(ucp_peer_t *peer)
{
    ucs_list_init(&peer->rma.link);
    ucs_list_init(&peer->rma.answers);
}

void ucp_rma_peer_cleanup(ucp_peer_t *peer)
{
    /* A peer that has left in good order wants nothing more. */
    if (!peer->said_goodbye) {
        ucp_rma_blame(peer, peer->status);
    }
    peer->rma.confirmed = peer->rma.issued;
    ucs_list_unlink(&peer->rma.link);
    ucp_rma_target_cleanup(peer);
}

ucs_status_ptr_t ucp_rma_start(ucp_request_t *request, ucp_ep_t *ep, const ucp_route_t *route,
                               ucp_request_begin_t begin, void *staging,
                               const ucp_request_param_t *param)
{
    request->flags |= UCP_REQUEST_ACCESS;
    request->send.rma.access.diverted = route->diverted;
    request->send.rma.access.held = ep->ready == NULL;
    return ucp_request_start(request, ep, begin, staging, param);
}

void ucp_rma_number(ucp_request_t *request, ucp_access_t access)
{
    ucp_peer_t *peer = request->peer;
    ucp_rma_peer_t *rma = &peer->rma;

    /* An atomic that is diverted must not overtake those that the adapter has either. */
    rma->adapter_fenced |= access == UCP_ACCESS_ATOMIC && request->send.rma.access.diverted;
    ucp_keyed_honour_fence(peer);
    if (ucs_unlikely(rma->owes_fence) && access != UCP_ACCESS_GET) {
        uint64_t fence = 0;
        rma->owes_fence = false;
        if (rma->last_get > rma->confirmed) {
            ucp_peer_notify(peer, UCP_MSG_FLUSH, &fence, sizeof(fence));
        }
    }

    request->send.rma.access.number = ++rma->issued;
    if (request->ep != NULL) {
        request->ep->rma.issued = rma->issued;
    }
    if (access == UCP_ACCESS_GET) {
        rma->last_get = rma->issued;
    }
    /* Programs count on an endpoint's atomics keeping their order, so none may overtake this. */
    if (access == UCP_ACCESS_ATOMIC && request->send.rma.access.diverted) {
        rma->fenced = rma->issued;
    }
    if (ucs_list_is_empty(&rma->link)) {
        ucs_list_append(&peer->worker->rma.unfenced, &rma->link);
    }
}

ucs_status_t ucp_rma_posted(ucp_request_t *request, ucs_status_t status)
{
    /* No fence could see an access while it was held, so assume that one follows each. */
    if (ucs_unlikely(request->send.rma.access.held)) {
        ucp_rma_fence_peer(request->peer);
    }
    if (ucs_unlikely(request->send.rma.access.diverted)) {
        ucp_rma_probe(request->peer);
    }
    return status;
}

ucs_status_t ucp_rma_ask(ucp_request_t *request, size_t offset)
{
    uint64_t id = ucp_request_await(request, UCP_AWAIT_RMA_REPLY);

    memcpy((char *)request->send.header + offset, &id, sizeof(id));
    ucp_request_post(request, NULL);
    return UCS_INPROGRESS;
}

/* The last piece of the request's reply is in. */
static void access_finish(ucp_request_t *request, ucs_status_t status)
{
    ucp_rma_peer_t *rma = &request->peer->rma;

    if (ucs_unlikely(status != UCS_OK)) {
        ucp_rma_fail_unwatched(request, status);
    }
    rma->confirmed = ucs_max(rma->confirmed, request->send.rma.access.number);
    ucp_request_finish(request, status);
}

static void access_piece_landed(ucp_request_t *request)
{
    if (ucp_data_remaining(&request->data) == 0) {
        access_finish(request, ucp_data_settle(&request->data));
    }
}

void ucp_rma_on_reply(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    ucp_rma_reply_t reply;
    ucp_request_t *request;

    if (!ucp_peer_read_header(peer, arrival, &reply, sizeof(reply)) ||
        (request = ucp_request_find(peer, reply.id, UCP_AWAIT_RMA_REPLY)) == NULL) {
        return;
    }

    ucs_status_t status = reply.status;
    uint8_t asked = request->send.msg.id;
    bool has_data = asked == UCP_MSG_GET && status == UCS_OK;
    if ((status != UCS_OK && (!ucp_wire_is_error(status) || asked == UCP_MSG_FLUSH)) ||
        arrival->length > (has_data ? ucp_data_remaining(&request->data) : 0)) {
        ucp_peer_reject(peer, "a reply that does not fit its access");
        return;
    }
    if (has_data) {
        ucp_land_in_request(peer, arrival, request, access_piece_landed);
        return;
    }

    if (status != UCS_OK) {
        ucp_rma_report(peer, request->send.rma.access.address, request->data.length, status);
    } else if (asked == UCP_MSG_FLUSH) {
        status = ucp_rma_take_failure(request->ep);
    } else {
        uint64_t value = reply.value;
        status = ucp_rma_give_word(&request->data, &value);
    }
    access_finish(request, status);
}

void ucp_rma_on_refused(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    ucp_rma_refusal_t refusal;

    if (!ucp_peer_read_header(peer, arrival, &refusal, sizeof(refusal))) {
        return;
    }
    if (!ucp_wire_is_error(refusal.status)) {
        ucp_peer_reject(peer, "a refusal with no cause");
        return;
    }
    ucp_rma_blame(peer, ucp_rma_report(peer, refusal.address, refusal.length, refusal.status));
}
