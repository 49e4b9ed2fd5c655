/* SPDX-License-Identifier: BSD-3-Clause */

/* One-sided access as a module. */
#include <ucp/rma/access.h>
#include <ucp/rma/polling.h>

#include <inttypes.h>

static ucs_status_t rma_worker_init(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    ucp_poll_restart(worker);
    ucs_list_init(&ucp_rma_worker(worker)->unfenced);
    ucs_list_init(&ucp_rma_worker(worker)->groups);
    return UCS_OK;
}

/* The parts of these have ended with no callback, since the worker is being destroyed. */
static void rma_worker_cleanup(ucp_worker_t *worker)
{
    ucs_list_for_each_safe (link, &ucp_rma_worker(worker)->groups) {
        ucp_request_complete(ucs_container_of(link, ucp_request_t, link), UCS_ERR_CANCELED);
    }
}

static void rma_peer_init(ucp_peer_t *peer)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(peer);

    rma->peer = peer;
    ucs_list_init(&rma->link);
    ucs_list_init(&rma->queue);
    ucs_list_init(&rma->answers);
    uct_task_init(&rma->task, ucp_rma_run_queue);
}

static void rma_peer_lost(ucp_peer_t *peer)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(peer);

    /* Unconfirmed accesses are no error if the peer has destroyed its worker on purpose. */
    if (!peer->said_goodbye) {
        ucp_rma_blame(peer, peer->status);
    }
    rma->confirmed = rma->issued;
    rma->used_lanes = rma->fenced_lanes = 0;
    ucs_list_unlink(&rma->link);
    uct_task_cancel(&rma->task);
    ucp_rma_target_cleanup(peer);
}

static void rma_print_counters(const ucp_worker_t *worker, FILE *stream)
{
    fprintf(stream, "# direct copies that their target has helped with: %" PRIu64 "\n",
            ucp_rma_worker(worker)->assisted);
}

ucp_module_t ucp_rma_module = {
    .sizes = {sizeof(ucp_rma_context_t), sizeof(ucp_rma_worker_t), sizeof(ucp_rma_peer_t),
              sizeof(ucp_rma_ep_t)},
    .handlers = {[UCP_MSG_PUT] = ucp_rma_on_put,
                 [UCP_MSG_GET] = ucp_rma_on_get,
                 [UCP_MSG_ATOMIC] = ucp_rma_on_atomic,
                 [UCP_MSG_FLUSH] = ucp_rma_on_flush,
                 [UCP_MSG_RMA_REPLY] = ucp_rma_on_reply,
                 [UCP_MSG_RMA_REFUSED] = ucp_rma_on_refused,
                 [UCP_MSG_ASSIST] = ucp_rma_on_assist},
    .context_init = ucp_regions_init,
    .context_cleanup = ucp_regions_cleanup,
    .worker_init = rma_worker_init,
    .worker_cleanup = rma_worker_cleanup,
    .peer_init = rma_peer_init,
    .peer_lost = rma_peer_lost,
    .print_counters = rma_print_counters,
};
