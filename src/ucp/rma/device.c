/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Accesses to regions on a device, through the context's lane to its own process. Each copy is
 * waited for while the region is locked, so none is under way when an unmap returns.
 */
#include <ucp/rma/region.h>

/* The caller holds `bridge_lock`. */
static ucs_status_t device_access(const ucp_region_t *region, const ucp_span_t *span, void *buffer)
{
    ucp_context_t *context = region->context;
    ucp_rma_context_t *rma = ucp_rma_context(context);
    uct_access_t access = ucp_span_access(region, span, buffer);

    for (unsigned tl = 0; tl < context->tl_count && rma->device_lane == NULL; tl++) {
        uct_base_iface_t *bridge;
        if (context->resources[tl].component->device_ops == context->memtypes.device &&
            (bridge = ucp_bridge(context, tl)) != NULL) {
            uctx_lane_open(bridge, bridge->address, &rma->device_lane);
        }
    }
    return rma->device_lane != NULL ? uct_lane_start(rma->device_lane, &access) : UCS_ERR_NO_MEMORY;
}

ucs_status_t ucp_device_copy(const ucp_region_t *region, const ucp_span_t *span, void *buffer)
{
    pthread_mutex_lock(&ucp_rma_context(region->context)->bridge_lock);
    ucs_status_t status = span->length > 0 ? device_access(region, span, buffer) : UCS_OK;
    pthread_mutex_unlock(&ucp_rma_context(region->context)->bridge_lock);
    return status;
}

/* The lock makes it atomic with the context's other accesses, but not with the device's own. */
ucs_status_t ucp_device_atomic(const ucp_region_t *region, const ucp_span_t *span,
                               ucs_atomic_op_t op, uint64_t compare, uint64_t *value)
{
    ucp_span_t read = {span->token, span->address, span->length, UCP_RMA_READ};
    union {
        uint32_t narrow;
        uint64_t wide;
    } word;

    pthread_mutex_lock(&ucp_rma_context(region->context)->bridge_lock);
    ucs_status_t status = device_access(region, &read, &word);
    if (status == UCS_OK) {
        *value = ucs_atomic_apply(op, &word, span->length, *value, compare);
        status = device_access(region, span, &word);
    }
    pthread_mutex_unlock(&ucp_rma_context(region->context)->bridge_lock);
    return status;
}
