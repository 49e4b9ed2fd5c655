/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A pool of objects of one size, for one thread at a time. It grows by chunks and never shrinks.
 *
 * An object is a body and a tail. The body is undefined after ucs_pool_get(); Valgrind and
 * AddressSanitizer track its lifetime, except for its first `kept` bytes, which stay readable and
 * unchanged while the object is free. The tail is initialised once, and the pool never touches it.
 */
#ifndef UCS_DATASTRUCT_POOL_H
#define UCS_DATASTRUCT_POOL_H

#include <ucs/sys/compiler_def.h>
#include <ucs/sys/machine.h>

#include <assert.h>
#include <stddef.h>

#ifdef HAVE_VALGRIND_MEMCHECK_H
#include <valgrind/memcheck.h>
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

BEGIN_C_DECLS

typedef struct {
    size_t body_size; /* has room for a pointer after `kept` */
    size_t kept;      /* a multiple of the size of a pointer */
    size_t tail_size;
    void (*init_tail)(void *tail);    /* may be NULL */
    void (*cleanup_tail)(void *tail); /* may be NULL */
} ucs_pool_params_t;

typedef struct {
    void *free; /* each free object holds the next one, after its kept bytes */
    ucs_pool_params_t params;
    struct ucs_pool_chunk *chunks;
    size_t capacity;
} ucs_pool_t;

void ucs_pool_init(ucs_pool_t *pool, const ucs_pool_params_t *params);

/* Frees all objects, and returns how many of them were still in use. */
size_t ucs_pool_cleanup(ucs_pool_t *pool);

/* Adds a chunk, and returns the first free object, or NULL if there is no memory. */
void *ucs_pool_grow(ucs_pool_t *pool);

static inline void **ucs_pool_link(const ucs_pool_t *pool, void *object)
{
    return (void **)((char *)object + pool->params.kept);
}

static inline void ucs_pool_mark_free(const ucs_pool_t *pool, void *object)
{
    void **rest = ucs_pool_link(pool, object) + 1;
    size_t size = pool->params.body_size - pool->params.kept - sizeof(void *);

#ifdef HAVE_VALGRIND_MEMCHECK_H
    VALGRIND_MAKE_MEM_NOACCESS(rest, size);
#endif
#ifdef __SANITIZE_ADDRESS__
    ASAN_POISON_MEMORY_REGION(rest, size);
#endif
    (void)rest, (void)size;
}

static inline void ucs_pool_mark_used(const ucs_pool_t *pool, void *object)
{
#ifdef HAVE_VALGRIND_MEMCHECK_H
    VALGRIND_MAKE_MEM_UNDEFINED(object, pool->params.body_size);
#endif
#ifdef __SANITIZE_ADDRESS__
    ASAN_UNPOISON_MEMORY_REGION(object, pool->params.body_size);
#endif
}

/* Returns an object aligned to a cache line, or NULL if there is no memory. */
static inline void *ucs_pool_get(ucs_pool_t *pool)
{
    void *object = pool->free;
    if (ucs_unlikely(object == NULL) && (object = ucs_pool_grow(pool)) == NULL) {
        return NULL;
    }

    pool->free = *ucs_pool_link(pool, object);
    ucs_pool_mark_used(pool, object);
    return object;
}

static inline void ucs_pool_put(ucs_pool_t *pool, void *object)
{
    assert(object != pool->free && (uintptr_t)object % UCS_CACHE_LINE == 0);
    *ucs_pool_link(pool, object) = pool->free;
    pool->free = object;
    ucs_pool_mark_free(pool, object);
}

END_C_DECLS

#endif
