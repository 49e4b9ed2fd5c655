/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Setting a segment up. Each rank claims a control block in a pool that it has mapped. Unless all
 * have chosen the same pool, the node's leader creates a new one and broadcasts its key. If any
 * rank cannot map that, as where shared memory is not among the transports, the node's ranks use
 * messages instead.
 */
#include <ucc/coll/shm/pool.h>

#include <ucs/config/config.h>

#include <stdlib.h>

typedef struct {
    ucc_pool_claim_t claim;
    ucc_pool_desc_t desc;
    uint8_t vote;
    ucc_pool_claim_t claims[];
} segment_setup_t;

typedef struct {
    ucc_step_t super;
    segment_setup_t *setup;
} segment_step_t;

static void segment_free(ucc_team_t *team)
{
    if (team->node.segment != NULL) {
        ucc_pool_leave(team, false);
        free(team->node.segment->levels);
        free(team->node.segment);
    }
    team->node.segment = NULL;
    team->all.segment = NULL;
}

/* No slot is more than half the ring, and that has to hold a cell for each rank. */
static size_t largest_cell(const ucc_team_t *team)
{
    return team->context->settings->shm_size / 2 / team->node.size & ~(size_t)(UCS_CACHE_LINE - 1);
}

static bool has_given_places(ucc_team_t *team)
{
    for (uint32_t rank = 0; rank < team->node.size; rank++) {
        if (ucc_group_member(team, &team->node, rank)->peer->info.place_is_given) {
            return true;
        }
    }
    return false;
}

/*
 * With a core for each rank, small slots let the readers' copies overlap the writers'. On an
 * oversubscribed node every round and level may cost a context switch, so slots are large and
 * there is one level.
 */
static void segment_open(ucc_team_t *team, const ucc_pool_claim_t *claims,
                         const ucc_pool_claim_t *leader)
{
    const ucc_group_t *node = &team->node;
    ucc_segment_t *segment = node->segment;
    bool oversubscribed = leader->oversubscribed;
    size_t stream_from = team->context->settings->shm_stream_from;

    segment->oversubscribed = oversubscribed;
    segment->shares_cores = oversubscribed && !has_given_places(team);
    segment->timed.messages_from = leader->messages_from;
    segment->threaded = team->context->threaded;
    segment->ring_size = team->context->settings->shm_size;
    segment->header_count = ucc_segment_header_count(segment->ring_size);
    segment->usual_slot =
        segment->shares_cores ? segment->ring_size / 4 : ucc_slots_usual(segment->ring_size);
    segment->slots.window = UCC_SLOTS_FIRST_WINDOW;
    ucc_levels_build(segment->levels, team, segment->shares_cores);
    ucc_pool_join(team, claims);
    segment->max_element = ucs_min(largest_cell(team), UCC_REDUCE_MANY_BLOCK);

    /* On an oversubscribed node ranks migrate, so measuring their distance is of no use. */
    ucs_distance_init(&segment->distance, oversubscribed && stream_from == UCS_CONFIG_SIZE_AUTO
                                              ? UCS_CONFIG_SIZE_INF
                                              : stream_from);
    segment->probed_rank = ucc_group_after(node, node->rank, node->size / 2);
    if (node->size == team->all.size) {
        team->all.segment = segment;
    }
}

static segment_setup_t *setup_of(ucc_step_t *step)
{
    return ucs_derived_of(step, segment_step_t)->setup;
}

static void plan_stage(ucc_task_t *task, ucc_status_t (*run)(ucc_task_t *, ucc_step_t *),
                       segment_setup_t *setup)
{
    segment_step_t *step = ucc_plan_step(task, sizeof(*step), run);

    if (step != NULL) {
        step->setup = setup;
    }
}

static ucc_status_t run_attach(ucc_task_t *task, ucc_step_t *step)
{
    ucc_team_t *team = task->team;

    if (team->node.rank != 0) {
        ucc_pool_attach(team, &setup_of(step)->desc);
    }
    setup_of(step)->vote = team->node.segment->pool != NULL;
    return UCC_OK;
}

static ucc_status_t run_adopt(ucc_task_t *task, ucc_step_t *step)
{
    ucc_team_t *team = task->team;

    if (setup_of(step)->vote) {
        segment_open(team, NULL, &setup_of(step)->claims[0]);
        return UCC_OK;
    }
    if (team->node.rank == 0) {
        ucs_diag("the %u ranks of a team on this node cannot share memory, and will pass messages",
                 team->node.size);
    }
    segment_free(team);
    return UCC_OK;
}

static ucc_status_t run_compare(ucc_task_t *task, ucc_step_t *step)
{
    segment_setup_t *setup = setup_of(step);
    ucc_team_t *team = task->team;
    bool alike = setup->claim.pool != 0;

    for (uint32_t rank = 0; rank < team->node.size; rank++) {
        alike &= setup->claims[rank].pool == setup->claim.pool;
    }
    if (alike) {
        segment_open(team, setup->claims, &setup->claims[0]);
        return UCC_OK;
    }

    ucc_pool_leave(team, true);
    if (team->node.rank == 0) {
        ucc_pool_create(team, &setup->desc);
    }
    ucc_plan_bcast(task, &team->node, 0, &setup->desc, sizeof(setup->desc));
    plan_stage(task, run_attach, setup);
    ucc_plan_vote(task, &team->node, &setup->vote);
    plan_stage(task, run_adopt, setup);
    return UCC_OK;
}

static ucc_status_t run_claim(ucc_task_t *task, ucc_step_t *step)
{
    ucc_team_t *team = task->team;
    ucc_segment_t *segment = team->node.segment = calloc(
        1, sizeof(*segment) + team->node.size * (sizeof(ucc_segment_part_t) + sizeof(char *)));
    if (segment == NULL || (segment->levels = ucc_levels_alloc(team)) == NULL) {
        return ucc_no_memory("a team");
    }

    segment->sources = (const char **)(segment->parts + team->node.size);
    setup_of(step)->claim = ucc_pool_claim(team);
    setup_of(step)->claim.oversubscribed = team->oversubscribed;
    setup_of(step)->claim.messages_from = ucc_timed_guess();
    return UCC_OK;
}

static void segment_setup(ucc_task_t *task)
{
    const ucc_team_t *team = task->team;
    segment_setup_t *setup =
        team->node.size > 1 && team->posts_ordered && largest_cell(team) != 0
            ? ucc_task_alloc(task, sizeof(*setup) + team->node.size * sizeof(ucc_pool_claim_t))
            : NULL;

    if (setup != NULL) {
        setup->desc = (ucc_pool_desc_t){0};
        plan_stage(task, run_claim, setup);
        ucc_plan_allgather(task, &team->node, &setup->claim, setup->claims, sizeof(setup->claim));
        plan_stage(task, run_compare, setup);
    }
}

const ucc_module_t ucc_segment_module = {.team_setup = segment_setup, .team_cleanup = segment_free};
