/* SPDX-License-Identifier: BSD-3-Clause */

/* The algorithms for gather(v) and scatter(v). */
#ifndef UCC_COLL_GATHER_GATHER_H
#define UCC_COLL_GATHER_GATHER_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

extern const ucc_alg_t ucc_gather_knomial;
extern const ucc_alg_t ucc_gather_linear;
extern const ucc_alg_t ucc_scatter_knomial;
extern const ucc_alg_t ucc_scatter_linear;

END_C_DECLS

#endif
