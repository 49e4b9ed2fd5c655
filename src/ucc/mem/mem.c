/* SPDX-License-Identifier: BSD-3-Clause */

/* The mapping state of contexts and teams, with the segments that they are created with. */
#include <ucc/mem/keyring.h>

#include <ucs/sys/machine.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static ucc_status_t mem_map_segment(ucc_context_t *context, const ucc_mem_map_params_t *params,
                                    size_t index, ucc_region_t **region_p)
{
    if (params->segments == NULL) {
        return ucc_invalid("mem_params counts %" PRIu64 " segments, but their array is NULL",
                           params->n_segments);
    }
    return ucc_region_map(context, &params->segments[index], region_p);
}

static ucc_status_t mem_context_init(ucc_context_t *context, const ucc_context_params_t *params)
{
    ucc_mem_context_t *mem = calloc(1, sizeof(*mem));
    if (mem == NULL) {
        return ucc_no_memory("a context's mappings");
    }

    ucs_hash_init(&mem->by_id);
    ucs_list_init(&mem->own);
    ucs_list_init(&mem->foreign);
    ucs_list_init(&mem->keyrings);
    /* Counting from a random start keeps the ids of all contexts apart, and off 0. */
    mem->last_id = ucs_machine_random() >> 1;
    context->mem = mem;

    size_t count =
        params->mask & UCC_CONTEXT_PARAM_FIELD_MEM_PARAMS ? params->mem_params.n_segments : 0;
    ucc_status_t status = UCC_OK;
    mem->has_segments = count != 0;
    for (size_t i = 0; i < count && status == UCC_OK; i++) {
        ucc_region_t *region;
        status = mem_map_segment(context, &params->mem_params, i, &region);
    }
    return status;
}

static void mem_context_cleanup(ucc_context_t *context)
{
    ucc_mem_context_t *mem = context->mem;
    if (mem == NULL) {
        return;
    }

    ucs_list_splice(&mem->own, &mem->foreign);
    ucs_list_for_each_safe (link, &mem->own) {
        ucc_region_withdraw(ucs_container_of(link, ucc_region_t, link));
    }
    ucs_hash_cleanup(&mem->by_id);
    free(mem);
}

static void mem_print_counters(const ucc_context_t *context)
{
    const uccx_counters_t *counters = &context->mem->counters;

    if (counters->regions_mapped != 0) {
        ucs_log(UCS_LOG_LEVEL_PRINT,
                "ucc counters: regions_mapped %" PRIu64 " regions_reused %" PRIu64
                " keys_sent %" PRIu64 " keys_received %" PRIu64,
                counters->regions_mapped, counters->regions_reused, counters->keys_sent,
                counters->keys_received);
    }
}

ucc_status_t ucc_mem_team_map(ucc_team_t *team, const ucc_mem_map_params_t *params)
{
    ucc_mem_map_params_t *kept = &team->attr.mem_params;

    kept->segments = calloc(ucs_max(params->n_segments, 1), sizeof(*kept->segments));
    if (kept->segments == NULL) {
        return ucc_no_memory("a team's segments");
    }

    team->keyring = ucc_keyring_new(team->context->mem, params->n_segments);
    ucc_status_t status = team->keyring != NULL ? UCC_OK : UCC_ERR_NO_MEMORY;
    for (size_t i = 0; i < params->n_segments && status == UCC_OK; i++) {
        status = mem_map_segment(team->context, params, i, &team->keyring->segments[i]);
        if (status == UCC_OK) {
            kept->segments[kept->n_segments++] = params->segments[i];
        }
    }
    return status;
}

static void mem_team_setup(ucc_task_t *task)
{
    ucc_team_t *team = task->team;

    if (team->keyring == NULL && (team->keyring = ucc_keyring_new(team->context->mem, 0)) == NULL) {
        ucc_task_fail(task, UCC_ERR_NO_MEMORY);
    }
}

static void mem_team_cleanup(ucc_team_t *team)
{
    for (size_t i = 0; i < team->attr.mem_params.n_segments; i++) {
        ucc_region_withdraw(team->keyring->segments[i]);
    }
    if (team->keyring != NULL) {
        ucc_keyring_free(team->keyring);
    }
    free(team->attr.mem_params.segments);
}

const ucc_module_t ucc_mem_module = {.context_init = mem_context_init,
                                     .context_cleanup = mem_context_cleanup,
                                     .print_counters = mem_print_counters,
                                     .team_setup = mem_team_setup,
                                     .team_cleanup = mem_team_cleanup};

ucc_status_t uccx_counters_read(ucc_context_h context, uccx_counters_t *counters, size_t size)
{
    if (context == NULL || counters == NULL) {
        return ucc_invalid("%s needs a context and a place for its counters", __func__);
    }

    ucc_context_lock(context);
    uccx_counters_t now = context->mem->counters;
    now.scratch_peak = context->scratch_peak;
    ucc_context_unlock(context);

    memset(counters, 0, size);
    memcpy(counters, &now, ucs_min(size, sizeof(now)));
    return UCC_OK;
}
