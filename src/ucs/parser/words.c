/* SPDX-License-Identifier: BSD-3-Clause */

/* Settings that are words: switches, choices, free text and lists of names. */
#include <ucs/parser/syntax.h>
#include <ucs/type/text.h>

#include <stdlib.h>

static ucs_status_t parse_bool(const ucs_config_field_t *field, char *text, void *member)
{
    static const char *const words[] = {"n", "y", "no",    "yes",  "off", "on",
                                        "0", "1", "false", "true", NULL};
    int index = ucs_config_index_of(text, words);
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

const ucs_config_syntax_t ucs_config_bool_syntax = {
    .parse = parse_bool,
    .print = print_bool,
    .summary = "y or n",
};

static void release_string(void *member)
{
    free(*(char **)member);
}

static ucs_status_t unshare_string(void *member)
{
    char **text = member;

    *text = strdup(*text);
    return *text == NULL ? UCS_ERR_NO_MEMORY : UCS_OK;
}

static ucs_status_t parse_string(const ucs_config_field_t *field, char *text, void *member)
{
    char *copy = strdup(text);
    if (copy == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    release_string(member);
    *(char **)member = copy;
    return UCS_OK;
}

static void print_string(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    fputs(*(char *const *)member, stream);
}

const ucs_config_syntax_t ucs_config_string_syntax = {
    .parse = parse_string,
    .print = print_string,
    .summary = "any text",
    .release = release_string,
    .unshare = unshare_string,
};

static ucs_status_t parse_enum(const ucs_config_field_t *field, char *text, void *member)
{
    int index = ucs_config_index_of(text, field->choices);
    bool yes;
    if (index < 0 && parse_bool(field, text, &yes) == UCS_OK) {
        index = ucs_config_index_of(yes ? "y" : "n", field->choices);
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

void ucs_config_describe_choices(const ucs_config_field_t *field, FILE *stream)
{
    for (size_t i = 0; field->choices[i] != NULL; ++i) {
        fprintf(stream, "%s %s", i == 0 ? "" : ",", field->choices[i]);
    }
}

const ucs_config_syntax_t ucs_config_enum_syntax = {
    .parse = parse_enum,
    .print = print_enum,
    .summary = "one of",
    .describe = ucs_config_describe_choices,
};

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

static void release_allow_list(void *member)
{
    ucs_config_names_array_t *array = &((ucs_config_allow_list_t *)member)->array;

    for (unsigned i = 0; i < array->count; ++i) {
        free(array->names[i]);
    }
    free(array->names);
}

static ucs_status_t unshare_allow_list(void *member)
{
    ucs_config_names_array_t *array = &((ucs_config_allow_list_t *)member)->array;
    ucs_config_names_array_t shared = *array;
    ucs_status_t status = UCS_OK;

    *array = (ucs_config_names_array_t){0};
    for (unsigned i = 0; i < shared.count && status == UCS_OK; ++i) {
        status = append_name(array, shared.names[i]);
    }
    return status;
}

/* Adds a name, or for one with a range, as in "mlx5_[0-3]:1", each that it stands for. */
static ucs_status_t append_names(ucs_config_names_array_t *array, const char *name)
{
    enum {
        MAX_NAMES = 4096
    };
    const char *open = strchr(name, '[');
    char digits[2][10];
    int length = 0;

    if (open != NULL) {
        sscanf(open, "[%9[0-9]-%9[0-9]]%n", digits[0], digits[1], &length);
    }
    if (length == 0) {
        return append_name(array, name);
    }

    unsigned long number = strtoul(digits[0], NULL, 10);
    unsigned long last = strtoul(digits[1], NULL, 10);
    if (number > last || array->count + last - number >= MAX_NAMES ||
        strchr(open + length, '[') != NULL) {
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_status_t status = UCS_OK;
    for (; number <= last && status == UCS_OK; number++) {
        char *each;
        if (asprintf(&each, "%.*s%lu%s", (int)(open - name), name, number, open + length) < 0) {
            return UCS_ERR_NO_MEMORY;
        }
        status = append_name(array, each);
        free(each);
    }
    return status;
}

/* A lenient field drops what cannot be a name. */
static ucs_status_t split_names(const ucs_config_field_t *field, char *text,
                                ucs_config_names_array_t *array)
{
    ucs_status_t status = UCS_OK;
    bool empty = true;

    while (text != NULL && status == UCS_OK) {
        const char *name = ucs_config_trim(strsep(&text, ","));
        bool malformed = strpbrk(name, "^;\"'" UCS_CONFIG_SPACES) != NULL;
        empty &= *name == '\0';
        if (ucs_config_is(name, "all") || (malformed && !ucs_config_is_lenient(field))) {
            status = UCS_ERR_INVALID_PARAM;
        } else if (*name != '\0' && !malformed) {
            status = append_names(array, name);
        }
    }
    return status == UCS_OK && empty ? UCS_ERR_INVALID_PARAM : status;
}

static ucs_status_t parse_allow_list(const ucs_config_field_t *field, char *text, void *member)
{
    ucs_config_allow_list_t list = {.mode = UCS_CONFIG_ALLOW_LIST_ALLOW_ALL};
    if (!ucs_config_is(text, "all")) {
        bool negated = *text == '^';
        list.mode = negated ? UCS_CONFIG_ALLOW_LIST_NEGATE : UCS_CONFIG_ALLOW_LIST_ALLOW;
        ucs_status_t status =
            *text == '\0' ? UCS_OK : split_names(field, text + negated, &list.array);
        if (status != UCS_OK) {
            release_allow_list(&list);
            return status;
        }
        list.mode = negated && list.array.count == 0 ? UCS_CONFIG_ALLOW_LIST_ALLOW_ALL : list.mode;
    }

    release_allow_list(member);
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

const ucs_config_syntax_t ucs_config_allow_list_syntax = {
    .parse = parse_allow_list,
    .print = print_allow_list,
    .summary = "\"all\", or names separated by commas; a leading ^ excludes them",
    .release = release_allow_list,
    .unshare = unshare_allow_list,
};

bool ucs_config_allows(const ucs_config_allow_list_t *list, const char *name)
{
    for (unsigned i = 0; i < list->array.count; ++i) {
        if (ucs_text_equal_in_any_case(list->array.names[i], name)) {
            return list->mode != UCS_CONFIG_ALLOW_LIST_NEGATE;
        }
    }
    return list->mode != UCS_CONFIG_ALLOW_LIST_ALLOW;
}
