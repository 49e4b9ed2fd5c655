/* SPDX-License-Identifier: BSD-3-Clause */

/* The algorithms for reduce, and for fanin, which is a reduce of no data. */
#ifndef UCC_COLL_REDUCE_REDUCE_H
#define UCC_COLL_REDUCE_REDUCE_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

extern const ucc_alg_t ucc_reduce_two_level;
extern const ucc_alg_t ucc_reduce_srg;
extern const ucc_alg_t ucc_reduce_knomial;

END_C_DECLS

#endif
