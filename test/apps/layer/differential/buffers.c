/* SPDX-License-Identifier: BSD-3-Clause */
/* Memory for any datatype, with guard bytes on both sides. */
#include "differential.h"

enum {
    GUARD = 64
};

int random_bytes(random_t *random)
{
    static const int limits[] = {8,    16,   32,   64,    128,   256,   256,     512,    1024,
                                 2048, 4096, 8192, 16384, 32768, 65536, 1 << 18, 1 << 20};
    int limit = limits[random_below(random, COUNT_OF(limits))];

    if (one_in(random, 16)) {
        return 0;
    }
    return one_in(random, 4) ? limit : 1 + random_below(random, limit);
}

buffer_t buffer_create(step_t *step, MPI_Datatype type, int items)
{
    MPI_Aint lower_bound, extent, low = 0, true_extent = 0;
    int size;

    MPI_Type_size(type, &size);
    MPI_Type_get_extent(type, &lower_bound, &extent);
    if (size > 0) {
        MPI_Type_get_true_extent(type, &low, &true_extent);
    }

    MPI_Aint last = size > 0 && items > 0 ? (items - 1) * extent : 0;
    MPI_Aint high = low + true_extent + (last > 0 ? last : 0);
    low += last < 0 ? last : 0;

    size_t words = (high - low + 2 * GUARD) / sizeof(uint64_t) + 1;
    uint64_t *memory = zeros(words * sizeof(uint64_t));
    random_t noise = {random_next(&step->own)};
    for (size_t i = 0; i < words; i++) {
        memory[i] = random_next(&noise);
    }
    return (buffer_t){.address = (char *)memory + GUARD - low,
                      .type = type,
                      .memory = (unsigned char *)memory,
                      .length = words * sizeof(uint64_t)};
}

void buffer_use_bottom(buffer_t *buffer)
{
    MPI_Aint address, lower_bound, extent;
    MPI_Datatype relative = buffer->type, absolute;
    int one = 1;

    MPI_Get_address(buffer->address, &address);
    MPI_Type_get_extent(relative, &lower_bound, &extent);
    MPI_Type_create_struct(1, &one, &address, &relative, &absolute);
    MPI_Type_create_resized(absolute, address + lower_bound, extent, &buffer->type);
    MPI_Type_commit(&buffer->type);
    MPI_Type_free(&absolute);
    if (buffer->owns_type) {
        MPI_Type_free(&relative);
    }
    buffer->owns_type = true;
    buffer->address = MPI_BOTTOM;
}

void buffer_finish(step_t *step, buffer_t *buffer)
{
    digest(step, buffer->memory, buffer->length);
    free(buffer->memory);
    if (buffer->owns_type) {
        MPI_Type_free(&buffer->type);
    }
}
