/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Preloaded into an application, this writes to ./watch.txt the distance between the cores at
 * MPI's start and at its end, and which libraries were loaded.
 */
#include "../mpi/probe.h"

#include <err.h>
#include <mpi.h>

static int rank;
static double before;

static void measure_start(void)
{
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    before = core_distance(rank);
}

int MPI_Init(int *argc, char ***argv)
{
    int status = PMPI_Init(argc, argv);
    measure_start();
    return status;
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    int status = PMPI_Init_thread(argc, argv, required, provided);
    measure_start();
    return status;
}

int MPI_Finalize(void)
{
    /* The probe makes no progress in MPI, so no rank may still be waiting for another. */
    PMPI_Barrier(MPI_COMM_WORLD);
    double after = core_distance(rank);
    if (rank == 0) {
        FILE *report = fopen("watch.txt", "w");
        if (report == NULL) {
            err(1, "watch.txt");
        }
        fprintf(report, "before %.1f\nafter %.1f\n", before, after);
        print_loaded_libraries(report);
        fclose(report);
    }
    return PMPI_Finalize();
}
