/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What the layer keeps for a communicator. It is an attribute, and so ends with the communicator.
 *
 * A team costs as much to make as some dozens of small collectives, so a communicator has to earn
 * it. All members see the same calls and sizes, and so make the team in the same call.
 */
#ifndef MPI_COMM_H
#define MPI_COMM_H

#include <mpi/layer.h>

typedef struct {
    mpi_handle_t handle; /* 0 once the program has freed it */
    ucc_team_h team;     /* NULL until it is earned */
    bool with_mpi;       /* it will never have one */
    unsigned credit;     /* towards it */
    unsigned calls;      /* on it */
    unsigned references; /* of the communicator, and of its unfinished requests */
    uint32_t size;
    uint32_t rank;
} mpi_comm_t;

void mpi_comms_init(void);

/* The teams end with the context. */
void mpi_comms_cleanup(void);

extern mpi_comm_t mpi_world;

mpi_comm_t *mpi_comm_look_up(mpi_handle_t handle);

/* NULL if the communicator's collectives stay with the MPI. */
static inline mpi_comm_t *mpi_comm_find(mpi_handle_t handle)
{
    mpi_comm_t *comm = handle == mpi_world.handle ? &mpi_world : mpi_comm_look_up(handle);

    return comm->with_mpi ? NULL : comm;
}

/*
 * Counts a collective on a communicator that has no team, and makes one if it is due. `bytes` must
 * be alike on all ranks. Tells whether there is a team now.
 */
bool mpi_comm_earn_team(mpi_comm_t *comm, size_t bytes);

/* The MPI error for a failure of libucc's. The second also calls the error handler. */
int mpi_error_of(ucc_status_t status);
int mpi_comm_raise(const mpi_comm_t *comm, ucc_status_t status);

/* Drops a reference. The last one destroys the team. */
void mpi_comm_release(mpi_comm_t *comm);

/* Whether all the group's processes belong to this job. */
bool mpi_group_is_within_job(mpi_handle_t group);

/* An attribute's copy callback. */
int mpi_attr_copy_nothing(mpi_handle_t comm, int key, void *extra, void *value, void *copy,
                          int *copied);

#endif
