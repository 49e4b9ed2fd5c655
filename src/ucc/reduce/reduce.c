/* SPDX-License-Identifier: BSD-3-Clause */

/* Choosing a kernel, and reducing with it. */
#include <ucc/reduce/kernels.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>
#include <ucs/sys/math.h>

#ifdef __x86_64__
#include <cpuid.h>

/* Not every compiler's __builtin_cpu_supports() knows this one. */
static bool cpu_has_f16c(void)
{
    unsigned eax, ebx, ecx, edx;

    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}
#endif

const ucc_kernels_t *ucc_kernels_select(ucc_simd_t limit)
{
#ifdef __x86_64__
    if (limit >= UCC_SIMD_AVX512 && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
        return &ucc_kernels_avx512;
    }
    if (limit >= UCC_SIMD_AVX2 && __builtin_cpu_supports("avx2") && cpu_has_f16c()) {
        return &ucc_kernels_avx2;
    }
#endif
    return &ucc_kernels_portable;
}

ucc_status_t ucc_reducer_init(ucc_reducer_t *reducer, const ucc_kernels_t *kernels,
                              ucc_datatype_t datatype, ucc_reduction_op_t op)
{
    const ucc_dt_generic_t *generic = ucc_dt_generic(datatype);

    *reducer = (ucc_reducer_t){.datatype = datatype, .element = ucc_dt_size(datatype)};
    if (reducer->element == 0) {
        return UCC_ERR_NOT_SUPPORTED;
    }
    if (generic != NULL) {
        return generic->ops.flags & UCC_GENERIC_DT_OPS_FLAG_REDUCE ? UCC_OK : UCC_ERR_NOT_SUPPORTED;
    }

    ucc_reduction_op_t column = op == UCC_OP_AVG ? UCC_OP_SUM : op;
    reducer->kernel = kernels->kernel[UCC_DT_INDEX(datatype)][column];
    if (reducer->kernel == NULL) {
        reducer->kernel = ucc_kernels_scalar.kernel[UCC_DT_INDEX(datatype)][column];
    }
    return reducer->kernel != NULL ? UCC_OK : UCC_ERR_NOT_SUPPORTED;
}

ucc_status_t ucc_reduce_generic(const ucc_reducer_t *reducer, void *dst, const void *a,
                                const void *b, size_t length)
{
    ucc_dt_generic_t *generic = ucc_dt_generic(reducer->datatype);
    ucc_reduce_cb_params_t params = {.src1 = (void *)a,
                                     .src2 = (void *)b,
                                     .dst = dst,
                                     .n_vectors = 1,
                                     .count = length / reducer->element,
                                     .stride = length,
                                     .dt = generic,
                                     .cb_ctx = generic->ops.reduce.cb_ctx};

    ucc_status_t status = generic->ops.reduce.cb(&params);
    if (status != UCC_OK) {
        ucs_error("a datatype's reduce.cb has failed with status %d", (int)status);
    }
    return status > UCC_OK ? UCC_ERR_INVALID_PARAM : status;
}

ucc_status_t ucc_reduce_many(const ucc_reducer_t *reducer, void *dst, const char *const *sources,
                             size_t count, size_t length)
{
    if (count == 2) {
        return ucc_reduce(reducer, dst, sources[0], sources[1], length);
    }

    char partial[UCC_REDUCE_MANY_BLOCK] UCS_V_ALIGNED(UCS_CACHE_LINE);
    size_t block = sizeof(partial) - sizeof(partial) % reducer->element;
    ucc_status_t status = UCC_OK;

    for (size_t done = 0; done < length; done += block) {
        for (size_t i = 1; i < count && status == UCC_OK; i++) {
            status = ucc_reduce(reducer, i == count - 1 ? (char *)dst + done : partial,
                                i == 1 ? sources[0] + done : partial, sources[i] + done,
                                ucs_min(block, length - done));
        }
    }
    return status;
}
