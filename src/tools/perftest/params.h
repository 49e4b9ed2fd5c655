/* SPDX-License-Identifier: BSD-3-Clause */

/* The parameters of one test: as the user wrote them, on the wire, and checked. */

#ifndef PERFTEST_PARAMS_H
#define PERFTEST_PARAMS_H

#include "catalog.h"
#include "memory.h"

#include <ucs/config/types.h>
#include <ucs/type/thread_mode.h>

#include <stdint.h>

/* The options that describe a test, in getopt's notation. */
#define PERF_TEST_OPTIONS "t:s:m:n:w:O:i:oBd:x:D:W:H:A:T:M:CUr:IeE:yzVL:F:Y:"

enum {
    PERF_LETTERS = 128,
    PERF_MAX_PIECES = 1024,
    PERF_MAX_THREADS = 1024
};

/* Each option's argument, by its letter: NULL if not given, empty for a flag. Not owned. */
typedef struct {
    const char *value[PERF_LETTERS];
} perf_args_t;

typedef enum {
    PERF_SHORT,
    PERF_SHORT_IOV,
    PERF_BCOPY,
    PERF_ZCOPY
} perf_method_t;

extern const char *const perf_method_names[];

/* Points into itself and into the arguments, so it is never copied. */
typedef struct {
    const perf_test_t *test;
    size_t size;
    size_t piece_sizes[PERF_MAX_PIECES];
    size_t piece_count;
    perf_shape_t source;
    perf_shape_t sink;
    bool source_iov;
    bool sink_iov;
    size_t header_size;
    uint64_t iterations;
    uint64_t warmup;
    int window;
    unsigned threads;
    bool passive_target;
    bool nonblocking_map;
    bool verify;
    char ignored[sizeof(PERF_TEST_OPTIONS)]; /* letters, and a colon for the blocks of -T */

    /* UCT */
    const char *transport;
    const char *device; /* NULL takes the first */
    perf_method_t method;
    int credits;
    ucs_async_mode_t async_mode;

    /* UCP */
    ucs_thread_mode_t thread_mode;
    bool wildcard;
    bool probe;
    bool stream_data;
    bool wakeup;
    bool sleep;
    bool peer_errors;
    bool am_copy;
    bool pass_memh;
} perf_params_t;

bool perf_is_test_option(int letter);

/* Options in `more` replace those in `args`. */
void perf_args_merge(perf_args_t *args, const perf_args_t *more);

/* On the wire, each option is its letter, its argument and a zero byte. */
char *perf_args_pack(const perf_args_t *args, size_t *length);
void perf_args_unpack(perf_args_t *args, const char *packed, size_t length);

/* Fails on a bad value. Options that do not apply to the test are only noted. */
void perf_params_parse(perf_params_t *params, const perf_args_t *given, bool loopback);

uint64_t perf_parse_number(int letter, const char *text, uint64_t min, uint64_t max);

/* Bytes, perhaps with a unit. */
uint64_t perf_parse_size(int letter, const char *text);

static inline bool perf_uses_device(const perf_params_t *params)
{
    return params->source.memory->type != UCS_MEMORY_TYPE_HOST ||
           params->sink.memory->type != UCS_MEMORY_TYPE_HOST;
}

#endif
