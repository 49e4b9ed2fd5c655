/* SPDX-License-Identifier: BSD-3-Clause */

/* From an MPI operation and its datatype to libucc's. */
#ifndef MPI_REDUCTION_H
#define MPI_REDUCTION_H

#include <mpi/datatype.h>

typedef struct {
    mpi_handle_t handle;
    const mpi_type_t *type;
    bool is_users;
    ucc_reduction_op_t op;
    ucc_datatype_t datatype; /* for a user's operation, only while it is open */
} mpi_reduction_t;

/* Tells whether libucc can do it. All ranks give the same operation and datatype, and so agree. */
bool mpi_reduction_check(mpi_reduction_t *reduction, mpi_handle_t op, const mpi_type_t *type);

/* For a user's operation. The first fails if there is no memory. */
bool mpi_reduction_open(mpi_reduction_t *reduction);
void mpi_reduction_close(mpi_reduction_t *reduction);

#endif
