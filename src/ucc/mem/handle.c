/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * ucc_mem_map() and ucc_mem_unmap().
 *
 * A handle is one malloc'ed block: a header, the region's descriptor and key, and UCP's exported
 * handle if the memory can be attached. It is copied whole and arrives with no length, so its size
 * is checked before its contents. An import then binds the copy, in place, to a region of its own.
 */
#include <ucc/mem/handle.h>

#include <ucp/api/ucpx.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HANDLE_MAGIC 0x31484d43554c4eU

typedef struct handle {
    uint64_t magic;
    uint32_t size;
    uint32_t size_complement;
    /* In a copy, these are still those of the original. */
    struct {
        const struct handle *self;
        pid_t process;
        ucc_context_t *context;
        uint64_t region;
    } bound;
    uint64_t checksum; /* of `desc` and what follows it */
    ucc_region_desc_t desc;
} handle_t;

static uint64_t handle_checksum(const handle_t *handle)
{
    return ucs_hash_bytes(&handle->desc, handle->size - offsetof(handle_t, desc));
}

static void handle_bind(handle_t *handle, const ucc_region_t *region)
{
    handle->bound.self = handle;
    handle->bound.process = getpid();
    handle->bound.context = region->context;
    handle->bound.region = region->by_id.key;
}

static bool handle_is_bound(const handle_t *handle)
{
    return handle->magic == HANDLE_MAGIC && handle->bound.self == handle &&
           handle->bound.process == getpid();
}

ucc_region_t *ucc_handle_region(const ucc_context_t *context, ucc_mem_map_mem_h memh)
{
    const handle_t *handle = memh;

    return handle != NULL && handle->magic == HANDLE_MAGIC && handle->bound.self == handle
               ? ucc_region_find(context, handle->bound.region)
               : NULL;
}

static ucc_status_t handle_check(const handle_t *handle)
{
    const char *fault = NULL;

    if (handle == NULL || (uintptr_t)handle % _Alignof(handle_t) != 0) {
        fault = "it is NULL, or not a block from malloc()";
    } else if (handle->magic != HANDLE_MAGIC) {
        fault = "ucc_mem_map() did not export it";
    } else if (handle->size != ~handle->size_complement || handle->size < sizeof(*handle) ||
               handle->checksum != handle_checksum(handle) ||
               handle->desc.key_size > handle->size - sizeof(*handle)) {
        fault = "it is damaged; copy all of the memh_size bytes that the export gave";
    }

    return fault != NULL ? ucc_invalid("cannot import a memory handle: %s", fault) : UCC_OK;
}

static ucc_status_t handle_attach(ucc_context_t *context, const handle_t *handle,
                                  ucc_region_t **region_p)
{
    size_t offset = sizeof(*handle) + handle->desc.key_size;

    if (offset == handle->size) {
        ucs_error("cannot attach a memory handle: it is a helper's own, or its exporter's UCX_TLS "
                  "leaves no transport by which another process could reach the memory");
        return UCC_ERR_NOT_SUPPORTED;
    }
    return ucc_region_attach(context, (const char *)handle + offset, region_p);
}

static ucc_status_t handle_import(ucc_context_t *context, bool attaches, handle_t *handle)
{
    ucc_region_t *region;
    ucc_status_t status = handle_check(handle);
    if (status != UCC_OK) {
        return status;
    }
    if (ucc_handle_region(context, handle) != NULL) {
        return ucc_invalid(
            "cannot import a memory handle that is in use; import a copy of its bytes");
    }

    status = attaches ? handle_attach(context, handle, &region)
                      : ucc_region_import(context, &handle->desc, &region);
    if (status == UCC_OK) {
        handle_bind(handle, region);
    }
    return status;
}

static handle_t *handle_new(const ucc_region_t *region, const void *exported, size_t exported_size)
{
    size_t offset = sizeof(handle_t) + region->desc->key_size;
    handle_t *handle = calloc(1, offset + exported_size);
    if (handle == NULL) {
        ucs_error("no memory for a memory handle");
        return NULL;
    }

    handle->magic = HANDLE_MAGIC;
    handle->size = (uint32_t)(offset + exported_size);
    handle->size_complement = ~handle->size;
    memcpy((char *)handle + offsetof(handle_t, desc), region->desc,
           ucc_region_desc_size(region->desc));
    if (exported != NULL) {
        memcpy((char *)handle + offset, exported, exported_size);
    }
    handle->checksum = handle_checksum(handle);
    handle_bind(handle, region);
    return handle;
}

/* A plain export can be attached too where that is possible, and is no error where it is not. */
static ucc_status_t handle_pack(const ucc_region_t *region, bool for_offload, size_t *size_p,
                                ucc_mem_map_mem_h *memh)
{
    ucp_memh_pack_params_t params = {.field_mask = UCP_MEMH_PACK_PARAM_FIELD_FLAGS,
                                     .flags = UCP_MEMH_PACK_FLAG_EXPORT |
                                              (for_offload ? 0 : UCPX_MEMH_PACK_FLAG_QUIET)};
    void *exported = NULL;
    size_t size = 0;

    if (region->kind == UCC_REGION_MAPPED) {
        ucs_status_t status = ucp_memh_pack(region->memh, &params, &exported, &size);
        if (status != UCS_OK && (for_offload || status != UCS_ERR_UNSUPPORTED)) {
            return ucc_status_from_ucs(status);
        }
    }

    handle_t *handle = handle_new(region, exported, size);
    ucp_memh_buffer_release(exported, &(ucp_memh_buffer_release_params_t){0});
    if (handle == NULL) {
        return UCC_ERR_NO_MEMORY;
    }
    *size_p = handle->size;
    *memh = handle;
    return UCC_OK;
}

static ucc_status_t handle_open_region(ucc_context_t *context, const ucc_mem_map_params_t *params,
                                       const handle_t *host, ucc_region_t **region_p)
{
    if (host != NULL) {
        ucc_status_t status = handle_check(host);
        return status == UCC_OK ? handle_attach(context, host, region_p) : status;
    }

    if (params == NULL || params->segments == NULL || params->n_segments != 1) {
        return ucc_invalid("ucc_mem_map() exports exactly one segment a call");
    }
    return ucc_region_map(context, params->segments, region_p);
}

static ucc_status_t handle_export(ucc_context_t *context, bool for_offload,
                                  const ucc_mem_map_params_t *params, size_t *size_p,
                                  ucc_mem_map_mem_h *memh)
{
    ucc_region_t *region;

    ucc_status_t status = handle_open_region(context, params, for_offload ? *memh : NULL, &region);
    if (status != UCC_OK) {
        return status;
    }

    status = handle_pack(region, for_offload, size_p, memh);
    if (status != UCC_OK) {
        ucc_region_withdraw(region);
    }
    return status;
}

ucc_status_t ucc_mem_map(ucc_context_h context, ucc_mem_map_mode_t mode,
                         const ucc_mem_map_params_t *params, size_t *memh_size,
                         ucc_mem_map_mem_h *memh)
{
    bool exports = mode == UCC_MEM_MAP_MODE_EXPORT || mode == UCC_MEM_MAP_MODE_EXPORT_OFFLOAD;
    bool offloads = mode >= UCC_MEM_MAP_MODE_EXPORT_OFFLOAD;

    if ((unsigned)mode >= UCC_MEM_MAP_MODE_LAST) {
        return ucc_invalid("%s: there is no mode %d", __func__, (int)mode);
    }
    if (context == NULL || memh == NULL || (exports && memh_size == NULL)) {
        return ucc_invalid(
            "%s needs a context, a place for the handle and, to export, one for its size",
            __func__);
    }

    ucc_context_lock(context);
    ucc_status_t status = exports ? handle_export(context, offloads, params, memh_size, memh)
                                  : handle_import(context, offloads, *memh);
    ucc_context_unlock(context);
    return status;
}

ucc_status_t ucc_mem_unmap(ucc_mem_map_mem_h *memh)
{
    handle_t *handle = memh != NULL ? *memh : NULL;

    if (handle == NULL || !handle_is_bound(handle)) {
        return ucc_invalid("%s: the handle is NULL, or was neither exported nor imported here",
                           __func__);
    }

    ucc_context_t *context = handle->bound.context;
    ucc_context_lock(context);
    ucc_region_t *region = ucc_handle_region(context, handle);
    if (region != NULL) {
        ucc_region_withdraw(region);
    }
    ucc_context_unlock(context);

    free(handle);
    *memh = NULL;
    return UCC_OK;
}
