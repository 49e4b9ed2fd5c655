/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A team's share of the memory of a node.
 *
 * Each rank has a control block, which holds a header for each unit of a ring, and the position up
 * to which the rank has consumed the others' data. The ring itself is borrowed from the pool
 * (pool.h). Only its owner writes either. All ranks go through the same rounds, and a round has the
 * same position on every rank. Positions only grow.
 *
 * A rank that writes in a round fills its slot, and then stores a stamp, which holds the position,
 * in the header. Short data goes inline in the header, so that a reader waits for one cache line
 * only. A rank advances `consumed` past a round once it has read all that it needs of it, and a
 * slot is reused only when all ranks have done so. Headers lie outside the ring, so stale data
 * never looks like a stamp.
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
            uint64_t signature; /* of the writer's collective */
            size_t ring_offset; /* among the writer's rings */
            size_t longest;     /* these two are of an alltoallv's blocks; see vector.c */
            size_t mean;
            uint64_t length; /* of the block, in a vector collective's slot of one cell */
        };
    };
    _Atomic uint64_t stamp;
} ucc_header_t;

typedef struct {
    _Atomic uint64_t consumed;
    _Atomic uint32_t users; /* members that have not left the team; all of them write this */
    ucc_header_t headers[] UCS_V_ALIGNED(2 * UCS_CACHE_LINE);
} ucc_ctrl_t;

/* Where a member's memory is. */
typedef struct {
    ucc_ctrl_t *ctrl;
    char *rings;
    const char *last_ring; /* where this rank has last found its data */
} ucc_segment_part_t;

struct ucc_segment {
    size_t ring_size; /* a power of two */
    size_t usual_slot;
    size_t max_element;        /* that a reduction can have */
    uint64_t position;         /* where the next collective's rounds start */
    uint64_t min_consumed;     /* a lower bound on every rank's `consumed` */
    char *ring;                /* this rank's; NULL while it has none */
    uint64_t ring_end;         /* the position after the last slot that it has filled there */
    size_t cache_size;         /* the leader's, since it decides algorithms and ranks' may differ */
    size_t alltoall_limit;     /* blocks this long go faster as messages; the leader's too */
    bool oversubscribed;       /* as the leader sees it, so that all agree */
    ucs_distance_t distance;   /* of the readers */
    uint32_t probed_rank;      /* the reader whose distance is measured */
    uint64_t probed_consumed;  /* its `consumed`, as last read */
    struct ucc_shm_pool *pool; /* NULL until this rank has a control block */
    unsigned ctrl;
    uint32_t size;        /* 0 until the members have agreed on the pool */
    const char **sources; /* room for the operands of a reduction */
    ucc_segment_part_t parts[];
};

extern const ucc_module_t ucc_segment_module;

/* Every rank reads what it needs straight from the others' rings. */
extern const ucc_alg_t ucc_shm;

/* For allreduce and reduce: each rank reduces a slice, and the result is read from them. */
extern const ucc_alg_t ucc_shm_sliced;

/*
 *  For alltoallv, gatherv and scatterv: short blocks go through the rings, and others as messages.
 */
extern const ucc_alg_t ucc_shm_vector;

/*
 * Runs the team's next ordered collective with no task, which takes a third of the time. The team
 * must have a segment that no task is using or waiting for. Other ranks may run the same collective
 * with a task.
 *
 * UCC_ERR_NOT_SUPPORTED: it takes more than one round, and nothing was done.
 * UCC_INPROGRESS: it has to wait. `*task_p` is a task to start for the rest, or NULL if there is no
 * memory.
 */
ucc_status_t ucc_shm_try(ucc_team_t *team, const ucc_coll_t *coll, ucc_task_t **task_p);

#endif
