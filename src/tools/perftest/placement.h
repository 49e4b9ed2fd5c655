/* SPDX-License-Identifier: BSD-3-Clause */

/* Which CPUs the threads run on. */

#ifndef PERFTEST_PLACEMENT_H
#define PERFTEST_PLACEMENT_H

#include "options.h"

/* Binds the calling thread. */
void perf_pin(unsigned cpu);

/* For --local: unless -c has, lists the CPUs that this process may use, separate cores first. */
void perf_choose_cpus(perf_options_t *options);

/* Keeps every other CPU of the list: the server from the first, the client from the second. */
void perf_take_share_of_cpus(perf_options_t *options, bool is_client);

#endif
