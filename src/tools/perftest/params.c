/* SPDX-License-Identifier: BSD-3-Clause */

/* Turns a test's options into checked parameters. Client and server both run this. */

#include "params.h"
#include "error.h"
#include "misplaced.h"

#include <ucs/config/config.h>
#include <ucs/type/text.h>

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_BYTES      (UINT64_C(1) << 40)
#define MAX_ITERATIONS (UINT64_C(1) << 60)
#define MAX_WINDOW     (1 << 20)
#define MAX_SLIPS      3
#define UCT_HEADER     sizeof(uint64_t)

const char *const perf_method_names[] = {"short", "shortiov", "bcopy", "zcopy", NULL};

bool perf_is_test_option(int letter)
{
    return letter > 0 && letter < PERF_LETTERS && letter != ':' &&
           strchr(PERF_TEST_OPTIONS, letter) != NULL;
}

void perf_args_merge(perf_args_t *args, const perf_args_t *more)
{
    for (int letter = 0; letter < PERF_LETTERS; letter++) {
        if (more->value[letter] != NULL) {
            args->value[letter] = more->value[letter];
        }
    }
}

char *perf_args_pack(const perf_args_t *args, size_t *length)
{
    *length = 0;
    for (int letter = 0; letter < PERF_LETTERS; letter++) {
        *length += args->value[letter] == NULL ? 0 : strlen(args->value[letter]) + 2;
    }

    char *packed = perf_calloc(*length, 1);
    char *end = packed;
    for (int letter = 0; letter < PERF_LETTERS; letter++) {
        if (args->value[letter] != NULL) {
            *end = (char)letter;
            end = stpcpy(end + 1, args->value[letter]) + 1;
        }
    }
    return packed;
}

void perf_args_unpack(perf_args_t *args, const char *packed, size_t length)
{
    *args = (perf_args_t){0};
    for (size_t at = 0; at < length; at += strlen(packed + at) + 1) {
        unsigned char letter = packed[at];
        if (packed[length - 1] != '\0' || !perf_is_test_option(letter)) {
            perf_fail("the client's test parameters are damaged");
        }
        args->value[letter] = packed + at + 1;
    }
}

uint64_t perf_parse_number(int letter, const char *text, uint64_t min, uint64_t max)
{
    char *end = NULL;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end != '\0' || errno != 0 || value < min ||
        value > max) {
        perf_fail("-%c: '%s' is not a whole number from %" PRIu64 " to %" PRIu64, letter, text, min,
                  max);
    }
    return value;
}

uint64_t perf_parse_size(int letter, const char *text)
{
    size_t size;
    if (!ucs_config_parse_size(text, &size) || size > MAX_BYTES) {
        perf_fail("-%c: '%s' is not a size from 0 to 1T, such as 100, 8K or 1M", letter, text);
    }
    return size;
}

static uint64_t bytes(const perf_args_t *args, int letter, uint64_t fallback)
{
    const char *text = args->value[letter];
    return text == NULL ? fallback : perf_parse_size(letter, text);
}

static uint64_t number(const perf_args_t *args, int letter, uint64_t min, uint64_t max,
                       uint64_t fallback)
{
    const char *text = args->value[letter];
    return text == NULL ? fallback : perf_parse_number(letter, text, min, max);
}

/* The index of the text among the names; the first name is the default. */
static int choose(int letter, const char *text, const char *const *names)
{
    char accepted[128] = "";
    size_t used = 0;
    for (int i = 0; names[i] != NULL; i++) {
        if (text == NULL || strcmp(text, names[i]) == 0) {
            return i;
        }
        used += snprintf(accepted + used, sizeof(accepted) - used, "%s%s", i ? ", " : "", names[i]);
    }
    perf_fail("-%c: '%s' is not one of %s", letter, text, accepted);
}

/* Splits "A,B", where B defaults to A. The caller frees the first. */
static void split_pair(const char *text, const char *fallback, char *pair[2])
{
    pair[0] = perf_format("%s", text == NULL ? fallback : text);
    char *comma = strchr(pair[0], ',');
    pair[1] = pair[0];
    if (comma != NULL) {
        *comma = '\0';
        pair[1] = comma + 1;
    }
}

/* A distance between names, or UINT_MAX if too far. Substrings count as near: tag, tag_latency. */
static unsigned name_distance(const char *typed, const char *name)
{
    unsigned distance =
        ucs_text_equal_in_any_case(typed, name) ? 0 : ucs_text_distance(typed, name);

    if (strcasestr(name, typed) != NULL || strcasestr(typed, name) != NULL) {
        return distance;
    }
    return distance <= MAX_SLIPS ? 2 * distance : UINT_MAX;
}

static const perf_test_t *find_test(const char *name)
{
    if (name == NULL) {
        perf_fail("no test is named; give one with -t (-h lists them)");
    }

    const perf_test_t *nearest = perf_catalog;
    unsigned least = UINT_MAX;
    for (const perf_test_t *test = perf_catalog; test->name != NULL; test++) {
        if (strcmp(test->name, name) == 0) {
            return test;
        }
        unsigned distance = name_distance(name, test->name);
        if (distance < least) {
            nearest = test;
            least = distance;
        }
    }
    if (least != UINT_MAX) {
        perf_fail("-t: there is no test '%s'; did you mean %s?", name, nearest->name);
    }
    perf_fail("-t: there is no test '%s' (-h lists them)", name);
}

static void parse_sizes(perf_params_t *params, const char *text)
{
    char *copy = perf_format("%s", text == NULL ? "8" : text);
    char *rest = copy;
    for (char *item; (item = strsep(&rest, ",")) != NULL;) {
        uint64_t size = perf_parse_size('s', strsep(&item, ":"));
        uint64_t repeat = item == NULL ? 1 : perf_parse_number('s', item, 1, PERF_MAX_PIECES);
        if (params->piece_count + repeat > PERF_MAX_PIECES) {
            perf_fail("-s: a message can have at most %d pieces", PERF_MAX_PIECES);
        }
        for (uint64_t i = 0; i < repeat; i++) {
            params->piece_sizes[params->piece_count++] = size;
            params->size += size;
        }
    }
    free(copy);

    const perf_test_t *test = params->test;
    if (perf_op_is_atomic(test->op) && params->size != 4 && params->size != 8) {
        perf_fail("-s: an atomic operand has 4 or 8 bytes, not %zu", params->size);
    }
    if (test->op == PERF_OP_STREAM && params->size == 0) {
        perf_fail("-s: a stream cannot carry an empty message");
    }
    if (test->op == PERF_OP_PUT && test->pattern == PERF_PING_PONG &&
        params->piece_sizes[params->piece_count - 1] == 0) {
        perf_fail("-s: %s watches a message's last byte, so it cannot end empty", test->name);
    }
}

static void parse_uct(perf_params_t *params, const perf_args_t *args)
{
    static const char *const async_names[] = {"thread_spinlock", "thread_mutex", "signal", NULL};
    static const ucs_async_mode_t async_modes[] = {
        UCS_ASYNC_MODE_THREAD_SPINLOCK, UCS_ASYNC_MODE_THREAD_MUTEX, UCS_ASYNC_MODE_SIGNAL};
    perf_op_t op = params->test->op;

    params->transport = args->value['x'];
    params->device = args->value['d'];
    params->credits = (int)number(args, 'W', 1, MAX_WINDOW, 127);
    params->async_mode = async_modes[choose('A', args->value['A'], async_names)];
    params->header_size = bytes(args, 'H', UCT_HEADER);
    params->method = args->value['D'] == NULL && op == PERF_OP_GET
                         ? PERF_BCOPY
                         : (perf_method_t)choose('D', args->value['D'], perf_method_names);

    bool vector = params->method == PERF_SHORT_IOV || params->method == PERF_ZCOPY;
    params->source_iov = vector && op != PERF_OP_GET;
    params->sink_iov = vector && op == PERF_OP_GET;

    if (params->transport == NULL) {
        perf_fail("%s needs a transport; give one with -x (ucx_info -d lists them)",
                  params->test->name);
    }
    if (params->threads > 1) {
        perf_fail("-T: UCT tests run in one thread");
    }
    if (params->method != PERF_ZCOPY && params->header_size != UCT_HEADER) {
        perf_fail("-H: only -D zcopy can have a header of other than %zu bytes", UCT_HEADER);
    }
    size_t room = vector ? params->piece_sizes[0] : params->size;
    if (op == PERF_OP_AM && (params->method == PERF_SHORT || params->method == PERF_ZCOPY) &&
        room < params->header_size) {
        perf_fail("-s: %zu bytes cannot hold the header of %zu", room, params->header_size);
    }
}

static void parse_ucp(perf_params_t *params, const perf_args_t *args)
{
    static const char *const layouts[] = {"contig", "iov", NULL};
    static const char *const thread_names[] = {"single", "serialized", "multi", NULL};
    static const ucs_thread_mode_t thread_modes[] = {
        UCS_THREAD_MODE_SINGLE, UCS_THREAD_MODE_SERIALIZED, UCS_THREAD_MODE_MULTI};
    static const char *const stream_modes[] = {"recv", "recv_data", NULL};
    static const char *const wait_modes[] = {"poll", "sleep", NULL};

    char *pair[2];
    split_pair(args->value['D'], layouts[0], pair);
    params->source_iov = choose('D', pair[0], layouts) == 1;
    params->sink_iov = choose('D', pair[1], layouts) == 1;
    free(pair[0]);

    params->header_size = bytes(args, 'H', 0);
    params->thread_mode = thread_modes[choose('M', args->value['M'], thread_names)];
    params->stream_data = choose('r', args->value['r'], stream_modes) == 1;
    params->sleep = choose('E', args->value['E'], wait_modes) == 1;
    params->wakeup = params->sleep || args->value['I'] != NULL;
    params->wildcard = args->value['C'] != NULL;
    params->probe = args->value['U'] != NULL;
    params->peer_errors = args->value['e'] != NULL;
    params->am_copy = args->value['y'] != NULL;
    params->pass_memh = args->value['z'] != NULL;
}

static void parse_shapes(perf_params_t *params, const perf_args_t *args)
{
    size_t stride = bytes(args, 'i', 0);
    for (size_t i = 0; i < params->piece_count; i++) {
        if (stride != 0 && stride < params->piece_sizes[i]) {
            perf_fail("-i: pieces %zu bytes apart cannot hold %zu", stride, params->piece_sizes[i]);
        }
    }

    perf_shape_t whole = {.sizes = &params->size, .count = 1};
    perf_shape_t pieces = {
        .sizes = params->piece_sizes, .count = params->piece_count, .stride = stride};
    params->source = params->source_iov ? pieces : whole;
    params->sink = params->sink_iov ? pieces : whole;

    char *pair[2];
    split_pair(args->value['m'], "host", pair);
    params->source.memory = perf_memory_find(pair[0]);
    params->sink.memory = perf_memory_find(pair[1]);
    if (params->test->layer != PERF_LAYER_UCP && perf_uses_device(params)) {
        perf_fail("-m: only UCP tests take device memory");
    }
    free(pair[0]);
}

/* What follows a colon is the number of blocks on a device. */
static unsigned parse_threads(const char *text, char *ignored)
{
    if (text == NULL) {
        return 1;
    }

    char *threads = perf_format("%.*s", (int)strcspn(text, ":"), text);
    uint64_t count = perf_parse_number('T', threads, 1, PERF_MAX_THREADS);
    free(threads);
    if (strchr(text, ':') != NULL) {
        ignored[strlen(ignored)] = ':';
    }
    return (unsigned)count;
}

void perf_params_parse(perf_params_t *params, const perf_args_t *given, bool loopback)
{
    const perf_test_t *test = find_test(given->value['t']);
    perf_args_t applicable = *given;
    const perf_args_t *args = &applicable;
    char ignored[sizeof(params->ignored)] = "";
    perf_misplaced_drop(test, &applicable, loopback, ignored);

    uint64_t iterations = number(args, 'n', 1, MAX_ITERATIONS, 1000000);
    uint64_t usual_warmup = iterations < 100000 ? (iterations + 9) / 10 : 10000;
    uint64_t window = number(args, 'O', 0, MAX_WINDOW, 0);
    *params = (perf_params_t){.test = test,
                              .iterations = iterations,
                              .warmup = number(args, 'w', 0, MAX_ITERATIONS, usual_warmup),
                              .window = (int)(window == 0 ? test->window : window),
                              .threads = parse_threads(args->value['T'], ignored),
                              .passive_target = args->value['o'] != NULL,
                              .nonblocking_map = args->value['B'] != NULL,
                              .verify = args->value['V'] != NULL};

    memcpy(params->ignored, ignored, sizeof(ignored));
    parse_sizes(params, args->value['s']);
    if (test->layer == PERF_LAYER_UCT) {
        parse_uct(params, args);
    } else {
        parse_ucp(params, args);
    }
    parse_shapes(params, args);
}
