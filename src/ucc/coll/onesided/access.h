/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The set-up and completion of a one-sided collective: how members expose their buffers.
 *
 *  1. Each sends every other an announcement: its buffers are ready, their addresses, and the
 *     ids of their regions. Keys are looked up by that id and never by address, so a stale key
 *     is never used.
 *  2. A key that the others have not cached yet follows in a message of its own.
 *  3. Every range is checked against its region. Only then does the algorithm get and put.
 *  4. A barrier ends it. Only now do the keys count as cached everywhere: concurrent collectives
 *     each send them, because the others may process their announcements in any order.
 */
#ifndef UCC_COLL_ONESIDED_ACCESS_H
#define UCC_COLL_ONESIDED_ACCESS_H

#include <ucc/coll/onesided/handles.h>
#include <ucc/mem/keyring.h>

BEGIN_C_DECLS

typedef enum {
    UCC_ACCESS_OWN_BLOCK, /* each member reads its block of every source */
    UCC_ACCESS_WHOLE      /* each reads every source, and writes every destination */
} ucc_access_kind_t;

/* The part of a member's buffer that is exposed to this one. */
typedef struct {
    uint64_t address;
    ucp_rkey_h rkey;
    ucc_region_desc_t *desc; /* while one is being received */
} ucc_remote_t;

typedef struct {
    ucc_buffer_t buffer;
    ucc_mem_map_t extent;
    ucc_handles_t handles;
    ucc_region_t *region;  /* the one in use during a run; NULL if the buffer needs none */
    ucc_key_t *key;        /* its entry, if its key is sent in this run */
    ucc_remote_t *remotes; /* by rank; this member's own only if `attached` */
} ucc_access_side_t;

typedef struct {
    ucc_access_kind_t kind;
    bool attached; /* this is a helper, and reaches its host's buffer only through UCP */
    ucc_access_side_t sides[UCC_ROLES];
    struct ucc_announcement *announcements; /* to each rank, and then from each */
} ucc_access_t;

/* Only the application's own collective, on a whole team, can be one-sided. */
static inline bool ucc_access_is_possible(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return task->args != NULL && task->args->coll_type == UCC_BIT(coll->kind) &&
           coll->group == &task->team->all;
}

/* Plans the announcements. Purely local steps may follow. On NULL the task has failed. */
ucc_access_t *ucc_access_plan_announce(ucc_task_t *task, const ucc_coll_t *coll,
                                       ucc_access_kind_t kind);

/* After these steps, `remotes` are set. */
void ucc_access_plan_open(ucc_task_t *task, ucc_access_t *access);

/* Flushes this member's accesses, and then waits in a barrier for the others'. */
void ucc_access_plan_close(ucc_task_t *task, ucc_access_t *access);

/* Start a transfer at `offset` in the exposed part. `memh`, if not NULL, contains `local`. */
ucc_status_t ucc_access_get(ucc_task_t *task, const ucc_access_t *access, ucc_op_t *op,
                            uint32_t rank, size_t offset, void *local, size_t length,
                            ucp_mem_h memh);
ucc_status_t ucc_access_put(ucc_task_t *task, const ucc_access_t *access, ucc_op_t *op,
                            uint32_t rank, size_t offset, const void *local, size_t length,
                            ucp_mem_h memh);

END_C_DECLS

#endif
