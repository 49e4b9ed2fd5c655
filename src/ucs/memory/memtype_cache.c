/* SPDX-License-Identifier: BSD-3-Clause */

/* Lookups of memory types: by the detector, and then in the ranges that the program recorded. */
#include <ucs/memory/detector.h>

#include <ucs/datastruct/list.h>
#include <ucs/sys/math.h>

#include <pthread.h>
#include <stdlib.h>

typedef struct {
    ucs_list_t link;
    uintptr_t start;
    uintptr_t end;
    ucs_memory_info_t info; /* without its extent */
} memtype_range_t;

static _Atomic(ucs_memtype_detector_t) detect;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t ranges = {&ranges, &ranges}; /* no two overlap */

void ucs_memtype_set_detector(ucs_memtype_detector_t detector)
{
    detect = detector;
}

static bool ranges_find(uintptr_t address, ucs_memory_info_t *info)
{
    bool found = false;

    pthread_mutex_lock(&lock);
    ucs_list_for_each_safe (link, &ranges) {
        const memtype_range_t *range = ucs_container_of(link, memtype_range_t, link);
        if (address >= range->start && address < range->end) {
            *info = range->info;
            info->base_address = UCS_PTR_BYTE_OFFSET(NULL, range->start);
            info->alloc_length = range->end - range->start;
            found = true;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

ucs_status_t ucs_memtype_cache_lookup(const void *address, size_t size, ucs_memory_info_t *mem_info)
{
    ucs_memtype_detector_t detector = detect;
    ucs_memory_info_t info;

    ucs_memory_info_set_host(&info);
    if (detector != NULL && detector(address, &info) != UCS_OK) {
        info.type = UCS_MEMORY_TYPE_UNKNOWN;
    }
    if (info.type == UCS_MEMORY_TYPE_HOST && !ranges_find((uintptr_t)address, &info)) {
        return UCS_ERR_NO_ELEM;
    }

    if (!ucs_range_fits(UCS_PTR_BYTE_DIFF(info.base_address, address), size, info.alloc_length)) {
        info.type = UCS_MEMORY_TYPE_UNKNOWN;
    }
    if (mem_info != NULL) {
        *mem_info = info;
    }
    return UCS_OK;
}

static void ranges_add(uintptr_t start, uintptr_t end, const ucs_memory_info_t *info)
{
    memtype_range_t *range = malloc(sizeof(*range));

    if (range != NULL) {
        *range = (memtype_range_t){.start = start, .end = end, .info = *info};
        ucs_list_append(&ranges, &range->link);
    }
}

static void ranges_cut(uintptr_t start, uintptr_t end)
{
    ucs_list_for_each_safe (link, &ranges) {
        memtype_range_t *range = ucs_container_of(link, memtype_range_t, link);
        if (range->start >= end || range->end <= start) {
            continue;
        }

        if (range->end > end) {
            ranges_add(end, range->end, &range->info);
        }
        if (range->start < start) {
            range->end = start;
        } else {
            ucs_list_unlink(link);
            free(range);
        }
    }
}

/* With no `info`, the range is left unrecorded. So it is if memory runs out. */
static void ranges_replace(const void *address, size_t size, const ucs_memory_info_t *info)
{
    uintptr_t start = (uintptr_t)address;
    uintptr_t end = start + ucs_min(size, UINTPTR_MAX - start);
    if (start == end) {
        return;
    }

    pthread_mutex_lock(&lock);
    ranges_cut(start, end);
    if (info != NULL) {
        ranges_add(start, end, info);
    }
    pthread_mutex_unlock(&lock);
}

void ucs_memtype_cache_update(const void *address, size_t size, ucs_memory_type_t mem_type,
                              ucs_sys_device_t sys_dev, uint8_t mem_flags)
{
    ranges_replace(
        address, size,
        &(ucs_memory_info_t){.type = mem_type, .sys_dev = sys_dev, .mem_flags = mem_flags});
}

void ucs_memtype_cache_remove(const void *address, size_t size)
{
    ranges_replace(address, size, NULL);
}
