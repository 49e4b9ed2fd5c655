/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What the layer keeps for a communicator. It is an attribute, and so ends with the communicator.
 *
 * Creating a team costs as much as some dozens of small collectives, so it is put off until the
 * communicator's usage reaches a threshold. All members see the same calls and sizes, and so create
 * the team in the same call.
 *
 * Libraries often free a duplicate before then. So all the duplicates that descend from one
 * communicator also count towards a common team, for the synchronising collectives, in which every
 * rank waits for every other. Without threads, calling those in different orders would deadlock, so
 * all ranks call them in one order.
 */
#ifndef MPI_COMM_H
#define MPI_COMM_H

#include <mpi/layer.h>

typedef struct mpi_comm {
    mpi_handle_t handle; /* 0 once the program has freed it */
    ucc_team_h team;     /* NULL until `usage` reaches the threshold */
    uint32_t size;
    uint32_t rank;
    bool with_mpi; /* it will never have a team */
    bool is_duplicate;
    bool is_common; /* it stands for the duplicates, and has the handle of the one in use */
    unsigned usage;
    unsigned calls;
    unsigned references;         /* of the communicator, and of its unfinished requests */
    struct mpi_comm *duplicates; /* what they have in common, or NULL; each holds a reference */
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
 * Counts a collective on a communicator that has no team, and creates one at the threshold. Returns
 * the owner of the team that it can run on, or NULL. The last two arguments must be equal on all
 * ranks.
 */
mpi_comm_t *mpi_comm_count_usage(mpi_comm_t *comm, size_t bytes, bool synchronises);

/* The MPI error for a failure of libucc's. The second also calls the error handler. */
int mpi_error_of(ucc_status_t status);
int mpi_comm_raise(mpi_comm_t *comm, ucc_status_t status);

/* Drops a reference. The last one destroys the team. */
void mpi_comm_release(mpi_comm_t *comm);

/* Whether all the group's processes belong to this job. */
bool mpi_group_is_within_job(mpi_handle_t group);
bool mpi_comm_is_within_job(const mpi_comm_t *comm);

#endif
