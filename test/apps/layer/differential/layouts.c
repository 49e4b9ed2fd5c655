/* SPDX-License-Identifier: BSD-3-Clause */
/* Datatypes that lay out the same signature in different ways. */
#include "differential.h"

typedef struct {
    random_t *random;
    MPI_Datatype unit;
    MPI_Aint extent; /* Of the unit. */
    int units;       /* In one item. */
    int items;       /* At most this many are used. */
} shape_t;

static MPI_Datatype resize(MPI_Datatype inner, MPI_Aint lower_bound, MPI_Aint extent)
{
    MPI_Datatype type;
    MPI_Type_create_resized(inner, lower_bound, extent, &type);
    MPI_Type_free(&inner);
    return type;
}

static MPI_Datatype stride_by(const shape_t *shape, int block, int stride)
{
    MPI_Datatype type;
    MPI_Type_vector(shape->units / block, block, stride, shape->unit, &type);
    return type;
}

/* Unit i lies at (first + i * distance) % period. */
static MPI_Datatype index_by(const shape_t *shape, int first, int distance, int period)
{
    int *positions = zeros(shape->units * sizeof(int));
    MPI_Datatype type;

    for (int i = 0; i < shape->units; i++) {
        positions[i] = (first + i * distance) % period;
    }
    MPI_Type_create_indexed_block(shape->units, 1, positions, shape->unit, &type);
    free(positions);
    return type;
}

static MPI_Datatype contiguous(const shape_t *shape)
{
    MPI_Datatype type;
    MPI_Type_contiguous(shape->units, shape->unit, &type);
    return type;
}

static MPI_Datatype vector(const shape_t *shape)
{
    int block = shape->units % 2 == 0 && one_in(shape->random, 2) ? 2 : 1;
    return stride_by(shape, block, block + random_below(shape->random, 3));
}

/* A column of a matrix: consecutive items interleave. */
static MPI_Datatype column(const shape_t *shape)
{
    return resize(stride_by(shape, 1, shape->items), 0, shape->extent);
}

static MPI_Datatype padded(const shape_t *shape)
{
    return resize(contiguous(shape), -shape->extent, (shape->units + 2) * shape->extent);
}

static MPI_Datatype reversed(const shape_t *shape)
{
    return index_by(shape, 2 * (shape->units - 1), -2, 2 * shape->units);
}

/* It has no gaps, so only its order tells it from a contiguous one. */
static MPI_Datatype rotated(const shape_t *shape)
{
    return index_by(shape, 1, 1, shape->units);
}

/* Open MPI takes a stride or an extent of exactly -1 byte for +1. */
static MPI_Datatype negative_stride(const shape_t *shape)
{
    return stride_by(shape, 1, shape->extent == 1 ? -2 : -1);
}

static MPI_Datatype negative_extent(const shape_t *shape)
{
    MPI_Aint extent = shape->units * shape->extent;
    return resize(contiguous(shape), 0, extent == 1 ? -2 : -extent);
}

/* Contiguous, but it starts before or after the buffer's address. */
static MPI_Datatype shifted(const shape_t *shape)
{
    MPI_Aint offset = (one_in(shape->random, 2) ? -3 : 5) * shape->extent;
    MPI_Datatype type;
    MPI_Type_create_hindexed(1, &shape->units, &offset, shape->unit, &type);
    return type;
}

/* The first unit lies behind the others, with or without a gap. */
static MPI_Datatype structure(const shape_t *shape)
{
    int lengths[] = {1, shape->units - 1};
    MPI_Aint offsets[] = {(shape->units - random_below(shape->random, 2)) * shape->extent, 0};
    MPI_Datatype members[] = {shape->unit, shape->unit}, type;
    MPI_Type_create_struct(shape->units > 1 ? 2 : 1, lengths, offsets, members, &type);
    return type;
}

static const struct {
    const char *name;
    MPI_Datatype (*make)(const shape_t *shape);
} kinds[] = {
    {"contiguous", contiguous},
    {"vector", vector},
    {"column", column},
    {"padded", padded},
    {"reversed", reversed},
    {"rotated", rotated},
    {"negative_stride", negative_stride},
    {"negative_extent", negative_extent},
    {"shifted", shifted},
    {"struct", structure},
};

layout_t layout_choose(random_t *random, MPI_Datatype unit, int granule, int capacity)
{
    int divisor = 1 + random_below(random, 4);
    shape_t shape = {.random = random, .unit = unit};
    shape.units = granule % divisor == 0 ? granule / divisor : granule;
    shape.items = capacity / shape.units + 1;

    MPI_Aint lower_bound;
    MPI_Type_get_extent(unit, &lower_bound, &shape.extent);

    int kind = random_below(random, COUNT_OF(kinds));
    layout_t layout = {kinds[kind].name, kinds[kind].make(&shape), shape.units};
    MPI_Type_commit(&layout.type);
    return layout;
}
