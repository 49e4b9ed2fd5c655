/* SPDX-License-Identifier: BSD-3-Clause */

/* What the layer needs to know of MPI's datatypes. */
#ifndef MPI_DATATYPE_H
#define MPI_DATATYPE_H

#include <mpi/layer.h>

#define MPI_NO_UCC_DATATYPE UINT64_MAX

typedef struct {
    mpi_handle_t handle;
    int64_t size;
    int64_t extent;
    int64_t true_lb;
    int64_t true_extent;
    bool is_named; /* one of the ABI's list; the next two are only for those */
    mpi_class_t class;
    ucc_datatype_t ucc; /* of an element once it is packed, or MPI_NO_UCC_DATATYPE */
} mpi_type_t;

/* Asks the MPI about its predefined datatypes. It refuses those that its build lacks. */
void mpi_types_init(void);

/* Returns a predefined datatype, or fills in `room` and returns that. NULL for a null handle. */
const mpi_type_t *mpi_type_describe(mpi_handle_t handle, mpi_type_t *room);

/* Whether an element lies in memory just as it is packed. False where that is hard to tell. */
bool mpi_type_is_plain(const mpi_type_t *type);

/* These move `count` elements, of any total size, and return an MPI error that they have raised. */
int mpi_type_pack(const mpi_type_t *type, const char *address, int64_t count, char *packed,
                  mpi_handle_t comm);
int mpi_type_unpack(const mpi_type_t *type, char *address, int64_t count, const char *packed,
                    mpi_handle_t comm);

#endif
