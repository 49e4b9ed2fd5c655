/* SPDX-License-Identifier: BSD-3-Clause */

/* Where log lines go. Each is one write, so that the lines of several ranks do not mix. */
#ifndef UCS_LOG_OUTPUT_H
#define UCS_LOG_OUTPUT_H

#include <ucs/log/log.h>

#include <limits.h>

/* A pipe, which is how launchers collect output, never splits a write of up to this size. */
#define UCS_LOG_MAX_LINE PIPE_BUF

/* Takes a value of UCX_LOG_FILE. A failure changes nothing, and fills `error` as the parser does.
 */
ucs_status_t ucs_log_output_select(const char *name, char *error);

/* With `echo`, a line that goes to a file goes to stderr too. */
void ucs_log_output_write(const ucs_log_component_config_t *component, ucs_log_level_t level,
                          const char *message, bool echo);

#endif
