/* SPDX-License-Identifier: BSD-3-Clause */

/* How each type of setting is spelled. value.c calls these in the "C" locale. */
#ifndef UCS_PARSER_SYNTAX_H
#define UCS_PARSER_SYNTAX_H

#include <ucs/parser/parser.h>

#include <string.h>

typedef struct {
    /*
     * `text` is trimmed and may be overwritten. `member` is written only on success. The field has
     * UCS_CONFIG_FIELD_LENIENT only on a second try.
     */
    ucs_status_t (*parse)(const ucs_config_field_t *field, char *text, void *member);
    void (*print)(const ucs_config_field_t *field, const void *member, FILE *stream);
    const char *summary;
    /* Goes on from the summary, with what this field accepts. May be NULL. */
    void (*describe)(const ucs_config_field_t *field, FILE *stream);
    /* NULL unless the member owns memory; see ucs_config_value_unshare(). */
    void (*release)(void *member);
    ucs_status_t (*unshare)(void *member);
} ucs_config_syntax_t;

/* numbers.c */
extern const ucs_config_syntax_t ucs_config_uint_syntax;
extern const ucs_config_syntax_t ucs_config_range_syntax;
extern const ucs_config_syntax_t ucs_config_size_syntax;
extern const ucs_config_syntax_t ucs_config_size_pair_syntax;
extern const ucs_config_syntax_t ucs_config_size_by_memory_syntax;
extern const ucs_config_syntax_t ucs_config_time_syntax;
extern const ucs_config_syntax_t ucs_config_bandwidth_syntax;

/* words.c */
extern const ucs_config_syntax_t ucs_config_bool_syntax;
extern const ucs_config_syntax_t ucs_config_enum_syntax;
extern const ucs_config_syntax_t ucs_config_string_syntax;
extern const ucs_config_syntax_t ucs_config_allow_list_syntax;

void ucs_config_describe_choices(const ucs_config_field_t *field, FILE *stream);

/* sets.c */
extern const ucs_config_syntax_t ucs_config_set_syntax;
extern const ucs_config_syntax_t ucs_config_signals_syntax;

static inline bool ucs_config_is_lenient(const ucs_config_field_t *field)
{
    return field->flags & UCS_CONFIG_FIELD_LENIENT;
}

static inline bool ucs_config_is(const char *text, const char *word)
{
    return strcasecmp(text, word) == 0;
}

/* Returns the index of `text` in a list that ends with NULL, or -1. */
static inline int ucs_config_index_of(const char *text, const char *const *words)
{
    for (int i = 0; words[i] != NULL; ++i) {
        if (ucs_config_is(text, words[i])) {
            return i;
        }
    }
    return -1;
}

#endif
