/* SPDX-License-Identifier: BSD-3-Clause */
/* MPI 4's sessions. Their communicators may run on the layer or on the MPI. */
#include "behaviour.h"

#ifdef MPI_SESSION_NULL

void session(void)
{
    MPI_Session handle;
    MPI_Group group;
    MPI_Comm comm;

    CHECK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &handle) == MPI_SUCCESS);
    CHECK(MPI_Group_from_session_pset(handle, "mpi://WORLD", &group) == MPI_SUCCESS);
    CHECK(MPI_Comm_create_from_group(group, "laneway.test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL,
                                     &comm) == MPI_SUCCESS);
    CHECK(size_of(comm) > 1);
    run_allreduces(comm, WARM_UP + 10);

    MPI_Comm copy = used_duplicate(comm);
    MPI_Barrier(copy);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    CHECK(MPI_Session_finalize(&handle) == MPI_SUCCESS);
}

#else

void session(void)
{
    fail("this MPI has no sessions");
}

#endif
