/* SPDX-License-Identifier: BSD-3-Clause */

/* Checking the handles in a collective's arguments. */
#include <ucc/coll/onesided/handles.h>

#include <ucc/mem/handle.h>

#include <inttypes.h>

typedef struct {
    const char *name;
    bool given;
    bool global;
    ucc_mem_map_mem_h memh;
} args_side_t;

/* Where one rank gathers, reduces or scatters, the flag means nothing on the others. */
static bool args_are_in_place(const ucc_task_t *task)
{
    const unsigned at_root = UCC_COLL_TYPE_GATHER | UCC_COLL_TYPE_GATHERV | UCC_COLL_TYPE_REDUCE |
                             UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV;

    return (task->flags & UCC_COLL_ARGS_FLAG_IN_PLACE) &&
           (!(task->args->coll_type & at_root) || task->args->root == task->team->all.rank);
}

/* In place there is one buffer, and only its handle counts. */
static args_side_t args_side(const ucc_task_t *task, ucc_role_t role)
{
    const ucc_coll_args_t *args = task->args;

    if (args_are_in_place(task)) {
        role =
            args->coll_type & (UCC_COLL_TYPE_SCATTER | UCC_COLL_TYPE_SCATTERV | UCC_COLL_TYPE_BCAST)
                ? UCC_ROLE_SRC
                : UCC_ROLE_DST;
    }
    if (role == UCC_ROLE_SRC) {
        return (args_side_t){"src_memh", args->mask & UCC_COLL_ARGS_FIELD_MEM_MAP_SRC_MEMH,
                             task->flags & UCC_COLL_ARGS_FLAG_SRC_MEMH_GLOBAL,
                             args->src_memh.local_memh};
    }
    return (args_side_t){"dst_memh", args->mask & UCC_COLL_ARGS_FIELD_MEM_MAP_DST_MEMH,
                         task->flags & UCC_COLL_ARGS_FLAG_DST_MEMH_GLOBAL,
                         args->dst_memh.local_memh};
}

/* The region of the handle for `rank`. NULL, with a message, unless that rank has made it. */
static ucc_region_t *args_region(const ucc_team_t *team, const args_side_t *side, uint32_t rank)
{
    ucc_mem_map_mem_h memh = side->global && side->memh != NULL
                                 ? ((const ucc_mem_map_mem_h *)side->memh)[rank]
                                 : side->memh;
    ucc_region_t *region = ucc_handle_region(team->context, memh);
    const char *fault = NULL;

    if (region == NULL) {
        fault = "was not exported or imported with the team's context";
    } else if (region->desc->owner != team->members[rank].peer->info.id) {
        fault = "was exported by another context than that rank's";
    } else if (rank == team->all.rank &&
               (region = ucc_region_find(team->context, region->desc->id)) == NULL) {
        fault = "is a copy of one that has been unmapped";
    }

    if (fault != NULL) {
        ucs_error("%s: the handle for rank %u %s", side->name, rank, fault);
        return NULL;
    }
    return region;
}

ucc_mem_map_t ucc_buffer_extent(const ucc_buffer_t *buffer, uint32_t blocks)
{
    if (buffer->spans == NULL) {
        return (ucc_mem_map_t){buffer->base, buffer->length};
    }

    uintptr_t start = UINTPTR_MAX;
    uintptr_t end = 0;
    for (uint32_t rank = 0; rank < blocks; rank++) {
        if (ucc_block_length(buffer, rank) != 0) {
            uintptr_t block = (uintptr_t)ucc_block(buffer, rank);
            start = ucs_min(start, block);
            end = ucs_max(end, block + ucc_block_length(buffer, rank));
        }
    }
    return (ucc_mem_map_t){(void *)start, end > start ? end - start : 0};
}

ucc_status_t ucc_args_refuse_attached(const ucc_task_t *task, const ucc_coll_t *coll)
{
    ucs_error(
        "%s: a host's memory is reached only by sliding_window and, out of place, by onesided, "
        "with a contiguous datatype",
        ucc_kind_info(task, coll)->name);
    return UCC_ERR_NOT_SUPPORTED;
}

ucc_status_t ucc_args_check_handles(const ucc_task_t *task, const ucc_coll_t *coll, bool *attached)
{
    const ucc_buffer_t *buffers[UCC_ROLES] = {&coll->src, &coll->dst};
    bool copied = false; /* the task's own memory has taken the place of a buffer */

    *attached = false;
    for (ucc_role_t role = 0; role < UCC_ROLES; role++) {
        ucc_mem_map_t extent = ucc_buffer_extent(buffers[role], coll->group->size);
        args_side_t side = args_side(task, role);
        if (!side.given || extent.len == 0) {
            continue;
        }

        const ucc_region_t *region = args_region(task->team, &side, task->team->all.rank);
        if (region == NULL) {
            return UCC_ERR_INVALID_PARAM;
        }
        *attached |= region->kind == UCC_REGION_ATTACHED;
        if (ucc_task_owns(task, extent.address)) {
            copied = true;
        } else if (!ucc_region_desc_covers(region->desc, (uintptr_t)extent.address, extent.len)) {
            return ucc_invalid("the buffer of %zu bytes at %p lies outside %s, which maps %" PRIu64
                               " bytes at %#" PRIx64,
                               extent.len, extent.address, side.name, region->desc->length,
                               region->desc->address);
        }
    }
    return *attached && copied ? ucc_args_refuse_attached(task, coll) : UCC_OK;
}

static void args_release_one(ucc_task_t *task, void *region)
{
    ucc_region_release(region);
}

static void args_release_all(ucc_task_t *task, void *regions)
{
    for (uint32_t rank = 0; rank < task->team->all.size; rank++) {
        ucc_region_release(((ucc_region_t **)regions)[rank]);
    }
}

static ucc_region_t *args_hold(ucc_task_t *task, const args_side_t *side, uint32_t rank)
{
    ucc_region_t *region = task->error == UCC_OK ? args_region(task->team, side, rank) : NULL;

    if (region == NULL) {
        ucc_task_fail(task, UCC_ERR_INVALID_PARAM);
        return NULL;
    }
    return ucc_region_hold(region);
}

ucc_handles_t ucc_args_hold_handles(ucc_task_t *task, ucc_role_t role)
{
    const ucc_group_t *group = &task->team->all;
    args_side_t side = args_side(task, role);
    ucc_handles_t handles = {NULL};

    if (side.given && !side.global) {
        handles.own = args_hold(task, &side, group->rank);
        ucc_task_on_free(task, args_release_one, handles.own);
    } else if (side.given && (handles.global = ucc_task_alloc(
                                  task, group->size * sizeof(ucc_region_t *))) != NULL) {
        for (uint32_t rank = 0; rank < group->size; rank++) {
            handles.global[rank] = args_hold(task, &side, rank);
        }
        handles.own = handles.global[group->rank];
        ucc_task_on_free(task, args_release_all, handles.global);
    }
    return task->error == UCC_OK ? handles : (ucc_handles_t){NULL};
}
