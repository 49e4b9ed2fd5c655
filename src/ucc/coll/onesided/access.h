/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The frame of a one-sided collective: how members open their buffers to each other.
 *
 * 1. Each sends each other a note. It says that the buffers are ready, where they are, and the ids
 *    of their regions. As the owner names the region every time, no key is ever found by address,
 *    and so none can outlive its mapping unnoticed.
 * 2. A key that the others do not hold yet follows in a message of its own.
 * 3. Every range is checked against its region. Only then does the algorithm get and put.
 * 4. A barrier ends it. The keys now count as shared: collectives in flight together each send
 *    them, because the others may take their notes in any order.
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

/* The part of a member's buffer that is open to this one. */
typedef struct {
    uint64_t address;
    ucp_rkey_h rkey;
    ucc_deed_t *deed; /* while one is being received */
} ucc_remote_t;

typedef struct {
    ucc_buffer_t buffer;
    ucc_mem_map_t extent;
    ucc_handles_t handles;
    ucc_region_t *region;  /* the one in use during a run; NULL if the buffer is empty */
    ucc_key_t *key;        /* its entry, if its key is sent in this run */
    ucc_remote_t *remotes; /* by rank; this member's own only if `attached` */
} ucc_access_side_t;

typedef struct {
    ucc_access_kind_t kind;
    bool attached; /* a buffer is a host's, so that loads and stores do not reach it */
    ucc_access_side_t sides[UCC_ROLES];
    struct ucc_note *notes; /* to each rank, and then from each */
} ucc_access_t;

/* Only the application's own collective, on a whole team, can be one-sided. */
static inline bool ucc_access_is_possible(const ucc_task_t *task, const ucc_coll_t *coll)
{
    return task->args != NULL && task->args->coll_type == UCC_BIT(coll->kind) &&
           coll->group == &task->team->all;
}

/* Plans the sending of notes. Steps that need no other member may follow. NULL fails the task. */
ucc_access_t *ucc_access_plan_announce(ucc_task_t *task, const ucc_coll_t *coll,
                                       ucc_access_kind_t kind);

/* After these steps, `remotes` are set. */
void ucc_access_plan_open(ucc_task_t *task, ucc_access_t *access);

/* Waits for this member's accesses to have their effect, and then for everybody else's. */
void ucc_access_plan_close(ucc_task_t *task, ucc_access_t *access);

/* Start a transfer at `offset` in the open part. `memh`, if not NULL, contains `local`. */
ucc_status_t ucc_access_get(ucc_task_t *task, const ucc_access_t *access, ucc_op_t *op,
                            uint32_t rank, size_t offset, void *local, size_t length,
                            ucp_mem_h memh);
ucc_status_t ucc_access_put(ucc_task_t *task, const ucc_access_t *access, ucc_op_t *op,
                            uint32_t rank, size_t offset, const void *local, size_t length,
                            ucp_mem_h memh);

END_C_DECLS

#endif
