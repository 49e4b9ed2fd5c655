/* SPDX-License-Identifier: BSD-3-Clause */

/* The table of all algorithms. The folders that it names reach it only by context->registry. */
#ifndef UCC_COLL_REGISTRY_REGISTRY_H
#define UCC_COLL_REGISTRY_REGISTRY_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

extern const ucc_kind_info_t ucc_registry[UCC_COLL_KINDS];

enum {
    UCC_ALG_LOCAL = UCC_MAX_ALGS /* stands for ucc_plan_local() */
};

static inline const char *ucc_alg_name(unsigned kind, unsigned alg)
{
    return alg == UCC_ALG_LOCAL ? "local" : ucc_registry[kind].algs[alg]->name;
}

END_C_DECLS

#endif
