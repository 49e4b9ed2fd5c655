/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Collectives on device memory. Algorithms see only host memory, and ranks may differ in theirs.
 *
 * As a rule, a rank copies its source to a pinned mirror, runs the algorithm there, and copies the
 * result back. No other rank needs to know.
 *
 * A large reduction is cut into chunks instead, so that one is reduced while the next comes from
 * the device and the last goes back. That takes all ranks. So if any member of the team could have
 * device memory they first vote, and run the algorithm's own plan if none has.
 */
#ifndef UCC_DEVICE_DEVICE_H
#define UCC_DEVICE_DEVICE_H

#include <ucc/coll/base/coll.h>
#include <ucc/core/module.h>

BEGIN_C_DECLS

/* What is left to plan once the algorithm's steps are. It lasts as long as the task. */
typedef struct ucc_staging {
    /* `coll` is what the algorithm has got. */
    void (*end)(ucc_task_t *task, struct ucc_staging *staging, const ucc_coll_t *coll);
    bool replaces_plan; /* this rank is sure to run chunks, and needs no plan for the whole */
} ucc_staging_t;

extern const ucc_module_t ucc_device_module;

/* Whether the context can use device memory. */
bool ucc_device_is_usable(const ucc_context_t *context);

/*
 * Plans what comes before the algorithm, and may give `coll` other buffers. NULL if nothing has to
 * come after. Without `may_be_on_device`, the caller has declared host memory.
 */
ucc_staging_t *ucc_device_begin(ucc_task_t *task, ucc_coll_t *coll, bool may_be_on_device);

END_C_DECLS

#endif
