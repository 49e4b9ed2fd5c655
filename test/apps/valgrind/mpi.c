/* SPDX-License-Identifier: BSD-3-Clause */
/* Two ranks send, access and reduce into memory that was never written. */
#include "buffers.h"

#include <mpi.h>

static int rank, partner;

static uint64_t seed_of(int which)
{
    return which == 0 ? UINT64_C(1) : UINT64_C(2);
}

static void point_to_point(int length)
{
    char *data = patterned(length, seed_of(rank));

    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender) {
            MPI_Send(data, length, MPI_BYTE, partner, 0, MPI_COMM_WORLD);
        } else {
            char *got = fresh(length);
            MPI_Recv(got, length, MPI_BYTE, partner, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            verify_and_free(got, length, seed_of(partner));
        }
    }
    free(data);
}

static void one_sided(int length)
{
    char *data = patterned(length, seed_of(rank)), *exposed = fresh(length), *back = fresh(length);
    MPI_Win window;

    MPI_Win_create(exposed, length, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(data, length, MPI_BYTE, partner, 0, length, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Get(back, length, MPI_BYTE, partner, 0, length, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    verify_and_free(exposed, length, seed_of(partner));
    verify_and_free(back, length, seed_of(rank));
    free(data);
}

static void collectives(int length)
{
    char *data = patterned(length, 7), *got = rank == 0 ? patterned(length, 7) : fresh(length);

    MPI_Bcast(got, length, MPI_BYTE, 0, MPI_COMM_WORLD);
    verify_and_free(got, length, 7);

    MPI_Allreduce(data, got = fresh(length), length / 8, MPI_UINT64_T, MPI_BOR, MPI_COMM_WORLD);
    verify_and_free(got, length, 7);

    MPI_Reduce(data, got = fresh(length), length / 8, MPI_UINT64_T, MPI_BOR, 0, MPI_COMM_WORLD);
    verify_and_free(got, rank == 0 ? length : 0, 7);

    int half = length / 2;
    char *own = data + (size_t)rank * half;
    MPI_Allgather(own, half, MPI_BYTE, got = fresh(length), half, MPI_BYTE, MPI_COMM_WORLD);
    verify_and_free(got, length, 7);

    MPI_Gather(own, half, MPI_BYTE, got = fresh(length), half, MPI_BYTE, 0, MPI_COMM_WORLD);
    verify_and_free(got, rank == 0 ? length : 0, 7);

    MPI_Alltoall(data, half, MPI_BYTE, got = fresh(length), half, MPI_BYTE, MPI_COMM_WORLD);
    CHECK(memcmp(got, own, half) == 0 && memcmp(got + half, own, half) == 0);
    free(got);
    free(data);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    partner = 1 - rank;
    for (int i = 0; i < COUNT(lengths); i++) {
        point_to_point((int)lengths[i]);
        one_sided((int)lengths[i]);
        collectives((int)lengths[i]);
    }
    return MPI_Finalize();
}
