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
#ifndef UCC_CALL_DEVICE_H
#define UCC_CALL_DEVICE_H

#include <ucc/call/args.h>
#include <ucc/core/module.h>

BEGIN_C_DECLS

extern const ucc_module_t ucc_device_module;

/* Whether the context can use device memory. */
bool ucc_device_is_usable(const ucc_context_t *context);

/*
 * Plans what comes before the algorithm, and may give call->coll other buffers or set
 * call->only_chunks. Without `may_be_on_device`, the caller has declared host memory.
 */
void ucc_device_begin(ucc_task_t *task, ucc_call_t *call, bool may_be_on_device);

/* Plans what comes last, if call->device is set. */
void ucc_device_end(ucc_task_t *task, const ucc_call_t *call);

END_C_DECLS

#endif
