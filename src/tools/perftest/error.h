/* SPDX-License-Identifier: BSD-3-Clause */

/* Failures. Nothing can be measured after one, so each ends the process. */

#ifndef PERFTEST_ERROR_H
#define PERFTEST_ERROR_H

#include <ucs/type/status.h>

#include <stddef.h>

/* Prints the message, passes it to the partner if there is one, and exits. Any thread may call. */
__attribute__((format(printf, 1, 2), cold)) _Noreturn void perf_fail(const char *format, ...);

/* Prints a message about the options, and goes on. */
__attribute__((format(printf, 1, 2))) void perf_warn(const char *format, ...);

/* Names what is being worked on, in front of later messages. NULL clears it. */
void perf_fail_set_subject(const char *subject);
void perf_fail_set_listener(void (*listener)(const char *message));
void perf_fail_silently(void);

/* Zeroed memory; never NULL. */
__attribute__((returns_nonnull)) void *perf_calloc(size_t count, size_t size);
__attribute__((format(printf, 1, 2), returns_nonnull)) char *perf_format(const char *format, ...);

static inline void perf_check(ucs_status_t status, const char *action)
{
    if (__builtin_expect(status != UCS_OK, 0)) {
        perf_fail("cannot %s: %s", action, ucs_status_string(status));
    }
}

#endif
