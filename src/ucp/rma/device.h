/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Regions on a device. Each copy is waited for while the region is locked, so that none is under
 * way when an unmap returns, and accesses take effect in their order.
 */
#ifndef UCP_RMA_DEVICE_H
#define UCP_RMA_DEVICE_H

#include <ucp/rma/region.h>

BEGIN_C_DECLS

static inline bool ucp_region_is_on_device(const ucp_region_t *region)
{
    return region->mem_type != UCS_MEMORY_TYPE_HOST && region->import == NULL;
}

static inline ucp_place_t ucp_region_place(const ucp_region_t *region)
{
    return (ucp_place_t){region->mem_type,
                         ucp_region_is_on_device(region) ? (void *)region->address : NULL};
}

/* These two are as in region.h, for a region that is locked. */
ucs_status_t ucp_device_copy(const ucp_region_t *region, const ucp_span_t *span, void *buffer);
ucs_status_t ucp_device_atomic(const ucp_region_t *region, const ucp_span_t *span,
                               ucs_atomic_op_t op, uint64_t compare, uint64_t *value);

END_C_DECLS

#endif
