/* SPDX-License-Identifier: BSD-3-Clause */

/* The algorithms for allgather and allgatherv. */
#ifndef UCC_COLL_ALLGATHER_ALLGATHER_H
#define UCC_COLL_ALLGATHER_ALLGATHER_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

extern const ucc_alg_t ucc_allgather_two_level;
extern const ucc_alg_t ucc_allgather_bruck;
extern const ucc_alg_t ucc_allgather_ring;

/* Plans a ring allgather in place. */
void ucc_plan_ring_allgather(ucc_task_t *task, const ucc_group_t *group,
                             const ucc_buffer_t *blocks);

END_C_DECLS

#endif
