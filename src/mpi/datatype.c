/* SPDX-License-Identifier: BSD-3-Clause */

/* Describing datatypes (datatype.h). */
#include <mpi/datatype.h>

#include <string.h>

enum {
    MAX_STRUCT_MEMBERS = 16,
    MAX_DEPTH = 8
};

mpi_type_t mpi_named_types[1 << MPI_NAMED_BITS];

static const struct {
    mpi_class_t class;
    int64_t size;
    ucc_datatype_t ucc;
} equivalents[] = {
    {MPI_CLASS_BYTE, 1, UCC_DT_UINT8},
    {MPI_CLASS_LOGICAL, 1, UCC_DT_UINT8},
    {MPI_CLASS_LOGICAL, 2, UCC_DT_UINT16},
    {MPI_CLASS_LOGICAL, 4, UCC_DT_UINT32},
    {MPI_CLASS_LOGICAL, 8, UCC_DT_UINT64},
    {MPI_CLASS_SIGNED, 1, UCC_DT_INT8},
    {MPI_CLASS_SIGNED, 2, UCC_DT_INT16},
    {MPI_CLASS_SIGNED, 4, UCC_DT_INT32},
    {MPI_CLASS_SIGNED, 8, UCC_DT_INT64},
    {MPI_CLASS_UNSIGNED, 1, UCC_DT_UINT8},
    {MPI_CLASS_UNSIGNED, 2, UCC_DT_UINT16},
    {MPI_CLASS_UNSIGNED, 4, UCC_DT_UINT32},
    {MPI_CLASS_UNSIGNED, 8, UCC_DT_UINT64},
    {MPI_CLASS_REAL, 4, UCC_DT_FLOAT32},
    {MPI_CLASS_REAL, 8, UCC_DT_FLOAT64},
    {MPI_CLASS_COMPLEX, 8, UCC_DT_FLOAT32_COMPLEX},
    {MPI_CLASS_COMPLEX, 16, UCC_DT_FLOAT64_COMPLEX},
    {MPI_CLASS_LONG_REAL, sizeof(long double), UCC_DT_FLOAT128},
    {MPI_CLASS_LONG_COMPLEX, 2 * sizeof(long double), UCC_DT_FLOAT128_COMPLEX},
    {MPI_CLASS_SIGNED_INT, 6, UCCX_DT_INT16_INT32},
    {MPI_CLASS_SIGNED_INT, 8, UCCX_DT_INT32_INT32},
    {MPI_CLASS_SIGNED_INT, 12, UCCX_DT_INT64_INT32},
    {MPI_CLASS_REAL_INT, 8, UCCX_DT_FLOAT32_INT32},
    {MPI_CLASS_REAL_INT, 12, UCCX_DT_FLOAT64_INT32},
    {MPI_CLASS_REAL_INT, sizeof(long double) + 4, UCCX_DT_FLOAT128_INT32},
    {MPI_CLASS_REAL_REAL, 8, UCCX_DT_FLOAT32_FLOAT32},
    {MPI_CLASS_REAL_REAL, 16, UCCX_DT_FLOAT64_FLOAT64},
};

bool mpi_type_query(mpi_handle_t handle, mpi_type_t *type)
{
    int64_t lb;

    *type = (mpi_type_t){.handle = handle, .ucc = MPI_NO_UCC_DATATYPE};
    return handle != 0 && handle != mpi_library.abi.datatype_null &&
           pmpi.Type_size_x(handle, &type->size) == MPI_SUCCESS && type->size >= 0 &&
           pmpi.Type_get_extent_x(handle, &lb, &type->extent) == MPI_SUCCESS &&
           pmpi.Type_get_true_extent_x(handle, &type->true_lb, &type->true_extent) == MPI_SUCCESS;
}

void mpi_types_init(void)
{
    const mpi_abi_t *abi = &mpi_library.abi;

    for (const mpi_named_type_t *entry = abi->types; entry < abi->types + abi->type_count;
         entry++) {
        mpi_type_t type;
        if (!mpi_type_query(entry->handle, &type) || type.size == 0) {
            continue;
        }
        type.is_named = true;
        type.class = entry->class;
        for (size_t i = 0; i < ucs_static_array_size(equivalents); i++) {
            if (equivalents[i].class == type.class && equivalents[i].size == type.size) {
                type.ucc = equivalents[i].ucc;
            }
        }
        *mpi_named_slot(type.handle) = type;
    }
}

/* ---- Looking into a derived datatype ---- */

typedef struct {
    int combiner; /* counted from MPI_COMBINER_NAMED */
    int ints;
    int addresses;
    int types;
    bool has_large_counts;
} envelope_t;

static envelope_t envelope_of(mpi_handle_t handle)
{
    envelope_t envelope = {0};

    if (pmpi.Type_get_envelope_c != NULL) {
        int64_t counts[4] = {0};
        pmpi.Type_get_envelope_c(handle, &counts[0], &counts[1], &counts[2], &counts[3],
                                 &envelope.combiner);
        envelope = (envelope_t){envelope.combiner, (int)counts[0], (int)counts[1], (int)counts[3],
                                counts[2] != 0};
    } else {
        pmpi.Type_get_envelope(handle, &envelope.ints, &envelope.addresses, &envelope.types,
                               &envelope.combiner);
    }
    envelope.combiner -= mpi_library.abi.combiner_named;
    return envelope;
}

static bool is_plain(const mpi_type_t *type, unsigned depth);

static bool run_is_plain(const mpi_type_t *type, int64_t count, unsigned depth)
{
    return (count <= 1 || type->extent == type->size) && is_plain(type, depth + 1);
}

static bool struct_is_plain(const int *ints, const int64_t *displacements, const mpi_type_t *parts,
                            unsigned depth)
{
    int64_t end = 0;

    for (int i = 0; i < ints[0]; i++) {
        int64_t start = displacements[i] + parts[i].true_lb;
        if ((i > 0 && start != end) || !run_is_plain(&parts[i], ints[1 + i], depth)) {
            return false;
        }
        end = start + ints[1 + i] * parts[i].size;
    }
    return true;
}

static bool contents_are_plain(int combiner, const int *ints, const int64_t *addresses,
                               const mpi_type_t *parts, unsigned depth)
{
    switch (combiner) {
    case MPI_COMBINER_CONTIGUOUS:
        return run_is_plain(parts, ints[0], depth);
    case MPI_COMBINER_VECTOR:
        return ints[2] == ints[1] && run_is_plain(parts, (int64_t)ints[0] * ints[1], depth);
    case MPI_COMBINER_HVECTOR:
        return addresses[0] == ints[1] * parts->size && run_is_plain(parts, ints[1], depth);
    case MPI_COMBINER_STRUCT:
        return struct_is_plain(ints, addresses, parts, depth);
    default:
        return run_is_plain(parts, 1, depth);
    }
}

/* MPI_Type_get_contents gives new references, but not to predefined datatypes. */
static void release_part(mpi_handle_t handle)
{
    int combiner = envelope_of(handle).combiner;

    if (combiner != MPI_COMBINER_NAMED &&
        (combiner < MPI_COMBINER_F90_REAL || combiner > MPI_COMBINER_F90_INTEGER)) {
        pmpi.Type_free(&handle);
    }
}

/* A datatype with no gaps may still have its bytes in another order. */
static bool is_plain(const mpi_type_t *type, unsigned depth)
{
    static const uint32_t understood =
        UCS_BIT(MPI_COMBINER_DUP) | UCS_BIT(MPI_COMBINER_CONTIGUOUS) |
        UCS_BIT(MPI_COMBINER_VECTOR) | UCS_BIT(MPI_COMBINER_HVECTOR) |
        UCS_BIT(MPI_COMBINER_STRUCT) | UCS_BIT(MPI_COMBINER_RESIZED);

    if (type->size != type->true_extent || type->is_named) {
        return type->size == type->true_extent;
    }

    envelope_t envelope = envelope_of(type->handle);
    if (depth > MAX_DEPTH || !(understood & UCS_BIT(envelope.combiner)) ||
        envelope.has_large_counts || envelope.types > MAX_STRUCT_MEMBERS || envelope.types < 1) {
        return envelope.combiner == MPI_COMBINER_NAMED;
    }

    int ints[MAX_STRUCT_MEMBERS + 1];
    int64_t addresses[MAX_STRUCT_MEMBERS];
    mpi_handle_t handles[MAX_STRUCT_MEMBERS];
    mpi_type_t parts[MAX_STRUCT_MEMBERS] = {0};
    if (pmpi.Type_get_contents(type->handle, envelope.ints, envelope.addresses, envelope.types,
                               ints, addresses, handles) != MPI_SUCCESS) {
        return false;
    }

    size_t stride = mpi_library.abi.handle_size;
    for (int i = 0; i < envelope.types; i++) {
        mpi_handle_t handle = 0;
        memcpy(&handle, (char *)handles + i * stride, stride);
        const mpi_type_t *part = mpi_type_describe(handle, &parts[i]);
        parts[i] = part != NULL ? *part : parts[i];
    }

    bool plain = contents_are_plain(envelope.combiner, ints, addresses, parts, depth);
    for (int i = 0; i < envelope.types; i++) {
        if (!parts[i].is_named) {
            release_part(parts[i].handle);
        }
    }
    return plain;
}

bool mpi_type_is_plain(const mpi_type_t *type)
{
    return is_plain(type, 0);
}
