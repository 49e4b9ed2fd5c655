/* SPDX-License-Identifier: BSD-3-Clause */
/* usage: differential OUTPUT STEPS SEED...
 *
 * Each rank writes its lines to OUTPUT.RANK. */
#include "differential.h"

#include <inttypes.h>

/* An operation that is under way during the step's collective, on the same communicator. */
typedef struct {
    enum {
        WILDCARD_RECEIVE,
        EARLY_SEND,
        IALLREDUCE,
        IBARRIER,
        IBCAST,
        BACKGROUND_KINDS
    } kind;
    MPI_Request request;
    unsigned sent[5], received[5];
} background_t;

static void background_start(step_t *step, background_t *work)
{
    int count = COUNT_OF(work->sent);

    *work = (background_t){.kind = random_below(&step->shared, 4 * BACKGROUND_KINDS),
                           .request = MPI_REQUEST_NULL};
    for (int i = 0; i < count; i++) {
        work->sent[i] = random_below(&step->own, 1000000);
    }

    /* On a single rank, MPICH's alltoall hangs while a wildcard receive is posted. */
    if (MPICH_MAJOR != 0 && step->size == 1 && work->kind == WILDCARD_RECEIVE) {
        work->kind = EARLY_SEND;
    }

    switch (work->kind) {
    case WILDCARD_RECEIVE:
        describe(step, "during=Irecv");
        MPI_Irecv(work->received, count, MPI_UNSIGNED, MPI_ANY_SOURCE, MPI_ANY_TAG, step->comm,
                  &work->request);
        break;
    case EARLY_SEND:
        describe(step, "during=Isend");
        MPI_Isend(work->sent, count, MPI_UNSIGNED, (step->rank + 1) % step->size, 0, step->comm,
                  &work->request);
        break;
    case IALLREDUCE:
        describe(step, "during=Iallreduce");
        MPI_Iallreduce(work->sent, work->received, count, MPI_UNSIGNED, MPI_SUM, step->comm,
                       &work->request);
        break;
    case IBARRIER:
        describe(step, "during=Ibarrier");
        MPI_Ibarrier(step->comm, &work->request);
        break;
    case IBCAST:
        describe(step, "during=Ibcast");
        MPI_Ibcast(work->sent, count, MPI_UNSIGNED, step->root, step->comm, &work->request);
        break;
    default:
        break;
    }
}

static void background_finish(step_t *step, background_t *work)
{
    int count = COUNT_OF(work->sent), done = 0;

    if (work->kind == WILDCARD_RECEIVE) {
        MPI_Send(work->sent, count, MPI_UNSIGNED, (step->rank + 1) % step->size, 0, step->comm);
    } else if (work->kind == EARLY_SEND) {
        MPI_Recv(work->received, count, MPI_UNSIGNED, MPI_ANY_SOURCE, MPI_ANY_TAG, step->comm,
                 MPI_STATUS_IGNORE);
    }

    if (one_in(&step->own, 2)) {
        MPI_Wait(&work->request, MPI_STATUS_IGNORE);
    } else {
        while (!done) {
            MPI_Test(&work->request, &done, MPI_STATUS_IGNORE);
        }
    }
    digest(step, work->sent, sizeof(work->sent));
    digest(step, work->received, sizeof(work->received));
}

/* Each step draws afresh, as the parts of a split communicator use up different numbers. */
static step_t step_begin(FILE *record, random_t *program, uint64_t seed, int index)
{
    step_t step = {.record = record, .shared = {random_next(program)}, .comm = MPI_COMM_WORLD};

    step.own.state = random_next(program) + rank_in(MPI_COMM_WORLD);
    describe(&step, "seed=%" PRIu64 " step=%d", seed, index);
    return step;
}

static void choose_roles(step_t *step)
{
    step->rank = rank_in(step->comm);
    step->size = size_of(step->comm);
    step->root = random_below(&step->shared, step->size);
    step->in_place = one_in(&step->shared, 3);
    describe(step, "rank=%d/%d root=%d%s", step->rank, step->size, step->root,
             step->in_place ? " in_place" : "");
}

static void step_end(const step_t *step)
{
    fprintf(step->record, "digest=%016" PRIx64 "\n", step->digest);
}

static void run_random_collective(step_t *step)
{
    background_t background;

    background_start(step, &background);
    if (one_in(&step->shared, 25)) {
        describe(step, "Barrier");
        MPI_Barrier(step->comm);
    } else if (random_below(&step->shared, 5) < 3) {
        step_move(step);
    } else {
        step_reduce(step);
    }
    background_finish(step, &background);
}

/* After its random steps, a program reduces once by every predefined operation on every type. */
static void run_program(FILE *record, uint64_t seed, int steps)
{
    random_t program = {seed};

    for (int index = 0; index < steps; index++) {
        step_t step = step_begin(record, &program, seed, index);
        if (index == 0) {
            communicators_open(&step);
        }
        communicators_choose(&step);
        choose_roles(&step);
        run_random_collective(&step);
        step_end(&step);
    }
    communicators_close();

    for (int i = 0; i < combinations(); i++) {
        operands_t operands;
        if (combination(i, &operands)) {
            step_t step = step_begin(record, &program, seed, steps++);
            choose_roles(&step);
            step_reduce_with(&step, &operands);
            step_end(&step);
        }
    }
}

int main(int argc, char **argv)
{
    char path[4096];

    MPI_Init(&argc, &argv);
    if (argc < 4 || atoi(argv[2]) < 1) {
        fail("usage: differential OUTPUT STEPS SEED...");
    }

    snprintf(path, sizeof(path), "%s.%d", argv[1], rank_in(MPI_COMM_WORLD));
    FILE *record = fopen(path, "w");
    CHECK(record != NULL);
    for (int i = 3; i < argc; i++) {
        run_program(record, strtoull(argv[i], NULL, 0), atoi(argv[2]));
    }
    CHECK(fclose(record) == 0);
    MPI_Finalize();
    return 0;
}
