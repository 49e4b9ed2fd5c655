/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The operations of keyed access that wait: for an access, for all of them, or until memory can be
 * taken back. They poll the send completions themselves. Each has a deadline,
 * past which it gives the connection up.
 */
#include <uct/ib/rc/access.h>

#include <sched.h>

static const double access_flush_patience = 1;

static void access_reap(uct_rc_chan_t *chan)
{
    uct_rc_iface_t *iface = uct_rc_iface_of(chan);

    for (unsigned i = 0; i < iface->rail_count; i++) {
        uct_rc_reap(&iface->rails[i]);
    }
}

/* Halts the access queue pairs, and waits until the adapter has given back what they hold. */
void uct_rc_access_revoke(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);
    uct_rc_conn_t *conn = chan->conn;
    double deadline = ucs_clock_seconds() + access_flush_patience;

    if (conn == NULL) {
        uctx_chan_fail(base, UCS_ERR_CANCELED, "an access was given up");
        return;
    }

    uct_rc_conn_end(conn, UCS_ERR_CANCELED, "an access had to be stopped");
    uctx_chan_fail(base, conn->failure, "%s", conn->reason);
    for (unsigned i = UCT_RC_ACCESS_QP; i < conn->qp_count; i++) {
        uct_rc_qp_halt(&conn->qps[i]);
    }
    while (chan->pending > 0 && ucs_clock_seconds() < deadline) {
        access_reap(chan);
    }
    for (unsigned i = UCT_RC_ACCESS_QP; i < conn->qp_count; i++) {
        uct_rc_qp_abandon(&conn->qps[i]);
    }
}

static bool access_is_lost(const uct_rc_chan_t *chan)
{
    return chan->super.status != UCS_OK || (chan->conn != NULL && chan->conn->broken);
}

void uct_rc_access_cancel(uct_chan_t *base, uct_access_t *access)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);
    double deadline = ucs_clock_seconds() + uct_rc_iface_of(chan)->config.linger;

    while (access->pending > 0) {
        if (access_is_lost(chan) || ucs_clock_seconds() > deadline) {
            uct_rc_access_revoke(base);
        } else {
            access_reap(chan);
            sched_yield();
        }
    }
    uct_rc_access_remove(chan, access);
    uct_rc_chan_wake(chan);
}

/* The handshake and the adapter's retries end by themselves, and the deadline covers the rest. */
ucs_status_t uct_rc_access_settle(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);
    const uct_ib_config_t *config = &uct_rc_iface_of(chan)->config;
    double patience = config->connect_timeout + config->timeout * 4 * (config->retry_count + 1);
    double deadline = ucs_clock_seconds() + patience;
    uct_access_t flush = {.kind = UCT_ACCESS_FLUSH};

    if (access_is_idle(base)) {
        return base->status;
    }

    uct_rc_access_start(base, &flush);
    while (!(flush.whole && chan->pending == 0) && !access_is_lost(chan) &&
           ucs_clock_seconds() < deadline) {
        access_reap(chan);
        if (uct_rc_chan_is_open(chan)) {
            uct_rc_access_pump(chan);
        }
        sched_yield();
    }
    if (!flush.whole || chan->pending > 0 || access_is_lost(chan)) {
        uct_rc_access_revoke(base);
    }
    uct_rc_access_remove(chan, &flush);
    return base->status;
}

static size_t access_mark_index(uint64_t iface_id)
{
    return iface_id % UCT_RC_MARK_COUNT;
}

/* Writes this interface's mark at the peer, and reads it back to be sure that it is in memory. */
void uct_rc_access_disown(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);
    if (chan->conn == NULL || !chan->conn->open || chan->disowned) {
        return;
    }

    const uct_rc_port_address_t *port = access_port(&chan->conn->qps[UCT_RC_ACCESS_QP]);
    uint8_t bytes[2] = {1, 0};
    uct_access_t write = {.kind = UCT_ACCESS_PUT,
                          .buffer = &bytes[0],
                          .length = 1,
                          .address = port->marks_address + access_mark_index(base->iface->id)};
    write.key.words[port->slot] = port->marks_rkey;
    uct_access_t read = write;
    read.kind = UCT_ACCESS_GET;
    read.buffer = &bytes[1];

    chan->disowned = true;
    uct_rc_access_start(base, &write);
    uct_rc_access_start(base, &read);
    double deadline = ucs_clock_seconds() + uct_rc_iface_of(chan)->config.linger;
    while (!access_has_finished(&read) && !access_is_lost(chan) && ucs_clock_seconds() < deadline) {
        access_reap(chan);
        uct_rc_access_pump(chan);
        sched_yield();
    }
    if (!access_has_finished(&read)) {
        uct_rc_access_revoke(base);
    }
    uct_rc_access_cancel(base, &write);
    uct_rc_access_cancel(base, &read);
}

bool uct_rc_access_is_disowned(const uct_chan_t *base)
{
    const uint8_t *marks = uct_rc_chan(base)->conn->qps[UCT_RC_ACCESS_QP].rail->marks->addr;

    return __atomic_load_n(&marks[access_mark_index(base->peer.key)], __ATOMIC_ACQUIRE) != 0;
}

void uct_rc_access_cleanup(uct_rc_chan_t *chan)
{
    if (chan->pending > 0) {
        uct_rc_access_revoke(&chan->super);
    }
    while (!ucs_list_is_empty(&chan->accesses)) {
        uct_access_t *access = access_of(ucs_list_pop(&chan->accesses));
        access->done(access, chan->super.status);
    }
}
