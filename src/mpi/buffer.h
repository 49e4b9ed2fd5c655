/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One side of a collective, from MPI's arguments to libucc's. libucc gets the program's own memory
 * where that lies as it would be packed, and a packed copy otherwise. So each rank deals with its
 * own datatype, and no other rank need know how.
 */
#ifndef MPI_BUFFER_H
#define MPI_BUFFER_H

#include <mpi/comm.h>
#include <mpi/datatype.h>

typedef enum {
    MPI_SHAPE_NONE,
    MPI_SHAPE_ONE,    /* one block */
    MPI_SHAPE_EACH,   /* an equal block for each rank */
    MPI_SHAPE_COUNTS, /* blocks with counts, one after the other */
    MPI_SHAPE_VECTOR  /* blocks with counts and displacements */
} mpi_shape_t;

/* As the program gave it. */
typedef struct {
    mpi_shape_t shape;
    bool wide; /* the arguments of a large-count call */
    mpi_word_t address;
    mpi_word_t count; /* or the array of them */
    mpi_word_t displacements;
    mpi_handle_t datatype;
} mpi_buffer_args_t;

enum {
    MPI_ALL_BLOCKS = -1,
    MPI_BUFFER_ROOM = 1024
};

typedef struct {
    mpi_buffer_args_t args;
    const mpi_comm_t *comm;
    const mpi_type_t *type;
    int64_t elements; /* in all its blocks */
    char *packed;     /* NULL if libucc gets the program's memory */
    void *heap;
    mpi_type_t derived;
    char room[MPI_BUFFER_ROOM] UCS_V_ALIGNED(16);
} mpi_buffer_t;

static inline int64_t mpi_array_entry(mpi_word_t array, bool wide, uint32_t index)
{
    return wide ? ((const int64_t *)array)[index] : ((const int *)array)[index];
}

static inline size_t mpi_buffer_bytes(const mpi_buffer_t *buffer)
{
    return (size_t)(buffer->elements * buffer->type->size);
}

/* Reads buffer->args. False if they are wrong, which the MPI is left to report. */
bool mpi_buffer_check(mpi_buffer_t *buffer, const mpi_comm_t *comm);

typedef enum {
    MPI_LAYOUT_ANY,
    MPI_LAYOUT_OWN, /* the program's memory, whatever the order of the bytes in an element */
    MPI_LAYOUT_PACKED
} mpi_layout_t;

/*
 * Fills in `info`, either of libucc's two descriptions. It counts in elements of `datatype`, or in
 * bytes for MPI_NO_UCC_DATATYPE. False if there is no memory. Free buffer->heap afterwards.
 */
bool mpi_buffer_open(mpi_buffer_t *buffer, mpi_layout_t layout, ucc_datatype_t datatype,
                     void *info);

/* Move one block, or MPI_ALL_BLOCKS, of a buffer that is packed. They return an MPI error. */
int mpi_buffer_pack(const mpi_buffer_t *buffer, int64_t block);
int mpi_buffer_unpack(const mpi_buffer_t *buffer, int64_t block);

#endif
