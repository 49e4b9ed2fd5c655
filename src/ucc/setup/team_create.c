/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Creating a team, in two stages.
 *
 * First each member finds out who the others are: from a map of the context's ranks, over the
 * team's out-of-band channel, or by an allgather on a parent team.
 *
 * Then a task connects them. Each context numbers its teams by itself, so no id has to be agreed
 * on and disjoint teams cannot clash; the members gather each other's numbers, under a tag that is
 * a hash of who they are. The modules' set-up follows.
 */
#include <ucc/coll/base/coll.h>
#include <ucc/mem/region.h>
#include <ucc/setup/peers.h>
#include <ucc/setup/setup.h>

#include <inttypes.h>
#include <stdlib.h>

typedef enum {
    SETUP_EXCHANGE,
    SETUP_SPLIT,
    SETUP_CONNECT
} setup_stage_t;

typedef struct {
    uint64_t ep;
    uint32_t parent_rank;
    uint32_t included;
} split_entry_t;

typedef struct ucc_team_setup {
    setup_stage_t stage;
    ucc_exchange_t exchange;
    ucc_task_t *task; /* of the parent while it splits, and then of the team */
    split_entry_t split_entry;
    uint64_t hash;
    uint32_t size;
    uint32_t rank;
    uint32_t id;
    uint32_t *ids; /* in the team's task */
    ucc_peer_t *peers[];
} setup_t;

typedef struct {
    ucc_step_t super;
    setup_t *setup;
    split_entry_t *entries;
} split_step_t;

/* The numbers of splits lie above the tags that an application can give. */
enum {
    SPLIT_TAGS = UINT16_MAX + 1
};

void ucc_team_setup_free(ucc_team_t *team)
{
    setup_t *setup = team->setup;

    if (setup != NULL) {
        if (setup->task != NULL) {
            ucc_task_free(setup->task);
        }
        ucc_exchange_cleanup(&setup->exchange);
        free(setup);
        team->setup = NULL;
    }
}

static ucc_status_t run_adopt_ids(ucc_task_t *task, ucc_step_t *step)
{
    ucc_team_t *team = task->team;

    for (uint32_t rank = 0; rank < team->all.size; rank++) {
        team->members[rank].team_id = team->setup->ids[rank] & UCC_MASK(UCC_TAG_TEAM_BITS);
    }
    return UCC_OK;
}

static ucc_status_t setup_connect(ucc_team_t *team)
{
    setup_t *setup = team->setup;
    ucc_status_t status = ucc_team_set_members(team, setup->peers, setup->size, setup->rank);
    if (status != UCC_OK) {
        return status;
    }

    ucc_task_t *task = setup->task = ucc_task_new(team);
    if (task == NULL) {
        return UCC_ERR_NO_MEMORY;
    }

    for (uint32_t rank = 0; rank < setup->size; rank++) {
        setup->hash = ucs_hash_mix(setup->hash) ^ setup->peers[rank]->info.id;
    }
    task->ordered = false;
    task->tag = team->setup_tag = ucc_tag_make(UCC_TAG_SETUP, setup->hash);
    setup->stage = SETUP_CONNECT;
    setup->id = (uint32_t)team->by_id.key;
    setup->ids = ucc_task_alloc(task, setup->size * sizeof(uint32_t));
    ucc_plan_allgather(task, &team->all, &setup->id, setup->ids, sizeof(uint32_t));
    ucc_plan_step(task, sizeof(ucc_step_t), run_adopt_ids);
    for (const ucc_module_t *const *module = ucc_modules; *module != NULL; module++) {
        if ((*module)->team_setup != NULL) {
            (*module)->team_setup(task);
        }
    }
    ucc_task_start(task);
    return UCC_INPROGRESS;
}

/* ---- From a map ---- */

static uint64_t map_lookup(const ucc_team_params_t *params, uint32_t rank)
{
    const ucc_ep_map_t *map = &params->ep_map;

    if (!(params->mask & UCC_TEAM_PARAM_FIELD_EP_MAP)) {
        return params->mask & UCC_TEAM_PARAM_FIELD_EP_LIST ? params->ep_list[rank] : rank;
    }
    switch (map->type) {
    case UCC_EP_MAP_STRIDED:
        return map->strided.start + (uint64_t)map->strided.stride * rank;
    case UCC_EP_MAP_ARRAY:
        return map->array.elem_size == sizeof(uint32_t) ? ((const uint32_t *)map->array.map)[rank]
                                                        : ((const uint64_t *)map->array.map)[rank];
    case UCC_EP_MAP_CB:
        return map->cb.cb(rank, map->cb.cb_ctx);
    default:
        return rank;
    }
}

static bool map_is_usable(const ucc_ep_map_t *map)
{
    if (map->type == UCC_EP_MAP_ARRAY) {
        return map->array.map != NULL && (map->array.elem_size == sizeof(uint32_t) ||
                                          map->array.elem_size == sizeof(uint64_t));
    }
    return map->type == UCC_EP_MAP_CB
               ? map->cb.cb != NULL
               : map->type == UCC_EP_MAP_FULL || map->type == UCC_EP_MAP_STRIDED;
}

static ucc_status_t setup_from_map(setup_t *setup, const ucc_context_t *context,
                                   const ucc_team_params_t *params)
{
    bool *taken = calloc(context->world_size, sizeof(*taken));
    ucc_status_t status = taken != NULL ? UCC_OK : ucc_no_memory("a team");

    setup->rank = UINT32_MAX;
    for (uint32_t rank = 0; rank < setup->size && status == UCC_OK; rank++) {
        uint64_t place = map_lookup(params, rank);
        if (place >= context->world_size || taken[place]) {
            status = ucc_invalid("rank %u of a team is given as rank %" PRIu64 " of a context of "
                                 "%u, which is out of range or taken",
                                 rank, place, context->world_size);
        } else {
            taken[place] = true;
            setup->peers[rank] = context->world[place];
            setup->rank = place == context->self->rank ? rank : setup->rank;
        }
    }
    free(taken);
    if (status == UCC_OK && setup->rank == UINT32_MAX) {
        return ucc_invalid("a team's map leaves out the caller, rank %u", context->self->rank);
    }
    return status;
}

/*
 * Open MPI maps each process to its rank in its own job. So the processes of a spawned job show as
 * ranks that are out of range or taken twice.
 */
static bool map_spans_jobs(const ucc_context_t *context, const ucc_team_params_t *params)
{
    if (!context->caller_is_open_mpi || (params->mask & UCC_TEAM_PARAM_FIELD_OOB) ||
        !(params->mask & UCC_TEAM_PARAM_FIELD_EP_MAP) || !map_is_usable(&params->ep_map)) {
        return false;
    }

    bool *taken = calloc(context->world_size, sizeof(*taken));
    bool spans = false;
    for (uint32_t rank = 0; taken != NULL && rank < params->ep_map.ep_num && !spans; rank++) {
        uint64_t place = map_lookup(params, rank);
        spans = place >= context->world_size || taken[place];
        taken[spans ? 0 : place] = true;
    }
    free(taken);
    return spans;
}

/* Open MPI stops progressing all teams once one is refused. */
static ucc_status_t team_create_declining(ucc_context_t *context, ucc_team_h *team_p)
{
    ucc_context_lock(context);
    ucc_team_t *team = ucc_team_new(context);
    if (team != NULL) {
        team->spans_jobs = true;
        team->status = UCC_OK;
        *team_p = team;
    }
    ucc_context_unlock(context);
    return team != NULL ? UCC_OK : ucc_no_memory("a team");
}

/* ---- The public calls ---- */

static ucc_status_t params_find_size(const ucc_context_t *context, const ucc_team_params_t *params,
                                     uint64_t *size_p)
{
    uint64_t mask = params->mask;
    bool sized = mask & UCC_TEAM_PARAM_FIELD_TEAM_SIZE;

    if (mask & UCC_TEAM_PARAM_FIELD_OOB) {
        *size_p = params->oob.n_oob_eps;
        return ucc_oob_check(&params->oob);
    }
    if (context->world == NULL) {
        return ucc_invalid("a team needs an out-of-band channel, unless its context has one");
    }
    if (mask & UCC_TEAM_PARAM_FIELD_EP_MAP) {
        if (!map_is_usable(&params->ep_map)) {
            return ucc_invalid("a team's ep_map has a wrong type or element size, or holds NULL");
        }
        *size_p = params->ep_map.ep_num;
    } else if ((mask & UCC_TEAM_PARAM_FIELD_EP_LIST) && (!sized || params->ep_list == NULL)) {
        return ucc_invalid("a team's ep_list needs team_size, and must not be NULL");
    } else {
        *size_p = sized ? params->team_size : context->world_size;
    }
    return *size_p - 1 < context->world_size
               ? UCC_OK
               : ucc_invalid("a context of %u ranks cannot have a team of %" PRIu64,
                             context->world_size, *size_p);
}

static ucc_status_t team_apply_params(ucc_team_t *team, const ucc_team_params_t *params)
{
    uint64_t mask = params->mask;
    setup_t *setup = team->setup;
    bool stated = mask & UCC_TEAM_PARAM_FIELD_ORDERING;
    ucc_post_ordering_t ordering = stated ? params->ordering : UCC_COLLECTIVE_POST_ORDERED;

    if ((unsigned)ordering > UCC_COLLECTIVE_INIT_AND_POST_UNORDERED) {
        return ucc_invalid("%d is no ordering of a team's collectives", (int)ordering);
    }
    if ((mask & UCC_TEAM_PARAM_FIELD_TEAM_SIZE) && params->team_size != setup->size) {
        return ucc_invalid("team_size is %" PRIu64 ", but the team has %u members",
                           params->team_size, setup->size);
    }
    /* Beside a list, `ep` may be the caller's entry in that. */
    if ((mask & UCC_TEAM_PARAM_FIELD_EP) && !(mask & UCC_TEAM_PARAM_FIELD_EP_LIST) &&
        params->ep != setup->rank) {
        return ucc_invalid("ep is %" PRIu64 ", but the caller is rank %u of the team", params->ep,
                           setup->rank);
    }

    /* MPI states no ordering, and lets ranks start persistent collectives in any order. */
    team->posts_ordered =
        ordering == UCC_COLLECTIVE_POST_ORDERED || ordering == UCC_COLLECTIVE_INIT_AND_POST_ORDERED;
    team->reposts_ordered = stated && team->posts_ordered;
    team->attr.ordering = ordering;
    team->attr.outstanding_colls = mask & UCC_TEAM_PARAM_FIELD_OUTSTANDING_COLLS
                                       ? params->outstanding_colls
                                       : UCC_BIT(UCC_TAG_NUMBER_BITS);
    team->attr.sync_type =
        mask & UCC_TEAM_PARAM_FIELD_SYNC_TYPE ? params->sync_type : team->context->sync_type;
    team->synchronous = team->attr.sync_type == UCC_SYNC_COLLECTIVES;
    setup->hash = mask & UCC_TEAM_PARAM_FIELD_ID ? params->id : 0;
    return mask & UCC_TEAM_PARAM_FIELD_MEM_PARAMS ? ucc_mem_team_map(team, &params->mem_params)
                                                  : UCC_OK;
}

/* A team in set-up, with room for `size` members. */
static ucc_status_t team_begin(ucc_context_t *context, uint32_t size, ucc_team_t **team_p)
{
    setup_t *setup = calloc(1, sizeof(*setup) + size * sizeof(ucc_peer_t *));

    *team_p = setup != NULL ? ucc_team_new(context) : NULL;
    if (*team_p == NULL) {
        free(setup);
        return ucc_no_memory("a team");
    }
    setup->size = size;
    (*team_p)->setup = setup;
    return UCC_OK;
}

static ucc_status_t team_hand_over(ucc_team_t *team, ucc_status_t status, ucc_team_h *team_p)
{
    if (status >= UCC_OK) {
        *team_p = team;
        return UCC_OK;
    }
    if (team != NULL) {
        ucc_team_free(team);
    }
    return status;
}

static ucc_status_t team_create(ucc_team_t *team, const ucc_team_params_t *params)
{
    setup_t *setup = team->setup;

    if (params->mask & UCC_TEAM_PARAM_FIELD_OOB) {
        setup->stage = SETUP_EXCHANGE;
        setup->exchange.oob = params->oob;
        setup->rank = params->oob.oob_ep;
        return team_apply_params(team, params);
    }

    ucc_status_t status = setup_from_map(setup, team->context, params);
    if (status == UCC_OK) {
        status = team_apply_params(team, params);
    }
    return status == UCC_OK ? setup_connect(team) : status;
}

ucc_status_t ucc_team_create_post(ucc_context_h *contexts, uint32_t num_contexts,
                                  const ucc_team_params_t *params, ucc_team_h *team_p)
{
    if (contexts == NULL || num_contexts == 0 || contexts[0] == NULL || params == NULL ||
        team_p == NULL) {
        return ucc_invalid("%s needs a context, parameters and a place for the result", __func__);
    }
    if (num_contexts > 1) {
        ucs_error("%s: a team has one context in each process, not %u", __func__, num_contexts);
        return UCC_ERR_NOT_SUPPORTED;
    }

    ucc_context_t *context = contexts[0];
    if (map_spans_jobs(context, params)) {
        return team_create_declining(context, team_p);
    }

    ucc_team_t *team = NULL;
    uint64_t size = 0;
    ucc_status_t status = params_find_size(context, params, &size);

    ucc_context_lock(context);
    if (status == UCC_OK) {
        status = team_begin(context, (uint32_t)size, &team);
    }
    if (status == UCC_OK) {
        status = team_create(team, params);
    }
    status = team_hand_over(team, status, team_p);
    ucc_context_unlock(context);
    return status;
}

/* ---- From a parent ---- */

static int split_order(const void *first, const void *second)
{
    const split_entry_t *a = first;
    const split_entry_t *b = second;

    if (a->included != b->included) {
        return a->included ? -1 : 1;
    }
    if (a->ep != b->ep) {
        return a->ep < b->ep ? -1 : 1;
    }
    return a->parent_rank < b->parent_rank ? -1 : 1;
}

static ucc_status_t run_split(ucc_task_t *task, ucc_step_t *super)
{
    split_step_t *step = ucs_derived_of(super, split_step_t);
    const ucc_team_t *parent = task->team;
    setup_t *setup = step->setup;

    qsort(step->entries, parent->all.size, sizeof(split_entry_t), split_order);
    for (setup->size = 0; setup->size < parent->all.size && step->entries[setup->size].included;
         setup->size++) {
        uint32_t parent_rank = step->entries[setup->size].parent_rank;
        setup->peers[setup->size] = parent->members[parent_rank].peer;
        setup->rank = parent_rank == parent->all.rank ? setup->size : setup->rank;
    }
    return UCC_OK;
}

static ucc_status_t split_begin(ucc_team_t *team, ucc_team_t *parent, uint64_t ep, bool included)
{
    setup_t *setup = team->setup;
    ucc_task_t *task = setup->task = ucc_task_new(parent);
    if (task == NULL) {
        return UCC_ERR_NO_MEMORY;
    }

    team->posts_ordered = parent->posts_ordered;
    team->reposts_ordered = parent->reposts_ordered;
    team->synchronous = parent->synchronous;
    team->attr = parent->attr;
    team->attr.eps = NULL;
    team->attr.mem_params = (ucc_mem_map_params_t){NULL, 0};

    /* Splits have an order of their own, whatever that of the parent's collectives is. */
    task->ordered = false;
    task->tag = ucc_tag_make(UCC_TAG_BY_USER, SPLIT_TAGS + parent->splits++ % SPLIT_TAGS);
    setup->stage = SETUP_SPLIT;
    setup->hash =
        ucs_hash_mix(parent->members[0].peer->info.id + parent->members[0].team_id) ^ task->tag;
    setup->split_entry = (split_entry_t){ep, parent->all.rank, included};

    split_entry_t *entries = ucc_task_alloc(task, setup->size * sizeof(*entries));
    ucc_plan_allgather(task, &parent->all, &setup->split_entry, entries, sizeof(*entries));
    split_step_t *step = ucc_plan_step(task, sizeof(*step), run_split);
    if (step != NULL) {
        step->setup = setup;
        step->entries = entries;
    }
    ucc_task_start(task);
    return UCC_OK;
}

ucc_status_t ucc_team_create_from_parent(uint64_t my_ep, uint32_t included, ucc_team_h parent,
                                         ucc_team_h *team_p)
{
    if (parent == NULL || team_p == NULL || parent->status != UCC_OK || parent->all.size == 0) {
        return ucc_invalid("%s needs a working team and a place for the result", __func__);
    }

    ucc_context_t *context = parent->context;
    ucc_team_t *team = NULL;

    ucc_context_lock(context);
    ucc_status_t status = team_begin(context, parent->all.size, &team);
    if (status == UCC_OK) {
        status = split_begin(team, parent, my_ep, included != 0);
    }
    status = team_hand_over(team, status, team_p);
    ucc_context_unlock(context);
    return status;
}

static ucc_status_t setup_advance(ucc_team_t *team, ucc_status_t exchanged)
{
    setup_t *setup = team->setup;

    if (setup->stage == SETUP_EXCHANGE) {
        return exchanged == UCC_OK ? setup_connect(team) : exchanged;
    }

    ucc_status_t status = setup->task->super.status;
    if (setup->stage == SETUP_CONNECT || status != UCC_OK) {
        return status;
    }
    ucc_task_free(setup->task);
    setup->task = NULL;
    return setup->split_entry.included ? setup_connect(team) : UCC_OK;
}

ucc_status_t ucc_team_create_test(ucc_team_h team)
{
    if (team == NULL) {
        return ucc_invalid("%s needs a team", __func__);
    }

    ucc_context_t *context = team->context;
    setup_t *setup = team->setup;
    ucc_status_t status = UCC_OK;

    if (setup != NULL && setup->stage == SETUP_EXCHANGE) {
        status = ucc_exchange_test(&setup->exchange, context, setup->peers);
    }
    if (setup != NULL) {
        ucc_context_progress(context);
    }

    ucc_context_lock(context);
    if (setup != NULL && (status = setup_advance(team, status)) != UCC_INPROGRESS) {
        team->status = team->status == UCC_INPROGRESS ? status : team->status;
        ucc_team_setup_free(team);
    }
    status = team->setup != NULL ? UCC_INPROGRESS : team->status;
    ucc_context_unlock(context);
    return status;
}
