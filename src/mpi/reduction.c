/* SPDX-License-Identifier: BSD-3-Clause */

/* Predefined operations, and commutative ones of the user's (reduction.h). */
#include <mpi/reduction.h>

#include <ucs/sys/math.h>

#include <string.h>

enum {
    INTEGERS = UCS_BIT(MPI_CLASS_SIGNED) | UCS_BIT(MPI_CLASS_UNSIGNED),
    ORDERED = INTEGERS | UCS_BIT(MPI_CLASS_REAL) | UCS_BIT(MPI_CLASS_LONG_REAL),
    NUMBERS = ORDERED | UCS_BIT(MPI_CLASS_COMPLEX) | UCS_BIT(MPI_CLASS_LONG_COMPLEX),
    TRUTHS = INTEGERS | UCS_BIT(MPI_CLASS_LOGICAL),
    BITS = INTEGERS | UCS_BIT(MPI_CLASS_BYTE),
    PAIRS =
        UCS_BIT(MPI_CLASS_SIGNED_INT) | UCS_BIT(MPI_CLASS_REAL_INT) | UCS_BIT(MPI_CLASS_REAL_REAL),
    SCRATCH_BYTES = 8192
};

/* The classes that MPI defines each operation for. */
static const struct {
    ucc_reduction_op_t op;
    unsigned classes;
} predefined[MPI_OP_COUNT] = {
    [MPI_OP_MAX] = {UCC_OP_MAX, ORDERED},     [MPI_OP_MIN] = {UCC_OP_MIN, ORDERED},
    [MPI_OP_SUM] = {UCC_OP_SUM, NUMBERS},     [MPI_OP_PROD] = {UCC_OP_PROD, NUMBERS},
    [MPI_OP_LAND] = {UCC_OP_LAND, TRUTHS},    [MPI_OP_BAND] = {UCC_OP_BAND, BITS},
    [MPI_OP_LOR] = {UCC_OP_LOR, TRUTHS},      [MPI_OP_BOR] = {UCC_OP_BOR, BITS},
    [MPI_OP_LXOR] = {UCC_OP_LXOR, TRUTHS},    [MPI_OP_BXOR] = {UCC_OP_BXOR, BITS},
    [MPI_OP_MINLOC] = {UCC_OP_MINLOC, PAIRS}, [MPI_OP_MAXLOC] = {UCC_OP_MAXLOC, PAIRS},
};

/*
 * The user's function reads the datatype's own layout, so libucc has to move elements as they lie,
 * which would overwrite any gaps. With threads, it might run in another thread, under libucc's
 * lock.
 */
static bool users_op_fits(mpi_handle_t op, const mpi_type_t *type)
{
    int commutes = 0;

    return op != 0 && !mpi_layer.threaded && type->size != 0 && type->size <= SCRATCH_BYTES &&
           type->size == type->extent && type->size == type->true_extent && type->true_lb == 0 &&
           pmpi.Op_commutative(op, &commutes) == MPI_SUCCESS && commutes;
}

bool mpi_reduction_check(mpi_reduction_t *reduction, mpi_handle_t op, const mpi_type_t *type)
{
    *reduction = (mpi_reduction_t){.handle = op, .type = type, .datatype = type->ucc};
    for (mpi_op_t i = 0; i < MPI_OP_COUNT; i++) {
        if (mpi_library.abi.ops[i] == op) {
            reduction->op = predefined[i].op;
            return type->ucc != MPI_NO_UCC_DATATYPE &&
                   (predefined[i].classes & UCS_BIT(type->class));
        }
    }
    reduction->is_users = true;
    return users_op_fits(op, type);
}

/*
 * dst = a op b. MPI overwrites the second operand. Swapping the two would save a copy, but
 * operations that are called commutative often break ties by order, and all ranks must agree.
 */
static int reduce_piece(const mpi_reduction_t *reduction, char *dst, const char *a, const char *b,
                        size_t count)
{
    char scratch[SCRATCH_BYTES] UCS_V_ALIGNED(64);
    size_t length = count * (size_t)reduction->type->size;
    char *result = dst == a ? scratch : dst;

    if (result != b) {
        memcpy(result, b, length);
    }

    int error =
        pmpi.Reduce_local(a, result, (int)count, reduction->type->handle, reduction->handle);
    if (result != dst) {
        memcpy(dst, result, length);
    }
    return error;
}

static ucc_status_t reduce_by_user(const ucc_reduce_cb_params_t *params)
{
    const mpi_reduction_t *reduction = params->cb_ctx;
    size_t size = (size_t)reduction->type->size;
    size_t piece = SCRATCH_BYTES / size;

    for (size_t vector = 0; vector < params->n_vectors; vector++) {
        const char *a = vector == 0 ? params->src1 : params->dst;
        const char *b = (const char *)params->src2 + vector * params->stride;
        for (size_t done = 0; done < params->count; done += piece) {
            if (reduce_piece(reduction, (char *)params->dst + done * size, a + done * size,
                             b + done * size,
                             ucs_min(piece, params->count - done)) != MPI_SUCCESS) {
                return UCC_ERR_NO_MESSAGE;
            }
        }
    }
    return UCC_OK;
}

bool mpi_reduction_open(mpi_reduction_t *reduction)
{
    ucc_generic_dt_ops_t ops = {.mask = UCC_GENERIC_DT_OPS_FIELD_FLAGS,
                                .flags =
                                    UCC_GENERIC_DT_OPS_FLAG_CONTIG | UCC_GENERIC_DT_OPS_FLAG_REDUCE,
                                .contig_size = (size_t)reduction->type->size,
                                .reduce = {reduce_by_user, reduction}};

    return ucc_dt_create_generic(&ops, NULL, &reduction->datatype) == UCC_OK;
}

void mpi_reduction_close(mpi_reduction_t *reduction)
{
    ucc_dt_destroy(reduction->datatype);
}
