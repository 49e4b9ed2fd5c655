/* SPDX-License-Identifier: BSD-3-Clause */

/* Notes: small messages of the protocols themselves, which need no request. */
#include <ucp/core/peer.h>

#include <ucs/sys/copy.h>

typedef struct {
    uct_msg_t msg;
    ucs_pool_t *pool;
    char header[UCP_NOTE_MAX];
} note_t;

void ucp_notes_init(ucp_worker_t *worker)
{
    ucs_pool_init(&worker->notes, &(ucs_pool_params_t){.body_size = sizeof(note_t)});
}

static void note_done(uct_msg_t *msg, ucs_status_t status)
{
    note_t *note = ucs_container_of(msg, note_t, msg);
    ucs_pool_put(note->pool, note);
}

/* The notes that end an operation of the peer's. The others serve this side's, or none. */
static bool note_is_reply(ucp_msg_id_t id)
{
    return id == UCP_MSG_DONE || id == UCP_MSG_RNDV_WRITTEN || id == UCP_MSG_RNDV_GONE ||
           id == UCP_MSG_RMA_REPLY;
}

void ucp_peer_notify(ucp_peer_t *peer, ucp_msg_id_t id, const void *header, size_t length)
{
    if (ucs_unlikely(ucp_peer_status(peer) != UCS_OK)) {
        return;
    }

    note_t *note = ucs_pool_get(&peer->worker->notes);
    if (ucs_unlikely(note == NULL)) {
        uctx_chan_fail(peer->chan, UCS_ERR_NO_MEMORY, "no memory to answer it");
        return;
    }

    note->pool = &peer->worker->notes;
    note->msg = (uct_msg_t){.id = (uint8_t)id,
                            .header = note->header,
                            .header_length = (uint16_t)length,
                            .done = note_done};
    ucs_copy(note->header, header, length);
    if (uct_chan_post(peer->chan, &note->msg) == UCS_OK) {
        ucs_pool_put(note->pool, note);
    } else if (note_is_reply(id)) {
        uct_chan_owe(peer->chan, &note->msg);
    }
}
