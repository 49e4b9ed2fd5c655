/* SPDX-License-Identifier: BSD-3-Clause */

/* The sides of a collective (buffer.h). */
#include <mpi/buffer.h>

#include <stdlib.h>

/* Packing less than this takes no longer than finding out that there is no need. */
enum {
    INSPECT_FROM = 2048
};

static bool has_arrays(const mpi_buffer_args_t *args)
{
    return args->shape >= MPI_SHAPE_COUNTS;
}

static int64_t block_count(const mpi_buffer_args_t *args, uint32_t block)
{
    if (has_arrays(args)) {
        return mpi_array_entry(args->count, args->wide, block);
    }
    return args->wide ? (int64_t)args->count : (int)args->count;
}

/* Negative if a count is, or their sum overflows. */
static int64_t count_elements(const mpi_buffer_args_t *args, uint32_t ranks)
{
    int64_t total = 0;

    if (!has_arrays(args)) {
        return __builtin_mul_overflow(block_count(args, 0),
                                      args->shape == MPI_SHAPE_EACH ? ranks : 1, &total)
                   ? -1
                   : total;
    }
    if (args->count == 0 || (args->shape == MPI_SHAPE_VECTOR && args->displacements == 0)) {
        return -1;
    }
    for (uint32_t block = 0; block < ranks; block++) {
        int64_t count = block_count(args, block);
        if (count < 0 || __builtin_add_overflow(total, count, &total)) {
            return -1;
        }
    }
    return total;
}

bool mpi_buffer_check(mpi_buffer_t *buffer, const mpi_comm_t *comm)
{
    const mpi_buffer_args_t *args = &buffer->args;
    int64_t bytes;

    buffer->comm = comm;
    buffer->elements = count_elements(args, comm->size);
    buffer->type = mpi_type_describe(args->datatype, &buffer->derived);
    return buffer->type != NULL && buffer->elements >= 0 &&
           !__builtin_mul_overflow(buffer->elements, buffer->type->size, &bytes) &&
           (bytes == 0 || (args->address != mpi_library.abi.in_place &&
                           (args->address != 0 || !buffer->type->is_named)));
}

static bool lies_packed(const mpi_buffer_t *buffer)
{
    const mpi_type_t *type = buffer->type;
    bool is_single = buffer->args.shape == MPI_SHAPE_ONE && buffer->elements == 1;

    if (type->size != type->true_extent || (type->size != type->extent && !is_single)) {
        return false;
    }
    return type->is_named || (mpi_buffer_bytes(buffer) >= INSPECT_FROM && mpi_type_is_plain(type));
}

/* `arrays` has room for the counts and the displacements. */
static void fill_arrays(const mpi_buffer_t *buffer, int64_t scale, uint64_t *arrays)
{
    const mpi_buffer_args_t *args = &buffer->args;
    bool displaced = args->shape == MPI_SHAPE_VECTOR && buffer->packed == NULL;
    uint32_t ranks = buffer->comm->size;
    int64_t next = 0;

    for (uint32_t block = 0; block < ranks; block++) {
        int64_t count = block_count(args, block);
        int64_t start = displaced ? mpi_array_entry(args->displacements, args->wide, block) : next;
        arrays[block] = (uint64_t)count * (uint64_t)scale;
        arrays[ranks + block] = (uint64_t)start * (uint64_t)scale;
        next += count;
    }
}

bool mpi_buffer_open(mpi_buffer_t *buffer, mpi_layout_t layout, ucc_datatype_t datatype, void *info)
{
    size_t bytes = mpi_buffer_bytes(buffer);
    bool packs = bytes != 0 &&
                 (layout == MPI_LAYOUT_ANY ? !lies_packed(buffer) : layout == MPI_LAYOUT_PACKED);
    size_t array_bytes = has_arrays(&buffer->args) ? 2 * sizeof(uint64_t) * buffer->comm->size : 0;
    size_t needed = array_bytes + (packs ? bytes : 0);
    char *memory = buffer->room;

    if (ucs_unlikely(needed > sizeof(buffer->room)) &&
        (memory = buffer->heap = malloc(needed)) == NULL) {
        return false;
    }
    buffer->packed = packs ? memory + array_bytes : NULL;

    void *data = packs ? buffer->packed : (void *)(buffer->args.address + buffer->type->true_lb);
    int64_t scale = datatype == MPI_NO_UCC_DATATYPE ? buffer->type->size : 1;
    datatype = datatype == MPI_NO_UCC_DATATYPE ? UCC_DT_UINT8 : datatype;
    if (array_bytes == 0) {
        *(ucc_coll_buffer_info_t *)info = (ucc_coll_buffer_info_t){
            data, (uint64_t)(buffer->elements * scale), datatype, UCC_MEMORY_TYPE_UNKNOWN};
    } else {
        uint64_t *arrays = (uint64_t *)memory;
        fill_arrays(buffer, scale, arrays);
        *(ucc_coll_buffer_info_v_t *)info = (ucc_coll_buffer_info_v_t){
            data, arrays, arrays + buffer->comm->size, datatype, UCC_MEMORY_TYPE_UNKNOWN};
    }
    return true;
}

static int move_run(const mpi_buffer_t *buffer, int64_t start, int64_t count, int64_t packed_start,
                    bool packs)
{
    const mpi_type_t *type = buffer->type;
    char *address = (char *)(buffer->args.address + start * type->extent);
    char *packed = buffer->packed + packed_start * type->size;

    return packs ? mpi_type_pack(type, address, count, packed, buffer->comm->handle)
                 : mpi_type_unpack(type, address, count, packed, buffer->comm->handle);
}

static int move_blocks(const mpi_buffer_t *buffer, int64_t only, bool packs)
{
    const mpi_buffer_args_t *args = &buffer->args;
    bool displaced = args->shape == MPI_SHAPE_VECTOR;
    int error = MPI_SUCCESS;
    int64_t next = 0;

    if (args->shape == MPI_SHAPE_ONE || (only == MPI_ALL_BLOCKS && !displaced)) {
        return move_run(buffer, 0, buffer->elements, 0, packs);
    }
    for (uint32_t block = 0; block < buffer->comm->size && error == MPI_SUCCESS; block++) {
        int64_t count = block_count(args, block);
        if (only == MPI_ALL_BLOCKS || only == block) {
            int64_t start =
                displaced ? mpi_array_entry(args->displacements, args->wide, block) : next;
            error = move_run(buffer, start, count, next, packs);
        }
        next += count;
    }
    return error;
}

int mpi_buffer_pack(const mpi_buffer_t *buffer, int64_t block)
{
    return move_blocks(buffer, block, true);
}

int mpi_buffer_unpack(const mpi_buffer_t *buffer, int64_t block)
{
    return move_blocks(buffer, block, false);
}
