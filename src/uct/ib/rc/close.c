/* SPDX-License-Identifier: BSD-3-Clause */

/* The last two phases of a connection. */
#include <uct/ib/rc/close.h>

#include <uct/ib/rc/access.h>
#include <uct/ib/rc/send.h>

#include <stdlib.h>

static void conn_halt(uct_rc_conn_t *conn)
{
    uct_rc_iface_t *iface = uct_rc_cm_iface(conn->cm);

    assert(conn->phase == UCT_RC_LINGERING && conn->chan == NULL);
    pthread_mutex_lock(&iface->cm.lock);
    if (conn->state != UCT_RC_ENDED && !conn->peer_left &&
        (!conn->said_bye || conn->qps[UCT_RC_MESSAGE_QP].ops != NULL)) {
        uct_rc_conn_reject(conn);
    }
    uct_rc_conn_end_locked(conn, UCS_ERR_CANCELED, "it was closed");
    ucs_list_unlink(&conn->changed);
    pthread_mutex_unlock(&iface->cm.lock);

    for (unsigned i = 0; i < conn->qp_count; i++) {
        uct_rc_conn_halt_qp(&conn->qps[i]);
    }
    conn->phase = UCT_RC_HALTED;
    conn->deadline = ucs_clock_seconds() + UCT_RC_HALTED_SECONDS;
    uct_rc_wake_waiting(iface);
}

/* The BYE comes last, because the peer halts its side when that arrives. */
void uct_rc_conn_linger(uct_rc_conn_t *conn)
{
    const uct_rc_qp_t *messages = &conn->qps[UCT_RC_MESSAGE_QP];
    const uct_rc_qp_t *accesses = &conn->qps[UCT_RC_ACCESS_QP];

    if (conn->phase != UCT_RC_LINGERING) {
        return;
    }
    if (!conn->open || conn->peer_left || messages->halted ||
        ucs_clock_seconds() >= conn->deadline || (conn->said_bye && messages->ops == NULL)) {
        conn_halt(conn);
    } else if (conn->unconfirmed && !accesses->halted) {
        uct_rc_access_probe(conn, NULL);
    } else if (!conn->said_bye && (accesses->ops == NULL || accesses->halted)) {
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
    uct_rc_conn_refresh(conn);
    conn->phase = UCT_RC_LINGERING;
    conn->deadline = ucs_clock_seconds() + iface->config.linger;
    ucs_list_append(&iface->closing, &conn->closing);
    uct_rc_conn_linger(conn);
    uctx_timer_start(iface->super.worker, &iface->closing_timer, UCT_RC_LINGER_TICK);
}

void uct_rc_conn_free(uct_rc_conn_t *conn)
{
    assert(conn->phase == UCT_RC_HALTED);
    for (unsigned i = 0; i < conn->qp_count; i++) {
        uct_rc_qp_t *qp = &conn->qps[i];
        if (qp->verbs != NULL) {
            uct_rc_qp_close(qp);
            uct_rc_qp_abandon(qp);
            ucs_hash_remove(&qp->rail->qps, &qp->by_number, NULL);
            qp->rail->message_qp_count -= i == UCT_RC_MESSAGE_QP;
        }
    }
    free(conn);
}
