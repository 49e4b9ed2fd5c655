/* SPDX-License-Identifier: BSD-3-Clause */

/* A channel adopts a connection when it is first used, or when the peer has made one. */
#include <uct/ib/rc/chan.h>

#include <assert.h>

void uct_rc_chan_wait(uct_rc_chan_t *chan)
{
    if (ucs_list_is_empty(&chan->waiting)) {
        ucs_list_append(&uct_rc_iface_of(chan)->waiting, &chan->waiting);
    }
}

unsigned uct_rc_wake_waiting(uct_rc_iface_t *iface)
{
    unsigned count = 0;

    for (; !ucs_list_is_empty(&iface->waiting); count++) {
        uct_rc_chan_t *chan = ucs_list_first(&iface->waiting, uct_rc_chan_t, waiting);
        ucs_list_unlink(&chan->waiting);
        uct_rc_chan_wake(chan);
    }
    return count;
}

bool uct_rc_stage(uct_rc_qp_t *qp, uct_rc_work_t *work, size_t length, void *small)
{
    assert(length <= UCT_RC_PACKET_MAX);
    work->length = (uint32_t)length;
    if (small != NULL && length <= qp->rail->max_inline) {
        work->is_inline = true;
        work->data = small;
        return true;
    }

    uct_rc_buffer_t *buffer = uct_rc_buffer_get(qp->rail);
    if (buffer == NULL) {
        if (qp->conn->chan != NULL) {
            uct_rc_chan_wait(qp->conn->chan);
        }
        return false;
    }
    work->op.buffer = buffer;
    work->data = buffer->bytes;
    work->lkey = buffer->lkey;
    return true;
}

void uct_rc_conn_adopt(uct_rc_conn_t *conn, uct_rc_chan_t *chan)
{
    uct_rc_iface_t *iface = uct_rc_cm_iface(conn->cm);

    assert(conn->phase == UCT_RC_NEW && (chan == NULL || chan->conn == NULL));
    for (unsigned i = 0; i < conn->qp_count; i++) {
        uct_rc_qp_t *qp = &conn->qps[i];
        if (qp->verbs != NULL) {
            ucs_hash_insert(&qp->rail->qps, &qp->by_number, qp->number);
            qp->rail->message_qp_count += i == UCT_RC_MESSAGE_QP;
        }
    }
    conn->phase = UCT_RC_ADOPTED;
    conn->chan = chan;
    if (chan != NULL) {
        chan->conn = conn;
        chan->peer = conn->peer;
    }
    uct_poller_start(iface->super.worker, &iface->poller);
}

void uct_rc_conn_refresh(uct_rc_conn_t *conn)
{
    assert(conn->phase == UCT_RC_ADOPTED);
    pthread_mutex_lock(&conn->cm->lock);
    uct_rc_state_t state = conn->state;
    pthread_mutex_unlock(&conn->cm->lock);

    conn->broken |= state == UCT_RC_ENDED && !conn->open;
    if (state != UCT_RC_ESTABLISHED || conn->open) {
        return;
    }

    conn->open = true;
    for (unsigned i = 0; i < conn->qp_count; i++) {
        uct_rc_qp_update_limit(&conn->qps[i]);
    }
    if (conn->chan != NULL && conn->chan->super.status == UCS_OK) {
        conn->chan->super.send_short = conn->qps[UCT_RC_MESSAGE_QP].rail->send_short;
        uct_rc_chan_wake(conn->chan);
    }
}

static void chan_find_conn(uct_rc_chan_t *chan)
{
    uct_rc_iface_t *iface = uct_rc_iface_of(chan);

    pthread_mutex_lock(&iface->cm.lock);
    ucs_hash_node_t *node = ucs_hash_find(&iface->cm.conns, chan->super.peer.key);
    uct_rc_conn_t *conn = node != NULL ? ucs_container_of(node, uct_rc_conn_t, by_peer)
                                       : uct_rc_cm_connect(&iface->cm, &chan->peer);
    pthread_mutex_unlock(&iface->cm.lock);

    if (conn == NULL) {
        uctx_chan_fail(&chan->super, UCS_ERR_NO_MEMORY, "no memory to connect to it");
    } else if (conn->phase == UCT_RC_NEW) {
        uct_rc_conn_adopt(conn, chan);
    } else {
        /* An earlier channel's connection lingers, and a new one would cut its sends short. */
        uct_rc_chan_wait(chan);
    }
}

bool uct_rc_chan_connect(uct_rc_chan_t *chan)
{
    if (chan->conn == NULL && chan->super.status == UCS_OK) {
        chan_find_conn(chan);
    }
    if (chan->conn != NULL) {
        uct_rc_conn_refresh(chan->conn);
    }
    return chan->conn != NULL && chan->conn->open;
}
