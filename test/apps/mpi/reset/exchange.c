/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * usage: exchange sendrecv|iallreduce|allreduce FILE
 *
 * Two ranks exchange and check numbers for ten seconds or more. FILE is made once they have begun.
 */
#include <mpi.h>

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int exchange(const char *how, int rank, int mine)
{
    MPI_Request request;
    int sum = 0;

    if (strcmp(how, "sendrecv") == 0) {
        MPI_Sendrecv(&mine, 1, MPI_INT, 1 - rank, 0, &sum, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        return sum + mine;
    }
    if (strcmp(how, "iallreduce") == 0) {
        MPI_Iallreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    }
    return sum;
}

int main(int argc, char **argv)
{
    int rank;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 5000 && argc == 3; step++) {
        if (exchange(argv[1], rank, step + rank) != 2 * step + 1) {
            printf("wrong sum in step %d\n", step);
            fflush(stdout);
        }

        FILE *started = step == 100 ? fopen(argv[2], "w") : NULL;
        if (started != NULL) {
            fclose(started);
        }
        usleep(2000);
    }
    return MPI_Finalize();
}
