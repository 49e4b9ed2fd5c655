/* SPDX-License-Identifier: BSD-3-Clause */
/* The collectives that only move data. The ranks agree on a unit and on how many units go from each
 * to each; datatypes and displacements are every rank's own. */
#include "differential.h"

typedef enum {
    BCAST,
    ALLGATHER,
    ALLTOALL,
    GATHER,
    SCATTER,
    PATTERNS
} pattern_t;

static const char *const pattern_names[] = {"Bcast", "Allgather", "Alltoall", "Gather", "Scatter"};

typedef struct {
    pattern_t pattern;
    bool vector;
    MPI_Datatype unit;
    bool fragile; /* MPICH loses data, or hangs, on a pair with padding unless it is a short plain
                     array. */
    int granule;  /* It divides every amount. */
    int units[MAX_RANKS][MAX_RANKS]; /* By sender and receiver. */
} plan_t;

/* The send or the receive arguments of one rank. */
typedef struct {
    buffer_t buffer;
    int counts[MAX_RANKS], displacements[MAX_RANKS];
} side_t;

static void choose_unit(step_t *step, plan_t *plan)
{
    static const struct {
        const char *name;
        MPI_Datatype type;
    } units[] = {{"byte", MPI_BYTE},
                 {"short", MPI_SHORT},
                 {"int", MPI_INT},
                 {"float", MPI_FLOAT},
                 {"double", MPI_DOUBLE},
                 {"2int", MPI_2INT},
                 {"double_int", MPI_DOUBLE_INT},
                 {"short_int", MPI_SHORT_INT}};
    int index = random_below(&step->shared, COUNT_OF(units));

    plan->unit = units[index].type;
    plan->fragile =
        MPICH_MAJOR != 0 && (plan->unit == MPI_DOUBLE_INT || plan->unit == MPI_SHORT_INT);
    describe(step, "unit=%s", units[index].name);
}

static void choose_amounts(step_t *step, plan_t *plan)
{
    static const int granules[] = {1, 2, 3, 4, 6, 12, 60};
    int unit_size, bytes = random_bytes(&step->shared);

    if (plan->fragile) {
        bytes %= 900;
    }
    MPI_Type_size(plan->unit, &unit_size);
    int most = (bytes / (plan->pattern == BCAST ? 1 : step->size) + unit_size - 1) / unit_size;
    plan->granule = granules[random_below(&step->shared, COUNT_OF(granules))];
    if (most > 0 && (most < plan->granule || (most <= 4096 && one_in(&step->shared, 4)))) {
        plan->granule = most;
    }

    int granules_each = most / plan->granule;
    for (int from = 0; from < step->size; from++) {
        for (int to = 0; to < step->size; to++) {
            int amount = granules_each;
            if (plan->vector && !one_in(&step->shared, 3)) {
                amount = one_in(&step->shared, 4) ? 0 : random_below(&step->shared, amount + 1);
            }
            plan->units[from][to] = amount * plan->granule;

            if (plan->pattern == ALLGATHER) {
                plan->units[from][to] = plan->units[from][0];
            } else if (plan->pattern == ALLTOALL && step->in_place && to < from) {
                plan->units[from][to] = plan->units[to][from];
            }
        }
    }
}

/* Puts the blocks in any order, with up to two items before each. Returns where the last ends. */
static int scatter_blocks(step_t *step, side_t *side, int blocks)
{
    int order[MAX_RANKS] = {0}, end = 0;

    for (int i = 0; i < blocks; i++) {
        int other = random_below(&step->own, i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    for (int i = 0; i < blocks; i++) {
        side->displacements[order[i]] = end + random_below(&step->own, 3);
        end = side->displacements[order[i]] + side->counts[order[i]];
    }
    return end;
}

static side_t side_create(step_t *step, const plan_t *plan, const char *name, const int *units,
                          int blocks)
{
    side_t side = {0};
    int total = 0, items = 0;

    for (int i = 0; i < blocks; i++) {
        total += units[i];
    }
    layout_t layout = {"unit", plan->unit, 1};
    if (!plan->fragile && !one_in(&step->own, 3)) {
        layout = layout_choose(&step->own, plan->unit, plan->granule,
                               total + 2 * blocks * plan->granule);
    }
    for (int i = 0; i < blocks; i++) {
        side.counts[i] = units[i] / layout.units;
        side.displacements[i] = items;
        items += side.counts[i];
    }

    bool scattered = plan->vector && blocks > 1 && !one_in(&step->own, 3);
    if (scattered) {
        items = scatter_blocks(step, &side, blocks);
    }
    side.buffer = buffer_create(step, layout.type, items);
    side.buffer.owns_type = layout.type != plan->unit;
    describe(step, "%s=%d*%s(%d)%s", name, total / layout.units, layout.name, layout.units,
             scattered ? ",scattered" : "");
    return side;
}

/* Arguments that MPI ignores on this rank. */
static side_t side_unused(void *address)
{
    return (side_t){.buffer = {.address = address, .type = MPI_DATATYPE_NULL}};
}

static side_t send_side(step_t *step, const plan_t *plan)
{
    const int *units = plan->units[step->rank];
    bool is_root = step->rank == step->root;

    switch (plan->pattern) {
    case BCAST:
        return side_unused(NULL);
    case SCATTER:
        return is_root ? side_create(step, plan, "send", units, step->size) : side_unused(NULL);
    case ALLTOALL:
        return step->in_place ? side_unused(MPI_IN_PLACE)
                              : side_create(step, plan, "send", units, step->size);
    default:
        return step->in_place && (is_root || plan->pattern == ALLGATHER)
                   ? side_unused(MPI_IN_PLACE)
                   : side_create(step, plan, "send", &units[step->root], 1);
    }
}

static side_t receive_side(step_t *step, const plan_t *plan)
{
    bool is_root = step->rank == step->root;
    int units[MAX_RANKS] = {0};

    for (int from = 0; from < step->size; from++) {
        units[from] = plan->units[from][step->rank];
    }
    if (plan->pattern == SCATTER && is_root && step->in_place) {
        return side_unused(MPI_IN_PLACE);
    }
    if (plan->pattern == GATHER && !is_root) {
        return side_unused(NULL);
    }
    if (plan->pattern == BCAST || plan->pattern == SCATTER) {
        return side_create(step, plan, "receive", &units[step->root], 1);
    }
    return side_create(step, plan, "receive", units, step->size);
}

static void call_regular(const step_t *step, pattern_t pattern, side_t *send, side_t *receive)
{
    buffer_t *in = &send->buffer, *out = &receive->buffer;
    int sent = send->counts[0], received = receive->counts[0];

    if (pattern == BCAST) {
        MPI_Bcast(out->address, received, out->type, step->root, step->comm);
    } else if (pattern == ALLGATHER) {
        MPI_Allgather(in->address, sent, in->type, out->address, received, out->type, step->comm);
    } else if (pattern == ALLTOALL) {
        MPI_Alltoall(in->address, sent, in->type, out->address, received, out->type, step->comm);
    } else if (pattern == GATHER) {
        MPI_Gather(in->address, sent, in->type, out->address, received, out->type, step->root,
                   step->comm);
    } else {
        MPI_Scatter(in->address, sent, in->type, out->address, received, out->type, step->root,
                    step->comm);
    }
}

static void call_vector(const step_t *step, pattern_t pattern, side_t *send, side_t *receive)
{
    buffer_t *in = &send->buffer, *out = &receive->buffer;
    const int *sent = in->memory ? send->counts : NULL;
    const int *sent_at = in->memory ? send->displacements : NULL;
    const int *received = out->memory ? receive->counts : NULL;
    const int *received_at = out->memory ? receive->displacements : NULL;

    if (pattern == ALLGATHER) {
        MPI_Allgatherv(in->address, send->counts[0], in->type, out->address, received, received_at,
                       out->type, step->comm);
    } else if (pattern == ALLTOALL) {
        MPI_Alltoallv(in->address, sent, sent_at, in->type, out->address, received, received_at,
                      out->type, step->comm);
    } else if (pattern == GATHER) {
        MPI_Gatherv(in->address, send->counts[0], in->type, out->address, received, received_at,
                    out->type, step->root, step->comm);
    } else {
        MPI_Scatterv(in->address, sent, sent_at, in->type, out->address, receive->counts[0],
                     out->type, step->root, step->comm);
    }
}

void step_move(step_t *step)
{
    plan_t plan = {.pattern = random_below(&step->shared, PATTERNS)};

    plan.vector = plan.pattern != BCAST && one_in(&step->shared, 2);
    describe(step, "%s%s", pattern_names[plan.pattern], plan.vector ? "v" : "");
    choose_unit(step, &plan);
    choose_amounts(step, &plan);

    side_t send = send_side(step, &plan), receive = receive_side(step, &plan);
    /* Never both, which MPICH takes for aliased buffers. */
    buffer_t *absolute = one_in(&step->own, 2) ? &send.buffer : &receive.buffer;
    if (absolute->memory != NULL && !plan.fragile && one_in(&step->own, 5)) {
        describe(step, "bottom=%s", absolute == &send.buffer ? "send" : "receive");
        buffer_use_bottom(absolute);
    }

    (plan.vector ? call_vector : call_regular)(step, plan.pattern, &send, &receive);
    buffer_finish(step, &send.buffer);
    buffer_finish(step, &receive.buffer);
}
