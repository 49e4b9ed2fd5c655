/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One-sided alltoall and alltoallv: each rank gets its blocks straight from the others' sources
 * into its destination. The owners say where the blocks are, so layouts need not be alike. Each
 * rank begins with its successor, which spreads the load.
 */
#include <ucc/coll/alltoall/alltoall.h>
#include <ucc/coll/onesided/access.h>

enum {
    PIECE = UCS_MIB, /* within a node, a get is a synchronous copy that delays progress */
    DEPTH = 8,
    /*
     * Below this size, the announcements and the barrier make it slower than messages. A shared
     * segment is faster than both.
     */
    LEAST_BLOCK = UCS_MIB
};

typedef struct {
    ucc_step_t super;
    const ucc_access_t *access;
    uint32_t distance; /* to the rank that is being read */
    size_t offset;
    size_t issued;
    ucc_op_t ops[DEPTH];
} fetch_t;

/* A block outside the destination's region is registered by UCP, where a network needs that. */
static ucp_mem_h memh_of(const ucc_region_t *region, const char *start, size_t length)
{
    return region != NULL && ucc_region_desc_covers(region->desc, (uintptr_t)start, length)
               ? region->memh
               : NULL;
}

static ucc_status_t onesided_fetch(ucc_task_t *task, ucc_step_t *step)
{
    fetch_t *fetch = ucs_derived_of(step, fetch_t);
    const ucc_access_side_t *dst = &fetch->access->sides[UCC_ROLE_DST];
    const ucc_group_t *group = &task->team->all;

    if (!task->resumed) {
        fetch->distance = fetch->access->attached ? 0 : 1;
        fetch->offset = fetch->issued = 0;
    }

    for (size_t limit = fetch->issued + DEPTH; fetch->distance < group->size;) {
        uint32_t rank = ucc_group_after(group, group->rank, fetch->distance);
        size_t length = ucs_min(ucc_block_length(&dst->buffer, rank) - fetch->offset, PIECE);
        ucc_op_t *op = &fetch->ops[fetch->issued % DEPTH];
        if (length == 0) {
            fetch->distance++;
            fetch->offset = 0;
            continue;
        }
        if (fetch->issued == limit || (fetch->issued >= DEPTH && !ucc_op_is_complete(op))) {
            return UCC_INPROGRESS;
        }

        char *start = ucc_block(&dst->buffer, rank) + fetch->offset;
        ucc_status_t status = ucc_access_get(task, fetch->access, op, rank, fetch->offset, start,
                                             length, memh_of(dst->region, start, length));
        if (status != UCC_OK) {
            return status;
        }
        fetch->offset += length;
        fetch->issued++;
    }
    return UCC_OK;
}

static void onesided_plan(ucc_task_t *task, const ucc_coll_t *coll)
{
    uint32_t self = coll->group->rank;
    ucc_access_t *access = ucc_access_plan_announce(task, coll, UCC_ACCESS_OWN_BLOCK);
    if (access == NULL) {
        return;
    }

    if (!access->attached) {
        ucc_plan_copy(task, ucc_block(&coll->dst, self), ucc_block(&coll->src, self),
                      ucc_block_length(&coll->dst, self));
    }
    ucc_access_plan_open(task, access);
    fetch_t *fetch = ucc_plan_step(task, sizeof(*fetch), onesided_fetch);
    if (fetch != NULL) {
        fetch->access = access;
    }
    ucc_access_plan_close(task, access);
}

static ucc_fit_t onesided_fit(const ucc_task_t *task, const ucc_coll_t *coll)
{
    if (!ucc_access_is_possible(task, coll)) {
        return UCC_FIT_NONE;
    }

    bool is_faster =
        coll->kind == UCC_COLL_ALLTOALLV ||
        (coll->group->segment == NULL && coll->size / coll->group->size >= LEAST_BLOCK);
    return ucc_fit_best_if(ucc_args_have_handles(task->args) ||
                           (is_faster && (task->flags & UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS)));
}

const ucc_alg_t ucc_alltoall_onesided = {"onesided", onesided_fit, onesided_plan};
