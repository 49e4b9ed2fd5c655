/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The log. Each library has its own copy of this state and opens the file for itself; appending
 * keeps their lines whole.
 */
#include <ucs/log/log.h>
#include <ucs/log/repeats.h>
#include <ucs/parser/parser.h>
#include <ucs/type/text.h>

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

/* A pipe, which is how launchers collect output, never splits a write of up to this size. */
#define MAX_LINE PIPE_BUF

enum {
    LEVEL_UNREAD = -1
};

static atomic_int current_level = LEVEL_UNREAD;
static atomic_int output = STDERR_FILENO;

/* Once opened, the file's descriptor is redirected but never closed, as writers take no lock. */
static pthread_mutex_t file_lock = PTHREAD_MUTEX_INITIALIZER;
static int file = -1;

static const char *label(ucs_log_level_t level)
{
    return level < UCS_LOG_LEVEL_LAST
               ? ucs_config_find(&ucs_global_config_table, "LOG_LEVEL")->choices[level]
               : "PRINT";
}

static void write_line(ucs_log_level_t level, const char *message)
{
    struct timespec now;
    struct utsname system;
    clock_gettime(CLOCK_REALTIME, &now);
    uname(&system);

    char line[MAX_LINE] = "";
    ucs_text_append(line, sizeof(line), "[%lld.%06ld] [%s:%d] Laneway %-5s %s",
                    (long long)now.tv_sec, now.tv_nsec / 1000, system.nodename, getpid(),
                    label(level), message);
    size_t length = strlen(line);

    /* Messages quote outside text, which must not be able to drive a terminal. */
    for (size_t i = 0; i < length; ++i) {
        if ((unsigned char)line[i] < ' ' && line[i] != '\n' && line[i] != '\t') {
            line[i] = '?';
        }
    }

    line[length++] = '\n';
    while (write(atomic_load(&output), line, length) < 0 && errno == EINTR) {
    }
}

/* Replaces %p, %h and %%. Returns false if the path does not fit in PATH_MAX. */
static bool expand_path(const char *pattern, char *path)
{
    struct utsname system;
    uname(&system);

    size_t length = 0;
    for (const char *c = pattern; *c != '\0' && length < PATH_MAX; ++c) {
        bool escape = c[0] == '%' && c[1] != '\0' && strchr("ph%", c[1]) != NULL;
        c += escape;
        if (escape && *c == 'p') {
            length += snprintf(path + length, PATH_MAX - length, "%d", getpid());
        } else if (escape && *c == 'h') {
            length += snprintf(path + length, PATH_MAX - length, "%s", system.nodename);
        } else {
            length += snprintf(path + length, PATH_MAX - length, "%c", *c);
        }
    }
    return length < PATH_MAX;
}

int ucs_log_open_file(const char *pattern)
{
    char path[PATH_MAX];

    errno = ENAMETOOLONG;
    return expand_path(pattern, path)
               ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0666)
               : -1;
}

static ucs_status_t open_file(const char *pattern, char *error)
{
    int fd = ucs_log_open_file(pattern);
    if (fd < 0) {
        snprintf(error, UCS_CONFIG_ERROR_SIZE,
                 "UCX_LOG_FILE='%.800s' cannot be opened (%m); expected stderr, stdout or a "
                 "writable file",
                 pattern);
        return UCS_ERR_INVALID_PARAM;
    }

    pthread_mutex_lock(&file_lock);
    if (file < 0 || file == fd) {
        file = fd;
    } else {
        dup3(fd, file, O_CLOEXEC);
        close(fd);
    }
    atomic_store(&output, file);
    pthread_mutex_unlock(&file_lock);
    return UCS_OK;
}

static ucs_status_t select_output(const char *name, char *error)
{
    bool is_stdout = strcmp(name, "stdout") == 0;
    if (!is_stdout && strcmp(name, "stderr") != 0 && *name != '\0') {
        return open_file(name, error);
    }

    atomic_store(&output, is_stdout ? STDOUT_FILENO : STDERR_FILENO);
    return UCS_OK;
}

/*
 * `pending` is the message that made the log start, if any. A broken settings file stops both the
 * log and its caller, and the user should hear of it once.
 */
static ucs_status_t configure(const char *pending)
{
    int saved_errno = errno;
    int level = UCS_LOG_LEVEL_WARN;
    char error[UCS_CONFIG_ERROR_SIZE];
    void *values = NULL;

    ucs_status_t status =
        ucs_config_load(&ucs_config_ucx, &ucs_global_config_table, NULL, NULL, &values, error);
    if (status == UCS_OK) {
        const ucs_global_config_t *config = values;
        level = (int)config->log_level;
        status = select_output(config->log_file, error);
        ucs_config_release(values);
    }

    if (status != UCS_OK) {
        atomic_store(&output, STDERR_FILENO);
        if (strcmp(error, pending) != 0) {
            write_line(UCS_LOG_LEVEL_ERROR, error);
        }
    }

    atomic_store(&current_level, level);
    errno = saved_errno;
    return status;
}

__attribute__((destructor)) void ucs_log_summarise(void)
{
    ucs_repeats_flush(write_line);
}

ucs_status_t ucs_log_init(void)
{
    ucs_log_summarise();
    return configure("");
}

static bool is_configured(void)
{
    return atomic_load(&current_level) != LEVEL_UNREAD;
}

bool ucs_log_enabled(ucs_log_level_t level)
{
    if (!is_configured()) {
        ucs_log_init();
    }
    return level == UCS_LOG_LEVEL_PRINT || (int)level <= atomic_load(&current_level);
}

void ucs_log(ucs_log_level_t level, const char *format, ...)
{
    if (is_configured() && !ucs_log_enabled(level)) {
        return;
    }

    int saved_errno = errno;
    char message[MAX_LINE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);

    if (!is_configured()) {
        configure(message);
    }
    if (ucs_log_enabled(level) && (level == UCS_LOG_LEVEL_ERROR || level == UCS_LOG_LEVEL_WARN)) {
        ucs_repeats_filter(level, message, write_line);
    } else if (ucs_log_enabled(level)) {
        write_line(level, message);
    }
    errno = saved_errno;
}
