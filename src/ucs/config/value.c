/* SPDX-License-Identifier: BSD-3-Clause */

/* The types of settings: how each is parsed, printed and explained. */
#include <ucs/config/internal.h>
#include <ucs/memory/memory_type.h>
#include <ucs/type/text.h>

#include <ctype.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

/* Each letter is worth 1024 of the one before it. */
static const char SIZE_LETTERS[] = "KMGT";

typedef struct {
    /* `text` is trimmed and may be overwritten. `member` is written only on success. */
    ucs_status_t (*parse)(const ucs_config_field_t *field, char *text, void *member);
    void (*print)(const ucs_config_field_t *field, const void *member, FILE *stream);
    const char *syntax;
} type_t;

static bool is(const char *text, const char *word)
{
    return strcasecmp(text, word) == 0;
}

/* Returns the index of `text` in a list that ends with NULL, or -1. */
static int index_of(const char *text, const char *const *words)
{
    for (int i = 0; words[i] != NULL; ++i) {
        if (is(text, words[i])) {
            return i;
        }
    }
    return -1;
}

/* The take_* functions move `text` past what they read, and past the spaces after it. */
static bool take_integer(char **text, uint64_t *number)
{
    if (strspn(*text, DIGITS) == 0) {
        return false;
    }

    errno = 0;
    *number = strtoull(*text, text, 10);
    *text += strspn(*text, UCS_CONFIG_SPACES);
    return errno == 0;
}

static bool take_real(char **text, double *number)
{
    /* strtod() would also take a sign, "nan" and hexadecimal. */
    if (strspn(*text, DIGITS ".") == 0 || strpbrk(*text, "xX") != NULL) {
        return false;
    }

    char *start = *text;
    errno = 0;
    *number = strtod(start, text);
    bool taken = errno == 0 && *text != start;
    *text += strspn(*text, UCS_CONFIG_SPACES);
    return taken;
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

static bool within_limits(const ucs_config_field_t *field, uint64_t number, uint64_t type_max)
{
    bool power_of_two = number != 0 && (number & (number - 1)) == 0;
    return number >= field->min && number <= type_max &&
           (field->max == 0 || number <= field->max) &&
           (power_of_two || !(field->flags & UCS_CONFIG_FIELD_POWER_OF_TWO));
}

static bool accepts_inf(const ucs_config_field_t *field)
{
    return field->max == 0 && !(field->flags & UCS_CONFIG_FIELD_POWER_OF_TWO);
}

static ucs_status_t parse_bool(const ucs_config_field_t *field, char *text, void *member)
{
    static const char *const words[] = {"n", "y", "no",    "yes",  "off", "on",
                                        "0", "1", "false", "true", NULL};
    int index = index_of(text, words);
    if (index < 0) {
        return UCS_ERR_INVALID_PARAM;
    }

    *(bool *)member = index % 2;
    return UCS_OK;
}

static void print_bool(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    fputs(*(const bool *)member ? "y" : "n", stream);
}

static ucs_status_t parse_uint(const ucs_config_field_t *field, char *text, void *member)
{
    uint64_t number;
    if (is(text, "inf") && accepts_inf(field)) {
        number = UCS_CONFIG_UINT_INF;
    } else if (is(text, "auto") && (field->flags & UCS_CONFIG_FIELD_AUTO)) {
        number = UCS_CONFIG_UINT_AUTO;
    } else if (!take_integer(&text, &number) || *text != '\0' ||
               !within_limits(field, number, UINT_MAX)) {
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

static ucs_status_t parse_size(const ucs_config_field_t *field, char *text, void *member)
{
    uint64_t size;
    if (is(text, "inf") && accepts_inf(field)) {
        size = UCS_CONFIG_SIZE_INF;
    } else if (is(text, "auto") && (field->flags & UCS_CONFIG_FIELD_AUTO)) {
        size = UCS_CONFIG_SIZE_AUTO;
    } else if (!take_integer(&text, &size) ||
               __builtin_mul_overflow(size, take_multiplier(&text), &size) ||
               !(is(text, "") || is(text, "b")) ||
               !within_limits(field, size, UCS_CONFIG_SIZE_AUTO - 1)) {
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

static ucs_status_t parse_size_pair(const ucs_config_field_t *field, char *text, void *member)
{
    static const char *const keys[] = {"intra", "inter", NULL};
    /* The last is for the value with no key. */
    size_t sizes[] = {0, 0, UCS_CONFIG_SIZE_AUTO};
    bool given[] = {false, false, false};

    while (text != NULL) {
        char *item = strsep(&text, ",");
        int key =
            strchr(item, ':') != NULL ? index_of(ucs_config_trim(strsep(&item, ":")), keys) : 2;
        if (key < 0 || given[key] ||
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

/* Reads "SIZE" into `common`, or "TYPE:SIZE" into that type's place in `named`. */
static ucs_status_t parse_size_of_memory(const ucs_config_field_t *field, char *text,
                                         size_t *common, size_t *named)
{
    if (strchr(text, ':') == NULL) {
        return parse_size(field, ucs_config_trim(text), common);
    }

    const char *name = ucs_config_trim(strsep(&text, ":"));
    for (unsigned type = 0; type < UCS_MEMORY_TYPE_LAST; type++) {
        if (is(name, ucs_memory_type_names[type])) {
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

/* Printing uses the first four. */
static const char *const TIME_UNITS[] = {"s", "ms", "us", "ns", "", "sec", "m", "min", NULL};
static const double TIME_UNITS_PER_SECOND[] = {1, 1e3, 1e6, 1e9, 1, 1, 1 / 60.0, 1 / 60.0};

static ucs_status_t parse_time(const ucs_config_field_t *field, char *text, void *member)
{
    double seconds = INFINITY;
    if (is(text, "auto") && (field->flags & UCS_CONFIG_FIELD_AUTO)) {
        seconds = UCS_CONFIG_TIME_AUTO;
    } else if (!is(text, "inf")) {
        int unit = take_real(&text, &seconds) ? index_of(text, TIME_UNITS) : -1;
        if (unit < 0) {
            return UCS_ERR_INVALID_PARAM;
        }

        seconds /= TIME_UNITS_PER_SECOND[unit];
        if (seconds != 0 && !isnormal(seconds)) {
            return UCS_ERR_INVALID_PARAM;
        }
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

static ucs_status_t parse_bandwidth(const ucs_config_field_t *field, char *text, void *member)
{
    static const char *const units[] = {"bs", "bps", "b/s", NULL};
    double rate = 0;
    if (!is(text, "auto")) {
        if (!take_real(&text, &rate)) {
            return UCS_ERR_INVALID_PARAM;
        }

        /* The one place where case matters: 'B' is a byte and 'b' is a bit. */
        rate *= (double)take_multiplier(&text);
        rate /= *text == 'b' ? CHAR_BIT : 1;
        if (index_of(text, units) < 0 || !isfinite(rate) || rate < 1) {
            return UCS_ERR_INVALID_PARAM;
        }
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

static ucs_status_t parse_string(const ucs_config_field_t *field, char *text, void *member)
{
    char *copy = strdup(text);
    if (copy == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    ucs_config_value_release(field, member);
    *(char **)member = copy;
    return UCS_OK;
}

static void print_string(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    fputs(*(char *const *)member, stream);
}

static ucs_status_t parse_enum(const ucs_config_field_t *field, char *text, void *member)
{
    int index = index_of(text, field->choices);
    bool yes;
    if (index < 0 && parse_bool(field, text, &yes) == UCS_OK) {
        index = index_of(yes ? "y" : "n", field->choices);
    }
    if (index < 0) {
        return UCS_ERR_INVALID_PARAM;
    }

    *(unsigned *)member = index;
    return UCS_OK;
}

static void print_enum(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    fputs(field->choices[*(const unsigned *)member], stream);
}

static ucs_status_t append_name(ucs_config_names_array_t *array, const char *name)
{
    char **names = reallocarray(array->names, array->count + 1, sizeof(*names));
    if (names == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    array->names = names;
    names[array->count] = strdup(name);
    return names[array->count++] == NULL ? UCS_ERR_NO_MEMORY : UCS_OK;
}

static ucs_status_t split_names(char *text, ucs_config_names_array_t *array)
{
    ucs_status_t status = UCS_OK;
    while (text != NULL && status == UCS_OK) {
        const char *name = ucs_config_trim(strsep(&text, ","));
        if (is(name, "all") || strpbrk(name, "^;\"'" UCS_CONFIG_SPACES) != NULL) {
            status = UCS_ERR_INVALID_PARAM;
        } else if (*name != '\0') {
            status = append_name(array, name);
        }
    }
    return status == UCS_OK && array->count == 0 ? UCS_ERR_INVALID_PARAM : status;
}

static ucs_status_t parse_allow_list(const ucs_config_field_t *field, char *text, void *member)
{
    ucs_config_allow_list_t list = {.mode = UCS_CONFIG_ALLOW_LIST_ALLOW_ALL};
    if (!is(text, "all")) {
        bool negated = *text == '^';
        list.mode = negated ? UCS_CONFIG_ALLOW_LIST_NEGATE : UCS_CONFIG_ALLOW_LIST_ALLOW;
        ucs_status_t status = *text == '\0' ? UCS_OK : split_names(text + negated, &list.array);
        if (status != UCS_OK) {
            ucs_config_value_release(field, &list);
            return status;
        }
    }

    ucs_config_value_release(field, member);
    *(ucs_config_allow_list_t *)member = list;
    return UCS_OK;
}

static void print_allow_list(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    const ucs_config_allow_list_t *list = member;
    if (list->mode != UCS_CONFIG_ALLOW_LIST_ALLOW) {
        fputs(list->mode == UCS_CONFIG_ALLOW_LIST_NEGATE ? "^" : "all", stream);
    }
    for (unsigned i = 0; i < list->array.count; ++i) {
        fprintf(stream, "%s%s", i == 0 ? "" : ",", list->array.names[i]);
    }
}

bool ucs_config_allows(const ucs_config_allow_list_t *list, const char *name)
{
    for (unsigned i = 0; i < list->array.count; ++i) {
        if (ucs_text_equal_in_any_case(list->array.names[i], name)) {
            return list->mode != UCS_CONFIG_ALLOW_LIST_NEGATE;
        }
    }
    return list->mode != UCS_CONFIG_ALLOW_LIST_ALLOW;
}

static ucs_status_t parse_range(const ucs_config_field_t *field, char *text, void *member)
{
    uint64_t first;
    if (!take_integer(&text, &first)) {
        return UCS_ERR_INVALID_PARAM;
    }

    uint64_t last = first;
    if (*text == '-') {
        text = ucs_config_trim(text + 1);
        if (!take_integer(&text, &last)) {
            return UCS_ERR_INVALID_PARAM;
        }
    }

    if (*text != '\0' || first > last || !within_limits(field, first, UINT_MAX) ||
        !within_limits(field, last, UINT_MAX)) {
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

static const type_t TYPES[] = {
    [UCS_CONFIG_TYPE_BOOL] = {parse_bool, print_bool, "y or n"},
    [UCS_CONFIG_TYPE_UINT] = {parse_uint, print_uint, "a whole number"},
    [UCS_CONFIG_TYPE_SIZE] = {parse_size, print_size, "a whole number of bytes or of K, M, G or T"},
    [UCS_CONFIG_TYPE_SIZE_PAIR] = {parse_size_pair, print_size_pair,
                                   "a size or intra:SIZE,inter:SIZE, in bytes or K, M, G or T"},
    [UCS_CONFIG_TYPE_TIME] = {parse_time, print_time,
                              "a number with ns, us, ms, s or m, or \"inf\""},
    [UCS_CONFIG_TYPE_BANDWIDTH] = {parse_bandwidth, print_bandwidth,
                                   "a rate such as 10GBs (bytes) or 100Gbps (bits), or \"auto\""},
    [UCS_CONFIG_TYPE_STRING] = {parse_string, print_string, "any text"},
    [UCS_CONFIG_TYPE_ENUM] = {parse_enum, print_enum, "one of"},
    [UCS_CONFIG_TYPE_ALLOW_LIST] =
        {parse_allow_list, print_allow_list,
         "\"all\", or names separated by commas; a leading ^ excludes them"},
    [UCS_CONFIG_TYPE_SIZE_BY_MEMORY] = {parse_size_by_memory, print_size_by_memory,
                                        "a size, or sizes by memory type such as cuda:4M,host:1M"},
    [UCS_CONFIG_TYPE_RANGE] = {parse_range, print_range,
                               "a whole number or a rising range FIRST-LAST"},
};

/* The program's locale may have a decimal comma, or another capital for 'i'. */
static locale_t enter_c_locale(void)
{
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_c_locale(locale_t previous)
{
    locale_t ours = uselocale(previous);
    if (ours != previous) {
        freelocale(ours);
    }
}

/* Returns what the text stands for, the text itself if it is no synonym, or NULL without memory. */
static const char *resolve_synonym(const ucs_config_field_t *field, const char *text)
{
    char *copy = strdup(text);
    if (copy == NULL) {
        return NULL;
    }

    const char *word = ucs_config_trim(copy);
    for (const char *const *pair = field->synonyms; pair != NULL && *pair != NULL; pair += 2) {
        if (fnmatch(pair[0], word, FNM_CASEFOLD) == 0) {
            text = pair[1];
            break;
        }
    }
    free(copy);
    return text;
}

static ucs_status_t parse_copy(const ucs_config_field_t *field, const char *text, void *member)
{
    char *copy = strdup(text);
    if (copy == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    for (char *c = copy; (field->flags & UCS_CONFIG_FIELD_LOWER_CASE) && *c != '\0'; ++c) {
        *c = (char)tolower((unsigned char)*c);
    }
    ucs_status_t status = TYPES[field->type].parse(
        field, field->type == UCS_CONFIG_TYPE_STRING ? copy : ucs_config_trim(copy), member);
    free(copy);
    return status;
}

ucs_status_t ucs_config_value_parse(const ucs_config_field_t *field, const char *text, void *member)
{
    locale_t previous = enter_c_locale();
    const char *meaning = resolve_synonym(field, text);
    ucs_status_t status = meaning != NULL ? parse_copy(field, meaning, member) : UCS_ERR_NO_MEMORY;
    leave_c_locale(previous);
    return status;
}

bool ucs_config_parse_size(const char *text, size_t *size)
{
    static const ucs_config_field_t finite = {.type = UCS_CONFIG_TYPE_SIZE, .max = PTRDIFF_MAX};
    return ucs_config_value_parse(&finite, text, size) == UCS_OK;
}

void ucs_config_value_print(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    locale_t previous = enter_c_locale();
    TYPES[field->type].print(field, member, stream);
    leave_c_locale(previous);
}

static bool holds_sizes(const ucs_config_field_t *field)
{
    return field->type == UCS_CONFIG_TYPE_SIZE || field->type == UCS_CONFIG_TYPE_SIZE_BY_MEMORY ||
           field->type == UCS_CONFIG_TYPE_SIZE_PAIR;
}

static void describe_limit(const ucs_config_field_t *field, const char *words, uint64_t limit,
                           FILE *stream)
{
    char text[32];
    if (limit != 0 && holds_sizes(field)) {
        fprintf(stream, ", %s %s", words, ucs_config_format_size(limit, text, sizeof(text)));
    } else if (limit != 0) {
        fprintf(stream, ", %s %" PRIu64, words, limit);
    }
}

void ucs_config_value_describe(const ucs_config_field_t *field, FILE *stream)
{
    fputs(TYPES[field->type].syntax, stream);
    for (size_t i = 0; field->choices != NULL && field->choices[i] != NULL; ++i) {
        fprintf(stream, "%s %s", i == 0 ? "" : ",", field->choices[i]);
    }

    if (field->flags & UCS_CONFIG_FIELD_POWER_OF_TWO) {
        fputs(", a power of two", stream);
    }
    describe_limit(field, "at least", field->min, stream);
    describe_limit(field, "at most", field->max, stream);

    if ((holds_sizes(field) || field->type == UCS_CONFIG_TYPE_UINT) && accepts_inf(field)) {
        fputs(", or \"inf\"", stream);
    }
    if (field->flags & UCS_CONFIG_FIELD_AUTO) {
        fputs(", or \"auto\"", stream);
    }
}

void ucs_config_value_release(const ucs_config_field_t *field, void *member)
{
    if (field->type == UCS_CONFIG_TYPE_STRING) {
        free(*(char **)member);
    } else if (field->type == UCS_CONFIG_TYPE_ALLOW_LIST) {
        ucs_config_names_array_t *array = &((ucs_config_allow_list_t *)member)->array;
        for (unsigned i = 0; i < array->count; ++i) {
            free(array->names[i]);
        }
        free(array->names);
    }
}

ucs_status_t ucs_config_value_unshare(const ucs_config_field_t *field, void *member)
{
    ucs_status_t status = UCS_OK;
    if (field->type == UCS_CONFIG_TYPE_STRING) {
        char **text = member;
        *text = strdup(*text);
        status = *text == NULL ? UCS_ERR_NO_MEMORY : UCS_OK;
    } else if (field->type == UCS_CONFIG_TYPE_ALLOW_LIST) {
        ucs_config_names_array_t *array = &((ucs_config_allow_list_t *)member)->array;
        ucs_config_names_array_t shared = *array;
        *array = (ucs_config_names_array_t){0};
        for (unsigned i = 0; i < shared.count && status == UCS_OK; ++i) {
            status = append_name(array, shared.names[i]);
        }
    }
    return status;
}
