/* SPDX-License-Identifier: BSD-3-Clause */

/* Warns of variables that match no setting, and suggests the nearest name. */
#include <ucs/config/config.h>

#include <ucs/log/log.h>
#include <ucs/parser/parser.h>
#include <ucs/type/text.h>

#include <fnmatch.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    LIST_SIZE = 2048
};

/* With these, sites locate a library or its settings. */
static const char *const PLACES[] = {"*DIR", "*PATH",  "CONFIG_FILE", "HOME",    "INC",
                                     "LIB",  "PREFIX", "ROOT",        "VERSION", NULL};

typedef struct {
    const char *name;
    unsigned distance;
} guess_t;

static void guess_in_table(const ucs_config_table_t *table, const char *name, guess_t *guess)
{
    const ucs_config_field_t *known = ucs_config_find(table, name);
    if (known != NULL) {
        *guess = (guess_t){known->name, 0};
    }

    for (const ucs_config_field_t *field = table->fields;
         field->name != NULL && guess->distance > 0; ++field) {
        unsigned distance = ucs_text_distance(name, field->name);
        if (distance < guess->distance) {
            *guess = (guess_t){field->name, distance};
        }
    }
}

/* The setting nearest to `name`. Its name is NULL if none is near. */
static guess_t guess_setting(const ucs_config_family_t *family,
                             const ucs_config_table_t *const *tables, size_t count,
                             const char *name)
{
    guess_t guess = {NULL, strlen(name) < 6 ? 2 : 3};
    if (family == &ucs_config_ucx) {
        guess_in_table(&ucs_global_config_table, name, &guess);
    }
    for (size_t i = 0; i < count; ++i) {
        guess_in_table(tables[i], name, &guess);
    }
    return guess;
}

/* A wildcard would hide typing errors, so it does not match a name one edit away from a setting. */
static bool matches(const char *const *patterns, const char *name, guess_t guess)
{
    for (; *patterns != NULL; ++patterns) {
        if (fnmatch(*patterns, name, 0) == 0 &&
            (guess.distance > 1 || strchr(*patterns, '*') == NULL)) {
            return true;
        }
    }
    return false;
}

static void list_entry(char *list, const ucs_config_entry_t *entry)
{
    ucs_text_append(list, LIST_SIZE, "%s%s%s%s", *list != '\0' ? ", " : "", entry->origin,
                    *entry->origin != '\0' ? ": " : "", entry->name);
}

static void report_entries(const ucs_config_family_t *family,
                           const ucs_config_table_t *const *tables, size_t count,
                           const ucs_config_entry_t *entries)
{
    char unknown[LIST_SIZE] = "";
    char foreign[LIST_SIZE] = "";

    for (const ucs_config_entry_t *entry = entries; entry != NULL; entry = entry->next) {
        /* A name with a program's own prefix may be meant for another program, or for UCC. */
        const char *prefix = strstr(entry->name, family->prefix);
        if (prefix != NULL ? prefix != entry->name : strstr(entry->name, "UCC_") != NULL) {
            continue;
        }

        /* Only a file can hold a name with no prefix. */
        const char *name = prefix == NULL ? entry->name : prefix + strlen(family->prefix);
        guess_t guess = guess_setting(family, tables, count, name);
        if (prefix != NULL && (guess.distance == 0 || matches(PLACES, name, guess))) {
            continue;
        }
        if (prefix != NULL && matches(family->foreign, name, guess)) {
            list_entry(foreign, entry);
            continue;
        }
        list_entry(unknown, entry);
        if (guess.name != NULL) {
            ucs_text_append(unknown, LIST_SIZE, " (did you mean %s%s?)", family->prefix,
                            guess.name);
        }
    }

    if (*unknown != '\0') {
        ucs_warn("ignoring unknown settings: %s; UCX_WARN_UNUSED_ENV_VARS=n silences this",
                 unknown);
    }
    if (*foreign != '\0') {
        ucs_info("ignoring settings that do not apply to Laneway: %s", foreign);
    }
}

void ucs_config_report_unknown(const ucs_config_family_t *family,
                               const ucs_config_table_t *const *tables, size_t count)
{
    /* Errors are not logged here, since ucs_config_read() logs the same ones. */
    char error[UCS_CONFIG_ERROR_SIZE];
    void *global = NULL;
    ucs_config_entry_t *entries = NULL;
    if (ucs_config_load(&ucs_config_ucx, &ucs_global_config_table, NULL, NULL, &global, error) ==
            UCS_OK &&
        ((ucs_global_config_t *)global)->warn_unknown &&
        ucs_config_entries_gather(&entries, family, NULL, error) == UCS_OK) {
        report_entries(family, tables, count, entries);
    }

    ucs_config_entries_free(entries);
    ucs_config_release(global);
}

void ucs_config_warn_unknown(const ucs_config_family_t *family,
                             const ucs_config_table_t *const *tables, size_t count)
{
    static atomic_flag done = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&done)) {
        ucs_config_report_unknown(family, tables, count);
    }
}

bool ucs_config_is_foreign(const ucs_config_family_t *family, const char *name)
{
    return matches(family->foreign, name, (guess_t){NULL, UINT_MAX});
}
