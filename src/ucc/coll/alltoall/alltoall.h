/* SPDX-License-Identifier: BSD-3-Clause */

/* The algorithms for alltoall and alltoallv. */
#ifndef UCC_COLL_ALLTOALL_ALLTOALL_H
#define UCC_COLL_ALLTOALL_ALLTOALL_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

extern const ucc_alg_t ucc_alltoall_bruck;
extern const ucc_alg_t ucc_alltoall_onesided;
extern const ucc_alg_t ucc_alltoall_pairwise;

END_C_DECLS

#endif
