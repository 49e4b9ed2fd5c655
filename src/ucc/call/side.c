/* SPDX-License-Identifier: BSD-3-Clause */

/* Counts, displacements and types of memory (side.h). */
#include <ucc/call/side.h>

#include <inttypes.h>
#include <string.h>

static uint64_t array_entry(const void *array, bool wide, uint32_t index)
{
    return wide ? ((const uint64_t *)array)[index] : ((const uint32_t *)array)[index];
}

/* Open MPI passes on the application's ints, which may be negative. Others may use all 32 bits. */
static int64_t displacement_of(const ucc_task_t *task, const ucc_coll_buffer_info_v_t *info,
                               uint32_t rank)
{
    bool wide = task->flags & UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT;
    int64_t entry = (int64_t)array_entry(info->displacements, wide, rank);

    if (ucs_unlikely(entry > INT32_MAX) && !wide) {
        const char *caller = task->context->lib->config->env_prefix;
        return caller != NULL && strcmp(caller, "OMPI") == 0 ? (int32_t)entry : entry;
    }
    return entry;
}

/* Moves the side's address back to a block that lies before it, by `*shift_p` elements. */
static ucc_status_t find_start(const ucc_task_t *task, const ucc_coll_t *coll,
                               const ucc_coll_buffer_info_v_t *info, ucc_side_t *side,
                               size_t *shift_p)
{
    bool wide_counts = task->flags & UCC_COLL_ARGS_FLAG_COUNT_64BIT;
    int64_t lowest = 0;

    for (uint32_t rank = 0; rank < coll->group->size; rank++) {
        int64_t start = displacement_of(task, info, rank);
        if (start < lowest && array_entry(info->counts, wide_counts, rank) != 0) {
            lowest = start;
        }
    }
    *shift_p = -(size_t)lowest;
    if (ucs_likely(lowest == 0)) {
        return UCC_OK;
    }

    size_t element = ucc_dt_size(side->datatype);
    if (element == 0 || *shift_p >= (uintptr_t)side->address / element) {
        return ucc_coll_refuse(coll,
                               "the displacement %" PRId64
                               " lies before all memory, or its datatype "
                               "is not contiguous",
                               lowest);
    }
    side->address = (char *)side->address - *shift_p * element;
    return UCC_OK;
}

ucc_status_t ucc_side_read_spans(ucc_task_t *task, const ucc_coll_t *coll,
                                 const ucc_coll_buffer_info_v_t *info, bool displaced,
                                 ucc_span_t **spans_p, ucc_side_t *side)
{
    bool wide_counts = task->flags & UCC_COLL_ARGS_FLAG_COUNT_64BIT;
    size_t shift = 0;

    if (info->counts == NULL || (displaced && info->displacements == NULL)) {
        return ucc_coll_refuse(coll, "the counts or the displacements are NULL");
    }

    ucc_status_t status = displaced ? find_start(task, coll, info, side, &shift) : UCC_OK;
    if (status != UCC_OK) {
        return status;
    }

    ucc_span_t *spans = *spans_p = ucc_task_alloc(task, coll->group->size * sizeof(*spans));
    if (spans == NULL) {
        return UCC_ERR_NO_MEMORY;
    }

    for (uint32_t rank = 0; rank < coll->group->size; rank++) {
        size_t count = array_entry(info->counts, wide_counts, rank);
        size_t start = displaced ? (size_t)displacement_of(task, info, rank) + shift : side->count;
        if (count != 0 && !ucs_range_fits(start, count, PTRDIFF_MAX)) {
            return ucc_coll_refuse(coll, "the block of rank %u lies beyond all memory", rank);
        }
        spans[rank] = (ucc_span_t){count != 0 ? start : 0, count};
        side->count = ucs_max(side->count, spans[rank].offset + count);
    }
    return UCC_OK;
}

void ucc_side_scale_spans(ucc_buffer_t *buffer, ucc_span_t *spans, uint32_t count, size_t element)
{
    buffer->spans = spans;
    buffer->block = 0;
    for (uint32_t rank = 0; rank < count; rank++) {
        spans[rank].offset *= element;
        spans[rank].length *= element;
        buffer->block = ucs_max(buffer->block, spans[rank].length);
    }
}

ucc_status_t ucc_side_check_memory(const ucc_task_t *task, const ucc_coll_t *coll, const char *name,
                                   ucc_memory_type_t type)
{
    if ((unsigned)type > UCC_MEMORY_TYPE_UNKNOWN) {
        return ucc_coll_refuse(coll, "%s has %d as its type of memory, which is none", name,
                               (int)type);
    }
    if (type == UCC_MEMORY_TYPE_CUDA || type == UCC_MEMORY_TYPE_CUDA_MANAGED) {
        if (task->context->self->info.has_devices) {
            return UCC_OK;
        }
        ucs_error("%s: %s is in CUDA memory, but the cuda_copy transport is absent, or UCX_TLS "
                  "excludes it",
                  ucc_registry[coll->kind].name, name);
        return UCC_ERR_NOT_SUPPORTED;
    }
    ucs_diag("%s: %s is in a type of memory that is not supported", ucc_registry[coll->kind].name,
             name);
    return UCC_ERR_NOT_SUPPORTED;
}
