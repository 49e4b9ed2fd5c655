/* SPDX-License-Identifier: BSD-3-Clause */

/* The stack of log handlers. */
#ifndef UCS_LOG_HANDLERS_H
#define UCS_LOG_HANDLERS_H

#include <ucs/debug/log_def.h>

typedef struct {
    const char *file;
    unsigned line;
    const char *function;
    ucs_log_level_t level;
    const ucs_log_component_config_t *component;
} ucs_log_origin_t;

/* Runs the pushed handlers, the newest first, until one says to stop. Keeps errno. */
ucs_log_func_rc_t ucs_log_handlers_run(const ucs_log_origin_t *origin, const char *format,
                                       va_list arguments);

#endif
