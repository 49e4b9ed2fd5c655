/* SPDX-License-Identifier: BSD-3-Clause */

/* The pool's chunks. */
#include <ucs/datastruct/pool.h>

#include <ucs/sys/math.h>

#include <stdlib.h>

enum {
    POOL_MIN_CHUNK = 16,
    POOL_MAX_CHUNK = 1024
};

typedef struct ucs_pool_chunk {
    struct ucs_pool_chunk *next;
    size_t count;
    _Alignas(UCS_CACHE_LINE) char objects[];
} pool_chunk_t;

static size_t pool_stride(const ucs_pool_t *pool)
{
    return ucs_align_up(pool->params.body_size + pool->params.tail_size, UCS_CACHE_LINE);
}

void ucs_pool_init(ucs_pool_t *pool, const ucs_pool_params_t *params)
{
    assert(params->kept % sizeof(void *) == 0);
    assert(params->body_size >= params->kept + sizeof(void *));
    *pool = (ucs_pool_t){.params = *params};
}

/* The growing thread touches the chunk first, which places it on that thread's NUMA node. */
void *ucs_pool_grow(ucs_pool_t *pool)
{
    size_t count = ucs_min(ucs_max(pool->capacity, POOL_MIN_CHUNK), POOL_MAX_CHUNK);
    size_t stride = pool_stride(pool);
    pool_chunk_t *chunk = aligned_alloc(UCS_CACHE_LINE, sizeof(*chunk) + count * stride);
    if (chunk == NULL) {
        return NULL;
    }

    *chunk = (pool_chunk_t){.next = pool->chunks, .count = count};
    pool->chunks = chunk;
    pool->capacity += count;
    for (size_t i = count; i-- > 0;) {
        char *object = chunk->objects + i * stride;
        if (pool->params.init_tail != NULL) {
            pool->params.init_tail(object + pool->params.body_size);
        }
        ucs_pool_put(pool, object);
    }
    return pool->free;
}

size_t ucs_pool_cleanup(ucs_pool_t *pool)
{
    size_t in_use = pool->capacity;
    for (void *object = pool->free; object != NULL; object = *ucs_pool_link(pool, object)) {
        assert(in_use > 0); /* or an object was put twice */
        in_use--;
    }

    for (pool_chunk_t *chunk = pool->chunks, *next; chunk != NULL; chunk = next) {
        for (size_t i = 0; i < chunk->count && pool->params.cleanup_tail != NULL; i++) {
            char *object = chunk->objects + i * pool_stride(pool);
            pool->params.cleanup_tail(object + pool->params.body_size);
        }
        next = chunk->next;
        free(chunk);
    }
    return in_use;
}
