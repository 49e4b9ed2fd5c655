/* SPDX-License-Identifier: BSD-3-Clause */

/* What the driver knows of an address, and allocating and pinning memory. */
#ifndef UCT_CUDA_COPY_MEMORY_H
#define UCT_CUDA_COPY_MEMORY_H

#include <uct/cuda_copy/driver.h>

#include <ucs/memory/memtype_cache.h>

typedef struct {
    bool known; /* to the driver, as pinned host memory is too; if not, the rest is zero */
    ucs_memory_type_t type;
    CUcontext context; /* NULL for memory from cuMemCreate() or from a pool */
    int ordinal;
    unsigned long long buffer_id;
    CUdeviceptr start; /* of the allocation */
    size_t size;
    unsigned sync_memops;
} cuda_mem_info_t;

ucs_status_t cuda_mem_query(const void *address, cuda_mem_info_t *info);

/*
 * The same, for memory that is about to be used. cuMemcpy() and cuMemset() may return before they
 * are done, which neither our streams nor a network card would notice, so this makes them wait.
 */
ucs_status_t cuda_mem_prepare(const void *address, cuda_mem_info_t *info);

/* A context to work in, and the reference that may be needed to keep it. */
typedef struct {
    CUcontext handle;
    bool retained;
    CUdevice device; /* if it is retained */
} cuda_owner_t;

/* The context of memory that the driver knows, or its device's primary one if it has none. */
ucs_status_t cuda_owner_get(const cuda_mem_info_t *info, cuda_owner_t *owner);

void cuda_owner_put(const cuda_owner_t *owner);

/* The program's own context is current again after cuda_leave(). */
static inline ucs_status_t cuda_enter(const cuda_owner_t *owner)
{
    return CUDA_CALL(cuCtxPushCurrent, owner->handle);
}

static inline void cuda_leave(void)
{
    CUcontext left;

    CUDA_CALL(cuCtxPopCurrent, &left);
}

/* These are as in uct_device_ops_t and uct_md_ops_t. */
ucs_status_t cuda_detect(const void *address, ucs_memory_type_t *type_p);
ucs_status_t cuda_describe(const void *address, ucs_memory_info_t *result);
ucs_status_t cuda_start(unsigned ordinal);
ucs_status_t cuda_alloc(ucs_memory_type_t type, size_t length, const void *near, void **address_p);
void cuda_free(ucs_memory_type_t type, void *address);
bool cuda_export_dmabuf(const void *address, size_t length, int *fd_p, uint64_t *offset_p);
bool cuda_locate(const void *address, char *bus_id);
ucs_status_t cuda_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags,
                          uct_mem_h *memh_p);
void cuda_mem_dereg(uct_md_h md, uct_mem_h memh);

#endif
