/* SPDX-License-Identifier: BSD-3-Clause */

/* A line on stderr that the next one replaces, and that only a terminal gets. */

#ifndef PERFTEST_TICKER_H
#define PERFTEST_TICKER_H

__attribute__((format(printf, 1, 2))) void perf_ticker_show(const char *format, ...);

/* Comes before any other output. Any thread may call. */
void perf_ticker_erase(void);

#endif
