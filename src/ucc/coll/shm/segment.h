/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The memory that a team's members on one node share.
 *
 * Each rank has a box, which only it writes: a ring of data, a header for each unit of the ring,
 * and a mark. All ranks go through the same rounds, and a round has the same position in every box.
 * Positions only grow.
 *
 * A rank that writes in a round fills its slot and then stamps the header with the position. Data
 * that fits goes in the header itself, so that a reader waits for one cache line only. A rank moves
 * its mark past a round once it has read all that it needs of it, and a slot is used again only
 * when all marks are past it. Headers lie outside the ring, so stale data never looks like a stamp.
 */
#ifndef UCC_COLL_SHM_SEGMENT_H
#define UCC_COLL_SHM_SEGMENT_H

#include <ucc/coll/coll.h>
#include <ucc/core/module.h>

#include <ucs/sys/distance.h>
#include <ucs/sys/machine.h>

#include <stdatomic.h>

#define UCC_SEGMENT_UNIT   (2 * UCS_KIB) /* the least that a round takes of the ring */
#define UCC_SEGMENT_INLINE (UCS_CACHE_LINE - sizeof(uint64_t))

typedef struct {
    char data[UCC_SEGMENT_INLINE];
    _Atomic uint64_t stamp;
} ucc_header_t;

typedef struct {
    _Atomic uint64_t mark;
    ucc_header_t headers[] UCS_V_ALIGNED(2 * UCS_CACHE_LINE);
} ucc_box_t;

struct ucc_segment {
    char *base;
    size_t box_size;
    size_t ring_offset; /* in a box */
    size_t ring_size;   /* a power of two */
    size_t usual_slot;
    size_t max_element;      /* that a reduction can have */
    uint64_t position;       /* where the next collective's rounds start */
    uint64_t floor;          /* no rank's mark is below this */
    bool crowded;            /* as the leader sees it, so that all agree */
    ucs_distance_t distance; /* of the readers */
    uint32_t gauged_rank;    /* the one that stands for them all */
    uint64_t gauged_mark;    /* its mark, as last read */
    ucp_mem_h memh;          /* the leader's */
    ucp_rkey_h rkey;         /* the others' */
    const char *sources[];   /* room for the operands of a reduction */
};

extern const ucc_module_t ucc_segment_module;

/* Every rank reads what it needs straight from the others' boxes. */
extern const ucc_alg_t ucc_shm;

/* For allreduce and reduce: each rank reduces a slice, and the result is read from them. */
extern const ucc_alg_t ucc_shm_sliced;

#endif
