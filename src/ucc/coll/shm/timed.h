/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Choosing between the segment and messages for long blocks, by timing both as the job runs.
 *
 * The segment copies each byte twice, and a message on one node copies it once, in the kernel.
 * Which is faster depends on the processor, and on whether the program has just written the data
 * or it still lies in the reader's cache.
 *
 * Now and then a few calls take the other way. The ranks then add up their times, so all see the
 * same sums and switch in the same call. Everything else depends only on the count of calls.
 */
#ifndef UCC_COLL_SHM_TIMED_H
#define UCC_COLL_SHM_TIMED_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

enum {
    UCC_TIMED_ABOVE = 32 * UCS_KIB, /* up to this, a message's handshake decides */
    UCC_TIMED_CLASSES = 10,         /* of blocks, by powers of two */
    UCC_TIMED_SAMPLES = 3,
    UCC_TIMED_TRIAL_CALLS = 2 * UCC_TIMED_SAMPLES + 2
};

typedef enum {
    UCC_TIMED_SEGMENT,
    UCC_TIMED_MESSAGES,
    UCC_TIMED_WAYS
} ucc_timed_way_t;

/* All zeros is the start. Only the times differ between ranks. */
typedef struct {
    ucc_timed_way_t chosen;
    uint32_t interval; /* the calls before a trial's; 0 before the first call */
    uint32_t calls;    /* since the last trial */
    uint64_t last_end; /* of a call */
    uint64_t samples[UCC_TIMED_WAYS][UCC_TIMED_SAMPLES]; /* nanoseconds for a MiB of a block */
} ucc_timed_class_t;

typedef enum {
    UCC_TIMED_ALLTOALL,
    UCC_TIMED_ALLGATHER,
    UCC_TIMED_SCATTER,
    UCC_TIMED_PATTERNS
} ucc_timed_pattern_t;

typedef struct {
    ucc_timed_class_t classes[UCC_TIMED_PATTERNS][UCC_TIMED_CLASSES];
    size_t messages_from; /* an alltoall whose source is this long starts with messages */
} ucc_timed_t;

/* `messages_from` by this process's profile. */
size_t ucc_timed_guess(void);

/*
 * For alltoall(v), allgather(v) and scatter. `block` is the longest that one rank has for another,
 * and alike on all ranks.
 */
void ucc_shm_plan_timed(ucc_task_t *task, const ucc_coll_t *coll, size_t block);

END_C_DECLS

#endif
