/* SPDX-License-Identifier: BSD-3-Clause */
/* Operations of the program's own, on items of one or more 32-bit words. Any bits are valid input.
 */
#include "differential.h"

typedef struct {
    const char *name;
    int words;
    int positions[3];
    int span; /* The extent, in words. */
} item_t;

static const item_t items[] = {
    {"unsigned", 1, {0}, 1},   {"dense", 3, {0, 1, 2}, 3},  {"permuted", 3, {2, 0, 1}, 3},
    {"shifted", 2, {4, 5}, 2}, {"gapped", 3, {0, 2, 5}, 6},
};

static const item_t *current_item;
static MPI_Datatype current_type;

static void combine(const uint32_t *in, uint32_t *inout, int count, MPI_Datatype type,
                    uint32_t (*operation)(uint32_t left, uint32_t right, int word))
{
    CHECK(type == current_type);
    for (int i = 0; i < count; i++) {
        for (int word = 0; word < current_item->words; word++) {
            int at = i * current_item->span + current_item->positions[word];
            inout[at] = operation(in[at], inout[at], word);
        }
    }
}

/* It differs from word to word, so that a reordered or divided item shows. */
static uint32_t mix(uint32_t left, uint32_t right, int word)
{
    return left + right + 2 * (word + 1) * left * right;
}

/* Each word is the map x -> high * x + low, modulo 2^16. */
static uint32_t compose(uint32_t left, uint32_t right, int word)
{
    return ((left >> 16) * (right >> 16)) << 16 | (((left >> 16) * right + left) & 0xffff);
}

static void commutative(void *in, void *inout, int *count, MPI_Datatype *type)
{
    combine(in, inout, *count, *type, mix);
}

static void ordered(void *in, void *inout, int *count, MPI_Datatype *type)
{
    combine(in, inout, *count, *type, compose);
}

operands_t user_operands(random_t *shared)
{
    const item_t *item = &items[random_below(shared, COUNT_OF(items))];
    bool commutes = !one_in(shared, 3);
    operands_t operands = {.op_name = commutes ? "commutative" : "non_commutative",
                           .type_name = item->name,
                           .type = MPI_UNSIGNED,
                           .extent = item->span * sizeof(uint32_t)};

    if (item->words > 1) {
        MPI_Type_create_indexed_block(item->words, 1, item->positions, MPI_UNSIGNED,
                                      &operands.type);
        MPI_Type_commit(&operands.type);
    }
    MPI_Op_create(commutes ? commutative : ordered, commutes, &operands.op);
    current_item = item;
    current_type = operands.type;
    return operands;
}

void user_operands_free(operands_t *operands)
{
    MPI_Op_free(&operands->op);
    if (operands->type != MPI_UNSIGNED) {
        MPI_Type_free(&operands->type);
    }
}
