/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A configuration file, for UCP as a whole or for one table of settings. What a table accepts must
 * print in a form that it accepts again.
 */
#include "fuzz.h"

#include <ucs/debug/log_def.h>

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static const ucs_config_table_t *tables[UCP_MAX_TLS + 1];
static unsigned table_count;
static int file;

static void add_table(const ucs_config_table_t *table)
{
    char line[256];

    tables[table_count] = table;
    for (const ucs_config_field_t *field = table->fields; field->name != NULL; field++) {
        fuzz_seed_add_byte((uint8_t)table_count);
        fuzz_seed_add(line, (size_t)snprintf(line, sizeof(line), "# a\n[b]\nUCX_%s = %s\n",
                                             field->name, field->default_value));
        fuzz_seed_end();
    }
    table_count++;
}

static void add_ucp(void)
{
    ucp_config_t *config;
    char *text;
    size_t length;
    FILE *stream = open_memstream(&text, &length);

    fuzz_must(ucp_config_read(NULL, NULL, &config));
    ucs_config_print(config->settings, stream, UCS_CONFIG_PRINT_CONFIG);
    fclose(stream);
    fuzz_seed_add_byte((uint8_t)table_count);
    fuzz_seed_add(text, length);
    fuzz_seed_end();
    free(text);
    ucp_config_release(config);
    file = memfd_create("ucx.conf", MFD_CLOEXEC);
}

/* Wrong settings are reported on stderr, wherever the log goes. */
static ucs_log_func_rc_t discard(const char *source, unsigned line, const char *function,
                                 ucs_log_level_t level, const ucs_log_component_config_t *component,
                                 const char *format, va_list arguments)
{
    vfprintf(fuzz_sink(), format, arguments);
    return UCS_LOG_FUNC_RC_STOP;
}

void fuzz_setup(void)
{
    ucs_log_push_handler(discard);
    add_table(&ucs_global_config_table);
    for (const uct_component_t *const *component = uctx_components(); *component; component++) {
        if ((*component)->config != NULL) {
            add_table((*component)->config);
        }
    }
    add_ucp();
}

static void read_by_ucp(const fuzz_input_t *input)
{
    ucp_config_t *config;
    char path[32];

    fuzz_require(ftruncate(file, 0) == 0 &&
                     pwrite(file, input->next, input->length, 0) == (ssize_t)input->length,
                 "the file is written");
    snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    if (ucp_config_read(NULL, path, &config) == UCS_OK) {
        ucp_config_print(config, fuzz_sink(), NULL, UCS_CONFIG_PRINT_CONFIG);
        ucp_config_release(config);
    }
}

static void read_by_table(const ucs_config_table_t *table, const fuzz_input_t *input)
{
    void *values, *copy;
    char text[512];

    if (ucs_config_read_text(table, (const char *)input->next, input->length, &values) != UCS_OK) {
        return;
    }

    fuzz_must(ucs_config_clone(values, &copy));
    for (const ucs_config_field_t *field = table->fields; field->name != NULL; field++) {
        if (ucs_config_get(values, field->name, text, sizeof(text)) == UCS_OK) {
            fuzz_must(ucs_config_set(copy, field->name, text));
        }
    }
    ucs_config_print(copy, fuzz_sink(), UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_DOC);
    ucs_config_release(copy);
    ucs_config_release(values);
}

void fuzz_one(fuzz_input_t *input)
{
    unsigned index = fuzz_take_byte(input) % (table_count + 1);

    if (index < table_count) {
        read_by_table(tables[index], input);
    } else {
        read_by_ucp(input);
    }
}
