/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Logging, to stderr or to UCX_LOG_FILE, filtered by UCX_LOG_LEVEL. Each message is one write, so
 * that the lines of several ranks do not mix. Logging preserves errno, and "%m" works.
 */
#ifndef UCS_LOG_LOG_H
#define UCS_LOG_LOG_H

#include <ucs/config/types.h>
#include <ucs/type/status.h>

#include <stdbool.h>

BEGIN_C_DECLS

/* Reads the log settings and reports a wrong value. Without this call, the first message does. */
ucs_status_t ucs_log_init(void);

/* Logs the counts of suppressed warnings and errors (repeats.h). It also runs at exit. */
void ucs_log_summarise(void);

/* Opens a path with %p, %h and %% in it, to append. -1 and errno if that fails. */
int ucs_log_open_file(const char *pattern);

bool ucs_log_enabled(ucs_log_level_t level);

/* UCS_LOG_LEVEL_PRINT passes every filter. */
void ucs_log(ucs_log_level_t level, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));

/* An operation has failed. */
#define ucs_error(...) ucs_log(UCS_LOG_LEVEL_ERROR, __VA_ARGS__)
/* The program goes on, but probably not as its user meant. */
#define ucs_warn(...) ucs_log(UCS_LOG_LEVEL_WARN, __VA_ARGS__)
/* Explains a slower path, or an error that the program is told of anyway. */
#define ucs_diag(...)  ucs_log(UCS_LOG_LEVEL_DIAG, __VA_ARGS__)
#define ucs_info(...)  ucs_log(UCS_LOG_LEVEL_INFO, __VA_ARGS__)
#define ucs_debug(...) ucs_log(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)

END_C_DECLS

#endif
