/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef BENCH_DISTANCE_H
#define BENCH_DISTANCE_H

/* Nanoseconds for a cache line to pass between the cores of ranks 0 and 1, which must both call
 * this. It is 0 on other ranks, and unless BENCH_PROBE names the file that holds the line. */
double core_distance(int rank);

#endif
