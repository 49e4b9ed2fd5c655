/* SPDX-License-Identifier: BSD-3-Clause */

/* The algorithms for bcast, and for fanout, which is a bcast of no data. */
#ifndef UCC_COLL_BCAST_BCAST_H
#define UCC_COLL_BCAST_BCAST_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

extern const ucc_alg_t ucc_bcast_two_level;
extern const ucc_alg_t ucc_bcast_sag;
extern const ucc_alg_t ucc_bcast_knomial;

END_C_DECLS

#endif
