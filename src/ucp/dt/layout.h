/* SPDX-License-Identifier: BSD-3-Clause */

/* A layout: a cursor over lists of strided blocks, in memory of any type. */
#ifndef UCP_DT_LAYOUT_H
#define UCP_DT_LAYOUT_H

#include <ucp/dt/memtype.h>

/* `count` blocks of `length` bytes, `stride` apart. It may be empty. */
typedef struct {
    char *address;
    size_t length;
    size_t count;
    size_t stride;
} ucp_blocks_t;

typedef struct {
    const ucp_blocks_t *entry; /* the current one; the caller knows where the list ends */
    size_t offset;             /* in its packed bytes */
    ucp_place_t place;
} ucp_layout_t;

/* Shortens the next `length` bytes to end with a block, if that saves copying a part of one. */
size_t ucp_layout_trim(const ucp_layout_t *layout, size_t length);

/* Copies with one vector copy, and advances both. Answers as ucp_memtype_copy() does. */
ucs_status_t ucp_layout_copy(ucp_stager_t *stager, ucp_layout_t *dest, ucp_layout_t *src,
                             size_t length, uct_copy_job_t *job);

/* The same, to or from an unbroken run. */
ucs_status_t ucp_layout_copy_run(ucp_stager_t *stager, ucp_layout_t *layout, bool to_run, void *run,
                                 ucp_place_t place, size_t length, uct_copy_job_t *job);

#endif
