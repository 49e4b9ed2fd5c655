/* SPDX-License-Identifier: BSD-3-Clause */
/* A rank's line for one step. */
#include "differential.h"

/* Flushed at once, so that the last line of a job that hangs names the call. */
void describe(step_t *step, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vfprintf(step->record, format, arguments);
    va_end(arguments);
    fputc(' ', step->record);
    fflush(step->record);
}

void digest(step_t *step, const void *data, size_t length)
{
    for (size_t offset = 0; offset < length; offset += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (length - offset >= sizeof(word)) {
            memcpy(&word, (const char *)data + offset, sizeof(word));
        } else {
            memcpy(&word, (const char *)data + offset, length - offset);
        }
        step->digest = (step->digest ^ word) * 0xd6e8feb86659fd93;
        step->digest ^= step->digest >> 29;
    }
}
