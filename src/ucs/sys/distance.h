/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Writing shared memory for another process, which runs near this one, under a common cache, or far
 * from it. On some processors a far core gets data sooner from memory than from this core's cache,
 * so it is served by streaming stores.
 *
 * The topology cannot say which case holds: a guest is shown a false one, and the host moves its
 * cores at any time. So now and then a load is timed, of a word that the other process has written.
 */
#ifndef UCS_SYS_DISTANCE_H
#define UCS_SYS_DISTANCE_H

#include <ucs/sys/copy.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

BEGIN_C_DECLS

typedef struct {
    size_t stream_from; /* the shortest copy that is streamed to a far reader */
    uint32_t countdown; /* bytes of such copies until the next measurement */
    uint8_t outliers;   /* measurements in a row that contradict `far` */
    bool far;
    bool measures; /* if not, the reader always counts as far */
} ucs_distance_t;

/* The description of a setting for `stream_from`. */
#define UCS_DISTANCE_AUTO_HELP \
    "auto: on Zen 3 and Zen 5, about 2K for a reader that is measured to be far, and else inf."

/* `stream_from` applies to any reader, unless it is UCS_SIZE_AUTO. */
void ucs_distance_init(ucs_distance_t *distance, size_t stream_from);

/* Counts a copy that is about to be made, and tells whether to measure first. */
static inline bool ucs_distance_is_due(ucs_distance_t *distance, size_t length)
{
    if (length < distance->stream_from || !distance->measures) {
        return false;
    }
    if (ucs_unlikely(length >= distance->countdown)) {
        return true;
    }
    distance->countdown -= (uint32_t)length;
    return false;
}

static inline bool ucs_distance_streams(const ucs_distance_t *distance, size_t length)
{
    return length >= distance->stream_from && distance->far;
}

/*
 * Times a load of a 64-bit word, and returns its value. `known` is what this process has last read
 * from its cache line: if the word is the same, the line was not transferred, and the time is
 * ignored.
 */
uint64_t ucs_distance_measure(ucs_distance_t *distance, const void *word, uint64_t known);

/* Records how long the transfer of a cache line took. */
void ucs_distance_note(ucs_distance_t *distance, int64_t latency_ns);

END_C_DECLS

#endif
