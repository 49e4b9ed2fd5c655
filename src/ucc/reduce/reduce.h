/* SPDX-License-Identifier: BSD-3-Clause */

/* Datatypes, and reductions of them. Buffers may have any alignment. */
#ifndef UCC_REDUCE_REDUCE_H
#define UCC_REDUCE_REDUCE_H

#include <ucc/api/uccx.h>

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>

BEGIN_C_DECLS

#define UCC_DT_INDEX(datatype) ((datatype) >> UCC_DATATYPE_SHIFT)

/* UCC's predefined datatypes, a gap, and the pairs. */
#define UCC_DT_INDICES (UCC_DT_INDEX(UCCX_DT_FLOAT64_FLOAT64) + 1)

struct ucc_dt_generic {
    ucc_generic_dt_ops_t ops;
    void *context;
};

/* dst[i] = a[i] op b[i], for `length` bytes. `dst` may be `a` or `b`. */
typedef void (*ucc_kernel_t)(void *dst, const void *a, const void *b, size_t length);

/* By datatype and operation; NULL where this instruction set has nothing to add. */
typedef struct {
    ucc_kernel_t kernel[UCC_DT_INDICES][UCC_OP_LAST];
} ucc_kernels_t;

typedef enum {
    UCC_SIMD_PORTABLE,
    UCC_SIMD_AVX2,
    UCC_SIMD_AVX512
} ucc_simd_t;

typedef struct {
    ucc_kernel_t kernel; /* NULL for a generic datatype */
    ucc_datatype_t datatype;
    size_t element; /* its size */
} ucc_reducer_t;

enum {
    UCC_REDUCE_MANY_BLOCK = 4096
};

extern const uint8_t ucc_dt_sizes[UCC_DT_INDICES];

/* NULL for a predefined datatype. */
static inline ucc_dt_generic_t *ucc_dt_generic(ucc_datatype_t datatype)
{
    return (datatype & UCC_DATATYPE_CLASS_MASK) == UCC_DATATYPE_GENERIC
               ? (ucc_dt_generic_t *)(datatype & ~(uint64_t)UCC_DATATYPE_CLASS_MASK)
               : NULL;
}

/* The size of an element; 0 if the datatype is not contiguous, or is none. */
static inline size_t ucc_dt_size(ucc_datatype_t datatype)
{
    if (ucs_likely((datatype & UCC_DATATYPE_CLASS_MASK) == UCC_DATATYPE_PREDEFINED)) {
        uint64_t index = UCC_DT_INDEX(datatype);
        return index < UCC_DT_INDICES ? ucc_dt_sizes[index] : 0;
    }

    const ucc_dt_generic_t *generic = ucc_dt_generic(datatype);
    return generic != NULL ? generic->ops.contig_size : 0;
}

/* The widest kernels, up to `limit`, that this processor can run. */
const ucc_kernels_t *ucc_kernels_select(ucc_simd_t limit);

/*
 * UCC_OP_AVG gives a sum, which ucc_reduce_average() finishes. UCC_ERR_NOT_SUPPORTED, with no
 * message, if the datatype has no such operation.
 */
ucc_status_t ucc_reducer_init(ucc_reducer_t *reducer, const ucc_kernels_t *kernels,
                              ucc_datatype_t datatype, ucc_reduction_op_t op);

ucc_status_t ucc_reduce_generic(const ucc_reducer_t *reducer, void *dst, const void *a,
                                const void *b, size_t length);

/* As ucc_kernel_t. Ranks that must get the same bits have to give `a` and `b` in the same order. */
static inline ucc_status_t ucc_reduce(const ucc_reducer_t *reducer, void *dst, const void *a,
                                      const void *b, size_t length)
{
    if (ucs_unlikely(reducer->kernel == NULL)) {
        return ucc_reduce_generic(reducer, dst, a, b, length);
    }
    reducer->kernel(dst, a, b, length);
    return UCC_OK;
}

/*
 * Reduces two or more sources from left to right, in one pass over memory. `dst` may be any of
 * them. An element must not be larger than UCC_REDUCE_MANY_BLOCK.
 */
ucc_status_t ucc_reduce_many(const ucc_reducer_t *reducer, void *dst, const char *const *sources,
                             size_t count, size_t length);

/* Divides the elements of a predefined datatype by `ranks`. */
void ucc_reduce_average(ucc_datatype_t datatype, void *data, size_t length, uint32_t ranks);

END_C_DECLS

#endif
