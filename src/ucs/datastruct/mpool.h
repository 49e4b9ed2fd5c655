/* SPDX-License-Identifier: BSD-3-Clause */
/* A pool of objects of one size, in chunks that the program provides. One thread at a time. */

#ifndef UCS_DATASTRUCT_MPOOL_H
#define UCS_DATASTRUCT_MPOOL_H

#include <ucs/sys/compiler_def.h>
#include <ucs/type/status.h>

BEGIN_C_DECLS

typedef union ucs_mpool_elem ucs_mpool_elem_t;
typedef struct ucs_mpool_data ucs_mpool_data_t;
struct ucs_string_buffer;

/** The members are the library's. A pool may not be moved. */
typedef struct ucs_mpool {
    ucs_mpool_elem_t *freelist;
    ucs_mpool_data_t *data;
} ucs_mpool_t;

/** Provides at least @a *size_p bytes, aligned for a pointer, and may say that there are more. */
typedef ucs_status_t (*ucs_mpool_chunk_alloc_func_t)(ucs_mpool_t *mp, size_t *size_p,
                                                     void **chunk_p);
typedef void (*ucs_mpool_chunk_release_func_t)(ucs_mpool_t *mp, void *chunk);
typedef void (*ucs_mpool_obj_init_func_t)(ucs_mpool_t *mp, void *obj, void *chunk);
typedef void (*ucs_mpool_obj_cleanup_func_t)(ucs_mpool_t *mp, void *obj);
typedef void (*ucs_mpool_obj_str_func_t)(ucs_mpool_t *mp, void *obj,
                                         struct ucs_string_buffer *strb);

typedef struct ucs_mpool_ops {
    ucs_mpool_chunk_alloc_func_t chunk_alloc;
    ucs_mpool_chunk_release_func_t chunk_release;
    ucs_mpool_obj_init_func_t obj_init;       /**< Once for each new object; may be NULL. */
    ucs_mpool_obj_cleanup_func_t obj_cleanup; /**< For each free one at the end; may be NULL. */
    ucs_mpool_obj_str_func_t obj_str;         /**< Never called: leaks are only counted. */
} ucs_mpool_ops_t;

typedef struct ucs_mpool_params {
    size_t priv_size;    /**< Of the area that ucs_mpool_priv() returns. */
    size_t elem_size;    /**< Of an object. */
    size_t align_offset; /**< The place in an object that is aligned. */
    size_t alignment;    /**< A power of two. */
    int malloc_safe;     /**< Do not log when a chunk is refused, since logging may allocate. */
    unsigned elems_per_chunk;
    size_t max_chunk_size; /**< In bytes. */
    unsigned max_elems;    /**< UINT_MAX is no limit. */
    double grow_factor;    /**< Each chunk has this many times the objects of the one before. */
    const ucs_mpool_ops_t *ops; /**< Has to outlive the pool. */
    const char *name;
} ucs_mpool_params_t;

/** Sets the defaults, after which @a elem_size and @a ops still need values. */
void ucs_mpool_params_reset(ucs_mpool_params_t *params);

ucs_status_t ucs_mpool_init(const ucs_mpool_params_t *params, ucs_mpool_t *mp);

/** Releases every chunk. With @a leak_check, objects still in use get one warning. */
void ucs_mpool_cleanup(ucs_mpool_t *mp, int leak_check);

const char *ucs_mpool_name(ucs_mpool_t *mp);
void *ucs_mpool_priv(ucs_mpool_t *mp);

/** Whether no object is free, and @a max_elems allows no more. */
int ucs_mpool_is_empty(ucs_mpool_t *mp);

/** Returns an object as it was last left, or NULL if there is none and the pool cannot grow. */
void *ucs_mpool_get(ucs_mpool_t *mp);
void ucs_mpool_put(void *obj);

/** Adds a chunk for about this many objects, within the pool's limits. */
void ucs_mpool_grow(ucs_mpool_t *mp, unsigned num_elems);

/* Ready-made pairs of @a chunk_alloc and @a chunk_release. */
ucs_status_t ucs_mpool_chunk_malloc(ucs_mpool_t *mp, size_t *size_p, void **chunk_p);
void ucs_mpool_chunk_free(ucs_mpool_t *mp, void *chunk);
ucs_status_t ucs_mpool_chunk_mmap(ucs_mpool_t *mp, size_t *size_p, void **chunk_p);
void ucs_mpool_chunk_munmap(ucs_mpool_t *mp, void *chunk);

END_C_DECLS

#endif
