/* SPDX-License-Identifier: BSD-3-Clause */

/* Settings that are numbers: counts, ranges, sizes, times and rates. */
#include <ucs/memory/memory_type.h>
#include <ucs/parser/syntax.h>
#include <ucs/sys/math.h>

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>

#define DIGITS "0123456789"

/* Each letter is worth 1024 of the one before it. */
static const char SIZE_LETTERS[] = "KMGT";

/*
 * The take_* functions move `text` past what they read, and past the spaces after it. Only a
 * lenient field takes a sign.
 */
static bool take_minus(const ucs_config_field_t *field, char **text)
{
    bool minus = ucs_config_is_lenient(field) && **text == '-';

    *text += minus || (ucs_config_is_lenient(field) && **text == '+');
    return minus;
}

/* A number that is negative or overflows is UINT64_MAX, if the field is lenient. */
static bool take_integer(const ucs_config_field_t *field, char **text, uint64_t *number)
{
    bool minus = take_minus(field, text);
    if (strspn(*text, DIGITS) == 0) {
        return false;
    }

    errno = 0;
    *number = strtoull(*text, text, 10);
    *number = minus && *number != 0 ? UINT64_MAX : *number;
    *text += strspn(*text, UCS_CONFIG_SPACES);
    return errno == 0 || ucs_config_is_lenient(field);
}

static bool take_real(const ucs_config_field_t *field, char **text, double *number)
{
    bool minus = take_minus(field, text);

    /* strtod() would also take a sign, "nan" and hexadecimal. */
    if (strspn(*text, DIGITS ".") == 0 || strpbrk(*text, "xX") != NULL) {
        return false;
    }

    char *start = *text;
    errno = 0;
    *number = strtod(start, text);
    *number = minus && *number != 0 ? -*number : *number;
    bool taken = errno == 0 && *text != start;
    *text += strspn(*text, UCS_CONFIG_SPACES);
    return taken;
}

/* Whether a number may be followed by this. */
static bool ends_number(const ucs_config_field_t *field, const char *rest)
{
    return *rest == '\0' || ucs_config_is_lenient(field);
}

static uint64_t take_multiplier(char **text)
{
    for (size_t i = 0; SIZE_LETTERS[i] != '\0'; ++i) {
        if (strncasecmp(*text, &SIZE_LETTERS[i], 1) == 0) {
            *text += (*text)[1] == 'i' || (*text)[1] == 'I' ? 2 : 1;
            return UINT64_C(1) << (10 * (i + 1));
        }
    }
    return 1;
}

static bool accepts_inf(const ucs_config_field_t *field)
{
    return field->max == 0 && !(field->flags & UCS_CONFIG_FIELD_POWER_OF_TWO);
}

/* A lenient field that has a maximum takes "inf" for that. */
static bool is_inf(const ucs_config_field_t *field, const char *text)
{
    return ucs_config_is(text, "inf") && !(field->flags & UCS_CONFIG_FIELD_POWER_OF_TWO) &&
           (field->max == 0 || ucs_config_is_lenient(field));
}

/*
 * Whether the number is within the limits, into which a lenient field first moves it. Above
 * `type_max` it then becomes `inf`. No number is made a power of two.
 */
static bool fit_limits(const ucs_config_field_t *field, uint64_t *number, uint64_t type_max,
                       uint64_t inf)
{
    uint64_t max = field->max != 0 ? field->max : type_max;
    bool power_of_two = field->flags & UCS_CONFIG_FIELD_POWER_OF_TWO;

    if (power_of_two && (!ucs_is_power_of_two(*number) || *number < field->min)) {
        return false;
    }
    if (!ucs_config_is_lenient(field)) {
        return *number >= field->min && *number <= max;
    }

    if (*number > max) {
        *number = accepts_inf(field) ? inf : max;
    }
    *number = ucs_max(*number, field->min);
    return true;
}

static void describe_limit(const char *words, uint64_t limit, bool is_size, FILE *stream)
{
    char text[32];
    if (limit != 0 && is_size) {
        fprintf(stream, ", %s %s", words, ucs_config_format_size(limit, text, sizeof(text)));
    } else if (limit != 0) {
        fprintf(stream, ", %s %" PRIu64, words, limit);
    }
}

static void describe_limits(const ucs_config_field_t *field, bool is_size, FILE *stream)
{
    if (field->flags & UCS_CONFIG_FIELD_POWER_OF_TWO) {
        fputs(", a power of two", stream);
    }
    describe_limit("at least", field->min, is_size, stream);
    describe_limit("at most", field->max, is_size, stream);
    if (field->type != UCS_CONFIG_TYPE_RANGE && accepts_inf(field)) {
        fputs(", or \"inf\"", stream);
    }
}

static void describe_count(const ucs_config_field_t *field, FILE *stream)
{
    describe_limits(field, false, stream);
}

static void describe_size(const ucs_config_field_t *field, FILE *stream)
{
    describe_limits(field, true, stream);
}

static ucs_status_t parse_uint(const ucs_config_field_t *field, char *text, void *member)
{
    uint64_t number;
    if (is_inf(field, text)) {
        number = field->max != 0 ? field->max : UCS_CONFIG_UINT_INF;
    } else if (ucs_config_is(text, "auto") && (field->flags & UCS_CONFIG_FIELD_AUTO)) {
        number = UCS_CONFIG_UINT_AUTO;
    } else if (!take_integer(field, &text, &number) || !ends_number(field, text) ||
               !fit_limits(field, &number, UINT_MAX, UCS_CONFIG_UINT_INF)) {
        return UCS_ERR_INVALID_PARAM;
    }

    *(unsigned *)member = number;
    return UCS_OK;
}

static void print_uint(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    unsigned number = *(const unsigned *)member;
    if (number == UCS_CONFIG_UINT_INF && accepts_inf(field)) {
        fputs("inf", stream);
    } else if (number == UCS_CONFIG_UINT_AUTO && (field->flags & UCS_CONFIG_FIELD_AUTO)) {
        fputs("auto", stream);
    } else {
        fprintf(stream, "%u", number);
    }
}

const ucs_config_syntax_t ucs_config_uint_syntax = {
    .parse = parse_uint,
    .print = print_uint,
    .summary = "a whole number",
    .describe = describe_count,
};

static ucs_status_t parse_range(const ucs_config_field_t *field, char *text, void *member)
{
    uint64_t first;
    if (*text == '-' || !take_integer(field, &text, &first)) {
        return UCS_ERR_INVALID_PARAM;
    }

    uint64_t last = first;
    if (*text == '-') {
        text = ucs_config_trim(text + 1);
        if (!take_integer(field, &text, &last)) {
            return UCS_ERR_INVALID_PARAM;
        }
    }

    if (!ends_number(field, text) || first > last ||
        !fit_limits(field, &first, UINT_MAX, UINT_MAX) ||
        !fit_limits(field, &last, UINT_MAX, UINT_MAX)) {
        return UCS_ERR_INVALID_PARAM;
    }

    *(ucs_config_range_t *)member = (ucs_config_range_t){first, last};
    return UCS_OK;
}

static void print_range(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    const ucs_config_range_t *range = member;
    fprintf(stream, "%u", range->first);
    if (range->last != range->first) {
        fprintf(stream, "-%u", range->last);
    }
}

const ucs_config_syntax_t ucs_config_range_syntax = {
    .parse = parse_range,
    .print = print_range,
    .summary = "a whole number or a rising range FIRST-LAST",
    .describe = describe_count,
};

/* A lenient field takes anything after the "b" of a larger unit, as in "8kbytes". */
static bool take_unit(const ucs_config_field_t *field, char **text, uint64_t *size)
{
    uint64_t multiplier = take_multiplier(text);

    if (__builtin_mul_overflow(*size, multiplier, size)) {
        *size = UINT64_MAX;
    }
    return ucs_config_is(*text, "") ||
           (strncasecmp(*text, "b", 1) == 0 &&
            ((*text)[1] == '\0' || (multiplier > 1 && ends_number(field, *text))));
}

static ucs_status_t parse_size(const ucs_config_field_t *field, char *text, void *member)
{
    uint64_t size;
    if (is_inf(field, text)) {
        size = field->max != 0 ? field->max : UCS_CONFIG_SIZE_INF;
    } else if (ucs_config_is(text, "auto") && (field->flags & UCS_CONFIG_FIELD_AUTO)) {
        size = UCS_CONFIG_SIZE_AUTO;
    } else if (!take_integer(field, &text, &size) || !take_unit(field, &text, &size) ||
               !fit_limits(field, &size, UCS_CONFIG_SIZE_AUTO - 1, UCS_CONFIG_SIZE_INF)) {
        return UCS_ERR_INVALID_PARAM;
    }

    *(size_t *)member = size;
    return UCS_OK;
}

const char *ucs_config_format_size(size_t size, char *text, size_t text_size)
{
    if (size >= UCS_CONFIG_SIZE_AUTO) {
        snprintf(text, text_size, "%s", size == UCS_CONFIG_SIZE_INF ? "inf" : "auto");
        return text;
    }

    char unit[2] = "";
    for (const char *letter = SIZE_LETTERS; *letter != '\0' && size != 0 && size % 1024 == 0;
         ++letter) {
        size /= 1024;
        unit[0] = *letter;
    }
    snprintf(text, text_size, "%zu%s", size, unit);
    return text;
}

static void print_size(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    char text[32];
    fputs(ucs_config_format_size(*(const size_t *)member, text, sizeof(text)), stream);
}

const ucs_config_syntax_t ucs_config_size_syntax = {
    .parse = parse_size,
    .print = print_size,
    .summary = "a whole number of bytes or of K, M, G or T",
    .describe = describe_size,
};

static ucs_status_t parse_size_pair(const ucs_config_field_t *field, char *text, void *member)
{
    static const char *const keys[] = {"intra", "inter", NULL};
    /* The last is for the value with no key. */
    size_t sizes[] = {0, 0, UCS_CONFIG_SIZE_AUTO};
    bool given[] = {false, false, false};

    while (text != NULL) {
        char *item = strsep(&text, ",");
        if (*item == '\0' && ucs_config_is_lenient(field) && (given[0] || given[1] || given[2])) {
            continue;
        }

        int key = strchr(item, ':') != NULL
                      ? ucs_config_index_of(ucs_config_trim(strsep(&item, ":")), keys)
                      : 2;
        if (key < 0 || (given[key] && !(key == 2 && ucs_config_is_lenient(field))) ||
            parse_size(field, ucs_config_trim(item), &sizes[key]) != UCS_OK) {
            return UCS_ERR_INVALID_PARAM;
        }
        given[key] = true;
    }

    *(ucs_config_size_pair_t *)member =
        (ucs_config_size_pair_t){sizes[given[0] ? 0 : 2], sizes[given[1] ? 1 : 2]};
    return UCS_OK;
}

static void print_size_pair(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    const ucs_config_size_pair_t *pair = member;
    if (pair->intra != pair->inter) {
        fputs("intra:", stream);
        print_size(field, &pair->intra, stream);
        fputs(",inter:", stream);
    }
    print_size(field, &pair->inter, stream);
}

const ucs_config_syntax_t ucs_config_size_pair_syntax = {
    .parse = parse_size_pair,
    .print = print_size_pair,
    .summary = "a size or intra:SIZE,inter:SIZE, in bytes or K, M, G or T",
    .describe = describe_size,
};

/* Reads "SIZE" into `common`, or "TYPE:SIZE" into that type's place in `named`. */
static ucs_status_t parse_size_of_memory(const ucs_config_field_t *field, char *text,
                                         size_t *common, size_t *named)
{
    if (*text == '\0' && ucs_config_is_lenient(field)) {
        return UCS_OK;
    }
    if (strchr(text, ':') == NULL) {
        return parse_size(field, ucs_config_trim(text), common);
    }

    const char *name = ucs_config_trim(strsep(&text, ":"));
    for (unsigned type = 0; type < UCS_MEMORY_TYPE_LAST; type++) {
        if (ucs_config_is(name, ucs_memory_type_names[type])) {
            return parse_size(field, ucs_config_trim(text), &named[type]);
        }
    }
    return UCS_ERR_INVALID_PARAM;
}

/*
 * A type that is not named gets the size with no name, or "auto"; managed memory follows CUDA's.
 * The field's minimum is above 0.
 */
static ucs_status_t parse_size_by_memory(const ucs_config_field_t *field, char *text, void *member)
{
    size_t common = UCS_CONFIG_SIZE_AUTO;
    size_t named[UCS_MEMORY_TYPE_LAST] = {0};

    while (text != NULL) {
        if (parse_size_of_memory(field, strsep(&text, ","), &common, named) != UCS_OK) {
            return UCS_ERR_INVALID_PARAM;
        }
    }
    if (named[UCS_MEMORY_TYPE_CUDA_MANAGED] == 0) {
        named[UCS_MEMORY_TYPE_CUDA_MANAGED] = named[UCS_MEMORY_TYPE_CUDA];
    }
    for (unsigned type = 0; type < UCS_MEMORY_TYPE_LAST; type++) {
        ((size_t *)member)[type] = named[type] != 0 ? named[type] : common;
    }
    return UCS_OK;
}

/* The last type's size stands for all, and then come the exceptions. */
static void print_size_by_memory(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    const size_t *sizes = member;
    const size_t *common = &sizes[UCS_MEMORY_TYPE_LAST - 1];

    print_size(field, common, stream);
    for (unsigned type = 0; type < UCS_MEMORY_TYPE_LAST; type++) {
        if (sizes[type] != *common ||
            (type == UCS_MEMORY_TYPE_CUDA_MANAGED && sizes[type] != sizes[UCS_MEMORY_TYPE_CUDA])) {
            fprintf(stream, ",%s:", ucs_memory_type_names[type]);
            print_size(field, &sizes[type], stream);
        }
    }
}

const ucs_config_syntax_t ucs_config_size_by_memory_syntax = {
    .parse = parse_size_by_memory,
    .print = print_size_by_memory,
    .summary = "a size, or sizes by memory type such as cuda:4M,host:1M",
    .describe = describe_size,
};

/* Printing uses the first four. */
static const char *const TIME_UNITS[] = {"s", "ms", "us", "ns", "", "sec", "m", "min", NULL};
static const double TIME_UNITS_PER_SECOND[] = {1, 1e3, 1e6, 1e9, 1, 1, 1 / 60.0, 1 / 60.0};

static ucs_status_t parse_time(const ucs_config_field_t *field, char *text, void *member)
{
    double seconds = INFINITY;
    if (ucs_config_is(text, "auto") && (field->flags & UCS_CONFIG_FIELD_AUTO)) {
        seconds = UCS_CONFIG_TIME_AUTO;
    } else if (!ucs_config_is(text, "inf")) {
        int unit = take_real(field, &text, &seconds) ? ucs_config_index_of(text, TIME_UNITS) : -1;
        if (unit < 0) {
            return UCS_ERR_INVALID_PARAM;
        }

        seconds /= TIME_UNITS_PER_SECOND[unit];
        if (seconds != 0 && !isnormal(seconds)) {
            return UCS_ERR_INVALID_PARAM;
        }
        seconds = seconds < 0 ? INFINITY : seconds;
    }

    *(double *)member = seconds;
    return UCS_OK;
}

static void print_time(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    double seconds = *(const double *)member;
    if (isinf(seconds) || seconds == UCS_CONFIG_TIME_AUTO) {
        fputs(isinf(seconds) ? "inf" : "auto", stream);
        return;
    }

    int unit = 0;
    while (unit < 3 && seconds != 0 && seconds * TIME_UNITS_PER_SECOND[unit] < 1) {
        ++unit;
    }
    fprintf(stream, "%.12g%s", seconds * TIME_UNITS_PER_SECOND[unit], TIME_UNITS[unit]);
}

const ucs_config_syntax_t ucs_config_time_syntax = {
    .parse = parse_time,
    .print = print_time,
    .summary = "a number with ns, us, ms, s or m, or \"inf\"",
};

static ucs_status_t parse_bandwidth(const ucs_config_field_t *field, char *text, void *member)
{
    static const char *const units[] = {"bs", "bps", "b/s", NULL};
    double rate = 0;
    if (!ucs_config_is(text, "auto")) {
        if (!take_real(field, &text, &rate)) {
            return UCS_ERR_INVALID_PARAM;
        }

        /* The one place where case matters: 'B' is a byte and 'b' is a bit. */
        rate *= (double)take_multiplier(&text);
        rate /= *text == 'b' ? CHAR_BIT : 1;
        if (ucs_config_index_of(text, units) < 0 || !isfinite(rate) ||
            (rate < 1 && !ucs_config_is_lenient(field))) {
            return UCS_ERR_INVALID_PARAM;
        }
        rate = rate < 1 ? 0 : rate;
    }

    *(double *)member = rate;
    return UCS_OK;
}

static void print_bandwidth(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    double rate = *(const double *)member;
    if (rate == 0) {
        fputs("auto", stream);
    } else if (rate < (1 << 20)) {
        fprintf(stream, "%.12gBps", rate);
    } else {
        fprintf(stream, "%.12gMBps", rate / (1 << 20));
    }
}

const ucs_config_syntax_t ucs_config_bandwidth_syntax = {
    .parse = parse_bandwidth,
    .print = print_bandwidth,
    .summary = "a rate such as 10GBs (bytes) or 100Gbps (bits), or \"auto\"",
};
