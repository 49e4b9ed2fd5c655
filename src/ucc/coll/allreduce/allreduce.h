/* SPDX-License-Identifier: BSD-3-Clause */

/* The algorithms for allreduce, and for barrier, which is an allreduce of no data. */
#ifndef UCC_COLL_ALLREDUCE_ALLREDUCE_H
#define UCC_COLL_ALLREDUCE_ALLREDUCE_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

extern const ucc_alg_t ucc_allreduce_two_level;
extern const ucc_alg_t ucc_allreduce_knomial;
extern const ucc_alg_t ucc_allreduce_sra;
extern const ucc_alg_t ucc_allreduce_ring;
extern const ucc_alg_t ucc_allreduce_sliding_window;

END_C_DECLS

#endif
