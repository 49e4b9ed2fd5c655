/* SPDX-License-Identifier: BSD-3-Clause */
/* Plain types that settings and several layers' parameters share. */

#ifndef UCS_CONFIG_TYPES_H
#define UCS_CONFIG_TYPES_H

#include <ucs/sys/compiler_def.h>

#include <sys/socket.h>

/** Log verbosity. Each level includes those before it. */
typedef enum {
    UCS_LOG_LEVEL_FATAL,
    UCS_LOG_LEVEL_ERROR,
    UCS_LOG_LEVEL_WARN,
    UCS_LOG_LEVEL_DIAG,
    UCS_LOG_LEVEL_INFO,
    UCS_LOG_LEVEL_DEBUG,
    UCS_LOG_LEVEL_TRACE,
    UCS_LOG_LEVEL_TRACE_REQ,
    UCS_LOG_LEVEL_TRACE_DATA,
    UCS_LOG_LEVEL_TRACE_ASYNC,
    UCS_LOG_LEVEL_TRACE_FUNC,
    UCS_LOG_LEVEL_TRACE_POLL,
    UCS_LOG_LEVEL_LAST,
    UCS_LOG_LEVEL_PRINT
} ucs_log_level_t;

/** A source of log messages (ucs/debug/log_def.h). */
typedef struct ucs_log_component_config {
    ucs_log_level_t log_level; /**< The last level that is written. */
    char name[16];
    const char *file_filter; /**< A glob pattern that a message's file has to match, or NULL. */
} ucs_log_component_config_t;

/** The argument of ucs_async_context_create(). No mode installs a signal handler. */
typedef enum {
    UCS_ASYNC_MODE_SIGNAL,
    UCS_ASYNC_MODE_THREAD,
    UCS_ASYNC_MODE_THREAD_SPINLOCK = UCS_ASYNC_MODE_THREAD,
    UCS_ASYNC_MODE_THREAD_MUTEX,
    UCS_ASYNC_MODE_POLL,
    UCS_ASYNC_MODE_LAST
} ucs_async_mode_t;

typedef enum ucs_ternary_auto_value {
    UCS_NO,
    UCS_YES,  /**< Required: its absence is an error. */
    UCS_TRY,  /**< Used where available. */
    UCS_AUTO, /**< The library decides. */
    UCS_TERNARY_LAST
} ucs_ternary_auto_value_t;

typedef enum ucs_on_off_auto_value {
    UCS_CONFIG_OFF,
    UCS_CONFIG_ON,
    UCS_CONFIG_AUTO,
    UCS_CONFIG_ON_OFF_LAST
} ucs_on_off_auto_value_t;

/** What a printed configuration contains. */
typedef enum {
    UCS_CONFIG_PRINT_CONFIG = UCS_BIT(0),          /**< NAME=value lines. */
    UCS_CONFIG_PRINT_HEADER = UCS_BIT(1),          /**< The title. */
    UCS_CONFIG_PRINT_DOC = UCS_BIT(2),             /**< Help for each setting. */
    UCS_CONFIG_PRINT_HIDDEN = UCS_BIT(3),          /**< Internal settings too. */
    UCS_CONFIG_PRINT_COMMENT_DEFAULT = UCS_BIT(4), /**< Defaults are commented out. */
    /* Laneway's own. */
    UCS_CONFIG_PRINT_SOURCE = UCS_BIT(16), /**< Where each value came from. */
    UCS_CONFIG_PRINT_JSON = UCS_BIT(17)    /**< One object a line, in place of NAME=value. */
} ucs_config_print_flags_t;

/** A borrowed socket address. */
typedef struct ucs_sock_addr {
    const struct sockaddr *addr;
    socklen_t addrlen;
} ucs_sock_addr_t;

#endif
