/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two jobs meet through a port, whose name holds a worker's address, and work together.
 *
 *   ports accept|connect FILE
 */
#include "../../pattern.h"

#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "error: %s\n", what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

/* A link appears whole, so the reader never sees half a name. */
static void exchange_name(bool accepts, const char *path, char *name)
{
    if (accepts) {
        MPI_Open_port(MPI_INFO_NULL, name);
        printf("the port's name has %zu characters\n", strlen(name));
        require(symlink(name, path) == 0, "cannot publish the port");
        return;
    }
    for (int tries = 0; readlink(path, name, MPI_MAX_PORT_NAME - 1) < 0; tries++) {
        require(tries < 6000, "no port was published");
        usleep(10000);
    }
}

int main(int argc, char **argv)
{
    static char data[MIB];
    char name[MPI_MAX_PORT_NAME] = "";
    MPI_Comm other, all;
    int rank, ranks, sum;

    MPI_Init(&argc, &argv);
    require(argc == 3, "usage: ports accept|connect FILE");
    bool accepts = strcmp(argv[1], "accept") == 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        exchange_name(accepts, argv[2], name);
    }
    (accepts ? MPI_Comm_accept : MPI_Comm_connect)(name, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other);
    if (accepts && rank == 0) {
        MPI_Close_port(name);
    }

    MPI_Intercomm_merge(other, !accepts, &all);
    MPI_Comm_rank(all, &rank);
    MPI_Comm_size(all, &ranks);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, all);
    require(ranks > 1 && sum == ranks * (ranks - 1) / 2, "wrong sum");

    int left = (rank + ranks - 1) % ranks;
    MPI_Sendrecv_replace(pattern_fill(data, MIB, rank), MIB, MPI_BYTE, (rank + 1) % ranks, 0, left,
                         0, all, MPI_STATUS_IGNORE);
    require(pattern_mismatch(data, MIB, left) == MIB, "wrong data");

    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
