/* SPDX-License-Identifier: BSD-3-Clause */

/* Periods, samples and phases (tuner.h). */
#include <ucs/datastruct/tuner.h>

enum {
    TUNER_SAMPLE_BYTES = UCS_MIB,
    TUNER_SAMPLES = 3,
    TUNER_AMPLE_BYTES = 32 * UCS_MIB, /* a phase this long needs fewer samples, and less checking */
    /* Traffic that never pauses is cut into periods of this many times what is under way. */
    TUNER_PERIOD_WINDOWS = 4,
    /* Intervals between comparisons, in lengths of the other way's phase. */
    TUNER_FIRST_INTERVAL = 2,
    TUNER_INTERVAL_GROWTH = 6,
    TUNER_USUAL_INTERVAL = 16,
    TUNER_MAX_INTERVAL = 256,
    TUNER_MAX_DRIFTS = 6 /* doublings; see tuner_count_down() */
};

static const float tuner_margin = 0.97F; /* which the other way has to beat */
static const float tuner_drift = 1.4F;   /* counts as far off */
static const float tuner_overhead =
    0.005F; /* the part of all time that may be lost to the slower way */

static void tuner_enter(ucs_tuner_class_t *sizes, ucs_tuner_phase_t phase, int64_t bytes)
{
    sizes->phase = phase;
    sizes->bytes = bytes;
    sizes->samples = 0;
}

/*
 * The slower the losing way, the longer until it is timed again. A new choice is checked sooner,
 * since the loser's samples may have included page faults or an interruption.
 */
static void tuner_choose(ucs_tuner_class_t *sizes)
{
    float loser = sizes->best;

    if (sizes->best < tuner_margin * sizes->cost) {
        loser = sizes->cost;
        sizes->cost = sizes->best;
        sizes->chosen ^= 1;
        sizes->last_interval = 0;
    }

    float deserved = (loser / sizes->cost - 1) / tuner_overhead;
    size_t interval = deserved < TUNER_MAX_INTERVAL ? (size_t)(deserved + TUNER_USUAL_INTERVAL)
                                                    : TUNER_MAX_INTERVAL;
    size_t least = sizes->bytes < TUNER_AMPLE_BYTES ? TUNER_FIRST_INTERVAL : TUNER_USUAL_INTERVAL;
    size_t limit = ucs_max((size_t)sizes->last_interval * TUNER_INTERVAL_GROWTH, least);
    sizes->last_interval = (uint16_t)ucs_min(interval, limit);
    tuner_enter(sizes, UCS_TUNER_STEADY, sizes->bytes * sizes->last_interval);
}

/* Each sample in a row that is far off the chosen way's cost counts twice as much as the last. */
static void tuner_count_down(ucs_tuner_class_t *sizes, int64_t bytes, float cost)
{
    bool drifts = cost > sizes->cost * tuner_drift || cost * tuner_drift < sizes->cost;

    sizes->samples = drifts ? (uint8_t)ucs_min(sizes->samples + 1U, TUNER_MAX_DRIFTS) : 0;
    sizes->bytes -= bytes << sizes->samples;
    if (sizes->bytes <= 0) {
        tuner_enter(sizes, UCS_TUNER_TIME_CHOSEN, 0);
    }
}

static void tuner_add_sample(ucs_tuner_class_t *sizes, int64_t bytes, float cost)
{
    if (sizes->phase == UCS_TUNER_STEADY) {
        tuner_count_down(sizes, bytes, cost);
        return;
    }

    sizes->best = sizes->samples++ == 0 || cost < sizes->best ? cost : sizes->best;
    sizes->bytes += bytes;
    if (sizes->samples < (sizes->bytes < TUNER_AMPLE_BYTES ? TUNER_SAMPLES : 2)) {
        return;
    }
    if (sizes->phase == UCS_TUNER_TIME_CHOSEN) {
        sizes->cost = sizes->best;
        tuner_enter(sizes, UCS_TUNER_TIME_OTHER, 0);
    } else {
        tuner_choose(sizes);
    }
}

static void tuner_start_period(ucs_tuner_t *tuner, size_t length, uint64_t now)
{
    unsigned index = (length >= 256 * UCS_KIB) + (length >= 2 * UCS_MIB) + (length >= 16 * UCS_MIB);

    tuner->current = &tuner->classes[index];
    tuner->started_at = now;
    tuner->ended_bytes = 0;
    tuner->most_open = tuner->open_bytes;
}

static unsigned tuner_way(const ucs_tuner_class_t *sizes)
{
    return sizes->chosen ^ (sizes->phase == UCS_TUNER_TIME_OTHER);
}

static float tuner_sample_cost(const ucs_tuner_class_t *sizes)
{
    float cost = (float)sizes->sample_time / (float)sizes->sample_bytes;

    if (tuner_way(sizes) == 0 && sizes->sample_time > sizes->sample_untouched_time) {
        cost += (float)(sizes->sample_time - sizes->sample_untouched_time) /
                (float)ucs_max(sizes->sample_copied, sizes->sample_bytes / 2);
    }
    return cost;
}

unsigned ucs_tuner_begin(ucs_tuner_t *tuner, size_t length, uint64_t now)
{
    if (tuner->open_bytes == 0) {
        tuner_start_period(tuner, length, now);
    }
    tuner->open_bytes += length;
    tuner->most_open = ucs_max(tuner->most_open, tuner->open_bytes);
    return tuner_way(tuner->current);
}

void ucs_tuner_end(ucs_tuner_t *tuner, size_t length, uint64_t now, ucs_tuner_copy_t copy)
{
    ucs_tuner_class_t *sizes = tuner->current;

    tuner->open_bytes -= length;
    tuner->ended_bytes += length;
    sizes->sample_copied += copy.bytes;
    sizes->sample_untouched_time += copy.untouched_time;
    if (tuner->open_bytes != 0 && tuner->ended_bytes / TUNER_PERIOD_WINDOWS < tuner->most_open) {
        return;
    }

    /* No cost is 0, even by a clock that has stood still. */
    sizes->sample_time += now - tuner->started_at + 1;
    sizes->sample_bytes += tuner->ended_bytes;
    if (sizes->sample_bytes >= TUNER_SAMPLE_BYTES) {
        tuner_add_sample(sizes, (int64_t)sizes->sample_bytes, tuner_sample_cost(sizes));
        sizes->sample_time = sizes->sample_bytes = 0;
        sizes->sample_untouched_time = sizes->sample_copied = 0;
    }
    tuner_start_period(tuner, length, now);
}
