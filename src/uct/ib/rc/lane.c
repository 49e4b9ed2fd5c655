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
    bool has_atomics;
    const uct_rc_rail_t *rail; /* of the first pair of ports */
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
    chan->ops->set_address(chan, &lane->peer);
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

    return !lane->lost_puts && (lane->chan == NULL || uct_rc_access_is_idle(lane->chan));
}

static UCS_F_NOINLINE ucs_status_t lane_start_queued(uct_rc_lane_t *lane, uct_access_t *access)
{
    if (access->kind == UCT_ACCESS_FLUSH && lane->lost_puts) {
        lane->lost_puts = false;
        return UCS_ERR_CONNECTION_RESET;
    }
    if (access->kind == UCT_ACCESS_FLUSH && lane_is_idle(&lane->super)) {
        return UCS_OK;
    }
    if (lane->chan != NULL && lane->chan->end_held) {
        return UCS_ERR_CONNECTION_RESET;
    }
    if (access->done == NULL) {
        return UCS_ERR_NO_RESOURCE;
    }

    if (lane->chan == NULL) {
        uct_chan_t *chan;
        ucs_status_t status = uctx_chan_get(lane->super.iface, &lane->peer, &chan);
        if (status != UCS_OK) {
            return status;
        }
        /* The consumer may have used this lane when it adopted the channel. */
        if (lane->chan == NULL) {
            lane_bind(lane, chan);
        }
    }
    uct_rc_access_start(lane->chan, access,
                        access->kind != UCT_ACCESS_FLUSH ? uct_ib_key(access->rkey) : NULL);
    return UCS_INPROGRESS;
}

static bool lane_put_inline(uct_rc_chan_t *chan, const uct_access_t *access)
{
    if (ucs_unlikely(chan == NULL || chan->conn == NULL)) {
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
    return !uct_rc_is_invalidated(lane_of(lane)->rail, lane_of(lane)->peer.id);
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

    lane->rail = &iface->rails[pairs->local];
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
        lane->chan = NULL;
    }
}

const uct_lane_ops_t uct_rc_lane_ops = {
    .lane_size = sizeof(uct_rc_lane_t),
    .init = lane_init,
    .cleanup = lane_cleanup,
    .start = lane_start,
    .is_idle = lane_is_idle,
    .fence = lane_fence,
    .has_atomics = lane_has_atomics,
    .cancel = lane_cancel,
    .invalidate = lane_invalidate,
    .gets_are_valid = lane_gets_are_valid,
    .revoke = lane_revoke,
};
