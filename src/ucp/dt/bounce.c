/* SPDX-License-Identifier: BSD-3-Clause */

/* Pinning takes milliseconds, so buffers come in few sizes and are kept for reuse. */
#include <ucp/dt/memtype.h>

#include <ucs/log/log.h>
#include <ucs/sys/math.h>

#include <stdlib.h>

enum {
    BOUNCE_MIN_PINNED = 64 * UCS_KIB,
    BOUNCE_MAX_ROUNDED = 64 * UCS_MIB,
    BOUNCE_MAX_PAGEABLE = 256 * UCS_KIB
};

static size_t bounce_capacity(size_t length)
{
    size_t capacity = BOUNCE_MIN_PINNED;

    while (capacity < length && capacity < BOUNCE_MAX_ROUNDED) {
        capacity *= 2;
    }
    return ucs_max(capacity, length);
}

/* The last one used is the likeliest to be in the cache. */
static ucp_bounce_t *bounce_take_idle(ucs_list_t *idle, size_t capacity)
{
    for (ucs_list_t *link = idle->prev; link != idle; link = link->prev) {
        ucp_bounce_t *bounce = ucs_container_of(link, ucp_bounce_t, link);
        if (bounce->capacity >= capacity && bounce->capacity / 4 <= capacity) {
            ucs_list_remove(link);
            return bounce;
        }
    }
    return NULL;
}

static ucs_status_t bounce_new(ucp_stager_t *stager, const void *anchor, size_t capacity,
                               ucp_bounce_t **bounce_p)
{
    size_t extra = anchor == NULL ? capacity : 0;
    ucp_bounce_t *bounce = extra < PTRDIFF_MAX ? malloc(sizeof(*bounce) + extra) : NULL;
    if (bounce == NULL) {
        ucs_error("no memory to stage %zu bytes", capacity);
        return UCS_ERR_NO_MEMORY;
    }

    void *bytes = bounce + 1;
    ucs_status_t status = anchor != NULL ? stager->memtypes->device->alloc(UCS_MEMORY_TYPE_HOST,
                                                                           capacity, anchor, &bytes)
                                         : UCS_OK;
    if (status != UCS_OK) {
        free(bounce);
        return status;
    }

    *bounce = (ucp_bounce_t){.bytes = bytes, .capacity = capacity, .pinned = anchor != NULL};
    stager->pinned += capacity - extra;
    *bounce_p = bounce;
    return UCS_OK;
}

ucs_status_t ucp_bounce_get(ucp_stager_t *stager, ucp_place_t place, bool can_wait,
                            size_t *length_p, ucp_bounce_t **bounce_p)
{
    size_t budget = stager->memtypes->staging_memory;
    size_t capacity = bounce_capacity(*length_p);

    if (place.anchor == NULL) {
        return bounce_new(stager, NULL, *length_p, bounce_p);
    }
    if ((*bounce_p = bounce_take_idle(&stager->idle, capacity)) != NULL) {
        return UCS_OK;
    }

    /* A chunk above the budget can be had alone. */
    size_t others = budget - ucs_min(budget, capacity);
    ucp_bounce_trim(stager, others);
    if (stager->pinned <= others) {
        return bounce_new(stager, place.anchor, capacity, bounce_p);
    }
    if (can_wait) {
        return UCS_ERR_NO_RESOURCE;
    }
    *length_p = ucs_min(*length_p, BOUNCE_MAX_PAGEABLE);
    return bounce_new(stager, NULL, *length_p, bounce_p);
}

void ucp_bounce_put(ucp_stager_t *stager, ucp_bounce_t *bounce)
{
    if (bounce != NULL && bounce->pinned) {
        ucs_list_append(&stager->idle, &bounce->link);
    } else {
        free(bounce);
    }
}

void ucp_bounce_trim(ucp_stager_t *stager, size_t limit)
{
    while (stager->pinned > limit && !ucs_list_is_empty(&stager->idle)) {
        ucp_bounce_t *bounce = ucs_container_of(ucs_list_pop(&stager->idle), ucp_bounce_t, link);
        stager->pinned -= bounce->capacity;
        stager->memtypes->device->free(UCS_MEMORY_TYPE_HOST, bounce->bytes);
        free(bounce);
    }
}
