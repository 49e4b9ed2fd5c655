/* SPDX-License-Identifier: BSD-3-Clause */

/* The tables of kernels, and the operations as expressions. */
#ifndef UCC_REDUCE_KERNELS_H
#define UCC_REDUCE_KERNELS_H

#include <ucc/reduce/reduce.h>

#include <string.h>

/* These have the same datatypes and give the same results, but for the payloads of NaNs. */
extern const ucc_kernels_t ucc_kernels_portable;
#ifdef __x86_64__
extern const ucc_kernels_t ucc_kernels_avx2;
extern const ucc_kernels_t ucc_kernels_avx512;
#endif

/* What vectors cannot do: 128-bit datatypes, pairs, and products of complex numbers. */
extern const ucc_kernels_t ucc_kernels_scalar;

#define OP_sum(x, y)  ((x) + (y))
#define OP_prod(x, y) ((x) * (y))
#define OP_band(x, y) ((x) & (y))
#define OP_bor(x, y)  ((x) | (y))
#define OP_bxor(x, y) ((x) ^ (y))
/* The includer defines SELECT(condition, if_true, if_false) and TRUTH(condition, like). */
#define OP_max(x, y)  SELECT((y) > (x), y, x)
#define OP_min(x, y)  SELECT((y) < (x), y, x)
#define OP_land(x, y) TRUTH(((x) != 0) & ((y) != 0), x)
#define OP_lor(x, y)  TRUTH(((x) | (y)) != 0, x)
#define OP_lxor(x, y) TRUTH(((x) != 0) ^ ((y) != 0), x)

/* These apply KERNEL(operation, name, type), which defines operation_name(). */
#define ORDER_KERNELS(KERNEL, name, type) KERNEL(max, name, type) KERNEL(min, name, type)
#define REAL_KERNELS(KERNEL, name, type) \
    KERNEL(sum, name, type) KERNEL(prod, name, type) ORDER_KERNELS(KERNEL, name, type)
#define BIT_KERNELS(KERNEL, name, type) \
    KERNEL(band, name, type) KERNEL(bor, name, type) KERNEL(bxor, name, type)
#define UNSIGNED_KERNELS(KERNEL, name, type) \
    REAL_KERNELS(KERNEL, name, type)         \
    KERNEL(land, name, type) KERNEL(lor, name, type) KERNEL(lxor, name, type)

/* Rows of a table. Only the order of integers depends on their sign, and bits have no width. */
#define REAL_ROW(name, order)                                                           \
    [UCC_OP_SUM] = sum_##name, [UCC_OP_PROD] = prod_##name, [UCC_OP_MAX] = max_##order, \
    [UCC_OP_MIN] = min_##order
#define INTEGER_ROW(name, order, bits)                                               \
    REAL_ROW(name, order), [UCC_OP_LAND] = land_##name, [UCC_OP_LOR] = lor_##name,   \
                           [UCC_OP_LXOR] = lxor_##name, [UCC_OP_BAND] = band_##bits, \
                           [UCC_OP_BOR] = bor_##bits, [UCC_OP_BXOR] = bxor_##bits

#endif
