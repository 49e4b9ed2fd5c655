/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Asking what kind of memory an address is in.
 *
 * Laneway has no allocator hooks, so it caches nothing: each lookup asks the CUDA driver, once the
 * process has read its UCP settings or listed the UCT components. For memory that the driver does
 * not claim, a program can record an answer of its own. Transfers never use such records.
 */

#ifndef UCS_MEMORY_MEMTYPE_CACHE_H
#define UCS_MEMORY_MEMTYPE_CACHE_H

#include <ucs/memory/memory_type.h>
#include <ucs/sys/topo/base/topo.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

typedef struct ucs_memory_info {
    ucs_memory_type_t type;
    ucs_sys_device_t sys_dev;
    void *base_address; /**< Where the allocation begins. */
    size_t alloc_length;
    uint8_t mem_flags; /**< UCS_MEM_FLAG_* */
} ucs_memory_info_t;

/**
 * Returns UCS_OK for device memory or a recorded range, and UCS_ERR_NO_ELEM for any other, which
 * is the host's. The type is UCS_MEMORY_TYPE_UNKNOWN if the range goes on past what was found, or
 * if the driver fails. @a mem_info may be NULL.
 */
ucs_status_t ucs_memtype_cache_lookup(const void *address, size_t size,
                                      ucs_memory_info_t *mem_info);

/** Records a range, in place of what was recorded there. It stays even if the memory is freed. */
void ucs_memtype_cache_update(const void *address, size_t size, ucs_memory_type_t mem_type,
                              ucs_sys_device_t sys_dev, uint8_t mem_flags);

/* Programs written for earlier versions of UCX, libfabric among them, leave out the flags. */
#define ucs_memtype_cache_update(...) \
    UCS_MEMTYPE_CACHE_UPDATE(__VA_ARGS__, UCS_MEM_FLAG_REGISTRABLE, 0)
#define UCS_MEMTYPE_CACHE_UPDATE(_address, _size, _type, _device, _flags, ...) \
    (ucs_memtype_cache_update)(_address, _size, _type, _device, _flags)

/** Forgets what was recorded for a range. */
void ucs_memtype_cache_remove(const void *address, size_t size);

/** Describes host memory of unknown extent. */
static inline void ucs_memory_info_set_host(ucs_memory_info_t *mem_info)
{
    const ucs_memory_info_t host = {UCS_MEMORY_TYPE_HOST, UCS_SYS_DEVICE_ID_UNKNOWN, NULL, SIZE_MAX,
                                    UCS_MEM_FLAG_REGISTRABLE};

    *mem_info = host;
}

END_C_DECLS

#endif
