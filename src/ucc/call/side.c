/* SPDX-License-Identifier: BSD-3-Clause */

/* Counts, displacements and types of memory (side.h). */
#include <ucc/call/side.h>

#include <inttypes.h>
#include <string.h>

enum {
    SIDE_LOWEST_ADDRESS = 4096
};

static uint64_t array_entry(const void *array, bool wide, uint32_t index)
{
    return wide ? ((const uint64_t *)array)[index] : ((const uint32_t *)array)[index];
}

/* Open MPI passes on the application's ints, which may be negative. Others may use all 32 bits. */
int64_t ucc_side_displacement(const ucc_task_t *task, const ucc_coll_buffer_info_v_t *info,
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

/* Of the blocks that are not empty; 0 if all are. */
static int64_t lowest_displacement(const ucc_task_t *task, const ucc_coll_t *coll,
                                   const ucc_coll_buffer_info_v_t *info)
{
    bool wide_counts = task->flags & UCC_COLL_ARGS_FLAG_COUNT_64BIT;
    bool found = false;
    int64_t lowest = 0;

    for (uint32_t rank = 0; rank < coll->group->size; rank++) {
        int64_t start = ucc_side_displacement(task, info, rank);
        if ((!found || start < lowest) && array_entry(info->counts, wide_counts, rank) != 0) {
            lowest = start;
            found = true;
        }
    }
    return lowest;
}

/*
 * Moves the side's address to its lowest block, whose displacement goes to `*first_p`. The caller's
 * base need not be memory: with NULL, displacements of 64 bits are addresses.
 */
static ucc_status_t find_start(const ucc_task_t *task, const ucc_coll_t *coll,
                               const ucc_coll_buffer_info_v_t *info, ucc_side_t *side,
                               int64_t *first_p)
{
    int64_t lowest = lowest_displacement(task, coll, info);
    size_t element = ucc_dt_size(side->datatype);
    int64_t start;

    if (ucs_likely(lowest == 0) || (element == 0 && lowest > 0)) {
        return UCC_OK;
    }
    if (element == 0 || __builtin_mul_overflow(lowest, element, &start) ||
        __builtin_add_overflow(start, (uintptr_t)side->address, &start) || start <= 0) {
        return ucc_coll_refuse(coll, "the displacement %" PRId64 " lies %s", lowest,
                               lowest > 0 ? "beyond all memory"
                                          : "before all memory, or its datatype is not contiguous");
    }

    /* Any other NULL is a mistake, and stays for ucc_side_read() to refuse. */
    if (side->address != NULL ||
        ((task->flags & UCC_COLL_ARGS_FLAG_DISPLACEMENTS_64BIT) && start >= SIDE_LOWEST_ADDRESS)) {
        side->address = (void *)(uintptr_t)start;
        *first_p = lowest;
    }
    return UCC_OK;
}

ucc_status_t ucc_side_read_spans(ucc_task_t *task, const ucc_coll_t *coll,
                                 const ucc_coll_buffer_info_v_t *info, bool displaced,
                                 ucc_span_t **spans_p, ucc_side_t *side)
{
    bool wide_counts = task->flags & UCC_COLL_ARGS_FLAG_COUNT_64BIT;
    int64_t first = 0;

    if (info->counts == NULL || (displaced && info->displacements == NULL)) {
        return ucc_coll_refuse(coll, "the counts or the displacements are NULL");
    }

    ucc_status_t status = displaced ? find_start(task, coll, info, side, &first) : UCC_OK;
    if (status != UCC_OK) {
        return status;
    }

    ucc_span_t *spans = *spans_p = ucc_task_alloc(task, coll->group->size * sizeof(*spans));
    if (spans == NULL) {
        return UCC_ERR_NO_MEMORY;
    }

    for (uint32_t rank = 0; rank < coll->group->size; rank++) {
        size_t count = array_entry(info->counts, wide_counts, rank);
        size_t start = displaced ? (size_t)ucc_side_displacement(task, info, rank) - (size_t)first
                                 : side->count;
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
