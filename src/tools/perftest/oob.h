/* SPDX-License-Identifier: BSD-3-Clause */

/* The out-of-band channel between client and server. Without one, a process is its own partner. */

#ifndef PERFTEST_OOB_H
#define PERFTEST_OOB_H

#include "link.h"

#include <stddef.h>

typedef struct {
    void *data; /* the receiver frees it; NULL once the partner has closed */
    size_t length;
} perf_message_t;

/* What to do while waiting. Without a function, the caller sleeps. */
typedef struct {
    void (*function)(void *arg);
    void *arg;
} perf_idle_t;

/* The channel takes the link over. */
void perf_oob_open(perf_link_t link);
void perf_oob_close(void);

/* The two sides take turns, the client first. One thread calls at a time. */
void perf_oob_send(const void *data, size_t length);
perf_message_t perf_oob_receive(perf_idle_t idle);

/* One turn each. The server returns first, so it is ready by the time the client goes on. */
perf_message_t perf_oob_exchange(const void *data, size_t length, perf_idle_t idle);

/* Fails with the reason unless called again, with NULL, within a few seconds. */
void perf_oob_set_deadline(const char *reason);

void perf_idle_once(perf_idle_t idle);

#endif
