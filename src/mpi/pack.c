/* SPDX-License-Identifier: BSD-3-Clause */

/* Packing and unpacking by the MPI, which knows its datatypes and its kinds of memory. */
#include <mpi/datatype.h>

#include <ucs/sys/math.h>

#include <string.h>

enum {
    MOST_BYTES = 1 << 30, /* in one call, which counts in ints */
    TAGS = 32768
};

/* A datatype of `length` packed bytes. */
static int make_packed_type(int64_t length, mpi_handle_t *made)
{
    const mpi_abi_t *abi = &mpi_library.abi;
    mpi_handle_t piece = 0;
    int error = pmpi.Type_contiguous(MOST_BYTES, abi->packed_type, &piece);
    if (error != MPI_SUCCESS) {
        return error;
    }

    int counts[] = {(int)(length / MOST_BYTES), (int)(length % MOST_BYTES)};
    int64_t displacements[] = {0, length - counts[1]};
    mpi_handle_t types[2] = {piece};
    memcpy((char *)types + abi->handle_size, &abi->packed_type, abi->handle_size);
    error = pmpi.Type_create_struct(2, counts, displacements, types, made);
    pmpi.Type_free(&piece);
    return error == MPI_SUCCESS ? pmpi.Type_commit(made) : error;
}

/* MPI_Pack cannot take an element of gigabytes, and MPICH's refuses MPI_BOTTOM. A message can. */
static int move_by_message(const mpi_type_t *type, char *address, int count, char *packed,
                           bool packs, mpi_handle_t comm)
{
    static atomic_uint moves;
    int tag = (int)(moves++ % TAGS);
    void *ignore = mpi_library.abi.status_ignore;
    mpi_handle_t bytes = 0;
    int error = make_packed_type(count * type->size, &bytes);

    if (error == MPI_SUCCESS) {
        error = packs ? pmpi.Sendrecv(address, count, type->handle, 0, tag, packed, 1, bytes, 0,
                                      tag, mpi_layer.self, ignore)
                      : pmpi.Sendrecv(packed, 1, bytes, 0, tag, address, count, type->handle, 0,
                                      tag, mpi_layer.self, ignore);
        pmpi.Type_free(&bytes);
    }
    if (error != MPI_SUCCESS) {
        pmpi.Comm_call_errhandler(comm, error);
    }
    return error;
}

static int move(const mpi_type_t *type, char *address, int64_t count, char *packed, bool packs,
                mpi_handle_t comm)
{
    int error = MPI_SUCCESS;

    for (int64_t done = 0; done < count && type->size != 0 && error == MPI_SUCCESS;) {
        int64_t left = count - done;
        int part = (int)(left * type->size <= MOST_BYTES ? left
                         : type->size < MOST_BYTES       ? MOST_BYTES / type->size
                                                         : 1);
        int64_t length = part * type->size;
        char *from = UCS_PTR_BYTE_OFFSET(address, done * type->extent);
        int position = 0;

        if (from == NULL || length > MOST_BYTES) {
            error = move_by_message(type, from, part, packed, packs, comm);
        } else if (packs) {
            error = pmpi.Pack(from, part, type->handle, packed, (int)length, &position, comm);
        } else {
            error = pmpi.Unpack(packed, (int)length, &position, from, part, type->handle, comm);
        }
        done += part;
        packed += length;
    }
    return error;
}

int mpi_type_pack(const mpi_type_t *type, const char *address, int64_t count, char *packed,
                  mpi_handle_t comm)
{
    return move(type, (char *)address, count, packed, true, comm);
}

int mpi_type_unpack(const mpi_type_t *type, char *address, int64_t count, const char *packed,
                    mpi_handle_t comm)
{
    return move(type, address, count, (char *)packed, false, comm);
}
