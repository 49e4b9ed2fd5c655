/* SPDX-License-Identifier: BSD-3-Clause */

/* The table of recent kinds of message. A new kind takes the place of the oldest. */
#include <ucs/log/repeats.h>

#include <ucs/datastruct/hash.h>
#include <ucs/type/text.h>

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    REPEATS_KINDS = 32,
    REPEATS_TEXT_MAX = 512
};

typedef struct {
    uint64_t key;
    uint64_t count;
    uint64_t written; /* the count at the last line */
    ucs_log_level_t level;
    pid_t pid; /* a forked child starts afresh */
    char last[REPEATS_TEXT_MAX];
} repeats_kind_t;

static repeats_kind_t kinds[REPEATS_KINDS];
static unsigned oldest;

/* A try-lock: a message that finds it held is written unfiltered. */
static atomic_flag busy = ATOMIC_FLAG_INIT;

static uint64_t repeats_key(const char *message)
{
    uint64_t key = 1;

    while (*message != '\0') {
        if (message[0] == '0' && message[1] == 'x') {
            message += 2 + strspn(message + 2, "0123456789abcdef");
        } else if (*message >= '0' && *message <= '9') {
            message++;
        } else {
            key = ucs_hash_mix(key + (unsigned char)*message++);
        }
    }
    return key;
}

/* The slot that holds this kind, or else the slot to evict. */
static repeats_kind_t *repeats_place(uint64_t key)
{
    for (repeats_kind_t *kind = kinds; kind < kinds + REPEATS_KINDS; kind++) {
        if (kind->key == key) {
            return kind;
        }
    }
    return &kinds[oldest++ % REPEATS_KINDS];
}

static void repeats_summarise(repeats_kind_t *kind, ucs_repeats_write_t write)
{
    char text[2 * REPEATS_TEXT_MAX];

    if (kind->count > kind->written && kind->pid == getpid()) {
        snprintf(text, sizeof(text), "%" PRIu64 " more like this, %" PRIu64 " in all: %s",
                 kind->count - kind->written, kind->count, kind->last);
        write(kind->level, text);
        kind->written = kind->count;
    }
}

void ucs_repeats_filter(ucs_log_level_t level, const char *message, ucs_repeats_write_t write)
{
    if (atomic_flag_test_and_set(&busy)) {
        write(level, message);
        return;
    }

    uint64_t key = repeats_key(message);
    repeats_kind_t *kind = repeats_place(key);
    if (kind->key != key || kind->pid != getpid()) {
        repeats_summarise(kind, write);
        *kind = (repeats_kind_t){.key = key, .level = level, .pid = getpid()};
    }

    if (++kind->count <= UCS_REPEATS_SHOWN) {
        kind->written = kind->count;
        write(level, message);
    } else {
        kind->last[0] = '\0';
        ucs_text_append(kind->last, sizeof(kind->last), "%s", message);
        if (kind->count == 10 * kind->written) {
            repeats_summarise(kind, write);
        }
    }
    atomic_flag_clear(&busy);
}

void ucs_repeats_flush(ucs_repeats_write_t write)
{
    if (atomic_flag_test_and_set(&busy)) {
        return;
    }
    for (repeats_kind_t *kind = kinds; kind < kinds + REPEATS_KINDS; kind++) {
        if (kind->key != 0) {
            repeats_summarise(kind, write);
            kind->key = 0;
        }
    }
    atomic_flag_clear(&busy);
}
