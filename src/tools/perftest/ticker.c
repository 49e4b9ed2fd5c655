/* SPDX-License-Identifier: BSD-3-Clause */

/* The status line on a terminal. */

#include "ticker.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static atomic_int shown_length;

void perf_ticker_erase(void)
{
    int length = atomic_exchange(&shown_length, 0);
    if (length > 0) {
        fprintf(stderr, "\r%*s\r", length, "");
    }
}

void perf_ticker_show(const char *format, ...)
{
    if (!isatty(STDERR_FILENO)) {
        return;
    }

    va_list args;
    va_start(args, format);
    perf_ticker_erase();
    shown_length = vfprintf(stderr, format, args);
    va_end(args);
}
