/* SPDX-License-Identifier: BSD-3-Clause */

/* A channel adopts a connection when it is first used, or when the peer has made one. */
#include <uct/ib/rc/chan.h>

#include <assert.h>
#include <stdlib.h>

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

    uct_rc_buffer_t *buffer = uct_rc_qp_may_take_buffer(qp) ? uct_rc_buffer_get(qp->rail) : NULL;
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
    conn->phase = UCT_RC_ADOPTED;
    conn->chan = chan;
    if (chan != NULL) {
        chan->conn = conn;
        free(chan->address);
        chan->address = NULL;
    }
    uct_poller_start(iface->super.worker, &iface->poller);
}

void uct_rc_conn_watch_flow(uct_rc_conn_t *conn)
{
    const uct_flow_t *flow = conn->flow;

    conn->notify_at = UINT64_MAX;
    conn->flow_is_full = flow != NULL && !uct_flow_has_room(flow);
    if (flow == NULL) {
        return;
    }
    if (conn->flow_is_full) {
        conn->notify_at = flow->end - UCT_FLOW_WINDOW;
    } else if (conn->way == UCT_RC_DRAINING) {
        conn->notify_at = flow->end;
    }
    if (!ucs_list_is_empty(&conn->receipts) && conn->receipts_at > flow->acked) {
        conn->notify_at = ucs_min(conn->notify_at, conn->receipts_at);
    }
}

bool uct_rc_conn_has_arrived(uct_rc_conn_t *conn, uint64_t seq)
{
    pthread_mutex_lock(&conn->cm->lock);
    bool arrived = conn->flow == NULL || conn->flow->acked >= ucs_min(seq, conn->flow->end);
    pthread_mutex_unlock(&conn->cm->lock);
    return arrived;
}

/* With the lock held. A queue pair that is on its way is waited for only by the first message. */
static uct_rc_way_t conn_choose_way(const uct_rc_conn_t *conn)
{
    if (conn->state != UCT_RC_ESTABLISHED || conn->way == UCT_RC_BY_QP) {
        return conn->way;
    }
    if (uct_rc_conn_level(conn) >= UCT_RC_LEVEL_MESSAGES && !conn->said_bye) {
        return uct_rc_conn_has_packets_out(conn) ? UCT_RC_DRAINING : UCT_RC_BY_QP;
    }
    return uct_rc_conn_target(conn) == UCT_RC_LEVEL_DATAGRAMS ? UCT_RC_BY_DATAGRAM : conn->way;
}

static void conn_take_qps(uct_rc_conn_t *conn)
{
    for (; conn->qp_count < uct_rc_qp_set_count(conn->set, conn->levels.connected);
         conn->qp_count++) {
        uct_rc_qp_t *qp = &conn->set->qps[conn->qp_count];
        conn->qps = conn->set->qps;
        ucs_hash_insert(&qp->rail->qps, &qp->by_number, qp->number);
        qp->rail->message_qp_count += conn->qp_count == UCT_RC_MESSAGE_QP;
    }
}

static bool conn_has_flow(uct_rc_way_t way)
{
    return way == UCT_RC_BY_DATAGRAM || way == UCT_RC_DRAINING;
}

static void conn_set_way(uct_rc_conn_t *conn, uct_rc_way_t way)
{
    uct_rc_iface_t *iface = uct_rc_cm_iface(conn->cm);
    uct_rc_send_short_t send_short = iface->send_short;

    iface->flow_count += conn_has_flow(way) - conn_has_flow(conn->way);
    if (way == UCT_RC_BY_QP) {
        iface->changeovers += conn_has_flow(conn->way);
        uct_rc_qp_update_limit(&conn->qps[UCT_RC_MESSAGE_QP]);
        send_short = conn->qps[UCT_RC_MESSAGE_QP].rail->send_short;
    }
    conn->way = way;
    if (conn->chan != NULL && conn->chan->super.status == UCS_OK) {
        conn->chan->super.send_short = send_short;
    }
}

void uct_rc_conn_stop_polling(uct_rc_conn_t *conn)
{
    uct_rc_cm_iface(conn->cm)->flow_count -= conn_has_flow(conn->way);
}

void uct_rc_conn_refresh(uct_rc_conn_t *conn)
{
    uct_rc_way_t former = conn->way;
    bool was_full = conn->flow_is_full;
    bool was_decided = conn->accessible || conn->inaccessible;

    assert(conn->phase == UCT_RC_ADOPTED || conn->phase == UCT_RC_LINGERING);
    pthread_mutex_lock(&conn->cm->lock);
    conn_take_qps(conn);
    uct_rc_way_t way = conn_choose_way(conn);
    if (way != former) {
        conn_set_way(conn, way);
    }
    uct_rc_conn_watch_flow(conn);
    if (!was_decided && conn->state == UCT_RC_ESTABLISHED) {
        conn->accessible = uct_rc_conn_level(conn) == UCT_RC_LEVEL_ACCESS;
        conn->inaccessible = !conn->accessible && conn->levels.ceiling < UCT_RC_LEVEL_ACCESS;
    }
    conn->broken |= conn->state == UCT_RC_ENDED && !conn->accessible;
    pthread_mutex_unlock(&conn->cm->lock);

    bool decided_now = !was_decided && (conn->accessible || conn->inaccessible);
    conn->awaits_access &= !decided_now;
    for (unsigned i = UCT_RC_ACCESS_QP; decided_now && conn->accessible && i < conn->qp_count;
         i++) {
        uct_rc_qp_update_limit(&conn->qps[i]);
    }
    if (conn->chan != NULL && conn->chan->super.status == UCS_OK &&
        (way != former || decided_now || was_full != conn->flow_is_full ||
         !ucs_list_is_empty(&conn->receipts))) {
        uct_rc_chan_wake(conn->chan);
    }
}

static void chan_find_conn(uct_rc_chan_t *chan)
{
    uct_rc_iface_t *iface = uct_rc_iface_of(chan);

    pthread_mutex_lock(&iface->cm.lock);
    uct_rc_conn_t *conn = uct_rc_cm_find(&iface->cm, chan->super.peer.key);
    if (conn == NULL && chan->address != NULL) {
        uct_rc_address_t peer = uct_rc_address_read(chan->address);
        conn = uct_rc_pump_dial(&iface->cm, &peer);
    }
    pthread_mutex_unlock(&iface->cm.lock);

    /* With no address, the channel is being made for a connection that has just ended. */
    if (conn == NULL && chan->address == NULL) {
        return;
    }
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
    return chan->conn != NULL && chan->conn->way != UCT_RC_NO_WAY;
}

bool uct_rc_chan_ask(uct_rc_chan_t *chan)
{
    uct_rc_chan_connect(chan);

    uct_rc_conn_t *conn = chan->conn;
    if (conn != NULL && !conn->accessible && !conn->inaccessible && !conn->awaits_access) {
        conn->awaits_access = true;
        pthread_mutex_lock(&conn->cm->lock);
        uct_rc_pump_raise(conn, UCT_RC_LEVEL_ACCESS);
        pthread_mutex_unlock(&conn->cm->lock);
    }
    return uct_rc_chan_is_accessible(chan);
}
