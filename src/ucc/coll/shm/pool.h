/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The memory that the teams on a node share: one mapping, with a part for each process of the team
 * that first needed it. Any later team of some of those processes uses it too.
 *
 * A part holds boxes, one for each team, and as many rings, whose pages come on first use. A team
 * borrows a ring to write data that is too long for a header, and keeps it until another team asks.
 * It gives the ring up only once its readers are done with it. So a process touches as many rings
 * as it has teams that are busy at once, and no team ever waits for another.
 */
#ifndef UCC_COLL_SHM_POOL_H
#define UCC_COLL_SHM_POOL_H

#include <ucc/coll/shm/segment.h>

enum {
    UCC_POOL_MAX_KEY = 512
};

typedef struct ucc_shm_pool ucc_shm_pool_t;

/* What the others need to map a new pool. */
typedef struct {
    uint64_t id; /* 0 if there is none */
    uint64_t address;
    uint64_t boxes; /* in each part */
    char key[UCC_POOL_MAX_KEY];
} ucc_pool_offer_t;

/* A box that a process has taken for a team. */
typedef struct {
    uint64_t pool;     /* its id; 0 if the process has taken none */
    uint64_t position; /* above every stamp that earlier teams have left in the box */
    uint32_t box;
    uint32_t crowded; /* as the process sees its node */
} ucc_pool_claim_t;

/*
 * These three give team->node.segment a box if they can: in the newest pool that has the team's
 * processes and room, in a new pool, or in the one that the leader has made.
 */
ucc_pool_claim_t ucc_pool_claim(ucc_team_t *team);
void ucc_pool_create(ucc_team_t *team, ucc_pool_offer_t *offer);
void ucc_pool_attach(ucc_team_t *team, const ucc_pool_offer_t *offer);

/* Opens the segment, once all members have a box in one pool. `claims` is NULL if that is new. */
void ucc_pool_join(ucc_team_t *team, const ucc_pool_claim_t *claims);

/* Gives the box back, if there is one. `unused` says that no member will ever join. */
void ucc_pool_leave(ucc_team_t *team, bool unused);

/* Sets segment->ring. It cannot fail. */
void ucc_pool_lend_ring(ucc_segment_t *segment);

#endif
