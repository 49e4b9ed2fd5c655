/* SPDX-License-Identifier: BSD-3-Clause */

/* Options that do not apply to a test. Scripts pass one set to every test, so these are ignored. */

#ifndef PERFTEST_MISPLACED_H
#define PERFTEST_MISPLACED_H

#include "params.h"

/* Takes them out of `args`, and adds their letters to `letters`, which has zeroed room for all. */
void perf_misplaced_drop(const perf_test_t *test, perf_args_t *args, bool loopback, char *letters);

/* Prints one line for those of them that have not yet been reported for this test. */
void perf_misplaced_report(const perf_test_t *test, const char *letters);

#endif
