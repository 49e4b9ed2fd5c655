/* SPDX-License-Identifier: BSD-3-Clause */

/* Reports the first failure and ends the process. */

#include "error.h"
#include "ticker.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* A failing thread never unlocks, so only the first failure is reported. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char prefix[256];
static void (*on_failure)(const char *message);
static bool silent;

void perf_fail(const char *format, ...)
{
    pthread_mutex_lock(&lock);

    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);

    perf_ticker_erase();
    fflush(stdout);
    if (!silent) {
        fprintf(stderr, "ucx_perftest: %s%s\n", prefix, message);
    }
    if (on_failure != NULL) {
        on_failure(message);
    }
    /* Other threads may be inside the library, so its destructors must not run. */
    _exit(EXIT_FAILURE);
}

void perf_warn(const char *format, ...)
{
    char message[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);

    if (!silent) {
        fprintf(stderr, "ucx_perftest: %s%s\n", prefix, message);
    }
}

void perf_fail_set_subject(const char *subject)
{
    pthread_mutex_lock(&lock);
    prefix[0] = '\0';
    if (subject != NULL) {
        snprintf(prefix, sizeof(prefix), "%.250s: ", subject);
    }
    pthread_mutex_unlock(&lock);
}

void perf_fail_set_listener(void (*listener)(const char *message))
{
    pthread_mutex_lock(&lock);
    on_failure = listener;
    pthread_mutex_unlock(&lock);
}

void perf_fail_silently(void)
{
    silent = true;
}

void *perf_calloc(size_t count, size_t size)
{
    void *memory = calloc(count == 0 ? 1 : count, size == 0 ? 1 : size);
    if (memory == NULL) {
        perf_fail("out of memory");
    }
    return memory;
}

char *perf_format(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0) {
        perf_fail("out of memory");
    }
    return text;
}
