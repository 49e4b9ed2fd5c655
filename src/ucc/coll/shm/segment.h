/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A team's share of the memory of a node.
 *
 * All ranks go through the same rounds, which are numbered. Each rank has a control block, which
 * holds a header for each of its latest rounds, and the round up to which it has consumed the
 * others' data. Only its owner writes it.
 *
 * A rank that writes in a round fills a slot (slots.h), and then stores a stamp, which holds the
 * round, in the header. Short data goes inline in the header instead. A rank advances `consumed`
 * past a round once it has read all that it needs of it, and a header or a slot is reused only when
 * its readers have done so. Stamps have fixed places, so stale data never looks like one.
 */
#ifndef UCC_COLL_SHM_SEGMENT_H
#define UCC_COLL_SHM_SEGMENT_H

#include <ucc/coll/base/coll.h>
#include <ucc/coll/shm/levels.h>
#include <ucc/coll/shm/slots.h>
#include <ucc/coll/shm/timed.h>
#include <ucc/core/module.h>

#include <ucs/sys/distance.h>
#include <ucs/sys/machine.h>

BEGIN_C_DECLS

/* What this rank knows of a member. */
typedef struct {
    struct ucc_ctrl *ctrl;
    size_t next_slot;     /* from the last header that it has read */
    uint64_t reads_until; /* the member reads this rank's data of some rounds before this one */
} ucc_segment_part_t;

struct ucc_segment {
    char *base;              /* of the pool */
    uint64_t position;       /* the next collective's first round */
    uint64_t read_until;     /* this rank's data of all earlier rounds has been read */
    uint64_t all_read_until; /* as a part's `reads_until`, for all members */
    uint32_t header_count;   /* a power of two */
    uint32_t size;           /* 0 until the members have agreed on the pool */
    size_t ring_size;        /* a power of two */
    size_t usual_slot;
    size_t max_element;        /* that a reduction can have */
    bool oversubscribed;       /* the ranks have to yield; as the leader sees it */
    bool shares_cores;         /* the same, unless UCC_SHM_PLACE is set: algorithms avoid waits */
    bool threaded;             /* the context's lock is held in the segment */
    ucs_distance_t distance;   /* of the readers */
    uint32_t probed_rank;      /* the reader whose distance is measured */
    uint64_t probed_consumed;  /* its `consumed`, as last read */
    struct ucc_shm_pool *pool; /* NULL until this rank has a control block */
    unsigned ctrl;
    ucc_levels_t *levels;
    const char **sources; /* room for the operands of a reduction */
    ucc_slots_t slots;
    ucc_timed_t timed;
    ucc_segment_part_t parts[];
};

extern const ucc_module_t ucc_segment_module;

/* Every rank reads what it needs straight from the others' rings. */
extern const ucc_alg_t ucc_shm;

/* By levels, through one leader in each domain. */
extern const ucc_alg_t ucc_shm_tree;

/* By levels, with each rank of a domain reducing or fetching a slice for the others. */
extern const ucc_alg_t ucc_shm_sliced;

/* For alltoall, allgather(v) and scatter: ucc_shm or messages, whichever has been faster. */
extern const ucc_alg_t ucc_shm_timed;

/* For alltoallv, gatherv and scatterv. The longest blocks may go as messages. */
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

END_C_DECLS

#endif
