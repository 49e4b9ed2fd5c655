/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Autotuning: choosing between two ways to receive a peer's messages, by timing both now and then.
 * Which is faster depends on where the two cores are, on which cache holds the data, and on whether
 * the sender is free to help. No table knows these.
 *
 * Time counts while any message is under way, on a clock that leaves out the application's
 * computing. Such a period uses one way, and belongs to the size class of its first message.
 * Periods add up to samples, and a way's cost is its best of a few.
 *
 * Way 0 copies between the two applications' own buffers. If they have touched those since the last
 * time, it takes lines out of their caches, and they then spend as long again to take them back. No
 * clock here sees that, so the time by which way 0 exceeds its time for untouched data is added
 * again, for each of the cores that copied.
 */
#ifndef UCS_DATASTRUCT_TUNER_H
#define UCS_DATASTRUCT_TUNER_H

#include <ucs/sys/compiler_def.h>
#include <ucs/sys/math.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

BEGIN_C_DECLS

#define UCS_TUNER_UNCACHED (UINT64_C(1) << 36)

enum {
    UCS_TUNER_CLASSES = 4
};

typedef enum {
    UCS_TUNER_TIME_CHOSEN,
    UCS_TUNER_TIME_OTHER, /* and then the two are compared */
    UCS_TUNER_STEADY
} ucs_tuner_phase_t;

/* Costs are times for a byte. */
typedef struct {
    ucs_tuner_phase_t phase;
    uint8_t chosen;         /* way 0 or 1 */
    uint8_t samples;        /* of this phase; when steady, those in a row that were far off */
    uint16_t last_interval; /* in lengths of the other way's phase; 0 with a new choice */
    float best;             /* of those */
    float cost;             /* the chosen way's, as last timed */
    int64_t bytes;          /* of this phase; when steady, those that are left */
    uint64_t sample_bytes;
    uint64_t sample_time;
    uint64_t sample_copied;
    uint64_t sample_untouched_time;
} ucs_tuner_class_t;

/* All zeros is the start, with way 0 chosen. */
typedef struct {
    ucs_tuner_class_t classes[UCS_TUNER_CLASSES];
    ucs_tuner_class_t *current; /* the period's */
    uint64_t started_at;
    size_t ended_bytes;
    size_t open_bytes; /* of the messages that are under way */
    size_t most_open;
} ucs_tuner_t;

/* Returns the way, 0 or 1, for a message that is not empty. `now` is in any unit. */
unsigned ucs_tuner_begin(ucs_tuner_t *tuner, size_t length, uint64_t now);

/* What way 0 has copied of a message on this side's core; the sender's has done the rest. */
typedef struct {
    size_t bytes;
    /* For those; UCS_TUNER_UNCACHED if too much for a cache was under way. */
    uint64_t untouched_time;
} ucs_tuner_copy_t;

/* Follows each ucs_tuner_begin(), with the same length. */
void ucs_tuner_end(ucs_tuner_t *tuner, size_t length, uint64_t now, ucs_tuner_copy_t copy);

END_C_DECLS

#endif
