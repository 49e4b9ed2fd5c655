/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A timer wheel, with ticks of a millisecond. An alarm may ring early, so its owner looks at its
 * own deadlines then, and sets it again.
 */
#ifndef UCT_IB_RC_WHEEL_H
#define UCT_IB_RC_WHEEL_H

#include <ucs/datastruct/list.h>
#include <ucs/sys/math.h>

#include <math.h>

enum {
    UCT_RC_WHEEL_SIZE = 256,
    UCT_RC_WHEEL_HZ = 1000
};

typedef struct {
    ucs_list_t link; /* empty unless it is set */
    uint64_t tick;
} uct_rc_alarm_t;

typedef struct {
    uint64_t tick; /* the alarms up to this one have rung */
    ucs_list_t buckets[UCT_RC_WHEEL_SIZE];
} uct_rc_wheel_t;

static inline void uct_rc_wheel_init(uct_rc_wheel_t *wheel)
{
    wheel->tick = 0;
    for (unsigned i = 0; i < UCT_RC_WHEEL_SIZE; i++) {
        ucs_list_init(&wheel->buckets[i]);
    }
}

/* Has the alarm ring by a finite `deadline`, but not within the tick of `now`. Returns when. */
static inline double uct_rc_wheel_set(uct_rc_wheel_t *wheel, uct_rc_alarm_t *alarm, double now,
                                      double deadline)
{
    double time = deadline < now ? now : deadline < now + 1 ? deadline : now + 1;
    uint64_t tick = ucs_min(ucs_max((uint64_t)(time * UCT_RC_WHEEL_HZ), wheel->tick) + 1,
                            wheel->tick + UCT_RC_WHEEL_SIZE - 1);

    if (ucs_list_is_empty(&alarm->link) || tick < alarm->tick) {
        ucs_list_remove(&alarm->link);
        ucs_list_append(&wheel->buckets[tick % UCT_RC_WHEEL_SIZE], &alarm->link);
        alarm->tick = tick;
    }
    return (double)alarm->tick / UCT_RC_WHEEL_HZ;
}

/* Takes an alarm that is due; NULL if there is none. */
static inline uct_rc_alarm_t *uct_rc_wheel_take(uct_rc_wheel_t *wheel, double now)
{
    uint64_t tick = (uint64_t)(now * UCT_RC_WHEEL_HZ);

    if (tick > wheel->tick + UCT_RC_WHEEL_SIZE) {
        wheel->tick = tick - UCT_RC_WHEEL_SIZE;
    }
    for (; wheel->tick < tick; wheel->tick++) {
        ucs_list_t *bucket = &wheel->buckets[(wheel->tick + 1) % UCT_RC_WHEEL_SIZE];
        if (!ucs_list_is_empty(bucket)) {
            return ucs_container_of(ucs_list_pop(bucket), uct_rc_alarm_t, link);
        }
    }
    return NULL;
}

/* When the next alarm rings; INFINITY if none is set. */
static inline double uct_rc_wheel_next(const uct_rc_wheel_t *wheel)
{
    for (uint64_t tick = wheel->tick + 1; tick <= wheel->tick + UCT_RC_WHEEL_SIZE; tick++) {
        if (!ucs_list_is_empty(&wheel->buckets[tick % UCT_RC_WHEEL_SIZE])) {
            return (double)tick / UCT_RC_WHEEL_HZ;
        }
    }
    return INFINITY;
}

#endif
