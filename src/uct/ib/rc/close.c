/* SPDX-License-Identifier: BSD-3-Clause */

/* The last two phases of a connection. */
#include <uct/ib/rc/close.h>

#include <uct/ib/rc/access.h>
#include <uct/ib/rc/send.h>

#include <ucs/log/log.h>

#include <inttypes.h>
#include <stdlib.h>

/* Whether the peer's adapter, or its thread, has the BYE. */
static bool conn_is_said(uct_rc_conn_t *conn)
{
    return conn->said_bye &&
           (conn->way == UCT_RC_BY_QP ? conn->qps[UCT_RC_MESSAGE_QP].ops == NULL
                                      : uct_rc_conn_has_arrived(conn, UINT64_MAX));
}

static void conn_halt(uct_rc_conn_t *conn)
{
    uct_rc_iface_t *iface = uct_rc_cm_iface(conn->cm);
    bool peer_knows = conn->peer_left || conn_is_said(conn);

    assert(conn->phase == UCT_RC_LINGERING && conn->chan == NULL);
    pthread_mutex_lock(&iface->cm.lock);
    uct_rc_conn_end_locked(conn, UCS_ERR_CANCELED, "it was closed");
    if (!peer_knows && conn->peer_serial != 0) {
        uct_rc_pump_reject(conn->cm, &conn->peer, conn->choice, conn->peer_serial);
    }
    ucs_list_unlink(&conn->changed);
    pthread_mutex_unlock(&iface->cm.lock);

    uct_rc_conn_refresh(conn);
    uct_rc_conn_stop_polling(conn);
    for (unsigned i = 0; i < conn->qp_count; i++) {
        uct_rc_conn_halt_qp(&conn->qps[i]);
    }
    conn->phase = UCT_RC_HALTED;
    conn->deadline = ucs_clock_seconds() + UCT_RC_HALTED_SECONDS;
    uct_rc_wake_waiting(iface);
}

/* Whether nothing more can be sent. A queue pair goes on after its connection has ended. */
static bool conn_is_mute(uct_rc_conn_t *conn)
{
    if (conn->way == UCT_RC_BY_QP) {
        return conn->qps[UCT_RC_MESSAGE_QP].halted;
    }

    pthread_mutex_lock(&conn->cm->lock);
    bool ended = conn->state == UCT_RC_ENDED;
    pthread_mutex_unlock(&conn->cm->lock);
    return ended || conn->way == UCT_RC_NO_WAY;
}

/* The BYE comes last, because the peer halts its side when that arrives. */
void uct_rc_conn_linger(uct_rc_conn_t *conn)
{
    if (conn->phase != UCT_RC_LINGERING) {
        return;
    }

    uct_rc_conn_refresh(conn);
    bool accesses = conn->accessible && !conn->qps[UCT_RC_ACCESS_QP].halted;
    if (conn->peer_left || conn_is_mute(conn) || conn_is_said(conn)) {
        conn_halt(conn);
    } else if (ucs_clock_seconds() >= conn->deadline) {
        if (!uct_rc_conn_has_arrived(conn, conn->owed_until)) {
            ucs_warn("ib: completed sends to worker %016" PRIx64 " may be lost: it has not "
                     "acknowledged their datagrams within UCX_RC_LINGER",
                     conn->peer.id);
        }
        conn_halt(conn);
    } else if (accesses && conn->unconfirmed) {
        uct_rc_access_probe(conn, NULL);
    } else if (!conn->said_bye && (!accesses || conn->qps[UCT_RC_ACCESS_QP].ops == NULL)) {
        conn->said_bye = uct_rc_send_control(conn, UCT_RC_BYE);
    }
}

void uct_rc_conn_close(uct_rc_conn_t *conn)
{
    uct_rc_iface_t *iface = uct_rc_cm_iface(conn->cm);

    if (conn->phase == UCT_RC_NEW) {
        uct_rc_conn_adopt(conn, NULL);
    }
    assert(conn->chan == NULL || conn->chan->pending == 0);
    conn->chan = NULL;
    conn->phase = UCT_RC_LINGERING;
    conn->deadline = ucs_clock_seconds() + iface->config.linger;
    ucs_list_append(&iface->closing, &conn->closing);
    uct_rc_conn_linger(conn);
    uctx_timer_start(iface->super.worker, &iface->closing_timer, UCT_RC_LINGER_TICK);
}

bool uct_rc_conn_is_busy(uct_rc_conn_t *conn)
{
    pthread_mutex_lock(&conn->cm->lock);
    bool busy = conn->set != NULL && conn->set->is_busy;
    pthread_mutex_unlock(&conn->cm->lock);
    return busy;
}

void uct_rc_conn_free(uct_rc_conn_t *conn)
{
    assert(conn->phase == UCT_RC_HALTED);
    uct_rc_qp_set_free(conn);
    if (conn->flow != NULL) {
        uct_flow_cleanup(conn->flow);
    }
    free(conn->flow);
    free(conn);
}
