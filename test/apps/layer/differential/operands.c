/* SPDX-License-Identifier: BSD-3-Clause */
/* Every predefined operation, the datatypes that it is defined for, and values to give it. */
#include "differential.h"

#include <float.h>
#include <stddef.h>

/* The groups of datatypes in the standard's table of operations. */
enum {
    C_INTEGER = 1 << 0,
    OTHER_INTEGER = 1 << 1,
    FLOATING = 1 << 2,
    LOGICAL = 1 << 3,
    COMPLEX = 1 << 4,
    BYTE = 1 << 5,
    PAIR = 1 << 6,
    INTEGER = C_INTEGER | OTHER_INTEGER
};

typedef enum {
    SIGNED,
    UNSIGNED,
    REAL
} number_t;

/* One number; or two, in a complex number and in a pair of value and index. */
struct element {
    const char *name;
    MPI_Datatype type;
    int group;
    struct {
        number_t number;
        int size, offset;
    } parts[2];
};

/* clang-format off */
#define ONE(type, group, number, c_type) {#type, type, group, {{number, sizeof(c_type), 0}}}
#define TWO(type, group, number, first, second_number, second) \
    {#type, type, group, \
     {{number, sizeof(first), 0}, {second_number, sizeof(second), OFFSET_AFTER(first, second)}}}
#define OFFSET_AFTER(first, second) offsetof(struct { first one; second two; }, two)
/* clang-format on */

static const struct element elements[] = {
    ONE(MPI_SIGNED_CHAR, C_INTEGER, SIGNED, char),
    ONE(MPI_UNSIGNED_CHAR, C_INTEGER, UNSIGNED, char),
    ONE(MPI_SHORT, C_INTEGER, SIGNED, short),
    ONE(MPI_UNSIGNED_SHORT, C_INTEGER, UNSIGNED, short),
    ONE(MPI_INT, C_INTEGER, SIGNED, int),
    ONE(MPI_UNSIGNED, C_INTEGER, UNSIGNED, int),
    ONE(MPI_LONG, C_INTEGER, SIGNED, long),
    ONE(MPI_UNSIGNED_LONG, C_INTEGER, UNSIGNED, long),
    ONE(MPI_LONG_LONG, C_INTEGER, SIGNED, long long),
    ONE(MPI_UNSIGNED_LONG_LONG, C_INTEGER, UNSIGNED, long long),
    ONE(MPI_INT8_T, C_INTEGER, SIGNED, int8_t),
    ONE(MPI_UINT8_T, C_INTEGER, UNSIGNED, uint8_t),
    ONE(MPI_INT16_T, C_INTEGER, SIGNED, int16_t),
    ONE(MPI_UINT16_T, C_INTEGER, UNSIGNED, uint16_t),
    ONE(MPI_INT32_T, C_INTEGER, SIGNED, int32_t),
    ONE(MPI_UINT32_T, C_INTEGER, UNSIGNED, uint32_t),
    ONE(MPI_INT64_T, C_INTEGER, SIGNED, int64_t),
    ONE(MPI_UINT64_T, C_INTEGER, UNSIGNED, uint64_t),
    ONE(MPI_INTEGER, OTHER_INTEGER, SIGNED, MPI_Fint),
    ONE(MPI_INTEGER1, OTHER_INTEGER, SIGNED, int8_t),
    ONE(MPI_INTEGER2, OTHER_INTEGER, SIGNED, int16_t),
    ONE(MPI_INTEGER4, OTHER_INTEGER, SIGNED, int32_t),
    ONE(MPI_INTEGER8, OTHER_INTEGER, SIGNED, int64_t),
    ONE(MPI_AINT, OTHER_INTEGER, SIGNED, MPI_Aint),
    ONE(MPI_OFFSET, OTHER_INTEGER, SIGNED, MPI_Offset),
    ONE(MPI_COUNT, OTHER_INTEGER, SIGNED, MPI_Count),
    ONE(MPI_FLOAT, FLOATING, REAL, float),
    ONE(MPI_DOUBLE, FLOATING, REAL, double),
    ONE(MPI_LONG_DOUBLE, FLOATING, REAL, long double),
    ONE(MPI_REAL, FLOATING, REAL, float),
    ONE(MPI_DOUBLE_PRECISION, FLOATING, REAL, double),
    ONE(MPI_REAL4, FLOATING, REAL, float),
    ONE(MPI_REAL8, FLOATING, REAL, double),
    ONE(MPI_C_BOOL, LOGICAL, UNSIGNED, bool),
    ONE(MPI_CXX_BOOL, LOGICAL, UNSIGNED, bool),
    ONE(MPI_LOGICAL, LOGICAL, SIGNED, MPI_Fint),
    ONE(MPI_BYTE, BYTE, UNSIGNED, char),
    TWO(MPI_C_FLOAT_COMPLEX, COMPLEX, REAL, float, REAL, float),
    TWO(MPI_C_DOUBLE_COMPLEX, COMPLEX, REAL, double, REAL, double),
    TWO(MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX, REAL, long double, REAL, long double),
    TWO(MPI_CXX_FLOAT_COMPLEX, COMPLEX, REAL, float, REAL, float),
    TWO(MPI_CXX_DOUBLE_COMPLEX, COMPLEX, REAL, double, REAL, double),
    TWO(MPI_CXX_LONG_DOUBLE_COMPLEX, COMPLEX, REAL, long double, REAL, long double),
    TWO(MPI_COMPLEX, COMPLEX, REAL, float, REAL, float),
    TWO(MPI_DOUBLE_COMPLEX, COMPLEX, REAL, double, REAL, double),
    TWO(MPI_COMPLEX8, COMPLEX, REAL, float, REAL, float),
    TWO(MPI_COMPLEX16, COMPLEX, REAL, double, REAL, double),
    TWO(MPI_FLOAT_INT, PAIR, REAL, float, SIGNED, int),
    TWO(MPI_DOUBLE_INT, PAIR, REAL, double, SIGNED, int),
    TWO(MPI_LONG_DOUBLE_INT, PAIR, REAL, long double, SIGNED, int),
    TWO(MPI_SHORT_INT, PAIR, SIGNED, short, SIGNED, int),
    TWO(MPI_2INT, PAIR, SIGNED, int, SIGNED, int),
    TWO(MPI_LONG_INT, PAIR, SIGNED, long, SIGNED, int),
    TWO(MPI_2INTEGER, PAIR, SIGNED, MPI_Fint, SIGNED, MPI_Fint),
    TWO(MPI_2REAL, PAIR, REAL, float, REAL, float),
    TWO(MPI_2DOUBLE_PRECISION, PAIR, REAL, double, REAL, double),
};

static const struct {
    const char *name;
    MPI_Op op;
    int groups;
} operations[] = {
    {"MPI_SUM", MPI_SUM, INTEGER | FLOATING | COMPLEX},
    {"MPI_PROD", MPI_PROD, INTEGER | FLOATING | COMPLEX},
    {"MPI_MAX", MPI_MAX, INTEGER | FLOATING},
    {"MPI_MIN", MPI_MIN, INTEGER | FLOATING},
    {"MPI_LAND", MPI_LAND, C_INTEGER | LOGICAL},
    {"MPI_LOR", MPI_LOR, C_INTEGER | LOGICAL},
    {"MPI_LXOR", MPI_LXOR, C_INTEGER | LOGICAL},
    {"MPI_BAND", MPI_BAND, INTEGER | BYTE},
    {"MPI_BOR", MPI_BOR, INTEGER | BYTE},
    {"MPI_BXOR", MPI_BXOR, INTEGER | BYTE},
    {"MPI_MAXLOC", MPI_MAXLOC, PAIR},
    {"MPI_MINLOC", MPI_MINLOC, PAIR},
};

int combinations(void)
{
    return COUNT_OF(operations) * COUNT_OF(elements);
}

bool combination(int index, operands_t *operands)
{
    const struct element *element = &elements[index % COUNT_OF(elements)];
    int operation = index / COUNT_OF(elements);
    MPI_Aint lower_bound, extent;

    if (!(element->group & operations[operation].groups)) {
        return false;
    }
    MPI_Type_get_extent(element->type, &lower_bound, &extent);
    *operands = (operands_t){.op_name = operations[operation].name,
                             .type_name = element->name,
                             .op = operations[operation].op,
                             .type = element->type,
                             .extent = extent,
                             .element = element};
    return true;
}

operands_t predefined_operands(random_t *shared)
{
    /* The sum, which programs use most, is drawn most. */
    int operation = one_in(shared, 6) ? 0 : random_below(shared, COUNT_OF(operations));
    int first = operation * COUNT_OF(elements);
    operands_t operands;

    while (!combination(first + random_below(shared, COUNT_OF(elements)), &operands)) {
    }
    return operands;
}

static void store(const struct element *element, int part, char *item, int64_t value)
{
    void *place = item + element->parts[part].offset;
    int size = element->parts[part].size;

    if (element->parts[part].number != REAL) {
        memcpy(place, &value, size); /* Little-endian. */
    } else if (size == sizeof(float)) {
        *(float *)place = value;
    } else if (size == sizeof(double)) {
        *(double *)place = value;
    } else {
        *(long double *)place = value;
    }
}

static int64_t random_within(random_t *random, int64_t limit, bool negative_too)
{
    int64_t value = (int64_t)(random_next(random) % (uint64_t)(limit + 1));
    return negative_too && one_in(random, 2) ? -value : value;
}

/* Whether the MPI's own maximum and minimum mistake the type's signedness. */
static bool misreads_top_bit(const struct element *element)
{
    return (MPICH_MAJOR == 4 && element->parts[0].number == UNSIGNED) ||
           (OPEN_MPI_MAJOR == 4 && element->type == MPI_UNSIGNED_LONG) ||
           (OPEN_MPI_MAJOR != 0 && element->type == MPI_OFFSET);
}

/* Nothing overflows or rounds on MAX_RANKS ranks. */
static int64_t random_scalar(const operands_t *operands, random_t *random)
{
    number_t number = operands->element->parts[0].number;
    int bits = 8 * operands->element->parts[0].size;
    MPI_Op op = operands->op;

    if (op == MPI_LAND || op == MPI_LOR || op == MPI_LXOR) {
        int64_t truth = operands->element->group == LOGICAL
                            ? 1
                            : (int64_t)(UINT64_C(1) << random_below(random, bits));
        return one_in(random, 4) == (op == MPI_LAND) ? 0 : truth;
    }
    if (op == MPI_PROD) {
        return random_within(random, bits == 8 ? 1 : 3, number != UNSIGNED);
    }
    if (number == REAL) {
        return random_within(random, INT64_C(1) << (bits == 32 ? 20 : 49), true);
    }
    if (op == MPI_SUM) {
        return random_within(random, (INT64_C(1) << (bits - 4)) - 1, number == SIGNED);
    }
    if ((op == MPI_MAX || op == MPI_MIN) && misreads_top_bit(operands->element)) {
        return (int64_t)(random_next(random) >> (65 - bits));
    }
    return (int64_t)random_next(random);
}

void operands_fill(const operands_t *operands, random_t *own, void *data, int count)
{
    /* No product of these has a zero part, whose sign would depend on the order. */
    static const int factors[][2] = {{2, 1}, {-1, 2}, {-2, -1}, {1, -2}, {4, 2}};
    const struct element *element = operands->element;

    for (int i = 0; element != NULL && i < count; i++) {
        char *item = (char *)data + (size_t)i * operands->extent;
        if (element->group == PAIR) {
            /* Few values, so that there are ties. */
            store(element, 0, item, random_within(own, 2, true));
            store(element, 1, item, random_within(own, 1000, true));
        } else if (element->group != COMPLEX) {
            store(element, 0, item, random_scalar(operands, own));
        } else if (operands->op == MPI_PROD) {
            const int *factor = factors[random_below(own, COUNT_OF(factors))];
            store(element, 0, item, factor[0]);
            store(element, 1, item, factor[1]);
        } else {
            store(element, 0, item, random_scalar(operands, own));
            store(element, 1, item, random_scalar(operands, own));
        }
    }
}

/* An x87 long double has ten bytes of value. */
void operands_clear_padding(const operands_t *operands, void *data, int count)
{
    const struct element *element = operands->element;
    int used = LDBL_MANT_DIG == 64 ? 10 : sizeof(long double);

    for (int part = 0; element != NULL && part < 2; part++) {
        if (element->parts[part].size != sizeof(long double)) {
            continue;
        }
        for (int i = 0; i < count; i++) {
            char *value = (char *)data + (size_t)i * operands->extent + element->parts[part].offset;
            memset(value + used, 0, sizeof(long double) - used);
        }
    }
}
