/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The cooperative copy: how two processes divide one copy between them, with no message for each
 * piece.
 *
 * One shared word holds the range that nobody has claimed. The receiver claims
 * from its front and the sender from its back, each by compare-and-swap. The sender marks the word
 * busy while it writes, and puts back what it could not write. The copy is over once the range is
 * empty and the word is not busy. A generation keeps a late sender off the word's next use.
 */
#ifndef UCS_DATASTRUCT_COOP_H
#define UCS_DATASTRUCT_COOP_H

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>

BEGIN_C_DECLS

/* Bytes of the message. */
typedef struct {
    size_t start;
    size_t end;
} ucs_range_t;

/* One side's view of a copy. */
typedef struct {
    uint64_t *word; /* NULL unless the copy is open */
    size_t length;
    uint16_t generation;
} ucs_coop_t;

/* ---- The receiver ---- */

/* `coop->length` is set. */
void ucs_coop_open(ucs_coop_t *coop, uint64_t *word, uint16_t generation);

/* Claims about `limit` bytes at most. False if none is left. */
bool ucs_coop_claim_front(const ucs_coop_t *coop, size_t limit, ucs_range_t *range);

/*
 * Ends the copy, unless the sender is writing or, with `only_if_over`, bytes are left. The sender
 * has then written all from `*end_p` on, and will write no more.
 */
bool ucs_coop_close(ucs_coop_t *coop, bool only_if_over, size_t *end_p);

/* ---- The sender ---- */

/* Claims about `limit` bytes at most, and marks the word busy. False if none is left. */
bool ucs_coop_claim_back(const ucs_coop_t *coop, size_t limit, ucs_range_t *range);

/* Ends the write of a claim. */
void ucs_coop_release(const ucs_coop_t *coop, ucs_range_t range, bool written);

END_C_DECLS

#endif
