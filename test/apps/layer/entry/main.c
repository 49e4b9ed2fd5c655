/* SPDX-License-Identifier: BSD-3-Clause */
/* usage: calls [in_finalize | with_file PATH]
 *
 * Runs the workload. `in_finalize` runs it again from within MPI_Finalize, and `with_file` adds
 * collective I/O, for which the MPI runs collectives of its own. */
#include "calls.h"

#include "../job.h"

static int call_on_delete(MPI_Comm comm, int key, void *value, void *state)
{
    make_calls();
    return MPI_SUCCESS;
}

static void call_in_finalize(void)
{
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, call_on_delete, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

/* The ranks' values interleave in the file, and each reads its neighbour's back. */
static void use_file(const char *path)
{
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), next = (rank + 1) % size;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    MPI_Datatype strided;
    MPI_File file;

    MPI_Type_create_resized(MPI_INT, 0, size * (MPI_Aint)sizeof(int), &strided);
    MPI_Type_commit(&strided);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(MPI_COMM_WORLD, path, mode, MPI_INFO_NULL, &file);

    /* Enough for the file's own communicator to be taken, if its calls were seen. */
    for (int i = 0; i < WARM_UP; i++) {
        int values[2] = {rank, i};
        MPI_File_set_view(file, rank * sizeof(int), MPI_INT, strided, "native", MPI_INFO_NULL);
        MPI_File_write_all(file, values, 2, MPI_INT, MPI_STATUS_IGNORE);
        MPI_File_set_view(file, next * sizeof(int), MPI_INT, strided, "native", MPI_INFO_NULL);
        values[0] = values[1] = -1;
        MPI_File_read_all(file, values, 2, MPI_INT, MPI_STATUS_IGNORE);
        CHECK(values[0] == next && values[1] == i);
    }
    MPI_File_close(&file);
    MPI_Type_free(&strided);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    if (argc == 2 && strcmp(argv[1], "in_finalize") == 0) {
        call_in_finalize();
    } else if (argc == 3 && strcmp(argv[1], "with_file") == 0) {
        use_file(argv[2]);
    } else if (argc != 1) {
        fail("usage: calls [in_finalize | with_file PATH]");
    }
    make_calls();
    MPI_Finalize();
    return 0;
}
