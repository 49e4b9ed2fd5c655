/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Patterns, and what each operation should leave behind.
 *
 * An atomic's operand is always 1. Compare-and-swap compares with that, and the target holds it
 * only in odd rounds, so that both outcomes are seen.
 */

#include "data.h"
#include "error.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/*
 * Never zero, which is what an untouched sink holds, and with a period that divides no fragment
 * size.
 */
static uint8_t *make_pattern(size_t size, unsigned round)
{
    uint8_t *message = perf_calloc(size, 1);
    for (size_t i = 0; i < size; i++) {
        message[i] = (uint8_t)((i + round) % 251 + 1);
    }
    return message;
}

static perf_word_t make_word(size_t size, uint64_t value)
{
    return size == sizeof(value) ? (perf_word_t){.wide = value}
                                 : (perf_word_t){.narrow = (uint32_t)value};
}

static bool is_target(const perf_end_t *end)
{
    return end->role != PERF_CLIENT || end->params->test->pattern == PERF_PING_PONG;
}

static void prepare_atomic(perf_end_t *end, unsigned round)
{
    size_t size = end->params->size;
    perf_word_t operand = make_word(size, 1);
    perf_word_t target = make_word(size, round % 2);

    perf_buffer_write(&end->source, &operand);
    if (end->params->test->op == PERF_OP_CSWAP) {
        perf_buffer_write(&end->sink, &target);
    }
    /* UCP's compare-and-swap takes its new value from here. */
    end->fetched = make_word(size, PERF_SWAPPED_IN);
}

void perf_data_prepare(perf_end_t *end, unsigned round)
{
    if (perf_op_is_atomic(end->params->test->op)) {
        prepare_atomic(end, round);
        return;
    }

    uint8_t *message = make_pattern(end->params->size, round);
    perf_buffer_write(&end->source, message);
    free(message);
    end->keeps_data = round > 0 || end->params->am_copy;
}

static void check_word(const char *name, const perf_word_t *word, size_t size, uint64_t expected)
{
    uint64_t found = size == sizeof(expected) ? word->wide : word->narrow;
    perf_word_t narrowed = make_word(size, expected);

    if (memcmp(word, &narrowed, size) != 0) {
        perf_fail("%s of an atomic is %" PRIu64 ", not %" PRIu64, name, found, expected);
    }
}

static void check_atomic(const perf_end_t *end, unsigned round, uint64_t operations)
{
    perf_op_t op = end->params->test->op;
    size_t size = end->params->size;
    uint64_t before = operations - 1;
    uint64_t after = operations;

    if (op == PERF_OP_SWAP) {
        before = operations > 1;
        after = 1;
    } else if (op == PERF_OP_CSWAP) {
        before = round % 2;
        after = before == 1 ? PERF_SWAPPED_IN : 0;
    }

    if (is_target(end)) {
        perf_word_t target = {0};
        perf_buffer_read(&end->sink, &target);
        check_word("the target", &target, size, after);
    }
    /* The timed operations share one result, and may end in any order. */
    if (op != PERF_OP_ADD && end->role != PERF_SERVER && round > 0) {
        check_word("the result", &end->fetched, size, before);
    }
}

static bool sink_is_written(const perf_end_t *end)
{
    perf_op_t op = end->params->test->op;

    if (op == PERF_OP_GET) {
        return end->role != PERF_SERVER;
    }
    /* Data that the library hands over reaches the sink only if this program copies it. */
    return is_target(end) && (end->keeps_data || (op != PERF_OP_AM && !end->params->stream_data));
}

static void check_bytes(const perf_end_t *end, unsigned round)
{
    const perf_params_t *params = end->params;
    bool numbered = params->test->op == PERF_OP_PUT && params->test->pattern == PERF_PING_PONG;
    uint8_t *expected = make_pattern(params->size, round);
    uint8_t *found = perf_calloc(params->size, 1);

    perf_buffer_read(&end->sink, found);
    for (size_t i = 0; i < params->size - numbered; i++) {
        if (found[i] != expected[i]) {
            perf_fail("byte %zu of the received %zu is %#x, not %#x", i, params->size, found[i],
                      expected[i]);
        }
    }
    free(found);
    free(expected);
}

void perf_data_check(const perf_end_t *end, unsigned round, uint64_t operations)
{
    if (perf_op_is_atomic(end->params->test->op)) {
        check_atomic(end, round, operations);
    } else if (sink_is_written(end)) {
        check_bytes(end, round);
    }
}
