/* SPDX-License-Identifier: BSD-3-Clause */

/* Periods, samples and phases (trial.h). */
#include <ucp/proto/trial.h>

enum {
    TRIAL_SAMPLE_BYTES = UCS_MIB,
    TRIAL_SAMPLES = 3,
    TRIAL_AMPLE_BYTES = 32 * UCS_MIB, /* a phase this long needs fewer samples, and less checking */
    /* Traffic that never pauses is cut into periods of this many times what is under way. */
    TRIAL_PERIOD_WINDOWS = 4,
    /* Rests, in lengths of the rival's phase. */
    TRIAL_FIRST_REST = 2,
    TRIAL_REST_GROWTH = 6,
    TRIAL_USUAL_REST = 16,
    TRIAL_MAX_REST = 256,
    TRIAL_MAX_HASTE = 6 /* doublings; see trial_rest() */
};

static const float trial_margin = 0.97F; /* which a rival has to beat */
static const float trial_drift = 1.4F;   /* counts as far off */
static const float trial_price = 0.005F; /* the part of all time that may be lost to rivals */

static void trial_enter(ucp_trial_class_t *sizes, ucp_trial_phase_t phase, int64_t bytes)
{
    sizes->phase = phase;
    sizes->bytes = bytes;
    sizes->samples = 0;
}

/*
 * The further behind the loser is, the longer it waits for its next turn. A new verdict is checked
 * sooner: the loser may have been paying for the first use of its memory, or just unlucky.
 */
static void trial_judge(ucp_trial_class_t *sizes)
{
    float loser = sizes->best;

    if (sizes->best < trial_margin * sizes->cost) {
        loser = sizes->cost;
        sizes->cost = sizes->best;
        sizes->favourite ^= 1;
        sizes->last_rest = 0;
    }

    float earned = (loser / sizes->cost - 1) / trial_price;
    size_t rest = earned < TRIAL_MAX_REST ? (size_t)(earned + TRIAL_USUAL_REST) : TRIAL_MAX_REST;
    size_t least = sizes->bytes < TRIAL_AMPLE_BYTES ? TRIAL_FIRST_REST : TRIAL_USUAL_REST;
    size_t limit = ucs_max((size_t)sizes->last_rest * TRIAL_REST_GROWTH, least);
    sizes->last_rest = (uint16_t)ucs_min(rest, limit);
    trial_enter(sizes, UCP_TRIAL_REST, sizes->bytes * sizes->last_rest);
}

/* Each sample in a row that is far off the favourite's cost counts twice as much as the last. */
static void trial_rest(ucp_trial_class_t *sizes, int64_t bytes, float cost)
{
    bool drifts = cost > sizes->cost * trial_drift || cost * trial_drift < sizes->cost;

    sizes->samples = drifts ? (uint8_t)ucs_min(sizes->samples + 1U, TRIAL_MAX_HASTE) : 0;
    sizes->bytes -= bytes << sizes->samples;
    if (sizes->bytes <= 0) {
        trial_enter(sizes, UCP_TRIAL_FAVOURITE, 0);
    }
}

static void trial_add_sample(ucp_trial_class_t *sizes, int64_t bytes, float cost)
{
    if (sizes->phase == UCP_TRIAL_REST) {
        trial_rest(sizes, bytes, cost);
        return;
    }

    sizes->best = sizes->samples++ == 0 || cost < sizes->best ? cost : sizes->best;
    sizes->bytes += bytes;
    if (sizes->samples < (sizes->bytes < TRIAL_AMPLE_BYTES ? TRIAL_SAMPLES : 2)) {
        return;
    }
    if (sizes->phase == UCP_TRIAL_FAVOURITE) {
        sizes->cost = sizes->best;
        trial_enter(sizes, UCP_TRIAL_RIVAL, 0);
    } else {
        trial_judge(sizes);
    }
}

static void trial_start_period(ucp_trial_t *trial, size_t length, uint64_t now)
{
    unsigned index = (length >= 256 * UCS_KIB) + (length >= 2 * UCS_MIB) + (length >= 16 * UCS_MIB);

    trial->current = &trial->classes[index];
    trial->started_at = now;
    trial->ended_bytes = 0;
    trial->most_open = trial->open_bytes;
}

unsigned ucp_trial_begin(ucp_trial_t *trial, size_t length, uint64_t now)
{
    if (trial->open_bytes == 0) {
        trial_start_period(trial, length, now);
    }
    trial->open_bytes += length;
    trial->most_open = ucs_max(trial->most_open, trial->open_bytes);
    return trial->current->favourite ^ (trial->current->phase == UCP_TRIAL_RIVAL);
}

void ucp_trial_end(ucp_trial_t *trial, size_t length, uint64_t now)
{
    ucp_trial_class_t *sizes = trial->current;

    trial->open_bytes -= length;
    trial->ended_bytes += length;
    if (trial->open_bytes != 0 && trial->ended_bytes / TRIAL_PERIOD_WINDOWS < trial->most_open) {
        return;
    }

    /* No cost is 0, even by a clock that has stood still. */
    sizes->sample_time += now - trial->started_at + 1;
    sizes->sample_bytes += trial->ended_bytes;
    if (sizes->sample_bytes >= TRIAL_SAMPLE_BYTES) {
        trial_add_sample(sizes, (int64_t)sizes->sample_bytes,
                         (float)sizes->sample_time / (float)sizes->sample_bytes);
        sizes->sample_time = sizes->sample_bytes = 0;
    }
    trial_start_period(trial, length, now);
}
