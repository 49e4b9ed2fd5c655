/* SPDX-License-Identifier: BSD-3-Clause */

/* Pairing two layouts into a list of copies, which keeps every stride that it can. */
#include <ucp/dt/layout.h>

#include <ucs/sys/math.h>

#include <stdlib.h>

enum {
    LAYOUT_FIRST_LIST = 16,
    LAYOUT_MAX_LIST = 65536
};

/* Some bytes must be left. */
static const ucp_blocks_t *layout_entry(ucp_layout_t *layout)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): it cannot know that */
    while (layout->offset >= layout->entry->length * layout->entry->count) {
        layout->offset -= layout->entry->length * layout->entry->count;
        layout->entry++;
    }
    return layout->entry;
}

/* The whole blocks that are left of the entry, or else the rest of the current block. */
static ucp_blocks_t layout_peek(ucp_layout_t *layout)
{
    const ucp_blocks_t *entry = layout_entry(layout);
    size_t index = layout->offset / entry->length;
    size_t inside = layout->offset % entry->length;

    return (ucp_blocks_t){entry->address + index * entry->stride + inside, entry->length - inside,
                          inside == 0 ? entry->count - index : 1, entry->stride};
}

size_t ucp_layout_trim(const ucp_layout_t *layout, size_t length)
{
    ucp_layout_t last = *layout;

    last.offset += length - 1;
    const ucp_blocks_t *entry = layout_entry(&last);
    size_t excess = (last.offset + 1) % entry->length;
    return entry->length <= length && excess <= length / 2 ? length - excess : length;
}

/* Sees the blocks as rows of `length` bytes: their own, or pieces of the first. */
static ucp_blocks_t layout_as_rows(ucp_blocks_t blocks, size_t length)
{
    return blocks.length == length
               ? blocks
               : (ucp_blocks_t){blocks.address, length, blocks.length / length, length};
}

static uct_copy_t layout_pair(ucp_layout_t *dest, ucp_layout_t *src, size_t limit)
{
    ucp_blocks_t to = layout_peek(dest);
    ucp_blocks_t from = layout_peek(src);
    size_t length = ucs_min(ucs_min(to.length, from.length), limit);

    to = layout_as_rows(to, length);
    from = layout_as_rows(from, length);
    size_t count = ucs_min(ucs_min(to.count, from.count), limit / length);
    dest->offset += length * count;
    src->offset += length * count;
    return (uct_copy_t){to.address, from.address, length, count, to.stride, from.stride};
}

/* With no memory, the list stays as it is, and more copies do the work. */
static bool layout_grow_list(ucp_stager_t *stager)
{
    size_t capacity = ucs_max(2 * stager->list_capacity, LAYOUT_FIRST_LIST);
    uct_copy_t *list =
        capacity <= LAYOUT_MAX_LIST ? realloc(stager->list, capacity * sizeof(*list)) : NULL;

    if (list != NULL) {
        stager->list = list;
        stager->list_capacity = capacity;
    }
    return list != NULL;
}

ucs_status_t ucp_layout_copy(ucp_stager_t *stager, ucp_layout_t *dest, ucp_layout_t *src,
                             size_t length, uct_copy_job_t *job)
{
    ucs_status_t status = UCS_OK;

    while (length > 0 && status == UCS_OK) {
        size_t count = 0;
        for (; length > 0 && (count < stager->list_capacity || layout_grow_list(stager)); count++) {
            stager->list[count] = layout_pair(dest, src, length);
            length -= stager->list[count].length * stager->list[count].count;
        }
        status = count == 0 ? UCS_ERR_NO_MEMORY
                            : ucp_memtype_copy(stager, stager->list, count, dest->place, src->place,
                                               length == 0 ? job : NULL);
    }
    return status;
}

ucs_status_t ucp_layout_copy_run(ucp_stager_t *stager, ucp_layout_t *layout, bool to_run, void *run,
                                 ucp_place_t place, size_t length, uct_copy_job_t *job)
{
    ucp_blocks_t block = {run, length, 1, length};
    ucp_layout_t other = {.entry = &block, .place = place};

    return to_run ? ucp_layout_copy(stager, &other, layout, length, job)
                  : ucp_layout_copy(stager, layout, &other, length, job);
}
