/* SPDX-License-Identifier: BSD-3-Clause */

/* Copies for the data path. */
#ifndef UCS_SYS_COPY_H
#define UCS_SYS_COPY_H

#include <ucs/sys/compiler_def.h>

#include <stdint.h>
#include <string.h>

BEGIN_C_DECLS

enum {
    UCS_COPY_LONG = 2112 /* where glibc may turn to the string instructions */
};

/* memcpy() for UCS_COPY_LONG bytes or more. */
void ucs_copy_long(void *to, const void *from, size_t length);

/*
 * memcpy() with non-temporal stores, where the processor has them. It does not first fetch the
 * lines that it overwrites. Later stores are ordered after it, as after any other copy.
 */
void ucs_copy_streaming(void *to, const void *from, size_t length);

/* Copies the first and the last `width` bytes, which covers any length up to twice that. */
static UCS_F_ALWAYS_INLINE void ucs_copy_ends(char *dest, const char *src, size_t length,
                                              size_t width)
{
    memcpy(dest, src, width);
    memcpy(dest + length - width, src + length - width, width);
}

/* memcpy() that makes no call for up to 32 bytes, and takes NULL with a length of zero. */
static UCS_F_ALWAYS_INLINE void ucs_copy(void *to, const void *from, size_t length)
{
    char *dest = (char *)to;
    const char *src = (const char *)from;

    if (length > 32) {
        if (length < UCS_COPY_LONG) {
            memcpy(dest, src, length);
        } else {
            ucs_copy_long(dest, src, length);
        }
    } else if (length > 16) {
        ucs_copy_ends(dest, src, length, 16);
    } else if (length >= 8) {
        ucs_copy_ends(dest, src, length, 8);
    } else if (length >= 4) {
        ucs_copy_ends(dest, src, length, 4);
    } else if (length > 0) {
        dest[length / 2] = src[length / 2];
        ucs_copy_ends(dest, src, length, 1);
    }
}

/* Prefetches a cache line for writing. On x86 the builtin does that only with a compiler flag. */
static UCS_F_ALWAYS_INLINE void ucs_prefetch_for_write(const void *address)
{
#ifdef __x86_64__
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

END_C_DECLS

#endif
