/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A team's share of the memory of a node.
 *
 * Each rank has a box, which only it writes: a header for each unit of a ring, and a mark. The ring
 * itself is on loan from the pool (pool.h). All ranks go through the same rounds, and a round has
 * the same position in every box. Positions only grow.
 *
 * A rank that writes in a round fills its slot and then stamps the header with the position. Data
 * that fits goes in the header itself, so that a reader waits for one cache line only. A rank moves
 * its mark past a round once it has read all that it needs of it, and a slot is used again only
 * when all marks are past it. Headers lie outside the ring, so stale data never looks like a stamp.
 */
#ifndef UCC_COLL_SHM_SEGMENT_H
#define UCC_COLL_SHM_SEGMENT_H

#include <ucc/coll/base/coll.h>
#include <ucc/core/module.h>

#include <ucs/sys/distance.h>
#include <ucs/sys/machine.h>

#include <stdatomic.h>

#define UCC_SEGMENT_UNIT   (2 * UCS_KIB) /* the least that a round takes of the ring */
#define UCC_SEGMENT_INLINE (UCS_CACHE_LINE - sizeof(uint64_t))

typedef struct {
    union {
        char data[UCC_SEGMENT_INLINE];
        struct {
            uint64_t signature; /* the writer's task's */
            size_t ring_offset; /* among the writer's rings */
            size_t longest;     /* these two are of an alltoallv's blocks; see vector.c */
            size_t mean;
        };
    };
    _Atomic uint64_t stamp;
} ucc_header_t;

typedef struct {
    _Atomic uint64_t mark;
    _Atomic uint32_t users; /* members that have not left the team; all of them write this */
    ucc_header_t headers[] UCS_V_ALIGNED(2 * UCS_CACHE_LINE);
} ucc_box_t;

/* Where a member's memory is. */
typedef struct {
    ucc_box_t *box;
    char *rings;
    const char *last_ring; /* where this rank has last found its data */
} ucc_segment_part_t;

struct ucc_segment {
    size_t ring_size; /* a power of two */
    size_t usual_slot;
    size_t max_element;        /* that a reduction can have */
    uint64_t position;         /* where the next collective's rounds start */
    uint64_t floor;            /* no rank's mark is below this */
    char *ring;                /* this rank's; NULL while it has none */
    uint64_t ring_end;         /* the position after the last slot that it has filled there */
    bool crowded;              /* as the leader sees it, so that all agree */
    ucs_distance_t distance;   /* of the readers */
    uint32_t gauged_rank;      /* the one that stands for them all */
    uint64_t gauged_mark;      /* its mark, as last read */
    struct ucc_shm_pool *pool; /* NULL until this rank has a box */
    unsigned box;
    uint32_t size;        /* 0 until the members have agreed on the pool */
    const char **sources; /* room for the operands of a reduction */
    ucc_segment_part_t parts[];
};

extern const ucc_module_t ucc_segment_module;

/* Every rank reads what it needs straight from the others' boxes. */
extern const ucc_alg_t ucc_shm;

/* For allreduce and reduce: each rank reduces a slice, and the result is read from them. */
extern const ucc_alg_t ucc_shm_sliced;

/* For alltoallv, gatherv and scatterv: short blocks go through the boxes, and others as messages.
 */
extern const ucc_alg_t ucc_shm_vector;

/*
 * Runs the team's next ordered collective with no task, which takes a third of the time. The team
 * has a segment at which no task has a turn. Other ranks may run the same collective by a plan.
 *
 * UCC_ERR_NOT_SUPPORTED: it is more than one round, and nothing was done.
 * UCC_INPROGRESS: it has to wait. `*task_p` is a task to start for the rest, or NULL with no
 * memory.
 */
ucc_status_t ucc_shm_try(ucc_team_t *team, const ucc_coll_t *coll, ucc_task_t **task_p);

#endif
