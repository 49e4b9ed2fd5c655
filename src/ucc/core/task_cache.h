/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Reusing plans. A solver repeats a few small collectives on the same buffers, and planning one
 * takes as long as running it. So a team keeps its last tasks that were a single step in the
 * segment, and hands one out again for the same arguments.
 */
#ifndef UCC_CORE_TASK_CACHE_H
#define UCC_CORE_TASK_CACHE_H

#include <ucc/core/types.h>

BEGIN_C_DECLS

enum {
    UCC_TASK_CACHE_SIZE = 4
};

/* All that such a plan depends on. What the collective does not read is zero. */
typedef struct {
    ucc_coll_buffer_info_t src;
    ucc_coll_buffer_info_t dst;
    uint64_t flags;
    uint64_t root_or_op;
    ucc_coll_type_t type; /* 0 if such a collective is not cached */
} ucc_task_cache_key_t;

typedef struct {
    ucc_task_cache_key_t key;
    ucc_task_t *task; /* or NULL */
    bool idle;        /* the application has finalized it */
} ucc_task_cache_entry_t;

/* It starts as zero. */
typedef struct {
    ucc_task_cache_entry_t entries[UCC_TASK_CACHE_SIZE];
    unsigned oldest;
} ucc_task_cache_t;

/* A task that is as if just planned for these arguments, or NULL. Fills in the key either way. */
ucc_task_t *ucc_task_cache_find(ucc_team_t *team, const ucc_coll_args_t *args,
                                ucc_task_cache_key_t *key);

/* Adds a task that has just been planned, if it can be reused. */
void ucc_task_cache_add(ucc_task_t *task, const ucc_task_cache_key_t *key);

/* Keeps a finalized task for reuse if it is in the cache, and otherwise frees it. */
void ucc_task_cache_release(ucc_task_t *task);

void ucc_task_cache_cleanup(ucc_team_t *team);

END_C_DECLS

#endif
