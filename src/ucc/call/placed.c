/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The ranks first tell each other where their blocks go and how long they are, and each checks that
 * against its mapped memory. From there on it is an ordinary one-sided alltoallv.
 */
#include <ucc/call/placed.h>

#include <ucc/coll/alltoall/alltoall.h>
#include <ucc/coll/base/tune.h>
#include <ucc/coll/onesided/handles.h>

#include <inttypes.h>

typedef struct {
    ucc_step_t super;
    ucc_buffer_t dst;
    const ucc_region_t *handle; /* NULL without one */
} check_step_t;

/* UCC takes the buffers for mapped if the arguments have no flags at all. */
bool ucc_is_placed(const ucc_task_t *task, const ucc_coll_t *coll)
{
    const ucc_coll_args_t *args = task->args;

    return (args->mask & UCC_COLL_ARGS_FIELD_GLOBAL_WORK_BUFFER) &&
           (!(args->mask & UCC_COLL_ARGS_FIELD_FLAGS) ||
            (task->flags & UCC_COLL_ARGS_FLAG_MEM_MAPPED_BUFFERS)) &&
           (ucc_args_have_handles(args) || ucc_mem_has_segments(task->team)) &&
           ucc_tune_forced(task, coll) == &ucc_alltoall_onesided;
}

static ucc_status_t run_check(ucc_task_t *task, ucc_step_t *super)
{
    const check_step_t *step = ucs_derived_of(super, check_step_t);

    for (uint32_t rank = 0; rank < task->team->all.size; rank++) {
        ucc_mem_map_t block = {ucc_block(&step->dst, rank), ucc_block_length(&step->dst, rank)};
        bool is_mapped =
            step->handle != NULL
                ? ucc_region_desc_covers(step->handle->desc, (uintptr_t)block.address, block.len)
                : block.len == 0 || ucc_region_is_mapped(task->context, &block);
        if (!is_mapped) {
            return ucc_invalid("alltoallv: rank %u places %zu bytes at offset %zu of the dst of "
                               "rank %u, which is outside that rank's mapped memory",
                               rank, block.len, ucc_block_offset(&step->dst, rank),
                               task->team->all.rank);
        }
    }
    return UCC_OK;
}

/* By receiver, in bytes. */
static ucc_status_t read_places(const ucc_task_t *task, const ucc_coll_t *coll, ucc_span_t *places)
{
    const ucc_coll_buffer_info_v_t *info = &task->args->dst.info_v;
    size_t element = ucc_dt_size(info->datatype);

    if (info->displacements == NULL) {
        return ucc_coll_refuse(coll, "the displacements of dst are NULL");
    }
    if (element == 0 ||
        (info->mem_type != UCC_MEMORY_TYPE_HOST && info->mem_type != UCC_MEMORY_TYPE_UNKNOWN)) {
        ucs_error("alltoallv: senders can place blocks only in host memory, with a contiguous "
                  "datatype");
        return UCC_ERR_NOT_SUPPORTED;
    }
    for (uint32_t rank = 0; rank < coll->group->size; rank++) {
        size_t length = ucc_block_length(&coll->src, rank);
        int64_t place = length != 0 ? ucc_side_displacement(task, info, rank) : 0;
        if ((uint64_t)place > PTRDIFF_MAX / element) {
            return ucc_coll_refuse(coll, "%" PRId64 " is no place in the dst of rank %u", place,
                                   rank);
        }
        places[rank] = (ucc_span_t){(size_t)place * element, length};
    }
    return UCC_OK;
}

ucc_status_t ucc_placed_read_dst(ucc_task_t *task, ucc_coll_t *coll)
{
    const ucc_group_t *group = coll->group;
    size_t size = group->size * sizeof(ucc_span_t);
    ucc_span_t *places = ucc_task_alloc(task, 2 * size);
    ucc_status_t status = places != NULL ? read_places(task, coll, places) : UCC_ERR_NO_MEMORY;
    if (status != UCC_OK) {
        return status;
    }

    ucc_span_t own = places[group->rank];
    ucc_span_t *spans = places + group->size;
    for (uint32_t rank = 0; rank < group->size; rank++) {
        spans[rank] = rank == group->rank ? own : (ucc_span_t){0, 0};
    }
    coll->dst =
        (ucc_buffer_t){task->args->dst.info_v.buffer, own.offset + own.length, own.length, spans};
    ucc_plan_coll(task, &(ucc_coll_t){.kind = UCC_COLL_ALLTOALL,
                                      .group = group,
                                      .size = size,
                                      .src = ucc_buffer_split(places, size, 1, group->size),
                                      .dst = ucc_buffer_split(spans, size, 1, group->size)});

    check_step_t *step = ucc_plan_step(task, sizeof(*step), run_check);
    if (step != NULL) {
        step->dst = coll->dst;
        step->handle = ucc_args_hold_handles(task, UCC_ROLE_DST).own;
    }
    return task->error;
}
