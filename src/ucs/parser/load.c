/* SPDX-License-Identifier: BSD-3-Clause */

/* Fills a table's struct from the entries that apply to it, and changes and copies it. */
#include <ucs/parser/parser.h>

#include <stdlib.h>
#include <string.h>

static size_t count_fields(const ucs_config_table_t *table)
{
    size_t count = 0;
    while (table->fields[count].name != NULL) {
        ++count;
    }
    return count;
}

static void *allocate(const ucs_config_family_t *family, const ucs_config_table_t *table)
{
    ucs_config_t *config = calloc(1, sizeof(*config) + table->size);
    size_t count = count_fields(table) + 1;
    char **sources = calloc(2 * count, sizeof(*sources));
    if (config == NULL || sources == NULL) {
        free(sources);
        free(config);
        return NULL;
    }

    config->family = family;
    config->table = table;
    config->sources = sources;
    config->remarks = sources + count;
    return config->values;
}

void ucs_config_release(void *values)
{
    if (values == NULL) {
        return;
    }

    ucs_config_t *config = ucs_config_of(values);
    for (const ucs_config_field_t *field = config->table->fields; field->name != NULL; ++field) {
        ucs_config_value_release(field, config->values + field->offset);
        free(*ucs_config_source(config->values, field));
        free(*ucs_config_remark(config->values, field));
    }
    free(config->sources);
    free(config);
}

static bool has_alias(const ucs_config_field_t *field, const char *name)
{
    for (size_t i = 0; field->aliases != NULL && field->aliases[i] != NULL; ++i) {
        if (strcmp(field->aliases[i], name) == 0) {
            return true;
        }
    }
    return false;
}

const ucs_config_field_t *ucs_config_find(const ucs_config_table_t *table, const char *name)
{
    for (const ucs_config_field_t *field = table->fields; field->name != NULL; ++field) {
        if (strcmp(field->name, name) == 0 || has_alias(field, name)) {
            return field;
        }
    }
    return NULL;
}

/* Returns what follows `prefix`, or NULL if `text` is NULL or starts otherwise. */
static const char *strip(const char *text, const char *prefix)
{
    return text != NULL && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix)
                                                                      : NULL;
}

/* How exactly a variable names the field: 0 is not at all. A prefix counts more than an alias. */
static int exactness(const ucs_config_field_t *field, const char *prefix, const char *env_prefix,
                     const char *variable)
{
    const char *prefixed =
        env_prefix == NULL ? NULL : strip(strip(strip(variable, env_prefix), "_"), prefix);
    const char *name = prefixed != NULL ? prefixed : strip(variable, prefix);
    int bonus = prefixed != NULL ? 2 : 0;

    if (name == NULL) {
        return 0;
    }
    if (strcmp(name, field->name) == 0) {
        return bonus + 2;
    }
    return has_alias(field, name) ? bonus + 1 : 0;
}

/* The last source that sets the field wins; within it, the most exact name, then the last line. */
static const ucs_config_entry_t *choose(const ucs_config_field_t *field, const char *prefix,
                                        const char *env_prefix, const ucs_config_entry_t *entries)
{
    const ucs_config_entry_t *best = NULL;
    int best_exactness = 0;

    for (const ucs_config_entry_t *entry = entries;
         entry != NULL && (best == NULL || entry->precedence == best->precedence);
         entry = entry->next) {
        int current = exactness(field, prefix, env_prefix, entry->name);
        if (current > best_exactness) {
            best = entry;
            best_exactness = current;
        }
    }
    return best;
}

/* `member` is what the text is taken as, or NULL if it is refused. False without memory. */
static bool complain(const ucs_config_field_t *field, const void *member, const char *place,
                     const char *name, const char *text, char *message)
{
    enum {
        SHOWN = 200
    };
    FILE *stream = fmemopen(message, UCS_CONFIG_ERROR_SIZE, "w");
    if (stream == NULL) {
        return false;
    }

    fprintf(stream, "%s%s='%.*s%s' is ", place, name, SHOWN, text,
            strlen(text) > SHOWN ? "..." : "");
    if (member != NULL) {
        fputs("taken as '", stream);
        ucs_config_value_print(field, member, stream);
    }
    fputs(member != NULL ? "'; expected " : "not valid; expected ", stream);
    ucs_config_value_describe(field, stream);
    fclose(stream);
    message[UCS_CONFIG_ERROR_SIZE - 1] = '\0';
    return true;
}

/* An error or a remark names the setting as `place` followed by `name`. */
static ucs_status_t assign(void *values, const ucs_config_field_t *field, const char *place,
                           const char *name, const char *text, char *error)
{
    void *member = (char *)values + field->offset;
    char message[UCS_CONFIG_ERROR_SIZE];
    char *remark = NULL;

    ucs_status_t status = ucs_config_value_parse(field, text, member);
    if (status == UCS_ERR_INVALID_PARAM &&
        (status = ucs_config_value_tolerate(field, text, member)) == UCS_OK &&
        complain(field, member, place, name, text, message)) {
        remark = strdup(message);
    }

    if (status == UCS_OK) {
        free(*ucs_config_remark(values, field));
        *ucs_config_remark(values, field) = remark;
    } else if (status == UCS_ERR_INVALID_PARAM &&
               !complain(field, NULL, place, name, text, error)) {
        return UCS_ERR_NO_MEMORY;
    }
    return status;
}

/* Like assign(), and notes where the value came from. A failure changes nothing. */
static ucs_status_t override(void *values, const ucs_config_field_t *field, const char *source,
                             const char *place, const char *name, const char *text, char *error)
{
    char *copy = strdup(source);
    ucs_status_t status =
        copy != NULL ? assign(values, field, place, name, text, error) : UCS_ERR_NO_MEMORY;
    if (status != UCS_OK) {
        free(copy);
        return status;
    }

    free(*ucs_config_source(values, field));
    *ucs_config_source(values, field) = copy;
    return UCS_OK;
}

static ucs_status_t apply_entry(void *values, const ucs_config_field_t *field,
                                const ucs_config_entry_t *entry, char *error)
{
    bool in_file = *entry->origin != '\0';
    char place[UCS_CONFIG_ERROR_SIZE];

    snprintf(place, sizeof(place), "%s%s", entry->origin, in_file ? ": " : "");
    return override(values, field, in_file ? entry->origin : "environment", place, entry->name,
                    entry->value, error);
}

static ucs_status_t fill(const ucs_config_family_t *family, const ucs_config_table_t *table,
                         const char *env_prefix, const ucs_config_entry_t *entries, void **values_p,
                         char *error)
{
    void *values = allocate(family, table);
    if (values == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    for (const ucs_config_field_t *field = table->fields; field->name != NULL; ++field) {
        const ucs_config_entry_t *entry = choose(field, family->prefix, env_prefix, entries);
        ucs_status_t status = entry != NULL ? apply_entry(values, field, entry, error)
                                            : assign(values, field, "the default of ", field->name,
                                                     field->default_value, error);
        if (status != UCS_OK) {
            ucs_config_release(values);
            return status;
        }
    }

    *values_p = values;
    return UCS_OK;
}

static ucs_status_t explain(ucs_status_t status, char *error)
{
    if (status == UCS_ERR_NO_MEMORY) {
        snprintf(error, UCS_CONFIG_ERROR_SIZE, "out of memory while reading settings");
    }
    return status;
}

ucs_status_t ucs_config_load(const ucs_config_family_t *family, const ucs_config_table_t *table,
                             const char *env_prefix, const char *filename, void **values_p,
                             char *error)
{
    ucs_config_entry_t *entries = NULL;
    ucs_status_t status = ucs_config_entries_gather(&entries, family, filename, error);
    if (status == UCS_OK) {
        status = fill(family, table, env_prefix, entries, values_p, error);
    }

    ucs_config_entries_free(entries);
    return explain(status, error);
}

ucs_status_t ucs_config_load_text(const ucs_config_table_t *table, const char *text, size_t length,
                                  void **values_p, char *error)
{
    ucs_config_entry_t *entries = NULL;
    ucs_status_t status = ucs_config_entries_parse(&entries, "text", text, length, error);
    if (status == UCS_OK) {
        status = fill(&ucs_config_ucx, table, NULL, entries, values_p, error);
    }

    ucs_config_entries_free(entries);
    return explain(status, error);
}

ucs_status_t ucs_config_clone(const void *values, void **copy_p)
{
    const ucs_config_table_t *table = ucs_config_of(values)->table;
    char *copy = allocate(ucs_config_of(values)->family, table);
    if (copy == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    /* Every member is unshared even after a failure, so that releasing the copy is safe. */
    memcpy(copy, values, table->size);
    bool complete = true;
    for (const ucs_config_field_t *field = table->fields; field->name != NULL; ++field) {
        complete &= ucs_config_value_unshare(field, copy + field->offset) == UCS_OK;

        const char *source = *ucs_config_source(values, field);
        if (source != NULL) {
            *ucs_config_source(copy, field) = strdup(source);
            complete &= *ucs_config_source(copy, field) != NULL;
        }
    }

    if (!complete) {
        ucs_config_release(copy);
        return UCS_ERR_NO_MEMORY;
    }

    *copy_p = copy;
    return UCS_OK;
}

ucs_status_t ucs_config_modify(void *values, const char *name, const char *text, char *error)
{
    const ucs_config_field_t *field = ucs_config_find(ucs_config_of(values)->table, name);
    if (field == NULL) {
        return UCS_ERR_NO_ELEM;
    }

    const char *prefix = ucs_config_of(values)->family->prefix;
    return explain(override(values, field, "program", prefix, name, text, error), error);
}
