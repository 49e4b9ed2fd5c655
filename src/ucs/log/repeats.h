/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Rate limiting of repeated warnings and errors. Two messages are alike if they differ only in
 * their numbers, decimal or 0x, as those about a thousand ranks or addresses do.
 */
#ifndef UCS_LOG_REPEATS_H
#define UCS_LOG_REPEATS_H

#include <ucs/config/types.h>

#include <stdint.h>

enum {
    UCS_REPEATS_SHOWN = 10 /* then only the 100th, the 1000th and so on are shown */
};

typedef void (*ucs_repeats_write_t)(ucs_log_level_t level, const char *message);

/* Writes the message, or a summary in its place, or nothing. */
void ucs_repeats_filter(ucs_log_level_t level, const char *message, ucs_repeats_write_t write);

/* Writes a summary for each kind that has messages left out, and forgets all. */
void ucs_repeats_flush(ucs_repeats_write_t write);

#endif
