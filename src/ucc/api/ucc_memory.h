/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Mapped memory, on which one-sided collectives work in place.
 *
 * The owner exports a region and gets a handle, which is plain bytes. It sends those by any means.
 * A peer imports its copy of them, and passes that to collectives as a global handle.
 */

#ifndef UCC_API_UCC_MEMORY_H
#define UCC_API_UCC_MEMORY_H

#include <ucc/api/ucc_def.h>

BEGIN_C_DECLS

typedef enum ucc_memory_type {
    UCC_MEMORY_TYPE_HOST,
    UCC_MEMORY_TYPE_CUDA,
    UCC_MEMORY_TYPE_CUDA_MANAGED,
    UCC_MEMORY_TYPE_ROCM,
    UCC_MEMORY_TYPE_ROCM_MANAGED,
    UCC_MEMORY_TYPE_LAST,
    UCC_MEMORY_TYPE_UNKNOWN = UCC_MEMORY_TYPE_LAST
} ucc_memory_type_t;

typedef struct ucc_mem_map {
    void *address;
    size_t len;
} ucc_mem_map_t;

typedef struct ucc_mem_map_params {
    ucc_mem_map_t *segments;
    uint64_t n_segments;
} ucc_mem_map_params_t;

typedef void *ucc_mem_map_mem_h;

typedef enum {
    UCC_MEM_MAP_MODE_EXPORT = 0, /**< Maps the caller's memory. */
    UCC_MEM_MAP_MODE_IMPORT = 1, /**< Makes a received handle usable. */
    UCC_MEM_MAP_MODE_EXPORT_OFFLOAD =
        2, /**< A helper makes its own handle for its host's memory. */
    UCC_MEM_MAP_MODE_IMPORT_OFFLOAD =
        3, /**< A helper attaches the memory that its host exported. */
    UCC_MEM_MAP_MODE_LAST = 4
} ucc_mem_map_mode_t;

/**
 * Exports the one segment in @a params, or imports the bytes at @a *memh. No peer takes part.
 * An export sets @a memh, and @a memh_size to the number of bytes that make up the handle.
 */
ucc_status_t ucc_mem_map(ucc_context_h context, ucc_mem_map_mode_t mode,
                         const ucc_mem_map_params_t *params, size_t *memh_size,
                         ucc_mem_map_mem_h *memh);

/** Ends a mapping and frees its handle, also an imported one. The context must still exist. */
ucc_status_t ucc_mem_unmap(ucc_mem_map_mem_h *memh);

END_C_DECLS

#endif
