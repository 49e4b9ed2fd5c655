/* SPDX-License-Identifier: BSD-3-Clause */
/* The kinds of memory that a buffer can be in. */

#ifndef UCS_MEMORY_MEMORY_TYPE_H
#define UCS_MEMORY_MEMORY_TYPE_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/** Every kind that the interface names; ucp_context_query() tells which are usable. */
typedef enum ucs_memory_type {
    UCS_MEMORY_TYPE_HOST,
    UCS_MEMORY_TYPE_CUDA,
    UCS_MEMORY_TYPE_CUDA_MANAGED,
    UCS_MEMORY_TYPE_ROCM,
    UCS_MEMORY_TYPE_ROCM_MANAGED,
    UCS_MEMORY_TYPE_RDMA,
    UCS_MEMORY_TYPE_ZE_HOST,
    UCS_MEMORY_TYPE_ZE_DEVICE,
    UCS_MEMORY_TYPE_ZE_MANAGED,
    UCS_MEMORY_TYPE_GAUDI,
    UCS_MEMORY_TYPE_LAST,
    UCS_MEMORY_TYPE_UNKNOWN = UCS_MEMORY_TYPE_LAST /**< Asks the library to detect it. */
} ucs_memory_type_t;

typedef enum ucs_mem_flags {
    UCS_MEM_FLAG_REGISTRABLE = UCS_BIT(0) /**< A network adapter can be given access. */
} ucs_mem_flags_t;

/** The kinds that plain loads and stores can reach, as a bit set. */
#define UCS_MEMORY_TYPES_CPU_ACCESSIBLE                                      \
    (UCS_BIT(UCS_MEMORY_TYPE_HOST) | UCS_BIT(UCS_MEMORY_TYPE_ROCM_MANAGED) | \
     UCS_BIT(UCS_MEMORY_TYPE_ZE_HOST) | UCS_BIT(UCS_MEMORY_TYPE_ZE_MANAGED))

#define ucs_memory_type_for_each(_type)                                   \
    for ((_type) = UCS_MEMORY_TYPE_HOST; (_type) != UCS_MEMORY_TYPE_LAST; \
         (_type) = (ucs_memory_type_t)((_type) + 1))

/** Lower-case names, indexed by kind, with "unknown" last. */
extern const char *ucs_memory_type_names[];

END_C_DECLS

#endif
