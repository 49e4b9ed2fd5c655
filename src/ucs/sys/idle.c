/* SPDX-License-Identifier: BSD-3-Clause */

/* Yielding, and learning from it. */
#include <ucs/sys/idle.h>

#include <sched.h>

enum {
    IDLE_SWITCH_NS = 2 * UCS_NS_PER_US, /* a shorter yield found nobody else to run */
    IDLE_SLICE_NS =
        500 * UCS_NS_PER_US, /* a longer one gave a time slice to somebody's computing */
    IDLE_PATIENCE_AFTER_SLICE = 3,
    IDLE_MAX_PATIENCE = 5,
    IDLE_STUBBORN = 7,
    IDLE_WORTHWHILE_NS = 1500 * UCS_NS_PER_US, /* between yields, for stubbornness to have paid */
    IDLE_MAX_BACKOFF = 4
};

__thread ucs_idle_t ucs_idle;

/*
 * Beside a busy stranger every yield costs a slice, and it pays to wait much longer. Among ranks
 * that wait for each other, that is ruinous. So it is tried, ever more seldom, and kept while it
 * pays.
 */
static unsigned idle_patience_after_slice(uint64_t time_between_yields)
{
    if (ucs_idle.patience == IDLE_STUBBORN && time_between_yields >= IDLE_WORTHWHILE_NS) {
        ucs_idle.backoff = 0;
    } else if (ucs_idle.patience == IDLE_STUBBORN) {
        ucs_idle.slices_left = 4U << 2 * ucs_idle.backoff;
        ucs_idle.backoff += ucs_idle.backoff < IDLE_MAX_BACKOFF;
    }
    if (ucs_idle.slices_left == 0) {
        return IDLE_STUBBORN;
    }
    ucs_idle.slices_left--;
    return IDLE_PATIENCE_AFTER_SLICE;
}

void ucs_idle_learn(uint64_t before, uint64_t after)
{
    if (after - before >= IDLE_SLICE_NS) {
        ucs_idle.patience = idle_patience_after_slice(before - ucs_idle.yielded_at);
    } else if (after - before >= IDLE_SWITCH_NS) {
        ucs_idle.patience = 0;
    } else if (ucs_idle.patience < IDLE_MAX_PATIENCE) {
        ucs_idle.patience++;
    }
    ucs_idle.yielded_at = after;
    ucs_idle.polled_at = after;
    ucs_idle.idle_since = after;
}

void ucs_idle_yield(void)
{
    uint64_t before = ucs_clock_rough_ns();

    sched_yield();
    ucs_idle_learn(before, ucs_clock_rough_ns());
}
