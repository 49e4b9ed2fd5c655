/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Output, as text or as JSON. A record is a run of labelled rows, or else one object on one line,
 * whose keys are the labels in lower case with underscores.
 */
#ifndef TOOLS_INFO_OUTPUT_H
#define TOOLS_INFO_OUTPUT_H

#include <ucs/type/status.h>

#include <stdbool.h>
#include <stdio.h>

extern bool info_json;

void info_begin(const char *report);
void info_end(void);

/* In text, the labels of the rows that follow are padded on the left to this width. */
void info_align(int width);

/* A line that only text has. */
void info_heading(const char *line);

__attribute__((format(printf, 2, 3))) void info_row(const char *label, const char *format, ...);

/* The unit may be NULL. In JSON it ends the key. */
void info_number(const char *label, double number, const char *unit);

/* Returns whether `status` is UCS_OK. If not, it says "cannot ACTION". */
bool info_check(ucs_status_t status, const char *action);

/* Returns whether all the output has been written. If not, it says so. */
bool info_flush(void);

/* Catches what the library prints. */
typedef struct {
    FILE *stream;
    char *text;
    size_t size;
} info_capture_t;

/* These end the program if there is no memory. The caller frees the text. */
FILE *info_capture_begin(info_capture_t *capture);
char *info_capture_end(info_capture_t *capture);

#endif
