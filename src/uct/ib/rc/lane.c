/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The access lane (uct/base/lane.h). It binds to the channel to its peer when it first needs one,
 * and that channel unbinds it as it closes. All lanes of a channel share its order and its fences.
 */
#include <uct/ib/rc/lane.h>

#include <uct/ib/rc/abort.h>
#include <uct/ib/rc/access.h>
#include <uct/ib/rc/address.h>
#include <uct/ib/rc/completion.h>

#include <assert.h>

typedef struct {
    uct_lane_t super;
    uct_rc_chan_t *chan; /* NULL while it is not bound */
    ucs_list_t link;     /* in chan->lanes */
    bool lost_puts;      /* a channel closed with inline puts unconfirmed; the next flush fails */
    bool is_connecting;  /* it has answered so, and its channel may have yet to get a connection */
    bool has_atomics;
    uct_rc_address_t peer;
} uct_rc_lane_t;

static uct_rc_lane_t *lane_of(const uct_lane_t *lane)
{
    return (uct_rc_lane_t *)lane;
}

static void lane_bind(uct_rc_lane_t *lane, uct_chan_t *chan)
{
    assert(lane->chan == NULL);
    lane->chan = uct_rc_chan(chan);
    ucs_list_append(&lane->chan->lanes, &lane->link);
}

/* Never makes a channel. It also finds one that has failed, and so has left the hash table. */
static uct_rc_chan_t *lane_find_chan(uct_rc_lane_t *lane)
{
    ucs_list_for_each (link, &lane->super.iface->chans) {
        uct_chan_t *chan = ucs_container_of(link, uct_chan_t, link);
        if (lane->chan != NULL) {
            break;
        }
        if (chan->peer.key == lane->peer.id && !uct_rc_chan(chan)->closing) {
            lane_bind(lane, chan);
        }
    }
    return lane->chan;
}

static bool lane_is_idle(const uct_lane_t *base)
{
    const uct_rc_lane_t *lane = lane_of(base);

    return !lane->lost_puts &&
           (lane->chan == NULL || (uct_rc_access_is_idle(lane->chan) &&
                                   (!lane->is_connecting || lane->chan->conn != NULL)));
}

static ucs_status_t lane_obtain_chan(uct_rc_lane_t *lane)
{
    uct_chan_t *chan;

    if (lane->chan != NULL) {
        return lane->chan->super.ops->set_address(&lane->chan->super, &lane->peer);
    }

    ucs_status_t status = uctx_chan_get(lane->super.iface, &lane->peer, &chan);
    /* The consumer may have used this lane when it adopted the channel. */
    if (status == UCS_OK && lane->chan == NULL) {
        lane_bind(lane, chan);
    }
    return status;
}

static bool lane_is_refused(const uct_rc_lane_t *lane)
{
    return ucs_derived_of(lane->super.iface, uct_rc_iface_t)->cm.quota.max_qps == 0 ||
           (lane->chan != NULL && lane->chan->conn != NULL && lane->chan->conn->inaccessible);
}

static ucs_status_t lane_connect(uct_lane_t *base)
{
    uct_rc_lane_t *lane = lane_of(base);

    if (ucs_likely(lane->chan != NULL && uct_rc_chan_is_accessible(lane->chan))) {
        return UCS_OK;
    }
    if (lane_is_refused(lane) || lane_obtain_chan(lane) != UCS_OK) {
        return UCS_ERR_UNSUPPORTED;
    }
    if (uct_rc_chan_ask(lane->chan)) {
        return UCS_OK;
    }
    lane->is_connecting = !lane_is_refused(lane);
    return lane->is_connecting ? UCS_INPROGRESS : UCS_ERR_UNSUPPORTED;
}

/* Whether accesses that will be refused have yet to be told so. A flush has to wait for that. */
static bool lane_owes_refusals(const uct_rc_lane_t *lane)
{
    if (lane->chan != NULL) {
        ucs_list_for_each (link, &lane->chan->accesses) {
            if (ucs_container_of(link, uct_access_t, link)->kind != UCT_ACCESS_FLUSH) {
                return true;
            }
        }
    }
    return false;
}

/* UCS_OK if an access may wait in the queue of a channel that is not accessible yet. */
static ucs_status_t lane_admit(uct_rc_lane_t *lane, const uct_access_t *access)
{
    const uct_rc_conn_t *conn = lane->chan != NULL ? lane->chan->conn : NULL;

    if (lane_is_refused(lane) && access->kind != UCT_ACCESS_FLUSH) {
        return UCS_ERR_UNSUPPORTED;
    }
    /* The messages that take its place count towards a queue pair. */
    if (access->done == NULL ||
        (access->is_optional && conn != NULL && conn->way == UCT_RC_BY_DATAGRAM)) {
        return UCS_ERR_NO_RESOURCE;
    }
    return lane_obtain_chan(lane);
}

static UCS_F_NOINLINE ucs_status_t lane_start_queued(uct_rc_lane_t *lane, uct_access_t *access)
{
    if (access->kind == UCT_ACCESS_FLUSH && lane->lost_puts) {
        lane->lost_puts = false;
        return UCS_ERR_CONNECTION_RESET;
    }
    if (access->kind == UCT_ACCESS_FLUSH &&
        (lane_is_idle(&lane->super) || (lane_is_refused(lane) && !lane_owes_refusals(lane)))) {
        return UCS_OK;
    }
    if (lane->chan != NULL && lane->chan->end_held) {
        return UCS_ERR_CONNECTION_RESET;
    }
    /* As in the loopback of a worker that has left out its domain's first port. */
    if (access->kind == UCT_ACCESS_ATOMIC && !lane->has_atomics) {
        return UCS_ERR_UNSUPPORTED;
    }

    if (lane->chan == NULL || !uct_rc_chan_is_accessible(lane->chan)) {
        ucs_status_t status = lane_admit(lane, access);
        if (status != UCS_OK) {
            return status;
        }
    } else if (access->kind == UCT_ACCESS_ATOMIC && lane->chan->conn->choice != 0 &&
               !uct_rc_remote_port(uct_rc_atomic_qp(lane->chan->conn))->has_atomics) {
        return UCS_ERR_UNSUPPORTED;
    } else if (access->done == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }
    uct_rc_access_start(lane->chan, access,
                        access->kind != UCT_ACCESS_FLUSH ? uct_ib_key(access->rkey) : NULL);
    return UCS_INPROGRESS;
}

static bool lane_put_inline(uct_rc_chan_t *chan, const uct_access_t *access)
{
    if (ucs_unlikely(chan == NULL || !uct_rc_chan_is_accessible(chan))) {
        return false;
    }

    /* A loop of puts need not call progress to keep going. */
    const uct_rc_qp_t *qp = &chan->conn->qps[UCT_RC_ACCESS_QP];
    if (ucs_unlikely(qp->head >= qp->limit)) {
        uct_rc_poll_sends(qp->rail);
    }
    return uct_rc_access_put_inline(chan, access->buffer, access->length, access->address,
                                    uct_ib_key(access->rkey));
}

/* A buffer with a handle may be device memory, which the CPU cannot copy. */
static ucs_status_t lane_start(uct_lane_t *base, uct_access_t *access)
{
    uct_rc_lane_t *lane = lane_of(base);

    return access->kind == UCT_ACCESS_PUT && access->memh == NULL && !access->remote_completion &&
                   lane_put_inline(lane->chan, access)
               ? UCS_OK
               : lane_start_queued(lane, access);
}

static void lane_fence(uct_lane_t *base)
{
    if (lane_of(base)->chan != NULL) {
        uct_rc_access_fence(lane_of(base)->chan);
    }
}

static bool lane_has_atomics(const uct_lane_t *lane)
{
    return lane_of(lane)->has_atomics;
}

/* The access may be on a channel that is closing, and has unbound the lane already. */
static void lane_cancel(uct_lane_t *lane, uct_access_t *access)
{
    uct_rc_access_cancel(access->context, access);
}

static void lane_revoke(uct_lane_t *lane)
{
    uct_rc_chan_t *chan = lane_find_chan(lane_of(lane));

    if (chan != NULL) {
        uct_rc_access_revoke(chan);
    }
}

static void lane_invalidate(uct_lane_t *lane)
{
    uct_rc_chan_t *chan = lane_find_chan(lane_of(lane));

    if (chan != NULL) {
        uct_rc_access_invalidate(chan);
    }
}

static bool lane_gets_are_valid(const uct_lane_t *lane)
{
    return !uct_rc_is_invalidated(ucs_derived_of(lane->iface, uct_rc_iface_t),
                                  lane_of(lane)->peer.id);
}

static ucs_status_t lane_init(uct_lane_t *base, const void *address)
{
    uct_rc_lane_t *lane = lane_of(base);
    const uct_rc_iface_t *iface = ucs_derived_of(base->iface, uct_rc_iface_t);
    uct_rc_pair_t pairs[UCT_IB_MAX_RAILS];

    lane->peer = uct_rc_address_read(address);
    unsigned count = uct_rc_pair_ports(&iface->address, &lane->peer, pairs);
    if (count == 0) {
        return UCS_ERR_UNREACHABLE;
    }

    for (const uct_rc_pair_t *pair = pairs; pair < pairs + count; pair++) {
        lane->has_atomics |=
            lane->peer.ports[pair->remote].has_atomics &&
            iface->rails[pair->local].port->device_attr.atomic_cap != IBV_ATOMIC_NONE;
    }
    uct_chan_t *chan = uct_chan_find(base->iface, lane->peer.id);
    if (chan != NULL) {
        lane_bind(lane, chan);
    }
    return UCS_OK;
}

static void lane_cleanup(uct_lane_t *lane)
{
    if (lane_of(lane)->chan != NULL) {
        ucs_list_remove(&lane_of(lane)->link);
    }
}

void uct_rc_lanes_unbind(uct_rc_chan_t *chan)
{
    chan->closing = true;
    while (!ucs_list_is_empty(&chan->lanes)) {
        uct_rc_lane_t *lane = ucs_container_of(ucs_list_pop(&chan->lanes), uct_rc_lane_t, link);
        lane->lost_puts |= chan->conn != NULL && chan->conn->unconfirmed;
        lane->is_connecting = false;
        lane->chan = NULL;
    }
}

const uct_lane_ops_t uct_rc_lane_ops = {
    .lane_size = sizeof(uct_rc_lane_t),
    .init = lane_init,
    .cleanup = lane_cleanup,
    .connect = lane_connect,
    .start = lane_start,
    .is_idle = lane_is_idle,
    .fence = lane_fence,
    .has_atomics = lane_has_atomics,
    .cancel = lane_cancel,
    .invalidate = lane_invalidate,
    .gets_are_valid = lane_gets_are_valid,
    .revoke = lane_revoke,
};
