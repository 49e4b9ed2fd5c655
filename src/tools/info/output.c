/* SPDX-License-Identifier: BSD-3-Clause */

/* Rows as text or as JSON, and messages. */
#include "output.h"

#include <ucs/type/json.h>

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>

bool info_json;
static int label_width;

void info_begin(const char *report)
{
    label_width = 0;
    if (info_json) {
        printf("{\"report\":\"%s\"", report);
    }
}

void info_end(void)
{
    if (info_json) {
        puts("}");
    }
}

void info_align(int width)
{
    label_width = width;
}

void info_heading(const char *line)
{
    if (!info_json) {
        puts(line);
    }
}

static void print_key_part(const char *words)
{
    for (const char *c = words; *c != '\0'; c++) {
        putchar(isalnum((unsigned char)*c) ? tolower((unsigned char)*c) : '_');
    }
}

static void print_label(const char *label, const char *unit)
{
    if (!info_json) {
        printf("# %*s: ", label_width, label);
        return;
    }

    fputs(",\"", stdout);
    print_key_part(label);
    if (unit != NULL) {
        putchar('_');
        print_key_part(unit);
    }
    fputs("\":", stdout);
}

void info_row(const char *label, const char *format, ...)
{
    info_capture_t capture;
    va_list args;

    va_start(args, format);
    vfprintf(info_capture_begin(&capture), format, args);
    va_end(args);

    char *text = info_capture_end(&capture);
    print_label(label, NULL);
    if (info_json) {
        ucs_json_string(stdout, text);
    } else {
        puts(text);
    }
    free(text);
}

void info_number(const char *label, double number, const char *unit)
{
    print_label(label, unit);
    printf("%.0f", number);
    if (!info_json) {
        printf("%s%s\n", unit != NULL ? " " : "", unit != NULL ? unit : "");
    }
}

bool info_check(ucs_status_t status, const char *action)
{
    if (status != UCS_OK) {
        fflush(stdout);
        fprintf(stderr, "%s: cannot %s: %s\n", program_invocation_short_name, action,
                ucs_status_string(status));
    }
    return status == UCS_OK;
}

bool info_flush(void)
{
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "%s: cannot write the output\n", program_invocation_short_name);
        return false;
    }
    return true;
}

static _Noreturn void lack_memory(void)
{
    info_check(UCS_ERR_NO_MEMORY, "hold the output");
    exit(EXIT_FAILURE);
}

FILE *info_capture_begin(info_capture_t *capture)
{
    capture->stream = open_memstream(&capture->text, &capture->size);
    if (capture->stream == NULL) {
        lack_memory();
    }
    return capture->stream;
}

char *info_capture_end(info_capture_t *capture)
{
    if (fclose(capture->stream) != 0) {
        lack_memory();
    }
    return capture->text;
}
