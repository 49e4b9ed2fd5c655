/* SPDX-License-Identifier: BSD-3-Clause */

/* Which part of UCP handles each event of a channel. */
#include <ucp/proto/land.h>
#include <ucp/proto/rndv.h>
#include <ucp/rma/rma.h>
#include <ucp/stream/stream.h>
#include <ucp/tag/tag.h>

_Static_assert((int)UCP_MSG_COUNT < (int)UCT_CHAN_ID_COUNT, "every message needs an id");

static void dispatch_ignore(void *owner, const uct_arrival_t *arrival)
{
}

static void dispatch_reject(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_reject(owner, "a message of an unknown kind");
}

static void dispatch_closed(void *owner, ucs_status_t status, const char *reason)
{
    ucp_am_deliver_held(owner);
    ucp_peer_on_closed(owner, status, reason);
}

static void dispatch_ep_closed(void *owner, const uct_arrival_t *arrival)
{
    ucp_am_deliver_held(owner);
    ucp_ep_on_closed(owner, arrival);
}

const uct_chan_consumer_t ucp_peer_consumer = {
    .adopt = ucp_peer_adopt,
    .sink_done = ucp_land_on_landed,
    .closed = dispatch_closed,
    .message = {[UCP_MSG_HELLO] = ucp_peer_on_hello,
                [UCP_MSG_GOODBYE] = ucp_peer_on_goodbye,
                [UCP_MSG_MARKER] = dispatch_ignore,
                [UCP_MSG_EP_CLOSED] = dispatch_ep_closed,
                [UCP_MSG_TAG_EAGER] = ucp_tag_on_eager,
                [UCP_MSG_TAG_SYNC] = ucp_tag_on_sync,
                [UCP_MSG_TAG_OFFER] = ucp_tag_on_offer,
                [UCP_MSG_AM] = ucp_am_on_message,
                [UCP_MSG_AM_REFUSED] = ucp_am_on_refused,
                [UCP_MSG_RNDV_ASK] = ucp_rndv_on_ask,
                [UCP_MSG_RNDV_FEED] = ucp_rndv_on_feed,
                [UCP_MSG_RNDV_DATA] = ucp_rndv_on_data,
                [UCP_MSG_RNDV_SHARE] = ucp_rndv_on_share,
                [UCP_MSG_RNDV_GONE] = ucp_rndv_on_gone,
                [UCP_MSG_RNDV_INVITE] = ucp_rndv_on_invite,
                [UCP_MSG_RNDV_WRITTEN] = ucp_rndv_on_written,
                [UCP_MSG_DONE] = ucp_tag_on_done,
                [UCP_MSG_STREAM] = ucp_stream_on_data,
                [UCP_MSG_PUT] = ucp_rma_on_put,
                [UCP_MSG_GET] = ucp_rma_on_get,
                [UCP_MSG_ATOMIC] = ucp_rma_on_atomic,
                [UCP_MSG_FLUSH] = ucp_rma_on_flush,
                [UCP_MSG_RMA_REPLY] = ucp_rma_on_reply,
                [UCP_MSG_RMA_REFUSED] = ucp_rma_on_refused,
                [UCP_MSG_GROUP] = ucp_mcast_on_message,
                [UCP_MSG_COUNT... UCT_CHAN_ID_COUNT - 1] = dispatch_reject},
};
