/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The public object pool. A chunk begins with a link to the chunk before it. A word in front of
 * each object holds its pool while it is in use, and else the next free one's word.
 */
#include <ucs/datastruct/mpool.h>

#include <ucs/log/log.h>
#include <ucs/sys/math.h>

#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <sys/mman.h>

/* Packed, as `align_offset` may put an object at any address. */
union UCS_S_PACKED ucs_mpool_elem {
    ucs_mpool_elem_t *next;
    ucs_mpool_t *pool;
};

struct ucs_mpool_data {
    ucs_mpool_params_t params;
    size_t stride;
    size_t overhead; /* of a chunk: its link, and the most that alignment can skip */
    unsigned count;  /* of objects, free or not */
    void *chunks;
    char name[64];
    alignas(max_align_t) char priv[];
};

/* Keeps every sum of sizes here far from overflow. */
static const size_t mpool_max_size = (size_t)1 << 48;

void ucs_mpool_params_reset(ucs_mpool_params_t *params)
{
    *params = (ucs_mpool_params_t){.alignment = 64,
                                   .elems_per_chunk = 128,
                                   .max_chunk_size = 128 * UCS_MIB,
                                   .max_elems = UINT_MAX,
                                   .grow_factor = 1,
                                   .name = ""};
}

static const char *mpool_objection(const ucs_mpool_params_t *params)
{
    if (params->ops == NULL || params->ops->chunk_alloc == NULL ||
        params->ops->chunk_release == NULL) {
        return "ops needs chunk_alloc and chunk_release";
    }
    if ((params->elem_size | params->alignment | params->priv_size) >= mpool_max_size) {
        return "elem_size, alignment or priv_size is too large";
    }
    if (params->elem_size == 0 || params->align_offset > params->elem_size) {
        return "elem_size has to be above 0, and at least align_offset";
    }
    if (!ucs_is_power_of_two(params->alignment)) {
        return "alignment has to be a power of two";
    }
    if (params->elems_per_chunk == 0 || !(params->grow_factor >= 1)) {
        return "elems_per_chunk and grow_factor have to be at least 1";
    }
    return NULL;
}

ucs_status_t ucs_mpool_init(const ucs_mpool_params_t *params, ucs_mpool_t *mp)
{
    const char *name = params->name != NULL ? params->name : "";
    const char *objection = mpool_objection(params);
    if (objection != NULL) {
        ucs_error("memory pool '%s': %s", name, objection);
        return UCS_ERR_INVALID_PARAM;
    }

    size_t stride = ucs_align_up(sizeof(ucs_mpool_elem_t) + params->elem_size, params->alignment);
    size_t overhead = sizeof(void *) + params->alignment;
    if (overhead + stride > params->max_chunk_size) {
        ucs_error("memory pool '%s': max_chunk_size cannot hold one object", name);
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_mpool_data_t *data = calloc(1, sizeof(*data) + params->priv_size);
    if (data == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    data->params = *params;
    data->stride = stride;
    data->overhead = overhead;
    snprintf(data->name, sizeof(data->name), "%s", name);
    *mp = (ucs_mpool_t){.data = data};
    return UCS_OK;
}

void ucs_mpool_cleanup(ucs_mpool_t *mp, int leak_check)
{
    ucs_mpool_data_t *data = mp->data;
    const ucs_mpool_ops_t *ops = data->params.ops;

    for (ucs_mpool_elem_t *elem = mp->freelist; elem != NULL; elem = elem->next) {
        if (ops->obj_cleanup != NULL) {
            ops->obj_cleanup(mp, elem + 1);
        }
        data->count--;
    }
    if (leak_check && data->count != 0) {
        ucs_warn("memory pool '%s': %u objects were never returned", data->name, data->count);
    }

    while (data->chunks != NULL) {
        void *chunk = data->chunks;
        data->chunks = *(void **)chunk;
        ops->chunk_release(mp, chunk);
    }
    free(data);
}

const char *ucs_mpool_name(ucs_mpool_t *mp)
{
    return mp->data->name;
}

void *ucs_mpool_priv(ucs_mpool_t *mp)
{
    return mp->data->priv;
}

int ucs_mpool_is_empty(ucs_mpool_t *mp)
{
    return mp->freelist == NULL && mp->data->count == mp->data->params.max_elems;
}

static void mpool_push(ucs_mpool_t *mp, ucs_mpool_elem_t *elem)
{
    elem->next = mp->freelist;
    mp->freelist = elem;
}

/* How many objects a chunk of this size may add. */
static size_t mpool_room(const ucs_mpool_data_t *data, size_t size)
{
    return ucs_min((size - data->overhead) / data->stride, data->params.max_elems - data->count);
}

void ucs_mpool_grow(ucs_mpool_t *mp, unsigned num_elems)
{
    ucs_mpool_data_t *data = mp->data;
    const ucs_mpool_params_t *params = &data->params;
    size_t count = ucs_min(num_elems, mpool_room(data, params->max_chunk_size));
    size_t size = data->overhead + count * data->stride;
    void *chunk;

    if (count == 0) {
        return;
    }
    ucs_status_t status = params->ops->chunk_alloc(mp, &size, &chunk);
    if (status != UCS_OK) {
        if (!params->malloc_safe) {
            ucs_error("memory pool '%s' cannot grow: %s", data->name, ucs_status_string(status));
        }
        return;
    }

    *(void **)chunk = data->chunks;
    data->chunks = chunk;
    count = mpool_room(data, size);
    data->count += count;

    size_t before = sizeof(ucs_mpool_elem_t) + params->align_offset;
    size_t aligned = ucs_align_up((uintptr_t)chunk + sizeof(void *) + before, params->alignment);
    char *first = (char *)chunk + (aligned - before - (uintptr_t)chunk);
    while (count-- > 0) {
        ucs_mpool_elem_t *elem = (ucs_mpool_elem_t *)(first + count * data->stride);
        if (params->ops->obj_init != NULL) {
            params->ops->obj_init(mp, elem + 1, chunk);
        }
        mpool_push(mp, elem);
    }
}

void *ucs_mpool_get(ucs_mpool_t *mp)
{
    ucs_mpool_params_t *params = &mp->data->params;

    if (mp->freelist == NULL) {
        ucs_mpool_grow(mp, params->elems_per_chunk);
        if (mp->freelist == NULL) {
            return NULL;
        }
        double next = params->elems_per_chunk * params->grow_factor;
        params->elems_per_chunk = next < UINT_MAX ? (unsigned)next : UINT_MAX;
    }

    ucs_mpool_elem_t *elem = mp->freelist;
    mp->freelist = elem->next;
    elem->pool = mp;
    return elem + 1;
}

void ucs_mpool_put(void *obj)
{
    ucs_mpool_elem_t *elem = (ucs_mpool_elem_t *)obj - 1;

    mpool_push(elem->pool, elem);
}

ucs_status_t ucs_mpool_chunk_malloc(ucs_mpool_t *mp, size_t *size_p, void **chunk_p)
{
    *chunk_p = malloc(*size_p);
    return *chunk_p != NULL ? UCS_OK : UCS_ERR_NO_MEMORY;
}

void ucs_mpool_chunk_free(ucs_mpool_t *mp, void *chunk)
{
    free(chunk);
}

/* The mapping's length is kept in front of the chunk. */
ucs_status_t ucs_mpool_chunk_mmap(ucs_mpool_t *mp, size_t *size_p, void **chunk_p)
{
    size_t length = sizeof(size_t) + *size_p;
    size_t *start = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) {
        return UCS_ERR_NO_MEMORY;
    }

    *start = length;
    *chunk_p = start + 1;
    return UCS_OK;
}

void ucs_mpool_chunk_munmap(ucs_mpool_t *mp, void *chunk)
{
    size_t *start = (size_t *)chunk - 1;

    munmap(start, *start);
}
