/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Trials of the two ways (timed.h). After an interval, a few calls time the chosen way, two warm
 * the caches for the other way, and a few time that.
 */
#include <ucc/coll/allgather/allgather.h>
#include <ucc/coll/alltoall/alltoall.h>
#include <ucc/coll/gather/gather.h>
#include <ucc/coll/shm/rounds.h>

#include <ucs/sys/clock.h>

#include <inttypes.h>

enum {
    /* The first trial may have to connect, so it waits for this many calls and bytes. */
    TIMED_FIRST_CALLS = 16,
    TIMED_FIRST_BYTES = 4 * UCS_MIB,
    TIMED_SHORTEST_INTERVAL = 32,
    TIMED_LONGEST_INTERVAL = 512,
    TIMED_MARGIN_DIVISOR = 32, /* of the time, which the other way has to save */
    TIMED_GAP_BYTES_PER_NS = 2 /* slower than a program writes its source and reads its result */
};

typedef struct {
    ucc_step_t super;
    ucc_coll_t coll;
    size_t block;
    ucc_timed_class_t *state;
    ucc_reducer_t adder;
    ucc_timed_way_t way;
    uint64_t began;
    uint64_t costs[UCC_TIMED_WAYS];
} timed_t;

typedef struct {
    ucc_step_t super;
    timed_t *timed;
} follower_t;

static const struct {
    uint8_t flow;
    const ucc_alg_t *messages;
} patterns[UCC_TIMED_PATTERNS] = {
    [UCC_TIMED_ALLTOALL] = {FLOW_PERSONAL, &ucc_alltoall_pairwise},
    [UCC_TIMED_ALLGATHER] = {0, &ucc_allgather_ring},
    [UCC_TIMED_SCATTER] = {FLOW_PERSONAL | FLOW_FROM_ROOT, &ucc_scatter_linear},
};

static ucc_timed_pattern_t pattern_of(const ucc_coll_t *coll)
{
    if (coll->kind == UCC_COLL_ALLGATHER || coll->kind == UCC_COLL_ALLGATHERV) {
        return UCC_TIMED_ALLGATHER;
    }
    return coll->kind == UCC_COLL_SCATTER ? UCC_TIMED_SCATTER : UCC_TIMED_ALLTOALL;
}

static ucc_timed_way_t other_way(ucc_timed_way_t way)
{
    return way == UCC_TIMED_SEGMENT ? UCC_TIMED_MESSAGES : UCC_TIMED_SEGMENT;
}

/*
 * In an alltoall every core is busy, so the segment's two copies overlap with nothing. Where the
 * kernel copies as fast, its one copy usually wins once the data outgrows the core's own cache.
 */
size_t ucc_timed_guess(void)
{
    const ucs_profile_t *profile = ucs_profile();

    return profile->kernel_bandwidth >= profile->ring_bandwidth ? profile->l2_size : SIZE_MAX;
}

static void plan_follower(ucc_task_t *task, timed_t *timed,
                          ucc_status_t (*run)(ucc_task_t *, ucc_step_t *))
{
    follower_t *step = ucc_plan_step(task, sizeof(*step), run);

    if (step != NULL) {
        step->timed = timed;
    }
}

/* Ranks may initialise collectives in any order, so the way is chosen in the task's turn. */
static ucc_status_t run_begin(ucc_task_t *task, ucc_step_t *super)
{
    timed_t *timed = ucs_derived_of(super, timed_t);
    ucc_timed_class_t *state = timed->state;
    const ucc_coll_t *coll = &timed->coll;

    if (!rounds_have_turn(task)) {
        return UCC_INPROGRESS;
    }
    if (state->interval == 0) {
        state->interval = (uint32_t)ucs_max(TIMED_FIRST_CALLS, TIMED_FIRST_BYTES / timed->block);
        if (pattern_of(coll) == UCC_TIMED_ALLTOALL &&
            timed->block * coll->group->size >= coll->group->segment->timed.messages_from) {
            state->chosen = UCC_TIMED_MESSAGES;
        }
    }

    bool tries = state->calls >= state->interval + UCC_TIMED_SAMPLES;
    timed->way = tries ? other_way(state->chosen) : state->chosen;
    timed->began = ucs_clock_rough_ns();
    if (timed->way == UCC_TIMED_SEGMENT) {
        ucc_shm_plan_pipeline(task, coll, patterns[pattern_of(coll)].flow, timed->block);
    } else {
        patterns[pattern_of(coll)].messages->plan(task, coll);
    }
    return UCC_OK;
}

static ucc_status_t run_decide(ucc_task_t *task, ucc_step_t *super)
{
    const timed_t *timed = ucs_derived_of(super, follower_t)->timed;
    ucc_timed_class_t *state = timed->state;
    uint64_t cost = timed->costs[state->chosen];

    if (timed->coll.group->rank == 0) {
        ucs_debug("%s of %zu bytes: %" PRIu64 " ns a MiB through the segment, %" PRIu64
                  " by messages",
                  ucc_kind_info(task, &timed->coll)->name, timed->block,
                  timed->costs[UCC_TIMED_SEGMENT] / timed->coll.group->size,
                  timed->costs[UCC_TIMED_MESSAGES] / timed->coll.group->size);
    }
    if (timed->costs[other_way(state->chosen)] < cost - cost / TIMED_MARGIN_DIVISOR) {
        state->chosen = other_way(state->chosen);
        state->interval = TIMED_SHORTEST_INTERVAL;
    } else {
        state->interval = (uint32_t)ucs_min(ucs_max(4 * state->interval, TIMED_SHORTEST_INTERVAL),
                                            TIMED_LONGEST_INTERVAL);
    }
    state->calls = 0;
    return UCC_OK;
}

static uint64_t median(const uint64_t samples[UCC_TIMED_SAMPLES])
{
    return ucs_max(ucs_min(samples[0], samples[1]),
                   ucs_min(ucs_max(samples[0], samples[1]), samples[2]));
}

static void plan_decision(ucc_task_t *task, timed_t *timed)
{
    ucc_buffer_t costs = ucc_buffer_whole(timed->costs, sizeof(timed->costs));

    for (unsigned way = 0; way < UCC_TIMED_WAYS; way++) {
        timed->costs[way] = median(timed->state->samples[way]);
    }
    ucc_reducer_init(&timed->adder, task->context->kernels, UCC_DT_UINT64, UCC_OP_SUM);
    ucc_plan_coll(task, &(ucc_coll_t){.kind = UCC_COLL_ALLREDUCE,
                                      .group = timed->coll.group,
                                      .size = costs.length,
                                      .src = costs,
                                      .dst = costs,
                                      .reducer = &timed->adder});
    plan_follower(task, timed, run_decide);
}

/*
 * The two ways leave the buffers in different caches, which the program pays for between calls. So
 * that time counts too, up to a bound beyond which it must be other work.
 */
static ucc_status_t run_end(ucc_task_t *task, ucc_step_t *super)
{
    timed_t *timed = ucs_derived_of(super, follower_t)->timed;
    ucc_timed_class_t *state = timed->state;
    uint64_t now = ucs_clock_rough_ns();
    uint64_t gap = ucs_min(timed->began - state->last_end,
                           timed->block * timed->coll.group->size / TIMED_GAP_BYTES_PER_NS);
    uint64_t cost = (now - timed->began + gap) * UCS_KIB / ucs_div_round_up(timed->block, UCS_KIB);

    /* Later samples overwrite earlier ones, such as those of the calls that warm the caches. */
    state->samples[timed->way][state->calls % UCC_TIMED_SAMPLES] = cost;
    state->last_end = now;
    if (++state->calls == state->interval + UCC_TIMED_TRIAL_CALLS) {
        plan_decision(task, timed);
    }
    return UCC_OK;
}

void ucc_shm_plan_timed(ucc_task_t *task, const ucc_coll_t *coll, size_t block)
{
    timed_t *timed = ucc_plan_step(task, sizeof(*timed), run_begin);
    unsigned index = 0;

    if (timed == NULL) {
        return;
    }
    while (index < UCC_TIMED_CLASSES - 1 && block > (size_t)UCC_TIMED_ABOVE << (index + 1)) {
        index++;
    }
    task->uses_segment = true;
    timed->coll = *coll;
    timed->block = block;
    timed->state = &coll->group->segment->timed.classes[pattern_of(coll)][index];
    plan_follower(task, timed, run_end);
}
