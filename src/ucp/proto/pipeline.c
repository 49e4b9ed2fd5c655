/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The pipelined rendezvous (rndv.h). The sender writes the data into the message lane from the
 * front, and the receiver copies it out. Whenever nothing comes, the receiver reads from the back
 * by itself, so a sender that is busy elsewhere still holds nothing up. Bytes may thus be copied
 * twice.
 *
 * The sender posts only what the channel takes at once. A piece in the queue would hold up the
 * messages behind it, a flush and a close, even after the receiver has stopped wanting it.
 */
#include <ucp/proto/rndv_state.h>

enum {
    PIPELINE_STEP = 256 * UCS_KIB, /* that a side copies before it checks on the other */
    PIPELINE_STALL_NS = 8 * UCS_NS_PER_US
};

static size_t pipeline_step_limit(const ucp_peer_t *peer)
{
    return ucs_min(PIPELINE_STEP, ucp_worker_settings(peer->worker)->rndv_chunk);
}

/* Posts a piece of the oldest send, if there is room. */
static bool pipeline_send(ucp_rndv_peer_t *state)
{
    ucp_peer_t *peer = state->peer;
    size_t room = ucs_list_is_empty(&state->sends) || ucp_peer_status(peer) != UCS_OK
                      ? 0
                      : peer->chan->ops->room(peer->chan, &state->task);
    if (room == 0) {
        return false;
    }

    ucp_request_t *request = ucp_rndv_request(state->sends.next);
    size_t wanted = ucp_rndv(request)->end - request->data.offset;
    char *run;

    request->send.msg.length = ucp_data_next_run(
        &request->data, ucs_min(ucs_min(wanted, room), pipeline_step_limit(peer)), &run);
    request->send.msg.body = run;
    if (request->send.msg.length == wanted) {
        ucs_list_unlink(&ucp_rndv(request)->link);
    }
    ucp_request_post(request, NULL);
    return true;
}

static bool pipeline_has_stalled(ucp_rndv_peer_t *state)
{
    uint64_t arrived = state->announced - state->peer->chan->sink.remaining;

    if (arrived != state->arrived) {
        state->arrived = arrived;
        state->quiet_since = 0;
        return false;
    }

    uint64_t now = ucs_clock_rough_ns();
    if (state->quiet_since == 0) {
        state->quiet_since = now;
    }
    return now - state->quiet_since >= PIPELINE_STALL_NS;
}

/*
 * Reads the last part of what is missing. It never writes over bytes that have arrived, since a
 * read may turn out to be invalid; the receive then depends on the sender.
 */
static void pipeline_read(ucp_request_t *request)
{
    ucp_peer_t *peer = request->peer;
    ucp_rndv_t *rndv = ucp_rndv(request);
    /* The cursor is already past the body that is arriving. */
    size_t received =
        request->data.offset - (peer->body.request == request ? peer->chan->sink.room : 0);
    size_t missing = rndv->read_from - ucs_min(received, rndv->read_from);
    ucs_range_t range = {rndv->read_from - ucs_min(missing, pipeline_step_limit(peer)),
                         rndv->read_from};
    ucs_status_t status = missing > 0 ? ucp_rndv_copy(request, UCT_ACCESS_GET, range) : UCS_OK;

    if (status == UCS_ERR_UNSUPPORTED) {
        ucp_peer_refuse_lane(peer, rndv->tl);
    }
    if (missing > 0 && (status != UCS_OK || !ucp_rndv_read_is_valid(request))) {
        ucp_rndv_enter(request, UCP_RNDV_PIPELINED_ONLY);
        return;
    }

    rndv->read_from = range.start;
    if (range.start <= received) {
        ucp_rndv_finish_recv(request);
    }
}

/* The read comes last, since it may call back. */
unsigned ucp_rndv_pipeline_run(uct_task_t *task)
{
    ucp_rndv_peer_t *state = ucs_container_of(task, ucp_rndv_peer_t, task);
    bool sent = pipeline_send(state);
    bool receives = !ucs_list_is_empty(&state->recvs);

    if (sent || receives) {
        uct_task_schedule(state->peer->worker->uct, task);
    }
    if (!receives || !pipeline_has_stalled(state) || sent) {
        return sent;
    }
    pipeline_read(ucp_rndv_request(state->recvs.next));
    return 1;
}
