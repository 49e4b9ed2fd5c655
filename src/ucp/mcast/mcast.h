/* SPDX-License-Identifier: BSD-3-Clause */

/* Multicast groups, as a module. */
#ifndef UCP_MCAST_MCAST_H
#define UCP_MCAST_MCAST_H

#include <ucp/core/module.h>

typedef struct {
    ucs_list_t groups;
    ucs_list_t unclaimed; /* messages for groups that are yet to be created here */
    unsigned unclaimed_count;
} ucp_mcast_worker_t;

extern ucp_module_t ucp_mcast_module;

static inline ucp_mcast_worker_t *ucp_mcast_worker(const ucp_worker_t *worker)
{
    return (ucp_mcast_worker_t *)UCS_PTR_BYTE_OFFSET(worker, ucp_mcast_module.offsets.worker);
}

#endif
