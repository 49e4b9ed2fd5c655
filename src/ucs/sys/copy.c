/* SPDX-License-Identifier: BSD-3-Clause */

/* Long copies, each in the way that suits the processor (profile.c). */
#include <ucs/sys/copy.h>

#include <ucs/sys/machine.h>
#include <ucs/sys/math.h>
#include <ucs/sys/profile.h>

#ifdef __x86_64__
#include <immintrin.h>

#define COPY_AVX2 __attribute__((target("avx2")))

static COPY_AVX2 UCS_F_ALWAYS_INLINE void copy_line(char *dest, const char *src, bool streaming)
{
    __m256i low = _mm256_loadu_si256((const __m256i *)src);
    __m256i high = _mm256_loadu_si256((const __m256i *)src + 1);

    if (streaming) {
        _mm256_stream_si256((__m256i *)dest, low);
        _mm256_stream_si256((__m256i *)dest + 1, high);
    } else {
        _mm256_storeu_si256((__m256i *)dest, low);
        _mm256_storeu_si256((__m256i *)dest + 1, high);
    }
}

/* Copies at least a cache line. */
static COPY_AVX2 UCS_F_ALWAYS_INLINE void copy_lines(char *dest, const char *src, size_t length,
                                                     bool streaming)
{
    size_t done = -(uintptr_t)dest % UCS_CACHE_LINE;

    if (done != 0) {
        copy_line(dest, src, false);
    }
    for (; done + UCS_CACHE_LINE <= length; done += UCS_CACHE_LINE) {
        copy_line(dest + done, src + done, streaming);
    }
    if (streaming) {
        ucs_copy(dest + done, src + done, length - done);
    } else if (done != length) {
        copy_line(dest + length - UCS_CACHE_LINE, src + length - UCS_CACHE_LINE, false);
    }
}

static COPY_AVX2 void copy_by_vectors(void *to, const void *from, size_t length)
{
    copy_lines(to, from, length, false);
}

static COPY_AVX2 void copy_by_streaming(void *to, const void *from, size_t length)
{
    copy_lines(to, from, length, true);
    _mm_sfence();
}
#endif

void ucs_copy_long(void *to, const void *from, size_t length)
{
    const ucs_profile_t *profile = ucs_profile();

#ifdef __x86_64__
    /* Past the L2 size, memcpy() is a vector loop too, and knows when to bypass the cache. */
    if (profile->copies_by_vectors && length <= profile->l2_size &&
        __builtin_cpu_supports("avx2")) {
        copy_by_vectors(to, from, length);
        return;
    }
#endif
    size_t piece = profile->copy_piece != 0 ? profile->copy_piece : length;
    for (size_t done = 0; done < length; done += piece) {
        memcpy((char *)to + done, (const char *)from + done, ucs_min(piece, length - done));
    }
}

void ucs_copy_streaming(void *to, const void *from, size_t length)
{
#ifdef __x86_64__
    if (length >= UCS_CACHE_LINE && __builtin_cpu_supports("avx2")) {
        copy_by_streaming(to, from, length);
        return;
    }
#endif
    ucs_copy(to, from, length);
}
