/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Settings. A table describes the members of a struct; ucs_config_read() allocates that struct and
 * fills it from these, in rising order of precedence: the defaults, ucx.conf in each folder of
 * ucs_config_folder(), the caller's file, and the environment. A file that does not exist is
 * skipped. The calls here log their failures; ucs/parser does the work, and does not log.
 */
#ifndef UCS_CONFIG_CONFIG_H
#define UCS_CONFIG_CONFIG_H

#include <ucs/parser/table.h>

BEGIN_C_DECLS

/*
 * With an `env_prefix`, <env_prefix>_UCX_NAME overrides UCX_NAME. It and `filename` may be NULL.
 * A wrong value gives UCS_ERR_INVALID_PARAM and one message with the variable, the value and what
 * is accepted. One that is tolerated gives such a warning, once in a process.
 */
ucs_status_t ucs_config_read(const ucs_config_table_t *table, const char *env_prefix,
                             const char *filename, void **values_p);

/* The same for another family than UCX's, which has to outlive the values. */
ucs_status_t ucs_config_read_family(const ucs_config_family_t *family,
                                    const ucs_config_table_t *table, const char *env_prefix,
                                    const char *filename, void **values_p);

/* Like ucs_config_read(), but from the defaults and the text of one file alone. */
ucs_status_t ucs_config_read_text(const ucs_config_table_t *table, const char *text, size_t length,
                                  void **values_p);

/* UCS_ERR_NO_ELEM, with no message, if the table lacks the name. A wrong value changes nothing. */
ucs_status_t ucs_config_set(void *values, const char *name, const char *text);

/* UCS_ERR_BUFFER_TOO_SMALL leaves as much as fits. */
ucs_status_t ucs_config_get(const void *values, const char *name, char *text, size_t size);

void ucs_config_print(const void *values, FILE *stream, ucs_config_print_flags_t flags);

/*
 * Once in each library, warns of the family's variables that none of these tables knows. Foreign
 * ones are mentioned at the info level instead.
 */
void ucs_config_warn_unknown(const ucs_config_family_t *family,
                             const ucs_config_table_t *const *tables, size_t count);

/* What ucs_config_warn_unknown() does the first time. */
void ucs_config_report_unknown(const ucs_config_family_t *family,
                               const ucs_config_table_t *const *tables, size_t count);

/* `name` has no prefix. */
bool ucs_config_is_foreign(const ucs_config_family_t *family, const char *name);

END_C_DECLS

#endif
