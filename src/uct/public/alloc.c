/* SPDX-License-Identifier: BSD-3-Clause */

/* Allocating memory by the first method that works. */
#include <uct/public/public.h>

#include <uct/base/device.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

const char *uct_alloc_method_names[] = {
    [UCT_ALLOC_METHOD_THP] = "thp",   [UCT_ALLOC_METHOD_MD] = "md",
    [UCT_ALLOC_METHOD_HEAP] = "heap", [UCT_ALLOC_METHOD_MMAP] = "mmap",
    [UCT_ALLOC_METHOD_HUGE] = "huge", [UCT_ALLOC_METHOD_LAST] = NULL};

enum {
    ALLOC_HUGE_PAGE_BITS = 21,
    ALLOC_HUGE_PAGE = 1 << ALLOC_HUGE_PAGE_BITS
};

/* In these, `mem` holds what is wanted, and is changed only on success. */
static ucs_status_t alloc_from_mds(const uct_mem_alloc_params_t *params, unsigned flags,
                                   uct_allocated_memory_t *mem)
{
    uint64_t needed = UCT_MD_FLAG_ALLOC | ((flags & UCT_MD_MEM_FLAG_FIXED) ? UCT_MD_FLAG_FIXED : 0);
    unsigned count = (params->field_mask & UCT_MEM_ALLOC_PARAM_FIELD_MDS) ? params->mds.count : 0;
    ucs_status_t status = UCS_ERR_UNSUPPORTED;

    for (unsigned i = 0; i < count && status != UCS_OK; i++) {
        uct_md_h md = params->mds.mds[i];
        const uct_component_t *component = md->component;
        if ((component->md_flags & needed) == needed &&
            (component->alloc_mem_types & UCS_BIT(mem->mem_type))) {
            status = uct_md_alloc(md, mem->mem_type, &mem->length, &mem->address,
                                  flags | UCT_MD_MEM_FLAG_HIDE_ERRORS, &mem->memh);
            mem->md = status == UCS_OK ? md : NULL;
        }
    }
    return status;
}

static ucs_status_t alloc_mapped(size_t page, int map_flags, uct_allocated_memory_t *mem)
{
    size_t length = ucs_align_up(mem->length, page);
    void *address = mmap(mem->address, length, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | map_flags, -1, 0);
    if (address == MAP_FAILED) {
        return UCS_ERR_NO_MEMORY;
    }

    mem->address = address;
    mem->length = length;
    return UCS_OK;
}

static ucs_status_t alloc_from_heap(size_t alignment, uct_allocated_memory_t *mem)
{
    size_t length = ucs_align_up(mem->length, alignment);
    void *address = aligned_alloc(alignment, length);
    if (address == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    if (alignment == ALLOC_HUGE_PAGE && madvise(address, length, MADV_HUGEPAGE) != 0) {
        free(address);
        return UCS_ERR_UNSUPPORTED;
    }

    mem->address = address;
    mem->length = length;
    return UCS_OK;
}

static ucs_status_t alloc_by_method(const uct_mem_alloc_params_t *params, unsigned flags,
                                    uct_allocated_memory_t *mem)
{
    int fixed = (flags & UCT_MD_MEM_FLAG_FIXED) ? MAP_FIXED : 0;
    /* A huge page that would be mostly unused is left to the next method. */
    bool huge = mem->length >= ALLOC_HUGE_PAGE / 2;

    if (mem->method == UCT_ALLOC_METHOD_MD) {
        return alloc_from_mds(params, flags, mem);
    }
    if (mem->mem_type != UCS_MEMORY_TYPE_HOST) {
        return UCS_ERR_UNSUPPORTED;
    }

    switch (mem->method) {
    case UCT_ALLOC_METHOD_MMAP:
        return alloc_mapped(ucs_machine_page_size(), fixed, mem);
    case UCT_ALLOC_METHOD_HUGE:
        return huge && !fixed
                   ? alloc_mapped(ALLOC_HUGE_PAGE,
                                  MAP_HUGETLB | ALLOC_HUGE_PAGE_BITS << MAP_HUGE_SHIFT, mem)
                   : UCS_ERR_UNSUPPORTED;
    case UCT_ALLOC_METHOD_THP:
        return huge && !fixed ? alloc_from_heap(ALLOC_HUGE_PAGE, mem) : UCS_ERR_UNSUPPORTED;
    case UCT_ALLOC_METHOD_HEAP:
        return !fixed ? alloc_from_heap(UCS_CACHE_LINE, mem) : UCS_ERR_UNSUPPORTED;
    default:
        return UCS_ERR_INVALID_PARAM;
    }
}

static const char *alloc_fault(const uct_allocated_memory_t *wanted, unsigned flags,
                               unsigned num_methods)
{
    if (wanted->length == 0 || wanted->length > PTRDIFF_MAX) {
        return "the length is out of range";
    }
    if ((unsigned)wanted->mem_type >= UCS_MEMORY_TYPE_LAST) {
        return "the memory type is unknown";
    }
    if ((flags & UCT_MD_MEM_FLAG_FIXED) &&
        (wanted->address == NULL || (uintptr_t)wanted->address % ucs_machine_page_size() != 0)) {
        return "UCT_MD_MEM_FLAG_FIXED needs the address of a page";
    }
    return num_methods == 0 ? "no method is given" : NULL;
}

ucs_status_t uct_mem_alloc(size_t length, const uct_alloc_method_t *methods, unsigned num_methods,
                           const uct_mem_alloc_params_t *params, uct_allocated_memory_t *mem)
{
    uint64_t mask = params->field_mask;
    unsigned flags = (mask & UCT_MEM_ALLOC_PARAM_FIELD_FLAGS) ? params->flags : 0;
    uct_allocated_memory_t wanted = {
        .address = (mask & UCT_MEM_ALLOC_PARAM_FIELD_ADDRESS) ? params->address : NULL,
        .length = length,
        .mem_type =
            (mask & UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE) ? params->mem_type : UCS_MEMORY_TYPE_HOST,
        .sys_device = UCS_SYS_DEVICE_ID_UNKNOWN};

    const char *fault = alloc_fault(&wanted, flags, num_methods);
    ucs_status_t status = fault != NULL ? UCS_ERR_INVALID_PARAM : UCS_ERR_UNSUPPORTED;
    for (unsigned i = 0; i < num_methods && status != UCS_ERR_INVALID_PARAM; i++) {
        wanted.method = methods[i];
        ucs_status_t result = alloc_by_method(params, flags, &wanted);
        if (result == UCS_OK) {
            *mem = wanted;
            return UCS_OK;
        }
        status = result != UCS_ERR_UNSUPPORTED ? result : status;
    }

    if (fault == NULL) {
        fault = status == UCS_ERR_EXCEEDS_LIMIT   ? ucs_errno_advice(EMFILE)
                : status == UCS_ERR_UNSUPPORTED   ? "none of the given methods applies"
                : status == UCS_ERR_INVALID_PARAM ? "a method is unknown"
                                                  : ucs_status_string(status);
    }
    ucs_log((flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
            "cannot allocate %zu bytes for %s: %s", length,
            (mask & UCT_MEM_ALLOC_PARAM_FIELD_NAME) && params->name != NULL ? params->name
                                                                            : "the program",
            fault);
    return status;
}

ucs_status_t uct_mem_free(const uct_allocated_memory_t *mem)
{
    switch (mem->method) {
    case UCT_ALLOC_METHOD_MD:
        mem->md->component->md_ops.mem_free(mem->md, mem->memh);
        return UCS_OK;
    case UCT_ALLOC_METHOD_THP:
    case UCT_ALLOC_METHOD_HEAP:
        free(mem->address);
        return UCS_OK;
    case UCT_ALLOC_METHOD_MMAP:
    case UCT_ALLOC_METHOD_HUGE:
        munmap(mem->address, mem->length);
        return UCS_OK;
    default:
        ucs_error("cannot free %p: uct_mem_alloc() did not allocate it", mem->address);
        return UCS_ERR_INVALID_PARAM;
    }
}

/* A domain that allocates can reach nothing else. */
ucs_status_t uct_iface_mem_alloc(uct_iface_h iface, size_t length, unsigned flags, const char *name,
                                 uct_allocated_memory_t *mem)
{
    static const uct_alloc_method_t from_md[] = {UCT_ALLOC_METHOD_MD};
    static const uct_alloc_method_t plain[] = {UCT_ALLOC_METHOD_THP, UCT_ALLOC_METHOD_MMAP};
    uct_md_h md = uct_api_iface(iface)->md;
    uct_mem_alloc_params_t params = {.field_mask = UCT_MEM_ALLOC_PARAM_FIELD_FLAGS |
                                                   UCT_MEM_ALLOC_PARAM_FIELD_MDS |
                                                   UCT_MEM_ALLOC_PARAM_FIELD_NAME,
                                     .flags = flags,
                                     .mds = {&md, 1},
                                     .name = name};

    if (md->component->alloc_mem_types & UCS_BIT(UCS_MEMORY_TYPE_HOST)) {
        return uct_mem_alloc(length, from_md, ucs_static_array_size(from_md), &params, mem);
    }

    ucs_status_t status = uct_mem_alloc(length, plain, ucs_static_array_size(plain), &params, mem);
    if (status == UCS_OK && (md->component->md_flags & UCT_MD_FLAG_NEED_MEMH)) {
        mem->md = md;
        status = uct_md_mem_reg(md, mem->address, mem->length, flags, &mem->memh);
        if (status != UCS_OK) {
            uct_mem_free(mem);
        }
    }
    return status;
}

void uct_iface_mem_free(const uct_allocated_memory_t *mem)
{
    if (mem->method != UCT_ALLOC_METHOD_MD && mem->md != NULL) {
        uct_md_mem_dereg(mem->md, mem->memh);
    }
    uct_mem_free(mem);
}
