/* SPDX-License-Identifier: BSD-3-Clause */
/* What a job finds out about where it runs, and over what. */
#ifndef BENCH_PROBE_H
#define BENCH_PROBE_H

#include <stdio.h>

/* Nanoseconds for a cache line to pass between the cores of ranks 0 and 1, which must both call
 * this. It is 0 on other ranks, and unless BENCH_PROBE names the file that holds the line. */
double core_distance(int rank);

/* Prints "loaded PATH" for libucp and for libucc, if they are in the process. */
void print_loaded_libraries(FILE *stream);

#endif
