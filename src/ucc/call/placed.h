/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * UCC's one-sided alltoallv, in which senders place their blocks: dst.displacements[p] is where
 * this rank's block goes in the dst of rank p, and dst.counts is not read.
 */
#ifndef UCC_CALL_PLACED_H
#define UCC_CALL_PLACED_H

#include <ucc/call/side.h>

/* Whether an alltoallv that is not in place has all that makes it one-sided in UCC. */
bool ucc_is_placed(const ucc_task_t *task, const ucc_coll_t *coll);

/*
 * Takes the place of reading dst, once src is read. Until the steps that it plans have run,
 * coll->dst has only this rank's own block.
 */
ucc_status_t ucc_placed_read_dst(ucc_task_t *task, ucc_coll_t *coll);

#endif
