/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The lanes of endpoints. Accesses go on after their endpoint has been destroyed or has failed, and
 * the interface's flush still covers them. So a lane is counted, and closes after its last access.
 */
#include <uct/public/public.h>

#include <assert.h>
#include <stdlib.h>

ucs_status_t uct_api_lane_open(uct_api_ep_t *ep, const void *address)
{
    uct_api_iface_t *api = uct_api_iface(ep->super.iface);
    if (!api->has_lanes) {
        return UCS_OK;
    }

    uct_api_lane_t *lane = malloc(sizeof(*lane));
    if (lane == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *lane = (uct_api_lane_t){.users = 1, .ep = ep};
    ucs_status_t status = uctx_lane_open(api->iface, address, &lane->lane);
    if (status != UCS_OK) {
        free(lane);
        return status;
    }

    ucs_list_append(&api->lanes, &lane->link);
    ep->lane = lane;
    return UCS_OK;
}

void uct_api_lane_put(uct_api_lane_t *lane)
{
    assert(lane->users > 0);
    if (--lane->users == 0) {
        uctx_lane_close(lane->lane);
        ucs_list_remove(&lane->link);
        free(lane);
    }
}

static void lane_on_last_flush(uct_access_t *access, ucs_status_t status)
{
    uct_api_lane_put(ucs_container_of(access, uct_api_lane_t, last_flush));
}

/* The endpoint's count passes to a flush, which keeps the lane while inline puts are in flight. */
void uct_api_lane_release(uct_api_ep_t *ep)
{
    uct_api_lane_t *lane = ep->lane;
    if (lane == NULL) {
        return;
    }

    ep->lane = NULL;
    lane->ep = NULL;
    lane->last_flush = (uct_access_t){.kind = UCT_ACCESS_FLUSH, .done = lane_on_last_flush};
    if (uct_lane_start(lane->lane, &lane->last_flush) != UCS_INPROGRESS) {
        uct_api_lane_put(lane);
    }
}

void uct_api_lanes_drain(uct_api_iface_t *api)
{
    uint64_t now;

    ucs_list_for_each_safe (link, &api->lanes) {
        uct_api_lane_t *lane = ucs_container_of(link, uct_api_lane_t, link);
        if (lane->ep != NULL) {
            uct_api_lane_release(lane->ep);
        }
    }
    while (!ucs_list_is_empty(&api->lanes)) {
        uct_base_worker_progress(api->own_worker, &now);
    }
}
