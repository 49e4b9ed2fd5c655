/* SPDX-License-Identifier: BSD-3-Clause */

/* Handling that is common to all types of value: the locale, synonyms, case and spaces. */
#include <ucs/parser/syntax.h>
#include <ucs/sys/string.h>

#include <ctype.h>
#include <fnmatch.h>
#include <locale.h>
#include <stdlib.h>

static const ucs_config_syntax_t *const SYNTAXES[] = {
    [UCS_CONFIG_TYPE_BOOL] = &ucs_config_bool_syntax,
    [UCS_CONFIG_TYPE_UINT] = &ucs_config_uint_syntax,
    [UCS_CONFIG_TYPE_SIZE] = &ucs_config_size_syntax,
    [UCS_CONFIG_TYPE_SIZE_PAIR] = &ucs_config_size_pair_syntax,
    [UCS_CONFIG_TYPE_TIME] = &ucs_config_time_syntax,
    [UCS_CONFIG_TYPE_BANDWIDTH] = &ucs_config_bandwidth_syntax,
    [UCS_CONFIG_TYPE_STRING] = &ucs_config_string_syntax,
    [UCS_CONFIG_TYPE_ENUM] = &ucs_config_enum_syntax,
    [UCS_CONFIG_TYPE_ALLOW_LIST] = &ucs_config_allow_list_syntax,
    [UCS_CONFIG_TYPE_SIZE_BY_MEMORY] = &ucs_config_size_by_memory_syntax,
    [UCS_CONFIG_TYPE_RANGE] = &ucs_config_range_syntax,
    [UCS_CONFIG_TYPE_SET] = &ucs_config_set_syntax,
    [UCS_CONFIG_TYPE_SIGNALS] = &ucs_config_signals_syntax,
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

/* Returns what the text stands for, the text itself if no pair has it, or NULL without memory. */
static const char *resolve(const char *const *pairs, const char *text)
{
    char *copy = strdup(text);
    if (copy == NULL) {
        return NULL;
    }

    const char *word = ucs_config_trim(copy);
    for (const char *const *pair = pairs; pair != NULL && *pair != NULL; pair += 2) {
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
    ucs_status_t status = SYNTAXES[field->type]->parse(
        field, field->type == UCS_CONFIG_TYPE_STRING ? copy : ucs_config_trim(copy), member);
    free(copy);
    return status;
}

static ucs_status_t parse_meaning(const ucs_config_field_t *field, const char *const *pairs,
                                  const char *text, void *member)
{
    locale_t previous = enter_c_locale();
    const char *meaning = resolve(pairs, text);
    ucs_status_t status = meaning != NULL ? parse_copy(field, meaning, member) : UCS_ERR_NO_MEMORY;
    leave_c_locale(previous);
    return status;
}

ucs_status_t ucs_config_value_parse(const ucs_config_field_t *field, const char *text, void *member)
{
    ucs_config_field_t strict = *field;

    strict.flags &= ~UCS_CONFIG_FIELD_LENIENT;
    return parse_meaning(&strict, field->synonyms, text, member);
}

ucs_status_t ucs_config_value_tolerate(const ucs_config_field_t *field, const char *text,
                                       void *member)
{
    return parse_meaning(field, field->stand_ins, text, member);
}

ucs_status_t ucs_str_to_memunits(const char *buf, void *dest)
{
    static const ucs_config_field_t any = {
        .type = UCS_CONFIG_TYPE_SIZE, .flags = UCS_CONFIG_FIELD_AUTO | UCS_CONFIG_FIELD_LENIENT};
    return ucs_config_value_tolerate(&any, buf, dest);
}

char *ucs_memunits_to_str(size_t value, char *buf, size_t max)
{
    ucs_config_format_size(value, buf, max);
    return buf;
}

bool ucs_config_parse_size(const char *text, size_t *size)
{
    static const ucs_config_field_t finite = {.type = UCS_CONFIG_TYPE_SIZE, .max = PTRDIFF_MAX};
    return ucs_config_value_parse(&finite, text, size) == UCS_OK;
}

void ucs_config_value_print(const ucs_config_field_t *field, const void *member, FILE *stream)
{
    locale_t previous = enter_c_locale();
    SYNTAXES[field->type]->print(field, member, stream);
    leave_c_locale(previous);
}

void ucs_config_value_describe(const ucs_config_field_t *field, FILE *stream)
{
    const ucs_config_syntax_t *syntax = SYNTAXES[field->type];

    fputs(syntax->summary, stream);
    if (syntax->describe != NULL) {
        syntax->describe(field, stream);
    }
    if (field->flags & UCS_CONFIG_FIELD_AUTO) {
        fputs(", or \"auto\"", stream);
    }
}

void ucs_config_value_release(const ucs_config_field_t *field, void *member)
{
    if (SYNTAXES[field->type]->release != NULL) {
        SYNTAXES[field->type]->release(member);
    }
}

ucs_status_t ucs_config_value_unshare(const ucs_config_field_t *field, void *member)
{
    return SYNTAXES[field->type]->unshare != NULL ? SYNTAXES[field->type]->unshare(member) : UCS_OK;
}
