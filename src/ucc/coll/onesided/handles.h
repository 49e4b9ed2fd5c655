/* SPDX-License-Identifier: BSD-3-Clause */

/* The handles in a collective's arguments. */
#ifndef UCC_COLL_ONESIDED_HANDLES_H
#define UCC_COLL_ONESIDED_HANDLES_H

#include <ucc/coll/base/coll.h>
#include <ucc/mem/region.h>

BEGIN_C_DECLS

typedef enum {
    UCC_ROLE_SRC,
    UCC_ROLE_DST,
    UCC_ROLES
} ucc_role_t;

typedef struct {
    ucc_region_t *own;     /* NULL if no handle was given */
    ucc_region_t **global; /* by rank, or NULL */
} ucc_handles_t;

/* The application has to give handles on all ranks, or on none. */
static inline bool ucc_args_have_handles(const ucc_coll_args_t *args)
{
    return args->mask &
           (UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH | UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH);
}

/* From the first byte of any block to the last. */
ucc_mem_map_t ucc_buffer_extent(const ucc_buffer_t *buffer, uint32_t blocks);

/*
 * Checks the caller's own handles against the buffers, in a collective of any kind, and logs what
 * is wrong. `*attached` tells whether a buffer is a host's, which only a one-sided algorithm can
 * reach.
 */
ucc_status_t ucc_args_check_handles(const ucc_task_t *task, const ucc_coll_t *coll, bool *attached);

/* Logs that the collective cannot reach a host's buffers, and returns UCC_ERR_NOT_SUPPORTED. */
ucc_status_t ucc_args_refuse_attached(const ucc_task_t *task, const ucc_coll_t *coll);

/* Has the task hold the regions of one side's handles. A wrong handle fails it. */
ucc_handles_t ucc_args_hold_handles(ucc_task_t *task, ucc_role_t role);

END_C_DECLS

#endif
