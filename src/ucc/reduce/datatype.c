/* SPDX-License-Identifier: BSD-3-Clause */

/* The sizes of datatypes, and generic ones. */
#include <ucc/reduce/reduce.h>

#include <ucs/log/log.h>

#include <stdlib.h>

/* clang-format off */
const uint8_t ucc_dt_sizes[UCC_DT_INDICES] = {
    1, 2, 4, 8, 16,
    1, 2, 4, 8, 16,
    2, 4, 8, 2, sizeof(long double),
    8, 16, 2 * sizeof(long double),
    [UCC_DT_INDEX(UCCX_DT_INT16_INT32)] = 6, 8, 12, 8, 12, sizeof(long double) + 4, 8, 16,
};
/* clang-format on */

static const char *generic_fault(const ucc_generic_dt_ops_t *ops, uint64_t flags)
{
    if ((flags & UCC_GENERIC_DT_OPS_FLAG_REDUCE) && ops->reduce.cb == NULL) {
        return "UCC_GENERIC_DT_OPS_FLAG_REDUCE needs reduce.cb";
    }
    if (flags & UCC_GENERIC_DT_OPS_FLAG_CONTIG) {
        return ops->contig_size == 0 ? "UCC_GENERIC_DT_OPS_FLAG_CONTIG needs contig_size" : NULL;
    }
    return ops->start_pack && ops->start_unpack && ops->packed_size && ops->pack && ops->unpack &&
                   ops->finish
               ? NULL
               : "a datatype that is not contiguous needs all six packing functions";
}

ucc_status_t ucc_dt_create_generic(const ucc_generic_dt_ops_t *ops, void *context,
                                   ucc_datatype_t *datatype_p)
{
    uint64_t flags = ops != NULL && (ops->mask & UCC_GENERIC_DT_OPS_FIELD_FLAGS) ? ops->flags : 0;
    const char *fault =
        ops == NULL || datatype_p == NULL ? "an argument is NULL" : generic_fault(ops, flags);
    if (fault != NULL) {
        ucs_error("ucc_dt_create_generic: %s", fault);
        return UCC_ERR_INVALID_PARAM;
    }

    ucc_dt_generic_t *generic = malloc(sizeof(*generic));
    if (generic == NULL) {
        ucs_error("no memory for a datatype");
        return UCC_ERR_NO_MEMORY;
    }

    *generic = (ucc_dt_generic_t){.ops = *ops, .context = context};
    generic->ops.flags = flags;
    if (!(flags & UCC_GENERIC_DT_OPS_FLAG_CONTIG)) {
        generic->ops.contig_size = 0;
    }
    *datatype_p = (uintptr_t)generic | UCC_DATATYPE_GENERIC;
    return UCC_OK;
}

void ucc_dt_destroy(ucc_datatype_t datatype)
{
    free(ucc_dt_generic(datatype));
}
