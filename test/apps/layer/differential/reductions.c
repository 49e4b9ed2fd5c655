/* SPDX-License-Identifier: BSD-3-Clause */
/* The collectives that reduce. MPI requires the same datatype and operation on all ranks. */
#include "differential.h"

typedef enum {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER,
    REDUCE_SCATTER_BLOCK,
    SCAN /* The layer does not take it. */
} reduction_t;

static const char *const reduction_names[] = {"Allreduce", "Reduce", "Reduce_scatter",
                                              "Reduce_scatter_block", "Scan"};

typedef struct {
    reduction_t kind;
    operands_t operands;
    int inputs, results;   /* Items, on this rank. */
    int blocks[MAX_RANKS]; /* Each rank's part of a scattered result. */
} plan_t;

static void choose_counts(step_t *step, plan_t *plan)
{
    int extent = plan->operands.extent;
    int count = (random_bytes(&step->shared) + extent - 1) / extent;

    if (plan->kind != REDUCE_SCATTER && plan->kind != REDUCE_SCATTER_BLOCK) {
        plan->inputs = count;
        plan->results = plan->kind == REDUCE && step->rank != step->root ? 0 : count;
        return;
    }

    for (int i = 0; i < step->size; i++) {
        int block = (count + step->size - 1) / step->size;
        /* In place, MPICH 4 aborts on a block that is longer than all before it together. */
        bool longest = MPICH_MAJOR == 4 && step->in_place && i == 0;
        if (plan->kind == REDUCE_SCATTER && !longest) {
            block = one_in(&step->shared, 5) ? 0 : random_below(&step->shared, block + 1);
        }
        plan->blocks[i] = block;
        plan->inputs += block;
    }
    plan->results = plan->blocks[step->rank];
}

static void call(const step_t *step, const plan_t *plan, const void *in, void *out)
{
    MPI_Datatype type = plan->operands.type;
    MPI_Op op = plan->operands.op;

    switch (plan->kind) {
    case ALLREDUCE:
        MPI_Allreduce(in, out, plan->inputs, type, op, step->comm);
        break;
    case REDUCE:
        MPI_Reduce(in, out, plan->inputs, type, op, step->root, step->comm);
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter(in, out, plan->blocks, type, op, step->comm);
        break;
    case REDUCE_SCATTER_BLOCK:
        MPI_Reduce_scatter_block(in, out, plan->results, type, op, step->comm);
        break;
    case SCAN:
        MPI_Scan(in, out, plan->inputs, type, op, step->comm);
        break;
    }
}

/* After a reduce-scatter in place, the input beyond this rank's result is undefined. */
static void clear_leftover_input(const plan_t *plan, buffer_t *buffer)
{
    MPI_Aint lower_bound, extent;

    MPI_Type_get_extent(plan->operands.type, &lower_bound, &extent);
    memset((char *)buffer->address + lower_bound + plan->results * extent, 0,
           (plan->inputs - plan->results) * extent);
}

static void run(step_t *step, const plan_t *plan)
{
    const operands_t *operands = &plan->operands;
    bool has_result = plan->kind != REDUCE || step->rank == step->root;
    buffer_t input = buffer_create(step, operands->type, plan->inputs);

    operands_fill(operands, &step->own, input.address, plan->inputs);
    if (step->in_place && has_result) {
        call(step, plan, MPI_IN_PLACE, input.address);
        clear_leftover_input(plan, &input);
    } else {
        buffer_t output = buffer_create(step, operands->type, plan->results);
        call(step, plan, input.address,
             has_result || one_in(&step->own, 2) ? output.address : NULL);
        operands_clear_padding(operands, output.address, plan->results);
        buffer_finish(step, &output);
    }
    operands_clear_padding(operands, input.address, plan->inputs);
    buffer_finish(step, &input);
}

static void reduce_by(step_t *step, reduction_t kind, const operands_t *operands)
{
    plan_t plan = {.kind = kind, .operands = *operands};

    choose_counts(step, &plan);
    describe(step, "%s op=%s type=%s count=%d", reduction_names[kind], operands->op_name,
             operands->type_name, plan.inputs);
    run(step, &plan);
}

void step_reduce_with(step_t *step, const operands_t *operands)
{
    reduce_by(step, random_below(&step->shared, SCAN), operands);
}

void step_reduce(step_t *step)
{
    reduction_t kind = one_in(&step->shared, 4) ? ALLREDUCE : random_below(&step->shared, SCAN + 1);
    bool by_user = one_in(&step->shared, 4);
    operands_t operands =
        by_user ? user_operands(&step->shared) : predefined_operands(&step->shared);

    reduce_by(step, kind, &operands);
    if (by_user) {
        user_operands_free(&operands);
    }
}
