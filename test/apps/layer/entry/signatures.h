/* SPDX-License-Identifier: BSD-3-Clause */
/* The layer's collectives, for the programs that define all of them: X(name, parameters,
 * arguments). The includer supplies MPI_Comm, MPI_Datatype and MPI_Op. */
#ifndef TEST_APPS_LAYER_SIGNATURES_H
#define TEST_APPS_LAYER_SIGNATURES_H

/* clang-format off */
#define FOR_EACH_COLLECTIVE(X) \
    X(Barrier, (MPI_Comm comm), (comm)) \
    X(Bcast, (void *out, int out_count, MPI_Datatype out_type, int root, MPI_Comm comm), \
      (out, out_count, out_type, root, comm)) \
    X(Allreduce, (const void *in, void *out, int in_count, MPI_Datatype in_type, MPI_Op op, \
                  MPI_Comm comm), \
      (in, out, in_count, in_type, op, comm)) \
    X(Reduce, (const void *in, void *out, int in_count, MPI_Datatype in_type, MPI_Op op, int root, \
               MPI_Comm comm), \
      (in, out, in_count, in_type, op, root, comm)) \
    X(Reduce_scatter, (const void *in, void *out, const int *out_counts, MPI_Datatype in_type, \
                       MPI_Op op, MPI_Comm comm), \
      (in, out, out_counts, in_type, op, comm)) \
    X(Reduce_scatter_block, (const void *in, void *out, int out_count, MPI_Datatype in_type, \
                             MPI_Op op, MPI_Comm comm), \
      (in, out, out_count, in_type, op, comm)) \
    X(Allgather, (const void *in, int in_count, MPI_Datatype in_type, void *out, int out_count, \
                  MPI_Datatype out_type, MPI_Comm comm), \
      (in, in_count, in_type, out, out_count, out_type, comm)) \
    X(Allgatherv, (const void *in, int in_count, MPI_Datatype in_type, void *out, \
                   const int *out_counts, const int *out_places, MPI_Datatype out_type, \
                   MPI_Comm comm), \
      (in, in_count, in_type, out, out_counts, out_places, out_type, comm)) \
    X(Alltoall, (const void *in, int in_count, MPI_Datatype in_type, void *out, int out_count, \
                 MPI_Datatype out_type, MPI_Comm comm), \
      (in, in_count, in_type, out, out_count, out_type, comm)) \
    X(Alltoallv, (const void *in, const int *in_counts, const int *in_places, \
                  MPI_Datatype in_type, void *out, const int *out_counts, const int *out_places, \
                  MPI_Datatype out_type, MPI_Comm comm), \
      (in, in_counts, in_places, in_type, out, out_counts, out_places, out_type, comm)) \
    X(Gather, (const void *in, int in_count, MPI_Datatype in_type, void *out, int out_count, \
               MPI_Datatype out_type, int root, MPI_Comm comm), \
      (in, in_count, in_type, out, out_count, out_type, root, comm)) \
    X(Gatherv, (const void *in, int in_count, MPI_Datatype in_type, void *out, \
                const int *out_counts, const int *out_places, MPI_Datatype out_type, int root, \
                MPI_Comm comm), \
      (in, in_count, in_type, out, out_counts, out_places, out_type, root, comm)) \
    X(Scatter, (const void *in, int in_count, MPI_Datatype in_type, void *out, int out_count, \
                MPI_Datatype out_type, int root, MPI_Comm comm), \
      (in, in_count, in_type, out, out_count, out_type, root, comm)) \
    X(Scatterv, (const void *in, const int *in_counts, const int *in_places, MPI_Datatype in_type, \
                 void *out, int out_count, MPI_Datatype out_type, int root, MPI_Comm comm), \
      (in, in_counts, in_places, in_type, out, out_count, out_type, root, comm))
/* clang-format on */

#endif
