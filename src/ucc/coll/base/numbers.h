/* SPDX-License-Identifier: BSD-3-Clause */

/* The numbers by which UCC_TL_UCP_TUNE may name algorithms. */
#ifndef UCC_COLL_BASE_NUMBERS_H
#define UCC_COLL_BASE_NUMBERS_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

/* Of the algorithm at this index in the registry. */
unsigned ucc_alg_number(const ucc_kind_info_t *registry, ucc_coll_kind_t kind, unsigned index);

END_C_DECLS

#endif
