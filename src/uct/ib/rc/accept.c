/* SPDX-License-Identifier: BSD-3-Clause */

/* Giving an incoming connection its channel. */
#include <uct/ib/rc/accept.h>

#include <uct/ib/rc/close.h>

/* Gives a new connection its channel, in place of any older connection's, or else closes it. */
static void accept_new(uct_rc_conn_t *conn)
{
    uct_base_iface_t *iface = &uct_rc_cm_iface(conn->cm)->super;
    uct_rc_chan_t *chan = uct_rc_chan(uct_chan_find(iface, conn->peer.id));

    if (conn->cm->closing) {
        uct_rc_conn_close(conn);
        return;
    }
    /* A paused channel has yet to deliver what it holds, so it stays. */
    if (chan != NULL && chan->conn != NULL && chan->conn->serial < conn->serial &&
        !chan->super.paused) {
        chan->conn->peer_left = true;
        uctx_chan_fail(&chan->super, UCS_ERR_CONNECTION_RESET, "it has given the connection up");
    }
    chan = uct_rc_chan(uct_chan_obtain(iface, conn->peer.id));
    /* The consumer may have sent on its new channel, which has then found the connection. */
    if (conn->phase != UCT_RC_NEW) {
        return;
    }
    if (chan != NULL && chan->conn == NULL) {
        uct_rc_conn_adopt(conn, chan);
    } else {
        uct_rc_conn_close(conn);
    }
}

static uct_rc_conn_t *accept_find_new(const uct_rc_rail_t *rail, uint32_t number)
{
    ucs_list_for_each (link, &rail->cm->changed) {
        uct_rc_conn_t *conn = ucs_container_of(link, uct_rc_conn_t, changed);
        if (conn->levels.connected >= UCT_RC_LEVEL_MESSAGES &&
            conn->set->qps[UCT_RC_MESSAGE_QP].rail == rail &&
            conn->set->qps[UCT_RC_MESSAGE_QP].number == number) {
            return conn;
        }
    }
    return NULL;
}

uct_rc_conn_t *uct_rc_accept_find(uct_rc_rail_t *rail, uint32_t number)
{
    const uct_rc_qp_t *known = uct_rc_find_qp(rail, number);

    pthread_mutex_lock(&rail->cm->lock);
    uct_rc_conn_t *conn = known != NULL ? known->conn : accept_find_new(rail, number);
    if (conn != NULL) {
        conn->peer_connected = (uint8_t)ucs_max(conn->peer_connected, UCT_RC_LEVEL_MESSAGES);
    }
    pthread_mutex_unlock(&rail->cm->lock);
    return conn;
}

void uct_rc_accept(uct_rc_conn_t *conn)
{
    if (conn->phase == UCT_RC_NEW) {
        accept_new(conn);
    }
    if (conn->phase != UCT_RC_HALTED) {
        uct_rc_conn_refresh(conn);
    }
}
