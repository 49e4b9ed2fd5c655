/* SPDX-License-Identifier: BSD-3-Clause */

/* Errors, strings, and the user's own settings. */
#include <tools/run/run.h>

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void die(int status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("laneway-run: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    exit(status);
}

char *join(const char *left, const char *middle, const char *right)
{
    char *text = NULL;
    if (asprintf(&text, "%s%s%s", left, middle, right) < 0) {
        die(EXIT_OWN_ERROR, "out of memory");
    }
    return text;
}

bool list_holds(const char *list, const char *separators, const char *item)
{
    while (*list != '\0') {
        size_t length = strcspn(list, separators);
        if (length == strlen(item) && strncmp(list, item, length) == 0) {
            return true;
        }
        list += length + (list[length] != '\0');
    }
    return false;
}

/* The last line that names the parameter counts. */
static char *read_mca_file(const char *parameter)
{
    const char *home = getenv("HOME");
    if (home == NULL) {
        return NULL;
    }

    char *path = join(home, "/", ".openmpi/mca-params.conf");
    FILE *file = fopen(path, "re");
    free(path);
    if (file == NULL) {
        return NULL;
    }

    size_t length = strlen(parameter);
    char *line = NULL;
    size_t capacity = 0;
    char *value = NULL;
    while (getline(&line, &capacity, file) >= 0) {
        char *next = line + strspn(line, " \t");
        if (strncmp(next, parameter, length) != 0) {
            continue;
        }
        next += length + strspn(next + length, " \t");
        if (*next == '=') {
            next += 1 + strspn(next + 1, " \t\"'");
            next[strcspn(next, " \t\r\n#\"'")] = '\0';
            free(value);
            value = join(next, "", "");
        }
    }
    free(line);
    fclose(file);
    return value;
}

char *user_setting(const char *name)
{
    const char *value = getenv(name);

    if (value != NULL) {
        return join(value, "", "");
    }
    return strncmp(name, MCA_PREFIX, strlen(MCA_PREFIX)) == 0
               ? read_mca_file(name + strlen(MCA_PREFIX))
               : NULL;
}
