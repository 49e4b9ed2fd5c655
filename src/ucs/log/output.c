/* SPDX-License-Identifier: BSD-3-Clause */

/* The form of a log line, and the file that it goes to. */
#include <ucs/log/output.h>

#include <ucs/parser/parser.h>
#include <ucs/type/text.h>

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

static atomic_int output = STDERR_FILENO;

/* Once opened, the file's descriptor is redirected but never closed, as writers take no lock. */
static pthread_mutex_t file_lock = PTHREAD_MUTEX_INITIALIZER;
static int file = -1;

static void write_line(int fd, const char *line, size_t length)
{
    while (write(fd, line, length) < 0 && errno == EINTR) {
    }
}

/* Whether this is a log file, other than stderr under a name such as /dev/stderr. */
static bool is_out_of_sight(int fd)
{
    struct stat log, errors;

    return fd != STDOUT_FILENO && fstat(fd, &log) == 0 && fstat(STDERR_FILENO, &errors) == 0 &&
           (log.st_dev != errors.st_dev || log.st_ino != errors.st_ino);
}

void ucs_log_output_write(const ucs_log_component_config_t *component, ucs_log_level_t level,
                          const char *message, bool echo)
{
    struct timespec now;
    struct utsname system;
    clock_gettime(CLOCK_REALTIME, &now);
    uname(&system);

    char line[UCS_LOG_MAX_LINE] = "";
    ucs_text_append(line, sizeof(line), "[%lld.%06ld] [%s:%d] %.*s %-5s %s", (long long)now.tv_sec,
                    now.tv_nsec / 1000, system.nodename, getpid(), (int)sizeof(component->name),
                    component->name,
                    ucs_log_level_names[level < UCS_LOG_LEVEL_LAST ? level : UCS_LOG_LEVEL_PRINT],
                    message);
    size_t length = strlen(line);

    /* Messages quote outside text, which must not be able to drive a terminal. */
    for (size_t i = 0; i < length; ++i) {
        if ((unsigned char)line[i] < ' ' && line[i] != '\n' && line[i] != '\t') {
            line[i] = '?';
        }
    }
    line[length++] = '\n';

    int fd = atomic_load(&output);
    write_line(fd, line, length);
    if (echo && is_out_of_sight(fd)) {
        write_line(STDERR_FILENO, line, length);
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

ucs_status_t ucs_log_output_select(const char *name, char *error)
{
    bool is_stdout = strcmp(name, "stdout") == 0;
    if (!is_stdout && strcmp(name, "stderr") != 0 && *name != '\0') {
        return open_file(name, error);
    }

    atomic_store(&output, is_stdout ? STDOUT_FILENO : STDERR_FILENO);
    return UCS_OK;
}
