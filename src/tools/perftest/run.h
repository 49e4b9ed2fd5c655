/* SPDX-License-Identifier: BSD-3-Clause */

/* Runs one test: its threads, its phases, and what a layer has to provide for them. */

#ifndef PERFTEST_RUN_H
#define PERFTEST_RUN_H

#include "options.h"
#include "report.h"

#include <ucs/sys/compiler_def.h>

typedef enum {
    PERF_CLIENT, /* starts each iteration and keeps the time */
    PERF_SERVER,
    PERF_LOOPBACK /* both at once */
} perf_role_t;

enum {
    PERF_SWAPPED_IN = 0x5a5a5a5a /* the new value of a compare-and-swap */
};

typedef union {
    uint64_t wide;
    uint32_t narrow;
} perf_word_t;

/* One thread's end of a test. A layer's own state embeds it as `super`. */
typedef struct {
    const perf_params_t *params;
    perf_role_t role;
    perf_buffer_t source;
    perf_buffer_t sink;
    uint64_t remote_address;
    /* One-sided ping-pong has no receive, so it numbers its messages and watches memory. */
    uint64_t sent;
    uint64_t received;
    uint8_t *source_last_byte;
    perf_word_t fetched;
    bool keeps_data; /* copies to the sink what the library hands over */
    bool passive;    /* makes no progress calls on the partner's behalf */
    bool closing;    /* the partner may now go away */
    perf_facts_t facts;
    perf_stats_t stats;
} perf_end_t;

typedef struct {
    size_t end_size;
    /* What the threads share. */
    void *(*open)(const perf_params_t *params);
    void (*close)(void *shared);
    /* Makes the buffers and reaches the partner's end. Threads call it one after another. */
    void (*connect)(perf_end_t *end, void *shared);
    void (*iterate)(perf_end_t *end, uint64_t iterations);
    /* Returns with nothing in flight: the partner has received all. */
    void (*drain)(perf_end_t *end);
    void (*progress)(void *end);
    /* Names the transports and the protocol. */
    void (*describe)(perf_end_t *end);
    /* The partner still makes progress during the first, and no longer during the second. */
    void (*disconnect)(perf_end_t *end);
    void (*destroy)(perf_end_t *end);
} perf_driver_t;

extern const perf_driver_t perf_ucp_driver;
extern const perf_driver_t perf_uct_driver;

/* Prints the result, except in the server. */
void perf_run(const perf_options_t *options, const perf_params_t *params, perf_role_t role);

/* A flush says only that messages have left, so the server tells when it has received the last. */
static inline bool perf_needs_receipt(const perf_end_t *end)
{
    const perf_test_t *test = end->params->test;
    return test->pattern == PERF_ONE_WAY && !perf_op_is_one_sided(test->op);
}

/* The buffer that the partner reaches with one-sided operations. */
static inline perf_buffer_t *perf_exposed_buffer(perf_end_t *end)
{
    return end->params->test->op == PERF_OP_GET ? &end->source : &end->sink;
}

static UCS_F_ALWAYS_INLINE void perf_number_message(perf_end_t *end)
{
    if (ucs_likely(end->source.memory->type == UCS_MEMORY_TYPE_HOST)) {
        *end->source_last_byte = (uint8_t)++end->sent;
    } else {
        end->source.memory->fill(end->source_last_byte, (uint8_t)++end->sent, 1);
    }
}

/* The library or another process writes the sink, so it is not a C11 atomic object. */
static UCS_F_ALWAYS_INLINE bool perf_message_arrived(const uint8_t *last_byte, uint64_t number)
{
    return __atomic_load_n(last_byte, __ATOMIC_ACQUIRE) == (uint8_t)number;
}

#endif
