/* SPDX-License-Identifier: BSD-3-Clause */
/* A pool of communicators, which are freed and remade as the program goes. Every rank has one in
 * every slot; after a split, they are different ones. */
#include "differential.h"

enum {
    SLOTS = 5,
    /* Slot 0 is MPI_COMM_WORLD, and slot 1 lives as long as the program. */
    FIRST_SHORT_LIVED = 2
};

static struct {
    MPI_Comm comm;
    const char *name;
} pool[SLOTS];

static const char *derive(step_t *step, MPI_Comm parent, MPI_Comm *comm)
{
    int rank = rank_in(parent), size = size_of(parent);

    switch (random_below(&step->shared, 9)) {
    case 0:
    case 1:
        MPI_Comm_dup(parent, comm);
        return "dup";
    case 2:
        MPI_Comm_split(parent, random_below(&step->own, 2), rank, comm);
        return "split";
    case 3:
        MPI_Comm_split(parent, rank % 2, -rank, comm);
        return "reversed_half";
    case 4:
    case 5:
        MPI_Comm_split(parent, 0, random_below(&step->own, 100), comm);
        return "shuffled";
    case 6: {
        int dimensions[2] = {0, 0}, periodic[2] = {1, 0};
        MPI_Dims_create(size, 2, dimensions);
        MPI_Cart_create(parent, 2, dimensions, periodic, 0, comm);
        return "cartesian";
    }
    case 7: {
        int last = size - 1 - (size - 1 - rank) % 2, range[1][3] = {{last, last % 2, -2}};
        MPI_Group all, some;
        MPI_Comm_group(parent, &all);
        MPI_Group_range_incl(all, 1, range, &some);
        /* Open MPI sends on the parent here, where a late wildcard receive would match. */
        MPI_Barrier(parent);
        MPI_Comm_create_group(parent, some, rank % 2, comm);
        MPI_Group_free(&some);
        MPI_Group_free(&all);
        return "group";
    }
    default:
        MPI_Comm_dup(MPI_COMM_SELF, comm);
        return "alone";
    }
}

static void make(step_t *step, int slot)
{
    MPI_Comm parent = pool[one_in(&step->shared, 3) ? random_below(&step->shared, slot) : 0].comm;
    pool[slot].name = derive(step, parent, &pool[slot].comm);

    /* Some start out on the layer, some change over during the program, and some never do. */
    static const int head_starts[] = {0, 55, WARM_UP, WARM_UP};
    run_allreduces(pool[slot].comm,
                   head_starts[random_below(&step->shared, COUNT_OF(head_starts))]);
}

void communicators_open(step_t *step)
{
    pool[0].comm = MPI_COMM_WORLD;
    pool[0].name = "world";
    for (int slot = 1; slot < SLOTS; slot++) {
        make(step, slot);
    }
}

void communicators_choose(step_t *step)
{
    int slot = one_in(&step->shared, 5) ? 0 : random_below(&step->shared, SLOTS);

    if (slot >= FIRST_SHORT_LIVED && one_in(&step->shared, 25)) {
        describe(step, "remade");
        MPI_Comm_free(&pool[slot].comm);
        make(step, slot);
    }
    step->comm = pool[slot].comm;
    describe(step, "comm=%d:%s", slot, pool[slot].name);
}

/* The one in slot 1 is left for MPI_Finalize. */
void communicators_close(void)
{
    for (int slot = FIRST_SHORT_LIVED; slot < SLOTS; slot++) {
        MPI_Comm_free(&pool[slot].comm);
    }
}
