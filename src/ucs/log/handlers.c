/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A message runs on a copy of the stack, so a handler may push and pop. It holds `running` for
 * reading meanwhile, which is how a pop waits for it.
 */
#include <ucs/log/handlers.h>

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

enum {
    HANDLERS_MAX = 32
};

typedef struct {
    ucs_log_func_t handlers[HANDLERS_MAX];
    unsigned count;
} handler_stack_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t running = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static handler_stack_t stack;
static atomic_uint depth; /* also counts the pushes that found the stack full */
static _Thread_local bool in_handler;

/* The threads that held these locks do not exist in the child. */
static void handlers_after_fork(void)
{
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    running = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    if (in_handler) {
        pthread_rwlock_rdlock(&running);
    }
}

static void handlers_watch_forks(void)
{
    pthread_atfork(NULL, NULL, handlers_after_fork);
}

void ucs_log_push_handler(ucs_log_func_t handler)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, handlers_watch_forks);
    pthread_mutex_lock(&lock);
    bool fits = depth++ < HANDLERS_MAX;
    if (fits) {
        stack.handlers[stack.count++] = handler;
    }
    pthread_mutex_unlock(&lock);

    if (!fits) {
        ucs_warn("a log handler gets no messages, since %d others are pushed", HANDLERS_MAX);
    }
}

void ucs_log_pop_handler(void)
{
    pthread_mutex_lock(&lock);
    if (depth > 0 && --depth < HANDLERS_MAX) {
        stack.count--;
    }
    pthread_mutex_unlock(&lock);

    if (!in_handler) {
        pthread_rwlock_wrlock(&running);
        pthread_rwlock_unlock(&running);
    }
}

unsigned ucs_log_num_handlers(void)
{
    return depth + 1;
}

static ucs_log_func_rc_t handler_call(ucs_log_func_t handler, const ucs_log_origin_t *origin,
                                      const char *format, va_list arguments)
{
    int saved_errno = errno;
    va_list copy;

    va_copy(copy, arguments);
    ucs_log_func_rc_t rc = handler(origin->file, origin->line, origin->function, origin->level,
                                   origin->component, format, copy);
    va_end(copy);
    errno = saved_errno;
    return rc;
}

ucs_log_func_rc_t ucs_log_handlers_run(const ucs_log_origin_t *origin, const char *format,
                                       va_list arguments)
{
    ucs_log_func_rc_t rc = UCS_LOG_FUNC_RC_CONTINUE;
    if (depth == 0 || in_handler) {
        return rc;
    }

    pthread_rwlock_rdlock(&running);
    pthread_mutex_lock(&lock);
    handler_stack_t copy = stack;
    pthread_mutex_unlock(&lock);

    in_handler = true;
    while (rc == UCS_LOG_FUNC_RC_CONTINUE && copy.count > 0) {
        ucs_log_func_t handler = copy.handlers[--copy.count];
        rc = handler != NULL ? handler_call(handler, origin, format, arguments) : rc;
    }
    in_handler = false;
    pthread_rwlock_unlock(&running);
    return rc;
}
