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

/* Asks the MPI. False for a null handle. */
bool mpi_type_query(mpi_handle_t handle, mpi_type_t *type);

enum {
    MPI_NAMED_BITS = 9
};

extern mpi_type_t mpi_named_types[1 << MPI_NAMED_BITS];

/* The handle's entry in that hash table, or the empty one that it would take. */
static inline mpi_type_t *mpi_named_slot(mpi_handle_t handle)
{
    size_t index = handle * UINT64_C(0x9e3779b97f4a7c15) >> (64 - MPI_NAMED_BITS);

    while (mpi_named_types[index].handle != handle && mpi_named_types[index].handle != 0) {
        index = (index + 1) % ucs_static_array_size(mpi_named_types);
    }
    return &mpi_named_types[index];
}

/* Returns a predefined datatype, or fills in `room` and returns that. NULL for a null handle. */
static inline const mpi_type_t *mpi_type_describe(mpi_handle_t handle, mpi_type_t *room)
{
    const mpi_type_t *type = mpi_named_slot(handle);

    if (ucs_likely(type->is_named)) {
        return type;
    }
    return mpi_type_query(handle, room) ? room : NULL;
}

/* Whether an element lies in memory just as it is packed. False where that is hard to tell. */
bool mpi_type_is_plain(const mpi_type_t *type);

/* These move `count` elements, of any total size, and return an MPI error that they have raised. */
int mpi_type_pack(const mpi_type_t *type, const char *address, int64_t count, char *packed,
                  mpi_handle_t comm);
int mpi_type_unpack(const mpi_type_t *type, char *address, int64_t count, const char *packed,
                    mpi_handle_t comm);

#endif
