/* SPDX-License-Identifier: BSD-3-Clause */

/* Reading and changing settings, with the parser's errors and remarks logged. */
#include <ucs/config/config.h>

#include <ucs/log/log.h>
#include <ucs/parser/parser.h>

static ucs_status_t report(ucs_status_t status, void *const *values_p, const char *error)
{
    if (status == UCS_OK) {
        ucs_log_remarks(*values_p);
    } else {
        ucs_setting_error("%s", error);
    }
    return status;
}

ucs_status_t ucs_config_read_family(const ucs_config_family_t *family,
                                    const ucs_config_table_t *table, const char *env_prefix,
                                    const char *filename, void **values_p)
{
    char error[UCS_CONFIG_ERROR_SIZE];
    return report(ucs_config_load(family, table, env_prefix, filename, values_p, error), values_p,
                  error);
}

ucs_status_t ucs_config_read(const ucs_config_table_t *table, const char *env_prefix,
                             const char *filename, void **values_p)
{
    return ucs_config_read_family(&ucs_config_ucx, table, env_prefix, filename, values_p);
}

ucs_status_t ucs_config_read_text(const ucs_config_table_t *table, const char *text, size_t length,
                                  void **values_p)
{
    char error[UCS_CONFIG_ERROR_SIZE];
    return report(ucs_config_load_text(table, text, length, values_p, error), values_p, error);
}

ucs_status_t ucs_config_set(void *values, const char *name, const char *text)
{
    char error[UCS_CONFIG_ERROR_SIZE];
    ucs_status_t status = ucs_config_modify(values, name, text, error);

    return status == UCS_ERR_NO_ELEM ? status : report(status, &values, error);
}
