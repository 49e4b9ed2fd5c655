/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Setting a segment up. The node's leader allocates it and sends the key round. If any rank cannot
 * map it, as where shared memory is not among the transports, the node does without.
 */
#include <ucc/coll/shm/segment.h>

#include <ucs/config/config.h>

#include <stdlib.h>
#include <string.h>

enum {
    SEGMENT_MAX_KEY = 512,
    SEGMENT_SLOT = 32 * 1024
};

typedef struct {
    uint64_t address; /* 0 if the leader has nothing to offer */
    uint64_t crowded;
    char key[SEGMENT_MAX_KEY];
} segment_offer_t;

typedef struct {
    segment_offer_t offer;
    uint8_t vote;
} segment_setup_t;

typedef struct {
    ucc_step_t super;
    segment_setup_t *setup;
} segment_step_t;

static void segment_free(ucc_team_t *team)
{
    ucc_segment_t *segment = team->node.segment;

    if (segment != NULL) {
        if (segment->rkey != NULL) {
            ucp_rkey_destroy(segment->rkey);
        }
        if (segment->memh != NULL) {
            ucp_mem_unmap(team->context->ucp, segment->memh);
        }
        free(segment);
    }
    team->node.segment = NULL;
    team->all.segment = NULL;
}

static void segment_allocate(ucc_team_t *team, ucc_segment_t *segment, segment_offer_t *offer)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                 UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                   .length = segment->box_size * team->node.size,
                                   .flags = UCP_MEM_MAP_ALLOCATE | UCP_MEM_MAP_NONBLOCK};
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS};
    void *key;
    size_t key_size;

    if (ucp_mem_map(team->context->ucp, &params, &segment->memh) != UCS_OK ||
        ucp_mem_query(segment->memh, &attr) != UCS_OK ||
        ucp_memh_pack(segment->memh, &(ucp_memh_pack_params_t){0}, &key, &key_size) != UCS_OK) {
        return;
    }
    if (key_size <= sizeof(offer->key)) {
        memcpy(offer->key, key, key_size);
        segment->base = attr.address;
        offer->address = (uintptr_t)attr.address;
        offer->crowded = team->crowded;
    }
    ucp_memh_buffer_release(key, &(ucp_memh_buffer_release_params_t){0});
}

static ucc_status_t run_offer(ucc_task_t *task, ucc_step_t *step)
{
    segment_setup_t *setup = ucs_derived_of(step, segment_step_t)->setup;
    ucc_team_t *team = task->team;
    ucc_segment_t *segment = calloc(1, sizeof(*segment) + team->node.size * sizeof(char *));
    if (segment == NULL) {
        return ucc_no_memory("a team");
    }

    /* Boxes are whole pages, which the first touch puts near their owners. */
    segment->ring_size = team->context->settings->shm_size;
    segment->ring_offset = ucs_align_up(sizeof(ucc_box_t) + segment->ring_size / UCC_SEGMENT_UNIT *
                                                                sizeof(ucc_header_t),
                                        ucs_machine_page_size());
    segment->box_size = segment->ring_offset + segment->ring_size;
    team->node.segment = segment;
    *setup = (segment_setup_t){0};
    if (team->node.rank == 0) {
        segment_allocate(team, segment, &setup->offer);
    }
    return UCC_OK;
}

/*
 * With a core each, small slots let the readers' copies overlap the writers'. When ranks take
 * turns on cores, every round may cost a switch, so slots are large. None is more than half the
 * ring, and that has to hold a cell for each rank.
 */
static void segment_tune(ucc_segment_t *segment, const ucc_team_t *team, bool crowded)
{
    const ucc_group_t *node = &team->node;
    size_t largest_cell = segment->ring_size / 2 / node->size & ~(size_t)(UCS_CACHE_LINE - 1);
    size_t stream_from = team->context->settings->shm_stream_from;

    segment->crowded = crowded;
    segment->usual_slot = ucs_min(segment->ring_size / 4, crowded ? SIZE_MAX : SEGMENT_SLOT);
    segment->max_element = ucs_min(largest_cell, UCC_REDUCE_MANY_BLOCK);

    /* Ranks that take turns on cores have no lasting distance. */
    ucs_distance_init(&segment->distance, crowded && stream_from == UCS_CONFIG_SIZE_AUTO
                                              ? UCS_CONFIG_SIZE_INF
                                              : stream_from);
    segment->gauged_rank = ucc_group_after(node, node->rank, node->size / 2);
}

static ucc_status_t run_attach(ucc_task_t *task, ucc_step_t *step)
{
    segment_setup_t *setup = ucs_derived_of(step, segment_step_t)->setup;
    ucc_team_t *team = task->team;
    ucc_segment_t *segment = team->node.segment;
    ucc_member_t *leader = ucc_group_member(team, &team->node, 0);
    void *base;

    if (team->node.rank != 0 && setup->offer.address != 0 && ucc_member_connect(leader) == UCC_OK &&
        ucp_ep_rkey_unpack(leader->ep, setup->offer.key, &segment->rkey) == UCS_OK &&
        ucp_rkey_ptr(segment->rkey, setup->offer.address, &base) == UCS_OK) {
        segment->base = base;
    }
    segment_tune(segment, team, setup->offer.crowded);
    setup->vote = segment->base != NULL && segment->max_element != 0;
    return UCC_OK;
}

static ucc_status_t run_adopt(ucc_task_t *task, ucc_step_t *step)
{
    ucc_team_t *team = task->team;

    if (!ucs_derived_of(step, segment_step_t)->setup->vote) {
        if (team->node.rank == 0) {
            ucs_diag("the %u ranks of a team on this node cannot share memory, and will pass "
                     "messages",
                     team->node.size);
        }
        segment_free(team);
    } else if (team->node.size == team->all.size) {
        team->all.segment = team->node.segment;
    }
    return UCC_OK;
}

static void plan_stage(ucc_task_t *task, ucc_status_t (*run)(ucc_task_t *, ucc_step_t *),
                       segment_setup_t *setup)
{
    segment_step_t *step = ucc_plan_step(task, sizeof(*step), run);

    if (step != NULL) {
        step->setup = setup;
    }
}

static void segment_setup(ucc_task_t *task)
{
    const ucc_team_t *team = task->team;
    segment_setup_t *setup =
        team->node.size > 1 && team->posts_ordered ? ucc_task_alloc(task, sizeof(*setup)) : NULL;

    if (setup != NULL) {
        plan_stage(task, run_offer, setup);
        ucc_plan_bcast(task, &team->node, 0, &setup->offer, sizeof(setup->offer));
        plan_stage(task, run_attach, setup);
        ucc_plan_vote(task, &team->node, &setup->vote);
        plan_stage(task, run_adopt, setup);
    }
}

const ucc_module_t ucc_segment_module = {.team_setup = segment_setup, .team_cleanup = segment_free};
