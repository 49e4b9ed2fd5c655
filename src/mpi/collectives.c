/* SPDX-License-Identifier: BSD-3-Clause */

/* The collectives that the layer takes. */
#include <mpi/call.h>

#define HANDLER(name, wide, form)                                    \
    static int take_##name(mpi_link_t *link, const mpi_word_t *args) \
    {                                                                \
        return mpi_call(&form, wide, link, args);                    \
    }

/* A call with ints on one rank can meet its large-count form on another, so both are taken. */
#define COLLECTIVE(name, arity, type, send, recv, flags)                           \
    static const mpi_form_t form_##name = {UCC_COLL_TYPE_##type, MPI_SHAPE_##send, \
                                           MPI_SHAPE_##recv, flags, arity};        \
    HANDLER(name, false, form_##name)                                              \
    HANDLER(name##_c, true, form_##name)                                           \
    MPI_DEFINE(name, arity, take_##name)                                           \
    MPI_DEFINE(name##_c, arity, take_##name##_c)

/* clang-format off */
COLLECTIVE(Allgather,            7, ALLGATHER,       ONE,    EACH,   0)
COLLECTIVE(Allgatherv,           8, ALLGATHERV,      ONE,    VECTOR, 0)
COLLECTIVE(Allreduce,            6, ALLREDUCE,       ONE,    ONE,    MPI_FORM_REDUCES)
COLLECTIVE(Alltoall,             7, ALLTOALL,        EACH,   EACH,   0)
COLLECTIVE(Alltoallv,            9, ALLTOALLV,       VECTOR, VECTOR, 0)
COLLECTIVE(Bcast,                5, BCAST,           ONE,    NONE,   MPI_FORM_ROOT_SENDS)
COLLECTIVE(Gather,               8, GATHER,          ONE,    EACH,   MPI_FORM_ROOT_RECEIVES)
COLLECTIVE(Gatherv,              9, GATHERV,         ONE,    VECTOR, MPI_FORM_ROOT_RECEIVES)
COLLECTIVE(Reduce,               7, REDUCE,          ONE,    ONE,    MPI_FORM_REDUCES | MPI_FORM_ROOT_RECEIVES)
COLLECTIVE(Reduce_scatter,       6, REDUCE_SCATTERV, COUNTS, ONE,    MPI_FORM_REDUCES)
COLLECTIVE(Reduce_scatter_block, 6, REDUCE_SCATTER,  EACH,   ONE,    MPI_FORM_REDUCES)
COLLECTIVE(Scatter,              8, SCATTER,         EACH,   ONE,    MPI_FORM_ROOT_SENDS)
COLLECTIVE(Scatterv,             9, SCATTERV,        VECTOR, ONE,    MPI_FORM_ROOT_SENDS)

static const mpi_form_t form_Barrier = {.type = UCC_COLL_TYPE_BARRIER, .arity = 1};
HANDLER(Barrier, false, form_Barrier)
MPI_DEFINE(Barrier, 1, take_Barrier)
/* clang-format on */
