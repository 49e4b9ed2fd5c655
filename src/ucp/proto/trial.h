/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Choosing between two ways to take a peer's messages, by timing both now and then. Which is faster
 * depends on where the two cores are, on which cache holds the data, and on whether the sender is
 * free to help. No table knows these.
 *
 * Time counts while any message is under way. Such a period uses one way, and belongs to the size
 * class of its first message. Periods add up to samples, and a way's cost is its best of a few.
 */
#ifndef UCP_PROTO_TRIAL_H
#define UCP_PROTO_TRIAL_H

#include <ucs/sys/compiler_def.h>
#include <ucs/sys/math.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

BEGIN_C_DECLS

enum {
    UCP_TRIAL_MIN_LENGTH = 16 * UCS_KIB, /* shorter messages are not worth the timing */
    UCP_TRIAL_CLASSES = 4
};

typedef enum {
    UCP_TRIAL_FAVOURITE, /* is being timed */
    UCP_TRIAL_RIVAL,     /* is being timed, and then compared */
    UCP_TRIAL_REST
} ucp_trial_phase_t;

/* Costs are times for a byte. */
typedef struct {
    ucp_trial_phase_t phase;
    uint8_t favourite;  /* way 0 or 1 */
    uint8_t samples;    /* of this phase; at rest, those in a row that were far off */
    uint16_t last_rest; /* in lengths of the rival's phase; 0 with a new favourite */
    float best;         /* of those */
    float cost;         /* the favourite's, as last timed */
    int64_t bytes;      /* of this phase; at rest, those that are left */
    uint64_t sample_bytes;
    uint64_t sample_time;
} ucp_trial_class_t;

/* All zeros is the start, with way 0 as the favourite. */
typedef struct {
    ucp_trial_class_t classes[UCP_TRIAL_CLASSES];
    ucp_trial_class_t *current; /* the period's */
    uint64_t started_at;
    size_t ended_bytes;
    size_t open_bytes; /* of the messages that are under way */
    size_t most_open;
} ucp_trial_t;

/* Returns the way, 0 or 1, for a message that is not empty. `now` is in any unit. */
unsigned ucp_trial_begin(ucp_trial_t *trial, size_t length, uint64_t now);

/* Follows each ucp_trial_begin(), with the same length. */
void ucp_trial_end(ucp_trial_t *trial, size_t length, uint64_t now);

END_C_DECLS

#endif
