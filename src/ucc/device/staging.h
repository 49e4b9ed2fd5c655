/* SPDX-License-Identifier: BSD-3-Clause */

/* The two ways to stage device memory, and what they share. */
#ifndef UCC_DEVICE_STAGING_H
#define UCC_DEVICE_STAGING_H

#include <ucc/device/device.h>

#include <ucp/api/ucpx.h>

/* ---- mirror.c and chunks.c. Their results are as that of ucc_device_begin(). ---- */

/* The flags say which buffers are on a device. */
ucc_staging_t *ucc_mirror_begin(ucc_task_t *task, ucc_coll_t *coll, bool src_on_device,
                                bool dst_on_device);

/* The bytes of each block in a chunk, or 0 for no chunks. It is alike on all ranks. */
size_t ucc_chunks_choose_piece(const ucc_task_t *task, const ucc_coll_t *coll);

/* `device_buffer` is a buffer on this rank's device, or NULL if it has only host memory. */
ucc_staging_t *ucc_chunks_begin(ucc_task_t *task, const ucc_coll_t *coll, size_t piece,
                                const void *device_buffer);

static inline uintptr_t ucc_buffer_end(const ucc_buffer_t *buffer)
{
    return (uintptr_t)buffer->base + buffer->length;
}

/* It lies in a block, which a byte in the middle need not. */
static inline const void *ucc_buffer_last_byte(const ucc_buffer_t *buffer)
{
    return (const void *)(ucc_buffer_end(buffer) - 1);
}

/* ---- pinned.c ---- */

/* Memory that the task owns, for copies to and from `device`. NULL fails the task. */
char *ucc_pinned_get(ucc_task_t *task, size_t size, const void *device);

/* Keeps the buffers that were used last, as far as they fit in `limit`. */
void ucc_pinned_trim(ucc_context_t *context, size_t limit);

/* ---- copy.c ---- */

typedef struct {
    ucc_step_t super;
    ucc_op_t op;
    size_t count;
    ucpx_copy_t list[];
} ucc_copy_step_t;

static inline ucpx_copy_t ucc_copy_of(void *dest, const void *src, size_t length)
{
    return (ucpx_copy_t){.dest = dest, .src = src, .length = length, .count = 1};
}

/* A step that starts one vector copy, of `count` entries for the caller to fill in. May be NULL. */
ucc_copy_step_t *ucc_plan_device_copy(ucc_task_t *task, size_t count);

/* With NULL, the step waits for nothing. */
ucc_step_t *ucc_plan_await_copy(ucc_task_t *task, const ucc_copy_step_t *copy);

#endif
