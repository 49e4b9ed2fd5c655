/* SPDX-License-Identifier: BSD-3-Clause */

/* What is printed: the description of a test, and its figures as a table, CSV or JSON. */

#ifndef PERFTEST_REPORT_H
#define PERFTEST_REPORT_H

#include "batch.h"
#include "stats.h"

/* What a test has found out besides its times. */
typedef struct {
    char lanes[256]; /* all that the endpoint has */
    char transport[32];
    const char *protocol;
    bool verified;
} perf_facts_t;

void perf_report_describe(const perf_params_t *params);

/* The arguments stay in use until perf_report_final() returns. */
void perf_report_begin(const perf_options_t *options, const perf_case_t *test_case,
                       const perf_params_t *params);

/* The first thread calls these each second: a row, or else a status line on a terminal. */
void perf_report_warmup(const perf_result_t *result);
void perf_report_progress(const perf_result_t *result);

/* Takes one result for each thread. */
void perf_report_final(const perf_result_t *results, const perf_facts_t *facts);

#endif
