/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * The log: writing to it, and taking over its messages.
 *
 * A process has one stack of handlers, which serves all of Laneway's libraries. A message goes to
 * the newest first, and to the default handler last. Every call here is safe from any thread, and
 * from constructors and destructors.
 */

#ifndef UCS_DEBUG_LOG_DEF_H
#define UCS_DEBUG_LOG_DEF_H

#include <ucs/config/types.h>
#include <ucs/type/status.h>

#include <stdarg.h>
#include <stdio.h>

BEGIN_C_DECLS

typedef enum {
    UCS_LOG_FUNC_RC_STOP,    /**< No other handler gets the message. */
    UCS_LOG_FUNC_RC_CONTINUE /**< The next one does. */
} ucs_log_func_rc_t;

/**
 * A handler. @a format and @a arguments are as for vprintf(), "%m" included, and end with no
 * newline. Several threads may be in it at once. What it logs itself goes to the default handler.
 */
typedef ucs_log_func_rc_t (*ucs_log_func_t)(const char *file, unsigned line, const char *function,
                                            ucs_log_level_t level,
                                            const ucs_log_component_config_t *component,
                                            const char *format, va_list arguments);

/** In capitals, indexed by level. UCS_LOG_LEVEL_LAST has NULL. */
extern const char *ucs_log_level_names[];

/** Adds a handler, which gets each of Laneway's messages that passes UCX_LOG_LEVEL. */
void ucs_log_push_handler(ucs_log_func_t handler);

/**
 * Removes the newest handler, but never the default one. Unless a handler is the caller, it waits
 * until no thread is in one, so that its code can then be unloaded.
 */
void ucs_log_pop_handler(void);

/** The depth of the stack, in which the default handler counts. */
unsigned ucs_log_num_handlers(void);

/** Writes a line to UCX_LOG_FILE if the component's level and file filter let it through. */
ucs_log_func_rc_t ucs_log_default_handler(const char *file, unsigned line, const char *function,
                                          ucs_log_level_t level,
                                          const ucs_log_component_config_t *component,
                                          const char *format, va_list arguments);

/** Gives the handlers a message of the caller's own component, at any level. Keeps errno. */
void ucs_log_dispatch(const char *file, unsigned line, const char *function, ucs_log_level_t level,
                      ucs_log_component_config_t *component, const char *format, ...)
    UCS_F_PRINTF(6, 7);

/** Writes the counts of repeated messages that were left out. No other text is ever held back. */
void ucs_log_flush(void);

/** Whether UCX_LOG_LEVEL lets this level through. UCS_LOG_LEVEL_PRINT always passes. */
int ucs_log_is_enabled(ucs_log_level_t level);

/** What ucs_log() calls. */
void ucsx_log(const char *file, unsigned line, const char *function, ucs_log_level_t level,
              const char *format, ...) __attribute__((format(printf, 5, 6), cold));

/* Messages of the caller's own component. */
#define ucs_log_component_is_enabled(_level, _component) \
    ucs_unlikely((_level) <= (_component)->log_level)
#define ucs_log_component(_level, _component, ...)                                           \
    do {                                                                                     \
        if (ucs_log_component_is_enabled(_level, _component)) {                              \
            ucs_log_dispatch(__FILE__, __LINE__, __func__, _level, _component, __VA_ARGS__); \
        }                                                                                    \
    } while (0)

/* Messages of Laneway's component. They keep errno, and evaluate their arguments at any level. */
#define ucs_log(_level, ...) ucsx_log(__FILE__, __LINE__, __func__, _level, __VA_ARGS__)
/** An operation has failed. */
#define ucs_error(...) ucs_log(UCS_LOG_LEVEL_ERROR, __VA_ARGS__)
/** The program goes on, but probably not as its user meant. */
#define ucs_warn(...) ucs_log(UCS_LOG_LEVEL_WARN, __VA_ARGS__)
/** Explains a slower path, or an error that the program is told of anyway. */
#define ucs_diag(...)  ucs_log(UCS_LOG_LEVEL_DIAG, __VA_ARGS__)
#define ucs_info(...)  ucs_log(UCS_LOG_LEVEL_INFO, __VA_ARGS__)
#define ucs_debug(...) ucs_log(UCS_LOG_LEVEL_DEBUG, __VA_ARGS__)
#define ucs_trace(...) ucs_log(UCS_LOG_LEVEL_TRACE, __VA_ARGS__)

END_C_DECLS

#endif
