/* SPDX-License-Identifier: BSD-3-Clause */

/* The shared word of a copy: from the low bits up, front, back, the busy mark, the generation. */
#include <ucs/datastruct/coop.h>

#include <ucs/sys/math.h>

enum {
    COOP_FIELD_BITS = 23,
    COOP_MAX_UNITS = (1 << COOP_FIELD_BITS) - 1,
    COOP_GENERATION_SHIFT = 48,
    COOP_MIN_UNIT = 1024
};

static const uint64_t coop_busy = UINT64_C(1) << 2 * COOP_FIELD_BITS;

static size_t coop_unit(const ucs_coop_t *coop)
{
    return ucs_align_up(coop->length / COOP_MAX_UNITS + 1, COOP_MIN_UNIT);
}

static size_t coop_front(uint64_t word)
{
    return word & COOP_MAX_UNITS;
}

static size_t coop_back(uint64_t word)
{
    return word >> COOP_FIELD_BITS & COOP_MAX_UNITS;
}

static size_t coop_offset(const ucs_coop_t *coop, size_t units)
{
    return ucs_min(units * coop_unit(coop), coop->length);
}

static size_t coop_units_to_claim(const ucs_coop_t *coop, uint64_t word, size_t limit)
{
    if (word >> COOP_GENERATION_SHIFT != coop->generation || coop_front(word) >= coop_back(word)) {
        return 0;
    }
    return ucs_min(coop_back(word) - coop_front(word), ucs_div_round_up(limit, coop_unit(coop)));
}

/* Acquire and release: whoever sees a word also sees the bytes written before it. */
static bool coop_swap(uint64_t *place, uint64_t *expected, uint64_t word)
{
    return __atomic_compare_exchange_n(place, expected, word, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_ACQUIRE);
}

void ucs_coop_open(ucs_coop_t *coop, uint64_t *word, uint16_t generation)
{
    uint64_t units = ucs_div_round_up(coop->length, coop_unit(coop));

    coop->word = word;
    coop->generation = generation;
    __atomic_store_n(word, (uint64_t)generation << COOP_GENERATION_SHIFT | units << COOP_FIELD_BITS,
                     __ATOMIC_RELEASE);
}

bool ucs_coop_claim_front(const ucs_coop_t *coop, size_t limit, ucs_range_t *range)
{
    uint64_t word = __atomic_load_n(coop->word, __ATOMIC_ACQUIRE);
    size_t units;

    do {
        if ((units = coop_units_to_claim(coop, word, limit)) == 0) {
            return false;
        }
    } while (!coop_swap(coop->word, &word, word + units));

    *range = (ucs_range_t){coop_offset(coop, coop_front(word)),
                           coop_offset(coop, coop_front(word) + units)};
    return true;
}

bool ucs_coop_close(ucs_coop_t *coop, bool only_if_over, size_t *end_p)
{
    uint64_t word = __atomic_load_n(coop->word, __ATOMIC_ACQUIRE);

    /* With nothing left to claim, the word is as good as closed. */
    do {
        if ((word & coop_busy) || (only_if_over && coop_units_to_claim(coop, word, 1) > 0)) {
            return false;
        }
    } while (coop_front(word) < coop_back(word) && !coop_swap(coop->word, &word, 0));

    *end_p = coop_offset(coop, coop_back(word));
    coop->word = NULL;
    return true;
}

bool ucs_coop_claim_back(const ucs_coop_t *coop, size_t limit, ucs_range_t *range)
{
    uint64_t word = __atomic_load_n(coop->word, __ATOMIC_ACQUIRE);
    size_t units;

    do {
        if ((units = coop_units_to_claim(coop, word, limit)) == 0) {
            return false;
        }
    } while (!coop_swap(coop->word, &word, (word - (units << COOP_FIELD_BITS)) | coop_busy));

    *range = (ucs_range_t){coop_offset(coop, coop_back(word) - units),
                           coop_offset(coop, coop_back(word))};
    return true;
}

void ucs_coop_release(const ucs_coop_t *coop, ucs_range_t range, bool written)
{
    uint64_t units = written ? 0 : ucs_div_round_up(range.end - range.start, coop_unit(coop));

    /* Release; pairs with the acquire in ucs_coop_close(). */
    __atomic_fetch_add(coop->word, (units << COOP_FIELD_BITS) - coop_busy, __ATOMIC_RELEASE);
}
