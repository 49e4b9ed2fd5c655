/* SPDX-License-Identifier: BSD-3-Clause */

/* Comparing and packing the blocks of buffers (blocks.h). */
#include <ucc/coll/base/blocks.h>

#include <ucs/sys/machine.h>

#include <stdlib.h>

typedef struct {
    uintptr_t start;
    uintptr_t end;
    unsigned buffer;
} range_t;

static int range_order(const void *first, const void *second)
{
    const range_t *a = first;
    const range_t *b = second;

    return (a->start > b->start) - (a->start < b->start);
}

/* Lists by address the blocks that are not empty, and returns their number. */
static size_t sort_blocks(ucc_task_t *task, const ucc_buffer_t *const *buffers, unsigned count,
                          uint32_t ranks, const range_t **ranges_p)
{
    range_t *ranges = ucc_task_alloc(task, sizeof(*ranges) * count * ranks);
    size_t listed = 0;

    *ranges_p = ranges;
    if (ranges == NULL) {
        return 0;
    }
    for (unsigned i = 0; i < count; i++) {
        for (uint32_t rank = 0; rank < ranks; rank++) {
            ucc_buffer_t block = ucc_block_whole(buffers[i], rank);
            ranges[listed] =
                (range_t){(uintptr_t)block.base, (uintptr_t)block.base + block.length, i};
            listed += block.length != 0;
        }
    }
    qsort(ranges, listed, sizeof(*ranges), range_order);
    return listed;
}

bool ucc_blocks_overlap(ucc_task_t *task, const ucc_buffer_t *a, const ucc_buffer_t *b,
                        uint32_t ranks)
{
    if (ucs_likely((uintptr_t)a->base >= (uintptr_t)b->base + b->length ||
                   (uintptr_t)b->base >= (uintptr_t)a->base + a->length)) {
        return false;
    }
    if (a->spans == b->spans && a->base == b->base) {
        return true;
    }

    const range_t *ranges;
    size_t count = sort_blocks(task, (const ucc_buffer_t *[]){a, b}, 2, ranks, &ranges);
    uintptr_t ends[2] = {0, 0};
    for (size_t i = 0; i < count; i++) {
        if (ranges[i].start < ends[1 - ranges[i].buffer]) {
            return true;
        }
        ends[ranges[i].buffer] = ucs_max(ends[ranges[i].buffer], ranges[i].end);
    }
    return false;
}

bool ucc_blocks_have_holes(ucc_task_t *task, const ucc_buffer_t *buffer, uint32_t ranks)
{
    const range_t *ranges = NULL;
    size_t count = buffer->spans != NULL ? sort_blocks(task, &buffer, 1, ranks, &ranges) : 0;
    uintptr_t end = 0;

    for (size_t i = 0; i < count; i++) {
        if (i > 0 && ranges[i].start >= end + ucs_machine_page_size()) {
            return true;
        }
        end = ucs_max(end, ranges[i].end);
    }
    return false;
}

ucc_buffer_t ucc_blocks_packed(ucc_task_t *task, const ucc_buffer_t *buffer, uint32_t ranks)
{
    ucc_span_t *spans = buffer->spans != NULL ? ucc_task_alloc(task, ranks * sizeof(*spans)) : NULL;
    if (spans == NULL) {
        return *buffer;
    }

    ucc_buffer_t packed = {.block = buffer->block, .spans = spans};
    for (uint32_t rank = 0; rank < ranks; rank++) {
        spans[rank] = (ucc_span_t){packed.length, buffer->spans[rank].length};
        /* A sum that overflows stays too large to allocate. */
        packed.length = ucs_min(packed.length + spans[rank].length, PTRDIFF_MAX);
    }
    return packed;
}

ucc_buffer_t ucc_plan_copy_blocks(ucc_task_t *task, const ucc_buffer_t *buffer, uint32_t ranks)
{
    ucc_buffer_t copy = ucc_blocks_packed(task, buffer, ranks);

    copy.base = task->error == UCC_OK ? ucc_task_alloc(task, copy.length) : NULL;
    for (uint32_t rank = 0; rank < ranks; rank++) {
        ucc_plan_copy(task, ucc_block(&copy, rank), ucc_block(buffer, rank),
                      ucc_block_length(buffer, rank));
    }
    return copy;
}
