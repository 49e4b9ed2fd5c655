/* SPDX-License-Identifier: BSD-3-Clause */

/* Yielding, and adapting the wait before the next yield to how long this one took. */
#include <ucs/sys/idle.h>

#include <sched.h>

enum {
    /* A shorter yield found no other thread to run. */
    IDLE_SWITCH_NS = 2 * UCS_NS_PER_US,
    /* A longer yield gave a whole time slice to a thread that computes. */
    IDLE_SLICE_NS = 500 * UCS_NS_PER_US,
    /* The long wait has paid off if the thread ran for this long between two yields. */
    IDLE_WORTHWHILE_NS = 1500 * UCS_NS_PER_US,
    IDLE_MAX_BACKOFF = 4
};

/* Values of `wait_shift`. */
enum {
    IDLE_SHIFT_AFTER_SLICE = 3,
    IDLE_SHIFT_ALONE = 5,
    IDLE_SHIFT_LONG = 7
};

__thread ucs_idle_t ucs_idle;

/*
 * On a core shared with an unrelated busy process, every yield loses a time slice, so it is better
 * to wait much longer. On a core shared by ranks that wait for each other, that is far worse. So
 * the long wait is tried with exponential backoff, and kept for as long as it pays off.
 */
static unsigned idle_shift_after_slice(uint64_t time_between_yields)
{
    if (ucs_idle.wait_shift == IDLE_SHIFT_LONG && time_between_yields >= IDLE_WORTHWHILE_NS) {
        ucs_idle.backoff = 0;
    } else if (ucs_idle.wait_shift == IDLE_SHIFT_LONG) {
        ucs_idle.slices_left = 4U << 2 * ucs_idle.backoff;
        ucs_idle.backoff += ucs_idle.backoff < IDLE_MAX_BACKOFF;
    }
    if (ucs_idle.slices_left == 0) {
        return IDLE_SHIFT_LONG;
    }
    ucs_idle.slices_left--;
    return IDLE_SHIFT_AFTER_SLICE;
}

void ucs_idle_learn(uint64_t before, uint64_t after)
{
    if (after - before >= IDLE_SLICE_NS) {
        ucs_idle.wait_shift = idle_shift_after_slice(before - ucs_idle.yielded_at);
    } else if (after - before >= IDLE_SWITCH_NS) {
        ucs_idle.wait_shift = 0;
    } else if (ucs_idle.wait_shift < IDLE_SHIFT_ALONE) {
        ucs_idle.wait_shift++;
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
