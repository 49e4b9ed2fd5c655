/* SPDX-License-Identifier: BSD-3-Clause */
/* Linked into the benchmark, this spoils the middle of what a call delivers, if DAMAGE is set. */
#include <mpi.h>
#include <stdlib.h>

int MPI_Alltoall(const void *from, int from_count, MPI_Datatype from_type, void *to, int to_count,
                 MPI_Datatype to_type, MPI_Comm comm)
{
    int status = PMPI_Alltoall(from, from_count, from_type, to, to_count, to_type, comm);
    if (getenv("DAMAGE") != NULL) {
        ((char *)to)[to_count + to_count / 2] ^= 1;
    }
    return status;
}
