/* SPDX-License-Identifier: BSD-3-Clause */

/* What copies cost on this kind of processor. Protocol choice starts from these figures. */
#ifndef UCS_SYS_PROFILE_H
#define UCS_SYS_PROFILE_H

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>
#include <stddef.h>

BEGIN_C_DECLS

/* Bandwidths are in bytes a second, for data that fits the cache. */
typedef struct {
    double copy_bandwidth;   /* within a core */
    double ring_bandwidth;   /* through shared memory, with a core at each end */
    double kernel_bandwidth; /* of one core that has the kernel copy from another process */
    double kernel_overhead;  /* seconds for each such call */
    size_t copy_piece;       /* memcpy() is slower for anything longer; 0 if it never is */
    bool copies_by_vectors;  /* they beat the string instructions, which memcpy() uses */
    size_t cache_size;       /* of the last-level cache that this process runs under */
    /* A far core reads this many bytes or more sooner from memory than from this core's cache. */
    size_t stream_from;
    size_t
        reuse_after; /* bytes after which a line that a peer has read is cheaper to write again */
} ucs_profile_t;

/* A table by processor family, so that a job takes the same paths in every run. */
const ucs_profile_t *ucs_profile(void);

END_C_DECLS

#endif
