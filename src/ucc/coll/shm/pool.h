/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The memory that the teams on a node share: one mapping, with a part for each process of the team
 * that first needed it. Any later team of some of those processes uses it too.
 *
 * A part holds a control block for each team (segment.h), and as many rings, whose pages are
 * allocated on first use. A team borrows a ring to write data that is too long for a header, and
 * keeps it until another team needs one. A ring is reclaimed only once all its data has been read.
 * So a process touches as many rings as it has teams that are busy at once, and no team ever waits
 * for another. The first few control blocks also have slots for a pair to trade.
 *
 * A process is the first to touch each page of its part, which puts that on its own NUMA node.
 */
#ifndef UCC_COLL_SHM_POOL_H
#define UCC_COLL_SHM_POOL_H

#include <ucc/coll/shm/ctrl.h>
#include <ucc/coll/shm/segment.h>

enum {
    UCC_POOL_MAX_KEY = 512
};

typedef struct ucc_shm_pool ucc_shm_pool_t;

/* What the others need to map a new pool. */
typedef struct {
    uint64_t id; /* 0 if there is none */
    uint64_t address;
    uint64_t ctrls; /* in each part */
    char key[UCC_POOL_MAX_KEY];
} ucc_pool_desc_t;

/* The control block that a process has taken for a team, and its view of the node. */
typedef struct {
    uint64_t pool;     /* its id; 0 if the process has taken none */
    uint64_t position; /* above every stamp that earlier teams have left in the block */
    uint32_t ctrl;
    uint32_t oversubscribed; /* of these two, the leader's values hold for the team */
    uint64_t messages_from;  /* see ucc_timed_t */
} ucc_pool_claim_t;

/*
 * These three give team->node.segment a control block if they can: in the newest pool that has the
 * team's processes and room, in a new pool, or in the one that the leader has created.
 */
ucc_pool_claim_t ucc_pool_claim(ucc_team_t *team);
void ucc_pool_create(ucc_team_t *team, ucc_pool_desc_t *desc);
void ucc_pool_attach(ucc_team_t *team, const ucc_pool_desc_t *desc);

/* Opens the segment, once all members have a block in one pool. `claims` is NULL if that is new. */
void ucc_pool_join(ucc_team_t *team, const ucc_pool_claim_t *claims);

/* Releases the control block, if there is one. `unused` says that no member will ever join. */
void ucc_pool_leave(ucc_team_t *team, bool unused);

/* Reads a byte every `step`. That allocates a page of the pool, and maps it for writing too. */
void ucc_pool_touch(const char *start, size_t length, size_t step);

/* Sets segment->slots.ring. It cannot fail. */
void ucc_pool_lend_ring(ucc_segment_t *segment);

#endif
