/* SPDX-License-Identifier: BSD-3-Clause */

/* The settings parser, for ucs/config and for the log. */
#ifndef UCS_CONFIG_INTERNAL_H
#define UCS_CONFIG_INTERNAL_H

#include <ucs/parser/table.h>

#include <stdalign.h>

BEGIN_C_DECLS

#define UCS_CONFIG_SPACES " \t\r\n\f\v"

/* Callers hold `values`. What lies in front of it makes the struct self-describing. */
typedef struct {
    const ucs_config_family_t *family;
    const ucs_config_table_t *table;
    char **sources; /* for each field: where its value came from, or NULL for the default */
    char **remarks; /* for each field: NULL, or a warning that its value is only tolerated */
    alignas(max_align_t) char values[];
} ucs_config_t;

static inline ucs_config_t *ucs_config_of(const void *values)
{
    return (ucs_config_t *)((char *)values - offsetof(ucs_config_t, values));
}

static inline char **ucs_config_source(const void *values, const ucs_config_field_t *field)
{
    const ucs_config_t *config = ucs_config_of(values);
    return &config->sources[field - config->table->fields];
}

static inline char **ucs_config_remark(const void *values, const ucs_config_field_t *field)
{
    const ucs_config_t *config = ucs_config_of(values);
    return &config->remarks[field - config->table->fields];
}

/* One NAME=VALUE, from a file or the environment. Lists hold the latest first. */
typedef struct ucs_config_entry {
    struct ucs_config_entry *next;
    unsigned precedence;
    char *origin; /* "FILE:LINE", or empty for the environment */
    char *name;
    char *value;
} ucs_config_entry_t;

/*
 * The log reads its own settings, so nothing in this folder logs. A failure leaves its explanation
 * in `error`, which has this size.
 */
#define UCS_CONFIG_ERROR_SIZE 1024

/* As ucs_config_read_family(), ucs_config_read_text() and ucs_config_set(). */
ucs_status_t ucs_config_load(const ucs_config_family_t *family, const ucs_config_table_t *table,
                             const char *env_prefix, const char *filename, void **values_p,
                             char *error);
ucs_status_t ucs_config_load_text(const ucs_config_table_t *table, const char *text, size_t length,
                                  void **values_p, char *error);
ucs_status_t ucs_config_modify(void *values, const char *name, const char *text, char *error);

/* Both add to a list, which the caller frees even after a failure. */
ucs_status_t ucs_config_entries_gather(ucs_config_entry_t **list, const ucs_config_family_t *family,
                                       const char *filename, char *error);
ucs_status_t ucs_config_entries_parse(ucs_config_entry_t **list, const char *path, const char *text,
                                      size_t length, char *error);
void ucs_config_entries_free(ucs_config_entry_t *list);

/*
 * A line such as "CPU vendor=AMD" limits the rest of its section to machines that match. Returns
 * whether `name` is that of such a condition, and if so, whether it holds.
 */
bool ucs_config_condition(const char *name, const char *pattern, bool *holds);

/* Cuts the spaces from both ends, in place. */
char *ucs_config_trim(char *text);

/* Finds a field by its name or an alias, without "UCX_". */
const ucs_config_field_t *ucs_config_find(const ucs_config_table_t *table, const char *name);

/* Operations on the member that `field` describes. A failed parse leaves it as it was. */
ucs_status_t ucs_config_value_parse(const ucs_config_field_t *field, const char *text,
                                    void *member);
/* For a text that the parse has refused: applies the field's stand-ins, and then its leniency. */
ucs_status_t ucs_config_value_tolerate(const ucs_config_field_t *field, const char *text,
                                       void *member);
void ucs_config_value_print(const ucs_config_field_t *field, const void *member, FILE *stream);
void ucs_config_value_describe(const ucs_config_field_t *field, FILE *stream);
void ucs_config_value_release(const ucs_config_field_t *field, void *member);

/* Makes a shallow copy deep. Even after a failure it shares no memory with the original. */
ucs_status_t ucs_config_value_unshare(const ucs_config_field_t *field, void *member);

/* A set of signals has those below this. */
enum {
    UCS_CONFIG_SIGNALS = 64
};

/* "SEGV", or NULL if it has no name. Safe in a signal handler. */
const char *ucs_config_signal_name(int signum);

END_C_DECLS

#endif
