/* SPDX-License-Identifier: BSD-3-Clause */

/* One way to run the collective: an algorithm and a mapping, with its own context and team. */
#ifndef TOOLS_UCC_PERFTEST_VARIANT_H
#define TOOLS_UCC_PERFTEST_VARIANT_H

#include "workload.h"

typedef struct {
    const char *algorithm;
    mapping_t mapping;
    ucc_context_h context;
    ucc_team_h team;
    char *segment; /* when staged */

    /* While a workload is attached: */
    const workload_t *workload;
    ucc_coll_args_t args;
    ucc_mem_map_mem_h exported;
    ucc_mem_map_mem_h *imported;
    ucc_coll_req_h persistent;
    const char *chosen; /* the algorithm that the library runs */
} variant_t;

void variant_init(variant_t *variant, ucc_lib_h lib, const options_t *options,
                  const char *algorithm, mapping_t mapping);
void variant_cleanup(variant_t *variant);

void variant_attach(variant_t *variant, const workload_t *workload);
void variant_detach(variant_t *variant);

/* Runs the collective to its end. */
void variant_run(const variant_t *variant);

#endif
