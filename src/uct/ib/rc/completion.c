/* SPDX-License-Identifier: BSD-3-Clause */

/* Passing each send completion to its queue pair, and then to its channel or connection. */
#include <uct/ib/rc/completion.h>

#include <uct/ib/rc/close.h>
#include <uct/ib/rc/send.h>

/* Returns whether it has woken a channel. */
static bool completion_handle(uct_rc_qp_t *qp, enum ibv_wc_status status)
{
    uct_rc_conn_t *conn = qp->conn;
    uct_rc_chan_t *chan = conn->chan;

    if (ucs_unlikely(status != IBV_WC_SUCCESS || qp->ops == NULL)) {
        uct_rc_conn_fail_qp(qp, status != IBV_WC_SUCCESS ? status : IBV_WC_GENERAL_ERR);
        uct_rc_qp_halt(qp);
        uct_rc_qp_abandon(qp);
        conn->broken = true;
    } else {
        uct_rc_qp_complete_op(qp, true);
        uct_rc_qp_update_limit(qp);
    }

    if (chan == NULL) {
        uct_rc_conn_linger(conn);
        return false;
    }
    if (ucs_list_is_empty(&chan->super.queue) && ucs_list_is_empty(&chan->accesses)) {
        uct_rc_send_credits(conn);
        return false;
    }
    uct_rc_chan_wake(chan);
    return true;
}

/* A broken queue pair leaves a completion for each entry, and those of others may be behind them.
 */
unsigned uct_rc_poll_sends(uct_rc_rail_t *rail)
{
    uct_rc_event_t events[UCT_RC_BATCH];
    unsigned woken = 0;
    int count = UCT_RC_BATCH;

    while (count == UCT_RC_BATCH && (count = rail->path->poll(rail, &rail->send_cq, events)) > 0) {
        for (int i = 0; i < count; i++) {
            uct_rc_qp_t *qp = uct_rc_find_qp(rail, events[i].qpn);
            if (ucs_likely(qp != NULL && !qp->broken)) {
                woken += completion_handle(qp, events[i].status);
            }
        }
        woken += uct_rc_wake_waiting(uct_rc_cm_iface(rail->cm));
    }
    if (ucs_unlikely(count < 0)) {
        uct_rc_cm_fail(rail->cm, "a completion queue has failed");
    }
    return woken;
}
