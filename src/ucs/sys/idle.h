/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Yielding on an oversubscribed core. A thread that polls in a tight loop and finds nothing may be
 * keeping the process that it waits for off the core, so after a while it yields. How soon depends
 * on how long the last yield took; a thread that has its core to itself loses next to nothing.
 */
#ifndef UCS_SYS_IDLE_H
#define UCS_SYS_IDLE_H

#include <ucs/sys/clock.h>
#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/* One for each thread, since a thread may poll several workers in turn. Times are rough. */
typedef struct {
    uint64_t polled_at;
    uint64_t idle_since;
    uint64_t yielded_at;
    unsigned slices_left; /* time slices to lose before the long wait is tried again */
    unsigned backoff;
    unsigned wait_shift; /* the thread yields after 2^wait_shift times the base wait */
} ucs_idle_t;

extern __thread ucs_idle_t ucs_idle __attribute__((tls_model("initial-exec")));

/* Polls further apart than this have the application's work between them. */
enum {
    UCS_IDLE_TIGHT_NS = 3 * UCS_NS_PER_US
};

void ucs_idle_yield(void);

/* Sets `wait_shift` from the times before and after a yield. */
void ucs_idle_learn(uint64_t before, uint64_t after);

static inline void ucs_idle_reset(void)
{
    ucs_idle.polled_at = 0;
}

/* Notes a poll that found nothing. `base_wait` is the shortest wait before a yield. */
static inline void ucs_idle_note(uint64_t now, uint64_t base_wait)
{
    if (now - ucs_idle.polled_at > UCS_IDLE_TIGHT_NS) {
        ucs_idle.idle_since = now;
    }
    ucs_idle.polled_at = now;
    if (ucs_unlikely((now - ucs_idle.idle_since) >> ucs_idle.wait_shift >= base_wait)) {
        ucs_idle_yield();
    }
}

END_C_DECLS

#endif
