/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A blocking collective, from MPI's arguments to libucc and back.
 *
 * Ranks must agree on whether a call runs here, without conferring. So that depends only on the
 * communicator and its history, and on a reduction's operation and datatype. A call with wrong
 * arguments goes to the MPI, which reports them before it communicates.
 */
#ifndef MPI_CALL_H
#define MPI_CALL_H

#include <mpi/buffer.h>

enum {
    MPI_FORM_ROOT_SENDS = UCS_BIT(0), /* only the root has that side */
    MPI_FORM_ROOT_RECEIVES = UCS_BIT(1),
    MPI_FORM_REDUCES = UCS_BIT(2),
    MPI_FORM_ROOTED = MPI_FORM_ROOT_SENDS | MPI_FORM_ROOT_RECEIVES
};

/* MPI orders the arguments of all collectives alike, so this says where each of them is. */
typedef struct {
    ucc_coll_type_t type;
    mpi_shape_t send;
    mpi_shape_t recv;
    unsigned flags;
    unsigned arity;
} mpi_form_t;

/* Runs the call here, or hands it to the MPI. */
int mpi_call(const mpi_form_t *form, bool wide, mpi_link_t *link, const mpi_word_t *args);

#endif
