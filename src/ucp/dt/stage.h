/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Staged data: what is on a device, or strided, seen as runs of bytes in host memory.
 *
 * A stage moves chunks between the data and a few bounce buffers. One that packs reads ahead: while
 * the lane has one chunk, the next ones are on their way from the device. One that unpacks writes
 * behind: a chunk goes to the device while the next one arrives. Each chunk is one vector copy.
 *
 * After a failure, data->status has it, and the runs are NULL.
 */
#ifndef UCP_DT_STAGE_H
#define UCP_DT_STAGE_H

#include <ucp/dt/data.h>
#include <ucp/dt/layout.h>

/* Makes `data` staged, and returns `count` entries to fill in. NULL if there is no memory. */
ucp_blocks_t *ucp_stage_open(ucp_data_t *data, ucp_stager_t *stager, size_t count, size_t length,
                             ucp_place_t place, ucp_data_direction_t direction);

/* Waits for the copies under way, and starts none. */
void ucp_stage_close(ucp_data_t *data);

/* As ucp_data_next_run(). A run is valid until the next call, and waiting for it blocks. */
size_t ucp_stage_next_run(ucp_data_t *data, size_t limit, char **run_p);

/* Packs into `bytes`, or unpacks from there. */
void ucp_stage_copy(ucp_data_t *data, char *bytes, size_t length);

/* Forgets what is staged, and moves the cursor. Nothing from `end` on will be wanted. */
void ucp_stage_seek(ucp_data_t *data, size_t offset, size_t end);

/* Waits until all that has been unpacked is in its place. Returns data->status. */
ucs_status_t ucp_stage_sync(ucp_data_t *data);

typedef void (*ucp_data_resume_t)(ucp_data_t *data);

/*
 * Whether the next run can be had without blocking, as it always can in host memory. If not,
 * progress calls `resume` when it is worth asking again.
 */
bool ucp_data_await(ucp_data_t *data, ucp_data_resume_t resume);

/* The same for ucp_stage_sync(). */
bool ucp_stage_await_sync(ucp_data_t *data, ucp_data_resume_t resume);

/* Takes such a `resume` back. */
void ucp_data_stop_waiting(ucp_data_t *data);

/* Host memory if the data is not staged. */
ucp_place_t ucp_data_place(const ucp_data_t *data);

static inline bool ucp_data_is_on_device(const ucp_data_t *data)
{
    return ucs_unlikely(data->kind == UCP_DATA_STAGED) && ucp_data_place(data).anchor != NULL;
}

/* Where the data is, if it is one run on a device; or NULL. */
void *ucp_data_device_run(const ucp_data_t *data);

/* The same in memory of any type: what a lane could reach. */
static inline void *ucp_data_run(const ucp_data_t *data)
{
    return ucp_data_is_contig(data) ? data->buffer : ucp_data_device_run(data);
}

/* The layout from the start, of contiguous or staged data; `block` is room for the former's. */
bool ucp_data_layout(const ucp_data_t *data, ucp_blocks_t *block, ucp_layout_t *layout);

#endif
