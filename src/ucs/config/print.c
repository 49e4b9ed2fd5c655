/* SPDX-License-Identifier: BSD-3-Clause */

/* Settings as text: one value, a settings file, or JSON. */
#include <ucs/config/config.h>

#include <ucs/parser/parser.h>
#include <ucs/type/json.h>

#include <stdlib.h>
#include <string.h>

enum {
    SOURCE_COLUMN = 40
};

/* Returns text for the caller to free, or NULL. */
static char *format_value(const void *values, const ucs_config_field_t *field)
{
    char *text = NULL;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (stream != NULL) {
        ucs_config_value_print(field, (const char *)values + field->offset, stream);
        fclose(stream);
    }
    return text;
}

ucs_status_t ucs_config_get(const void *values, const char *name, char *text, size_t size)
{
    const ucs_config_field_t *field = ucs_config_find(ucs_config_of(values)->table, name);
    if (field == NULL) {
        return UCS_ERR_NO_ELEM;
    }

    char *value = format_value(values, field);
    if (value == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    size_t length = snprintf(text, size, "%s", value);
    free(value);
    return length < size ? UCS_OK : UCS_ERR_BUFFER_TOO_SMALL;
}

static void print_help(const ucs_config_field_t *field, const char *prefix, FILE *stream)
{
    fputs("#\n", stream);
    for (const char *line = field->help; line != NULL && *line != '\0';) {
        size_t length = strcspn(line, "\n");
        fprintf(stream, "# %.*s\n", (int)length, line);
        line += length + (line[length] == '\n');
    }

    fputs("#\n# syntax:    ", stream);
    ucs_config_value_describe(field, stream);
    for (size_t i = 0; field->aliases != NULL && field->aliases[i] != NULL; ++i) {
        fprintf(stream, "\n# alias:     %s%s", prefix, field->aliases[i]);
    }
    fputs("\n#\n", stream);
}

/* Compares spellings, so that "1024" counts as the default "1K". */
static bool is_default(const ucs_config_field_t *field, const char *value, const void *defaults)
{
    char *default_value = defaults == NULL ? NULL : format_value(defaults, field);
    bool same = default_value != NULL && strcmp(value, default_value) == 0;
    free(default_value);
    return same;
}

/* The quote, if any, that `value` needs to be read back from a settings file. */
static const char *quote_for(const char *value)
{
    if (strpbrk(value, "\"'" UCS_CONFIG_SPACES) == NULL) {
        return "";
    }
    return strchr(value, '\'') == NULL ? "'" : "\"";
}

static const char *source_of(const void *values, const ucs_config_field_t *field)
{
    const char *source = *ucs_config_source(values, field);
    return source != NULL ? source : "default";
}

static void print_line(const void *values, const void *defaults, const ucs_config_field_t *field,
                       const char *value, FILE *stream, unsigned flags)
{
    const char *prefix = ucs_config_of(values)->family->prefix;

    if (flags & UCS_CONFIG_PRINT_DOC) {
        print_help(field, prefix, stream);
    }
    int length = fprintf(stream, "%s%s%s=%s%s%s", is_default(field, value, defaults) ? "# " : "",
                         prefix, field->name, quote_for(value), value, quote_for(value));
    if (flags & UCS_CONFIG_PRINT_SOURCE) {
        fprintf(stream, "%*s  # %s", length < SOURCE_COLUMN ? SOURCE_COLUMN - length : 0, "",
                source_of(values, field));
    }
    fputs((flags & UCS_CONFIG_PRINT_DOC) ? "\n\n" : "\n", stream);
}

static void print_object(const void *values, const ucs_config_field_t *field, const char *value,
                         FILE *stream, unsigned flags)
{
    fprintf(stream, "{\"name\":\"%s%s\"", ucs_config_of(values)->family->prefix, field->name);
    ucs_json_member(stream, "value", value);
    ucs_json_member(stream, "source", source_of(values, field));
    ucs_json_member(stream, "default", field->default_value);
    if (flags & UCS_CONFIG_PRINT_DOC) {
        ucs_json_member(stream, "help", field->help != NULL ? field->help : "");
    }
    fputs(",\"report\":\"setting\"}\n", stream);
}

void ucs_config_print(const void *values, FILE *stream, ucs_config_print_flags_t flags)
{
    const ucs_config_table_t *table = ucs_config_of(values)->table;
    if (flags & UCS_CONFIG_PRINT_HEADER) {
        fprintf(stream, "\n#\n# %s\n#\n\n", table->title);
    }

    if (!(flags & UCS_CONFIG_PRINT_CONFIG)) {
        return;
    }

    /* Without the defaults, nothing is commented out. */
    void *defaults = NULL;
    if (flags & UCS_CONFIG_PRINT_COMMENT_DEFAULT) {
        ucs_config_read_text(table, "", 0, &defaults);
    }

    for (const ucs_config_field_t *field = table->fields; field->name != NULL; ++field) {
        char *value = format_value(values, field);
        if (value != NULL && (flags & UCS_CONFIG_PRINT_JSON)) {
            print_object(values, field, value, stream, flags);
        } else if (value != NULL) {
            print_line(values, defaults, field, value, stream, flags);
        }
        free(value);
    }
    ucs_config_release(defaults);
}
