/* SPDX-License-Identifier: BSD-3-Clause */

/* The check of the settings: whether a job starts with them, and which are not the defaults. */
#include "../info.h"
#include "../output.h"
#include "doctor.h"

#include <stdlib.h>
#include <string.h>

/* Turns the lines "NAME=value  # source" that are not commented out into one list. */
static void list_changes(char *lines, FILE *list)
{
    const char *separator = "";

    for (char *line; (line = strsep(&lines, "\n")) != NULL;) {
        char *source = strstr(line, "  # ");
        if (*line != '#' && source != NULL) {
            int length = (int)(source - line);
            while (line[length - 1] == ' ') {
                length--;
            }
            fprintf(list, "%s%.*s (%s)", separator, length, line, source + strlen("  # "));
            separator = ", ";
        }
    }
}

/* Returns text for the caller to free, or NULL if the settings are wrong. */
static char *describe_changes(void)
{
    info_capture_t capture;
    unsigned flags =
        UCS_CONFIG_PRINT_CONFIG | UCS_CONFIG_PRINT_COMMENT_DEFAULT | UCS_CONFIG_PRINT_SOURCE;

    bool valid = info_write_settings(info_capture_begin(&capture), flags, true);
    char *lines = info_capture_end(&capture);
    if (valid) {
        list_changes(lines, info_capture_begin(&capture));
    }
    free(lines);
    return valid ? info_capture_end(&capture) : NULL;
}

static void restore(const char *name, const char *value)
{
    if (value != NULL) {
        setenv(name, value, 1);
    } else {
        unsetenv(name);
    }
}

/* The log's own settings are overridden here, so that its warnings are captured. */
static char *describe_changes_aloud(void)
{
    const char *file = getenv("UCX_LOG_FILE");
    const char *level = getenv("UCX_LOG_LEVEL");

    setenv("UCX_LOG_FILE", "stderr", 1);
    setenv("UCX_LOG_LEVEL", "warn", 1);
    char *changes = describe_changes();
    restore("UCX_LOG_FILE", file);
    restore("UCX_LOG_LEVEL", level);
    return changes;
}

static const char remedy[] = "change or unset it; ucx_info -f describes every setting";

/* Reports the warnings that have `text` in them. Returns the first error, or NULL. */
static const char *report_warnings(const char *subject, const char *text)
{
    static const doctor_advice_t advice = {"it is not taken as written, and every rank warns",
                                           remedy};
    const char *message;
    bool warning;

    while ((message = doctor_next_message(&warning)) != NULL && warning) {
        if (strstr(message, text) != NULL) {
            doctor_report(subject, DOCTOR_WARNING, &advice, "%s", message);
        }
    }
    return message;
}

void doctor_check_settings(const char *subject)
{
    char *changes = describe_changes_aloud();
    const char *message = report_warnings(subject, "");
    if (changes != NULL) {
        free(changes);
        changes = describe_changes();
        message = report_warnings(subject, "UCX_LOG_LEVEL");
    }

    if (changes != NULL) {
        doctor_report(subject, DOCTOR_OK, NULL, "UCP and UCC start with %s",
                      *changes != '\0' ? changes : "the defaults");
    } else {
        doctor_report(subject, DOCTOR_FAILED, &(doctor_advice_t){"no job starts", remedy}, "%s",
                      message != NULL ? message : doctor_explain(UCS_ERR_INVALID_PARAM));
    }
    free(changes);
}
