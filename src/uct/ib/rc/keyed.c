/* SPDX-License-Identifier: BSD-3-Clause */

/* The operations of uct/base/keyed.h, which libucp uses in place of a lane. */
#include <uct/ib/rc/keyed.h>

#include <uct/ib/rc/abort.h>
#include <uct/ib/rc/access.h>
#include <uct/ib/rc/address.h>
#include <uct/ib/rc/completion.h>

#include <sched.h>

static ucs_status_t keyed_put_now(uct_chan_t *base, const void *buffer, size_t length,
                                  uint64_t address, const uct_key_t *key)
{
    uct_rc_conn_t *conn = uct_rc_chan(base)->conn;

    if (conn != NULL && conn->qps[UCT_RC_ACCESS_QP].head >= conn->qps[UCT_RC_ACCESS_QP].limit) {
        uct_rc_poll_sends(conn->qps[UCT_RC_ACCESS_QP].rail);
    }
    return uct_rc_access_put_inline(uct_rc_chan(base), buffer, length, address,
                                    (const uct_ib_key_t *)key)
               ? UCS_OK
               : UCS_ERR_NO_RESOURCE;
}

static void keyed_start(uct_chan_t *base, uct_access_t *access)
{
    uct_ib_key_t key;

    memcpy(&key, &access->key, sizeof(key));
    uct_rc_access_start(uct_rc_chan(base), access, &key);
}

static bool keyed_is_idle(const uct_chan_t *base)
{
    return uct_rc_access_is_idle(uct_rc_chan(base));
}

static void keyed_cancel(uct_chan_t *base, uct_access_t *access)
{
    uct_rc_access_cancel(uct_rc_chan(base), access);
}

static void keyed_fence(uct_chan_t *base)
{
    uct_rc_access_fence(uct_rc_chan(base));
}

static void keyed_invalidate(uct_chan_t *base)
{
    uct_rc_access_invalidate(uct_rc_chan(base));
}

static void keyed_revoke(uct_chan_t *base)
{
    uct_rc_access_revoke(uct_rc_chan(base));
}

static bool keyed_is_disowned(const uct_chan_t *base)
{
    return uct_rc_is_invalidated(uct_rc_chan(base)->conn->qps[UCT_RC_ACCESS_QP].rail,
                                 base->peer.key);
}

static void abort_poll_sends(uct_rc_chan_t *chan)
{
    uct_rc_iface_t *iface = uct_rc_iface_of(chan);

    for (unsigned i = 0; i < iface->rail_count; i++) {
        uct_rc_poll_sends(&iface->rails[i]);
    }
}

static bool access_is_lost(const uct_rc_chan_t *chan)
{
    return chan->super.status != UCS_OK || (chan->conn != NULL && chan->conn->broken);
}

/* The handshake and the adapter's retries end by themselves, and the deadline covers the rest. */
static ucs_status_t keyed_settle(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);
    const uct_ib_config_t *config = &uct_rc_iface_of(chan)->config;
    double patience = config->connect_timeout + config->timeout * 4 * (config->retry_count + 1);
    double deadline = ucs_clock_seconds() + patience;
    uct_access_t flush = {.kind = UCT_ACCESS_FLUSH};

    if (keyed_is_idle(base)) {
        return base->status;
    }

    uct_rc_access_start(chan, &flush, NULL);
    while (!(uct_rc_access(&flush)->all_posted && chan->pending == 0) && !access_is_lost(chan) &&
           ucs_clock_seconds() < deadline) {
        abort_poll_sends(chan);
        if (uct_rc_chan_is_open(chan)) {
            uct_rc_access_pump(chan);
        }
        sched_yield();
    }
    if (!uct_rc_access(&flush)->all_posted || chan->pending > 0 || access_is_lost(chan)) {
        uct_rc_access_revoke(chan);
    }
    uct_rc_access_remove(chan, &flush);
    return base->status;
}

static bool access_has_atomics(const uct_chan_t *base)
{
    const uct_rc_chan_t *chan = uct_rc_chan(base);
    const uct_rc_iface_t *iface = uct_rc_iface_of(chan);
    uct_rc_pair_t pairs[UCT_IB_MAX_RAILS];

    if (chan->conn != NULL) {
        const uct_rc_qp_t *qp = &chan->conn->qps[UCT_RC_ACCESS_QP];
        pairs[0] = (uct_rc_pair_t){(uint8_t)(qp->rail - iface->rails), qp->remote_port};
    } else if (uct_rc_pair_ports(&iface->address, &chan->peer, pairs) == 0) {
        return false;
    }
    return chan->peer.ports[pairs->remote].has_atomics &&
           iface->rails[pairs->local].port->device_attr.atomic_cap != IBV_ATOMIC_NONE;
}

const uct_keyed_ops_t uct_rc_keyed_ops = {
    .put_now = keyed_put_now,
    .start = keyed_start,
    .cancel = keyed_cancel,
    .fence = keyed_fence,
    .settle = keyed_settle,
    .is_idle = keyed_is_idle,
    .has_atomics = access_has_atomics,
    .disown = keyed_invalidate,
    .is_disowned = keyed_is_disowned,
    .revoke = keyed_revoke,
};
