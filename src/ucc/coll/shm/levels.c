/* SPDX-License-Identifier: BSD-3-Clause */

/* Dividing a node's ranks into domains (levels.h). */
#include <ucc/coll/shm/levels.h>

#include <ucs/sys/math.h>

#include <assert.h>
#include <stdlib.h>

/* The keys of a seat are the ids of its place, and last its rank. */
static uint32_t seat_key(const ucc_seat_t *seat, unsigned key)
{
    return key < UCS_PLACE_LEVELS ? seat->place.ids[key] : seat->rank;
}

static unsigned first_difference(const ucc_seat_t *a, const ucc_seat_t *b)
{
    unsigned key = 0;

    while (key < UCS_PLACE_LEVELS && seat_key(a, key) == seat_key(b, key)) {
        key++;
    }
    return key;
}

static int seat_compare(const void *a, const void *b)
{
    unsigned key = first_difference(a, b);

    return (seat_key(a, key) > seat_key(b, key)) - (seat_key(a, key) < seat_key(b, key));
}

ucc_levels_t *ucc_levels_alloc(const ucc_team_t *team)
{
    size_t size = team->node.size;
    size_t bounds = ucs_max(size + 1, UCC_LEVELS_MAX_DEPTH * (UCC_LEVELS_RADIX + 1));

    return malloc(sizeof(ucc_levels_t) + size * sizeof(ucc_seat_t) +
                  (size + bounds) * sizeof(uint32_t));
}

static uint32_t split_into_ranks(ucc_domain_t domain, uint32_t *bounds)
{
    for (uint32_t seat = domain.begin; seat <= domain.end; seat++) {
        bounds[seat - domain.begin] = seat;
    }
    return domain.end - domain.begin;
}

/* Splits by the widest kind of domain that its ranks differ in. Returns the number of children. */
static uint32_t split_by_place(const ucc_seat_t *seats, ucc_domain_t domain, uint32_t *bounds)
{
    unsigned key = first_difference(&seats[domain.begin], &seats[domain.end - 1]);
    uint32_t groups = 1;
    uint32_t most = 1; /* groups in a child */

    for (uint32_t seat = domain.begin + 1; seat < domain.end; seat++) {
        groups += seat_key(&seats[seat], key) != seat_key(&seats[seat - 1], key);
    }
    while (most * UCC_LEVELS_RADIX < groups) {
        most *= UCC_LEVELS_RADIX;
    }

    uint32_t count = (uint32_t)ucs_div_round_up(groups, most);
    uint32_t child = 1;
    uint32_t group = 0;
    bounds[0] = domain.begin;
    for (uint32_t seat = domain.begin + 1; child < count; seat++) {
        if (seat_key(&seats[seat], key) != seat_key(&seats[seat - 1], key) &&
            ++group == child * groups / count) {
            bounds[child++] = seat;
        }
    }
    bounds[count] = domain.end;
    return count;
}

static uint32_t count_sharers(const ucc_levels_t *levels, uint32_t size)
{
    const ucc_seat_t *own = &levels->seats[levels->seat];
    uint32_t count = 0;

    for (uint32_t seat = 0; seat < size; seat++) {
        count += first_difference(&levels->seats[seat], own) == UCS_PLACE_LEVELS;
    }
    return count;
}

void ucc_levels_build(ucc_levels_t *levels, ucc_team_t *team, bool flat)
{
    const ucc_group_t *node = &team->node;
    ucc_domain_t domain = {0, node->size};

    /* One level is cheaper than two for a few ranks, wherever they are. It keeps their order. */
    levels->is_flat = flat || node->size <= UCC_LEVELS_RADIX;
    for (uint32_t rank = 0; rank < node->size; rank++) {
        levels->seats[rank] =
            (ucc_seat_t){ucc_group_member(team, node, rank)->peer->info.place, rank};
    }
    if (!levels->is_flat) {
        qsort(levels->seats, node->size, sizeof(ucc_seat_t), seat_compare);
    }
    levels->seat_of = (uint32_t *)(levels->seats + node->size);
    for (uint32_t seat = 0; seat < node->size; seat++) {
        levels->seat_of[levels->seats[seat].rank] = seat;
    }
    levels->seat = levels->seat_of[node->rank];
    levels->sharers = count_sharers(levels, node->size);

    uint32_t *bounds = levels->seat_of + node->size;
    for (levels->depth = 0; domain.end - domain.begin > 1; levels->depth++) {
        assert(levels->depth < UCC_LEVELS_MAX_DEPTH);
        ucc_level_t *level = &levels->levels[levels->depth];
        level->bounds = bounds;
        level->count = flat || domain.end - domain.begin <= UCC_LEVELS_RADIX
                           ? split_into_ranks(domain, bounds)
                           : split_by_place(levels->seats, domain, bounds);
        bounds += level->count + 1;

        uint32_t own = 0;
        while (level->bounds[own + 1] <= levels->seat) {
            own++;
        }
        domain = ucc_level_child(level, own);
    }
}
