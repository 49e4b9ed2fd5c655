/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Detecting, allocating and pinning. Nothing is remembered about an address, since no hook would
 * tell when it is freed. Pinned memory is malloc'ed and then registered, so that it stays valid
 * when the program destroys the context.
 */
#include <uct/cuda_copy/memory.h>

#include <uct/base/module.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>
#include <ucs/sys/math.h>

#include <stdlib.h>

enum {
    MEMORY_ESSENTIAL_ATTRIBUTES = 4
};

/* Results that only mean that no running driver knows the address. */
static bool memory_is_foreign(CUresult result)
{
    return result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_DEINITIALIZED ||
           result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_INVALID_VALUE ||
           result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY;
}

ucs_status_t cuda_mem_query(const void *address, cuda_mem_info_t *info)
{
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_CONTEXT,          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,        CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    cuda_mem_info_t found = {.known = true, .type = UCS_MEMORY_TYPE_HOST};
    unsigned type = 0;
    unsigned managed = 0;
    void *values[] = {&type,          &managed,         &found.context,
                      &found.ordinal, &found.buffer_id, &found.sync_memops,
                      &found.start,   &found.size};

    *info = (cuda_mem_info_t){.type = UCS_MEMORY_TYPE_HOST};
    if (address == NULL || !cuda_driver_attach(false)) {
        return UCS_OK;
    }

    CUresult result = cuda_driver.cuPointerGetAttributes(ucs_static_array_size(attributes),
                                                         attributes, values, cuda_pointer(address));
    /* Some allocators' memory lacks the later attributes, and must not pass for the host's. */
    if (result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_SUPPORTED) {
        result = cuda_driver.cuPointerGetAttributes(MEMORY_ESSENTIAL_ATTRIBUTES, attributes, values,
                                                    cuda_pointer(address));
    }
    if (result != CUDA_SUCCESS) {
        return memory_is_foreign(result) ? UCS_OK : cuda_check(result, "cuPointerGetAttributes");
    }

    if (managed) {
        found.type = UCS_MEMORY_TYPE_CUDA_MANAGED;
    } else if (type == CU_MEMORYTYPE_DEVICE) {
        found.type = UCS_MEMORY_TYPE_CUDA;
    }
    if (managed || type != 0) {
        *info = found;
    }
    return UCS_OK;
}

static ucs_status_t owner_retain_primary(int ordinal, cuda_owner_t *owner)
{
    *owner = (cuda_owner_t){.retained = true};

    ucs_status_t status = CUDA_CALL(cuDeviceGet, &owner->device, ordinal);
    return status == UCS_OK ? CUDA_CALL(cuDevicePrimaryCtxRetain, &owner->handle, owner->device)
                            : status;
}

static bool primary_is_active(int ordinal, unsigned *flags_p)
{
    CUdevice device;
    int active;

    return cuda_driver.cuDeviceGet(&device, ordinal) == CUDA_SUCCESS &&
           cuda_driver.cuDevicePrimaryCtxGetState(device, flags_p, &active) == CUDA_SUCCESS &&
           active;
}

ucs_status_t cuda_owner_get(const cuda_mem_info_t *info, cuda_owner_t *owner)
{
    ucs_status_t status = UCS_OK;
    unsigned flags;

    *owner = (cuda_owner_t){.handle = info->context};
    if (owner->handle != NULL) {
        return UCS_OK;
    }

    /* If the program does not hold it, keep it for good: releasing it would free our allocations.
     */
    if (!primary_is_active(info->ordinal, &flags)) {
        status = owner_retain_primary(info->ordinal, owner);
    }
    return status == UCS_OK ? owner_retain_primary(info->ordinal, owner) : status;
}

void cuda_owner_put(const cuda_owner_t *owner)
{
    if (owner->retained) {
        /* This fails only when the driver has already shut down. */
        cuda_driver.cuDevicePrimaryCtxRelease(owner->device);
    }
}

/* The thread's context, or else the first primary one that the program has made. */
static ucs_status_t owner_get_default(cuda_owner_t *owner)
{
    int count = 0;

    *owner = (cuda_owner_t){0};
    if (cuda_driver_attach(false) && cuda_driver.cuCtxGetCurrent(&owner->handle) == CUDA_SUCCESS) {
        if (owner->handle != NULL) {
            return UCS_OK;
        }
        cuda_driver.cuDeviceGetCount(&count);
    }

    for (int ordinal = 0; ordinal < count; ordinal++) {
        unsigned flags;
        if (primary_is_active(ordinal, &flags)) {
            return owner_retain_primary(ordinal, owner);
        }
    }
    ucs_error("cuda_copy: this process has no CUDA context; make one, or call ucpx_mem_use_device");
    return UCS_ERR_NO_DEVICE;
}

static ucs_status_t memory_enter(const cuda_mem_info_t *info, cuda_owner_t *owner)
{
    ucs_status_t status = info->known ? cuda_owner_get(info, owner) : owner_get_default(owner);

    if (status == UCS_OK && (status = cuda_enter(owner)) != UCS_OK) {
        cuda_owner_put(owner);
    }
    return status;
}

static void memory_leave(const cuda_owner_t *owner)
{
    cuda_leave();
    cuda_owner_put(owner);
}

/* Some allocators' memory refuses the attribute, which is no error. */
static ucs_status_t memory_sync_allocation(const cuda_mem_info_t *info, const void *address)
{
    cuda_owner_t owner;
    ucs_status_t status = memory_enter(info, &owner);

    if (status == UCS_OK) {
        cuda_driver.cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                                          cuda_pointer(address));
        memory_leave(&owner);
    }
    return status;
}

/* For memory with no context. Unlike the attribute, the flag does not wait for what has begun. */
static ucs_status_t memory_sync_primary(const cuda_mem_info_t *info)
{
    ucs_status_t status = UCS_OK;
#if CUDA_VERSION >= 12010
    cuda_owner_t owner;
    unsigned flags;

    if (cuda_driver.cuCtxSetFlags == NULL || !primary_is_active(info->ordinal, &flags) ||
        (flags & CU_CTX_SYNC_MEMOPS) || (status = memory_enter(info, &owner)) != UCS_OK) {
        return status;
    }
    if (cuda_driver.cuCtxGetFlags(&flags) == CUDA_SUCCESS && !(flags & CU_CTX_SYNC_MEMOPS) &&
        cuda_driver.cuCtxSetFlags((flags & ~CU_CTX_MAP_HOST) | CU_CTX_SYNC_MEMOPS) ==
            CUDA_SUCCESS) {
        status = CUDA_CALL(cuStreamSynchronize, NULL);
    }
    memory_leave(&owner);
#endif
    return status;
}

ucs_status_t cuda_mem_prepare(const void *address, cuda_mem_info_t *info)
{
    ucs_status_t status = cuda_mem_query(address, info);

    if (info->type == UCS_MEMORY_TYPE_HOST || info->sync_memops) {
        return status;
    }
    return info->context != NULL ? memory_sync_allocation(info, address)
                                 : memory_sync_primary(info);
}

ucs_status_t cuda_detect(const void *address, ucs_memory_type_t *type_p)
{
    cuda_mem_info_t info;
    ucs_status_t status = cuda_mem_prepare(address, &info);

    *type_p = info.type;
    return status;
}

ucs_status_t cuda_describe(const void *address, ucs_memory_info_t *result)
{
    cuda_mem_info_t info;
    ucs_status_t status = cuda_mem_query(address, &info);

    result->type = info.type;
    if (info.type != UCS_MEMORY_TYPE_HOST && info.size != 0) {
        result->base_address = UCS_PTR_BYTE_OFFSET(NULL, info.start);
        result->alloc_length = info.size;
    }
    return status;
}

ucs_status_t cuda_start(unsigned ordinal)
{
    cuda_owner_t owner;
    ucs_status_t status;

    if (!cuda_driver_attach(true)) {
        ucs_error("cuda_copy: cannot load " UCT_CUDA_LIBRARY);
        return UCS_ERR_NO_DEVICE;
    }
    if ((status = CUDA_CALL(cuInit, 0)) != UCS_OK ||
        (status = owner_retain_primary((int)ordinal, &owner)) != UCS_OK) {
        return status;
    }
    return CUDA_CALL(cuCtxSetCurrent, owner.handle);
}

static ucs_status_t memory_pin(void *address, size_t length)
{
    return CUDA_CALL(cuMemHostRegister, address, length,
                     CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
}

/* Whole pages, since the driver refuses to pin a page twice. */
static ucs_status_t memory_alloc_pinned(size_t length, void **address_p)
{
    size_t page = ucs_machine_page_size();
    void *address = length < PTRDIFF_MAX ? aligned_alloc(page, ucs_align_up(length, page)) : NULL;
    if (address == NULL) {
        ucs_error("cuda_copy: no host memory to pin %zu bytes", length);
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = memory_pin(address, ucs_align_up(length, page));
    if (status == UCS_OK) {
        *address_p = address;
    } else {
        free(address);
    }
    return status;
}

static ucs_status_t memory_alloc_on_device(bool managed, size_t length, void **address_p)
{
    CUdeviceptr pointer;
    ucs_status_t status = managed
                              ? CUDA_CALL(cuMemAllocManaged, &pointer, length, CU_MEM_ATTACH_GLOBAL)
                              : CUDA_CALL(cuMemAlloc, &pointer, length);

    if (status == UCS_OK) {
        *address_p = (void *)(uintptr_t)pointer;
    }
    return status;
}

ucs_status_t cuda_alloc(ucs_memory_type_t type, size_t length, const void *near, void **address_p)
{
    cuda_mem_info_t info;
    cuda_owner_t owner;
    ucs_status_t status;

    if ((status = cuda_mem_query(near, &info)) != UCS_OK ||
        (status = memory_enter(&info, &owner)) != UCS_OK) {
        return status;
    }

    length = ucs_max(length, 1);
    status = type == UCS_MEMORY_TYPE_HOST
                 ? memory_alloc_pinned(length, address_p)
                 : memory_alloc_on_device(type == UCS_MEMORY_TYPE_CUDA_MANAGED, length, address_p);
    memory_leave(&owner);
    return status;
}

/* Frees device memory, or unpins host memory. Returns whether it is plain host memory now. */
static bool memory_release(void *address)
{
    cuda_mem_info_t info;
    cuda_owner_t owner;

    if (cuda_mem_query(address, &info) != UCS_OK ||
        (info.known && memory_enter(&info, &owner) != UCS_OK)) {
        return false;
    }
    if (!info.known) {
        return true;
    }

    bool on_host = info.type == UCS_MEMORY_TYPE_HOST;
    ucs_status_t status = on_host ? CUDA_CALL(cuMemHostUnregister, address)
                                  : CUDA_CALL(cuMemFree, cuda_pointer(address));
    memory_leave(&owner);
    return on_host && status == UCS_OK;
}

/* Device memory that the driver no longer knows has gone with its context. */
void cuda_free(ucs_memory_type_t type, void *address)
{
    if (memory_release(address) && type == UCS_MEMORY_TYPE_HOST) {
        free(address);
    }
}

ucs_status_t cuda_mem_reg(uct_md_h md, void *address, size_t length, unsigned flags,
                          uct_mem_h *memh_p)
{
    cuda_mem_info_t info;
    cuda_owner_t owner;

    *memh_p = md; /* stands for memory that needed no pinning */
    ucs_status_t status = cuda_mem_query(address, &info);
    if (status != UCS_OK || info.known || length == 0 ||
        (status = memory_enter(&info, &owner)) != UCS_OK) {
        return status;
    }

    status = memory_pin(address, length);
    memory_leave(&owner);
    *memh_p = address;
    return status;
}

void cuda_mem_dereg(uct_md_h md, uct_mem_h memh)
{
    if (memh != md) {
        memory_release(memh);
    }
}

bool cuda_locate(const void *address, char *bus_id)
{
    cuda_mem_info_t info;
    CUdevice device;

    bool found =
        address == NULL
            ? cuda_driver_attach(false) && cuda_driver.cuCtxGetDevice(&device) == CUDA_SUCCESS
            : cuda_mem_query(address, &info) == UCS_OK && info.type == UCS_MEMORY_TYPE_CUDA &&
                  cuda_driver.cuDeviceGet(&device, info.ordinal) == CUDA_SUCCESS;
    if (found && cuda_driver.cuDeviceGetPCIBusId(bus_id, UCT_BUS_ID_MAX, device) != CUDA_SUCCESS) {
        *bus_id = '\0';
    }
    return found;
}

bool cuda_export_dmabuf(const void *address, size_t length, int *fd_p, uint64_t *offset_p)
{
    size_t page = ucs_machine_page_size();
    cuda_mem_info_t info;
    cuda_owner_t owner;

    if (cuda_mem_query(address, &info) != UCS_OK || info.type != UCS_MEMORY_TYPE_CUDA ||
        cuda_driver.cuMemGetHandleForAddressRange == NULL ||
        memory_enter(&info, &owner) != UCS_OK) {
        return false;
    }

    *offset_p = (uintptr_t)address % page;
    CUresult result = cuda_driver.cuMemGetHandleForAddressRange(
        fd_p, cuda_pointer(address) - *offset_p, ucs_align_up(*offset_p + length, page),
        CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    memory_leave(&owner);
    return result == CUDA_SUCCESS;
}
