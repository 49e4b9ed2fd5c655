/* SPDX-License-Identifier: BSD-3-Clause */

/* The algorithms for reduce_scatter(v). */
#ifndef UCC_COLL_REDUCE_SCATTER_REDUCE_SCATTER_H
#define UCC_COLL_REDUCE_SCATTER_REDUCE_SCATTER_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

extern const ucc_alg_t ucc_reduce_scatter_allreduce;
extern const ucc_alg_t ucc_reduce_scatter_ring;

/* Plans a ring reduce-scatter of the collective's source, cut into `blocks`. */
void ucc_plan_ring_reduce_scatter(ucc_task_t *task, const ucc_coll_t *coll,
                                  const ucc_buffer_t *blocks, void *result);

END_C_DECLS

#endif
