/* SPDX-License-Identifier: BSD-3-Clause */

/* Cancelling accesses, and invalidating and revoking what the peer may access. */
#include <uct/ib/rc/abort.h>

#include <uct/ib/rc/access.h>
#include <uct/ib/rc/completion.h>

#include <assert.h>
#include <sched.h>

static const double abort_flush_timeout = 1;

static void abort_poll_sends(uct_rc_chan_t *chan)
{
    uct_rc_iface_t *iface = uct_rc_iface_of(chan);

    for (unsigned i = 0; i < iface->rail_count; i++) {
        uct_rc_poll_sends(&iface->rails[i]);
    }
}

/* Halts the access queue pairs, and waits until the adapter has flushed what they hold. */
static void abort_halt_qps(uct_rc_chan_t *chan)
{
    uct_rc_conn_t *conn = chan->conn;
    double deadline = ucs_clock_seconds() + abort_flush_timeout;

    conn->broken = true;
    uct_rc_conn_refresh(conn);
    for (unsigned i = UCT_RC_ACCESS_QP; i < conn->qp_count; i++) {
        uct_rc_qp_halt(&conn->qps[i]);
    }
    while (chan->pending > 0 && ucs_clock_seconds() < deadline) {
        abort_poll_sends(chan);
    }
    for (unsigned i = UCT_RC_ACCESS_QP; i < conn->qp_count; i++) {
        uct_rc_qp_abandon(&conn->qps[i]);
    }
    assert(chan->pending == 0);
}

void uct_rc_access_revoke(uct_rc_chan_t *chan)
{
    uct_rc_conn_t *conn = chan->conn;

    if (conn == NULL) {
        uctx_chan_fail(&chan->super, UCS_ERR_CANCELED, "an access was given up");
        return;
    }

    uct_rc_conn_end(conn, UCS_ERR_CANCELED, "an access had to be stopped");
    uctx_chan_fail(&chan->super, conn->failure, "%s", conn->reason);
    abort_halt_qps(chan);
}

static bool abort_is_lost(const uct_rc_chan_t *chan)
{
    return chan->super.status != UCS_OK || (chan->conn != NULL && chan->conn->broken);
}

void uct_rc_access_cancel(uct_rc_chan_t *chan, uct_access_t *access)
{
    double deadline = ucs_clock_seconds() + uct_rc_iface_of(chan)->config.linger;

    while (uct_rc_access(access)->pending > 0) {
        if (abort_is_lost(chan) || ucs_clock_seconds() > deadline) {
            uct_rc_access_revoke(chan);
        } else {
            abort_poll_sends(chan);
            sched_yield();
        }
    }
    uct_rc_access_remove(chan, access);
    uct_rc_chan_wake(chan);
}

/*
 * The peer cannot use the access queue pairs before a hello tells it that they are connected here.
 * If they are not yet, that hello sets the flag.
 */
static bool abort_invalidate_by_hello(uct_rc_conn_t *conn)
{
    pthread_mutex_lock(&conn->cm->lock);
    conn->invalidated = conn->levels.connected < UCT_RC_LEVEL_ACCESS;
    pthread_mutex_unlock(&conn->cm->lock);
    uct_rc_conn_refresh(conn);
    return conn->invalidated;
}

/* Sets this interface's flag at the peer, and reads it back to be sure that it is in memory. */
void uct_rc_access_invalidate(uct_rc_chan_t *chan)
{
    if (chan->super.status != UCS_OK) {
        uct_rc_access_revoke(chan);
        return;
    }
    if (chan->conn == NULL || chan->invalidated) {
        return;
    }
    chan->invalidated = true;
    if (abort_invalidate_by_hello(chan->conn)) {
        return;
    }

    const uct_rc_port_address_t *port = uct_rc_remote_port(&chan->conn->qps[UCT_RC_ACCESS_QP]);
    uct_ib_key_t key = {0};
    uint8_t bytes[2] = {1, 0};
    uct_access_t write = {.kind = UCT_ACCESS_PUT,
                          .buffer = &bytes[0],
                          .length = 1,
                          .address =
                              port->flags_address + chan->super.iface->id % UCT_RC_FLAG_COUNT};
    uct_access_t read = write;
    read.kind = UCT_ACCESS_GET;
    read.buffer = &bytes[1];
    key.words[port->slot] = port->flags_rkey;

    uct_rc_access_start(chan, &write, &key);
    uct_rc_access_start(chan, &read, &key);
    double deadline = ucs_clock_seconds() + uct_rc_iface_of(chan)->config.linger;
    while (!uct_rc_access_has_finished(&read) && !abort_is_lost(chan) &&
           !chan->conn->inaccessible && ucs_clock_seconds() < deadline) {
        abort_poll_sends(chan);
        if (uct_rc_chan_ask(chan)) {
            uct_rc_access_pump(chan);
        }
        sched_yield();
    }
    if (!uct_rc_access_has_finished(&read) && !chan->conn->inaccessible) {
        uct_rc_access_revoke(chan);
    }
    uct_rc_access_cancel(chan, &write);
    uct_rc_access_cancel(chan, &read);
}

void uct_rc_access_fail_all(uct_rc_chan_t *chan, ucs_status_t status)
{
    if (chan->pending > 0) {
        uct_rc_conn_end(chan->conn, UCS_ERR_CANCELED, "an access had to be stopped");
        abort_halt_qps(chan);
    }
    while (!ucs_list_is_empty(&chan->accesses)) {
        uct_access_t *access = ucs_list_first(&chan->accesses, uct_access_t, link);
        uct_rc_access_remove(chan, access);
        access->done(access, status);
    }
}
