/* SPDX-License-Identifier: BSD-3-Clause */

/* One rank's part in a collective of one count: its buffers, their contents, and the arguments. */
#ifndef TOOLS_UCC_PERFTEST_WORKLOAD_H
#define TOOLS_UCC_PERFTEST_WORKLOAD_H

#include "model.h"
#include "options.h"

/* Some bytes of the workload's memory. */
typedef struct {
    size_t offset;
    size_t length;
} extent_t;

typedef struct {
    const options_t *options;
    model_t model;
    size_t count;
    bool in_place;
    char *memory;
    char *on_device; /* what the collective gets in place of `memory`, or NULL */
    size_t length;
    extent_t src; /* as the arguments name them */
    extent_t dst;
    extent_t input; /* where this rank's contribution and its result are */
    extent_t output;
    uint64_t *counts;
    uint64_t *displacements;
} workload_t;

/* A bound on the memory of any rank. */
size_t workload_max_length(const options_t *options);

void workload_init(workload_t *workload, const options_t *options, size_t count);
void workload_cleanup(workload_t *workload);

/* The arguments, for buffers that are laid out from `memory` on. */
ucc_coll_args_t workload_args(const workload_t *workload, char *memory);

/* Writes the contribution, and poisons the rest. */
void workload_fill(const workload_t *workload);

/* Aborts the job if the result is wrong. */
void workload_check(const workload_t *workload, const char *algorithm);

#endif
