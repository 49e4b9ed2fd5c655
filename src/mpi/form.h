/* SPDX-License-Identifier: BSD-3-Clause */

/* Where the arguments of a collective are. */
#ifndef MPI_FORM_H
#define MPI_FORM_H

#include <mpi/buffer.h>

enum {
    MPI_FORM_ROOT_SENDS = UCS_BIT(0), /* only the root has that side */
    MPI_FORM_ROOT_RECEIVES = UCS_BIT(1),
    MPI_FORM_REDUCES = UCS_BIT(2),
    MPI_FORM_ROOTED = MPI_FORM_ROOT_SENDS | MPI_FORM_ROOT_RECEIVES
};

/* In place of an MPI error: the call is left to the MPI. */
enum {
    MPI_DECLINED = -1
};

/* MPI orders the arguments of all collectives alike, so this says where each of them is. */
typedef struct {
    ucc_coll_type_t type;
    mpi_shape_t send;
    mpi_shape_t recv;
    unsigned flags;
    unsigned arity;
} mpi_form_t;

/*
 * Hands a large-count call to the MPI. A program that is built for several versions of MPICH tests
 * whether such calls are defined, and the layer defines them all. So where the MPI lacks one, this
 * makes the call of ints, `narrow`, instead.
 */
int mpi_forward_wide(const mpi_form_t *form, mpi_link_t *wide, mpi_link_t *narrow,
                     const mpi_word_t *args);

#endif
