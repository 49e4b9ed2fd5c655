/* SPDX-License-Identifier: BSD-3-Clause */

/* Opening and closing access lanes. */
#include <uct/base/lane.h>

#include <stdlib.h>

ucs_status_t uctx_lane_open(uct_base_iface_t *iface, const void *address, uct_lane_t **lane_p)
{
    const uct_lane_ops_t *ops = iface->component->tl.lane_ops;
    uct_lane_t *lane = calloc(1, ops->lane_size);
    if (lane == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *lane = (uct_lane_t){.ops = ops, .iface = iface};
    ucs_status_t status = ops->init != NULL ? ops->init(lane, address) : UCS_OK;
    if (status != UCS_OK) {
        free(lane);
        return status;
    }
    *lane_p = lane;
    return UCS_OK;
}

void uctx_lane_close(uct_lane_t *lane)
{
    if (lane != NULL && lane->ops->cleanup != NULL) {
        lane->ops->cleanup(lane);
    }
    free(lane);
}
