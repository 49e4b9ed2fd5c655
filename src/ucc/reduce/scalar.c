/* SPDX-License-Identifier: BSD-3-Clause */

/* Kernels that take an element at a time, and averages. UCC_DT_FLOAT128 is C's long double. */
#include <ucc/reduce/half.h>
#include <ucc/reduce/kernels.h>

#include <float.h>

#define SELECT(condition, x, y) ((condition) ? (x) : (y))
#define TRUTH(condition, like)  (condition)

/* x87's format leaves padding, which ranks that compare their results would find unequal. */
static inline void clear_padding(void *element, size_t size)
{
    enum {
        X87_DIGITS = 64,
        X87_BYTES = 10
    };

    for (size_t i = 0; LDBL_MANT_DIG == X87_DIGITS && i < size; i += sizeof(long double)) {
        memset((char *)element + i + X87_BYTES, 0, sizeof(long double) - X87_BYTES);
    }
}

#define STORE(place, value)                                             \
    memcpy(place, &(value), sizeof(value));                             \
    clear_padding(place, _Generic(value, long double                    \
                                  : sizeof(value), long double _Complex \
                                  : sizeof(value), default : 0))

#define SCALAR_KERNEL(op, name, type)                                               \
    static void op##_##name(void *dst, const void *a, const void *b, size_t length) \
    {                                                                               \
        for (size_t i = 0; i < length; i += sizeof(type)) {                         \
            type x;                                                                 \
            type y;                                                                 \
            memcpy(&x, (const char *)a + i, sizeof(x));                             \
            memcpy(&y, (const char *)b + i, sizeof(y));                             \
            x = OP_##op(x, y);                                                      \
            STORE((char *)dst + i, x);                                              \
        }                                                                           \
    }

#define LOCATION_KERNEL(op, beats, name, type, place_type)                                  \
    static void op##_##name(void *dst, const void *a, const void *b, size_t length)         \
    {                                                                                       \
        typedef struct __attribute__((packed)) {                                            \
            type value;                                                                     \
            place_type place;                                                               \
        } pair_t;                                                                           \
        for (size_t i = 0; i < length; i += sizeof(pair_t)) {                               \
            pair_t x;                                                                       \
            pair_t y;                                                                       \
            memcpy(&x, (const char *)a + i, sizeof(x));                                     \
            memcpy(&y, (const char *)b + i, sizeof(y));                                     \
            bool wins = y.value beats x.value || (y.value == x.value && y.place < x.place); \
            memmove((char *)dst + i, (const char *)(wins ? b : a) + i, sizeof(pair_t));     \
        }                                                                                   \
    }

#define LOCATION_KERNELS(name, type, place_type)       \
    LOCATION_KERNEL(maxloc, >, name, type, place_type) \
    LOCATION_KERNEL(minloc, <, name, type, place_type)

#define LOCATION_ROW(name) [UCC_OP_MAXLOC] = maxloc_##name, [UCC_OP_MINLOC] = minloc_##name

#define DIVIDER(name, type, quotient)                               \
    static void divide_##name(char *data, size_t length, int32_t n) \
    {                                                               \
        for (size_t i = 0; i < length; i += sizeof(type)) {         \
            type x;                                                 \
            memcpy(&x, data + i, sizeof(x));                        \
            x = quotient;                                           \
            STORE(data + i, x);                                     \
        }                                                           \
    }

/* clang-format off */
BIT_KERNELS(SCALAR_KERNEL, u128, __uint128_t)
UNSIGNED_KERNELS(SCALAR_KERNEL, u128, __uint128_t)
ORDER_KERNELS(SCALAR_KERNEL, i128, __int128_t)
REAL_KERNELS(SCALAR_KERNEL, f128, long double)
SCALAR_KERNEL(prod, c32, float _Complex)
SCALAR_KERNEL(prod, c64, double _Complex)
SCALAR_KERNEL(prod, c128, long double _Complex)
LOCATION_KERNELS(i16_i32, int16_t, int32_t)
LOCATION_KERNELS(i32_i32, int32_t, int32_t)
LOCATION_KERNELS(i64_i32, int64_t, int32_t)
LOCATION_KERNELS(f32_i32, float, int32_t)
LOCATION_KERNELS(f64_i32, double, int32_t)
LOCATION_KERNELS(f128_i32, long double, int32_t)
LOCATION_KERNELS(f32_f32, float, float)
LOCATION_KERNELS(f64_f64, double, double)

const ucc_kernels_t ucc_kernels_scalar = {{
    [UCC_DT_INDEX(UCC_DT_INT128)]           = {INTEGER_ROW(u128, i128, u128)},
    [UCC_DT_INDEX(UCC_DT_UINT128)]          = {INTEGER_ROW(u128, u128, u128)},
    [UCC_DT_INDEX(UCC_DT_FLOAT128)]         = {REAL_ROW(f128, f128)},
    [UCC_DT_INDEX(UCC_DT_FLOAT32_COMPLEX)]  = {[UCC_OP_PROD] = prod_c32},
    [UCC_DT_INDEX(UCC_DT_FLOAT64_COMPLEX)]  = {[UCC_OP_PROD] = prod_c64},
    [UCC_DT_INDEX(UCC_DT_FLOAT128_COMPLEX)] = {[UCC_OP_SUM] = sum_f128, [UCC_OP_PROD] = prod_c128},
    [UCC_DT_INDEX(UCCX_DT_INT16_INT32)]     = {LOCATION_ROW(i16_i32)},
    [UCC_DT_INDEX(UCCX_DT_INT32_INT32)]     = {LOCATION_ROW(i32_i32)},
    [UCC_DT_INDEX(UCCX_DT_INT64_INT32)]     = {LOCATION_ROW(i64_i32)},
    [UCC_DT_INDEX(UCCX_DT_FLOAT32_INT32)]   = {LOCATION_ROW(f32_i32)},
    [UCC_DT_INDEX(UCCX_DT_FLOAT64_INT32)]   = {LOCATION_ROW(f64_i32)},
    [UCC_DT_INDEX(UCCX_DT_FLOAT128_INT32)]  = {LOCATION_ROW(f128_i32)},
    [UCC_DT_INDEX(UCCX_DT_FLOAT32_FLOAT32)] = {LOCATION_ROW(f32_f32)},
    [UCC_DT_INDEX(UCCX_DT_FLOAT64_FLOAT64)] = {LOCATION_ROW(f64_f64)},
}};

DIVIDER(i8, int8_t, x / n)
DIVIDER(i16, int16_t, x / n)
DIVIDER(i32, int32_t, x / n)
DIVIDER(i64, int64_t, x / n)
DIVIDER(i128, __int128_t, x / n)
DIVIDER(u8, uint8_t, x / n)
DIVIDER(u16, uint16_t, x / n)
DIVIDER(u32, uint32_t, x / n)
DIVIDER(u64, uint64_t, x / n)
DIVIDER(u128, __uint128_t, x / n)
DIVIDER(f16, uint16_t, ucc_float16_narrow(ucc_float16_widen(x) / n))
DIVIDER(bf16, uint16_t, ucc_bfloat16_narrow(ucc_bfloat16_widen(x) / n))
DIVIDER(f32, float, x / n)
DIVIDER(f64, double, x / n)
DIVIDER(f128, long double, x / n)

static void (*const dividers[UCC_DT_PREDEFINED_LAST])(char *data, size_t length, int32_t n) = {
    divide_i8, divide_i16, divide_i32, divide_i64, divide_i128,
    divide_u8, divide_u16, divide_u32, divide_u64, divide_u128,
    divide_f16, divide_f32, divide_f64, divide_bf16, divide_f128,
    divide_f32, divide_f64, divide_f128,
};
/* clang-format on */

void ucc_reduce_average(ucc_datatype_t datatype, void *data, size_t length, uint32_t ranks)
{
    dividers[UCC_DT_INDEX(datatype)](data, length, (int32_t)ranks);
}
