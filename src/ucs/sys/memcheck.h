/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What every build tells Valgrind, with no header of Valgrind's. A request is a fixed run of
 * rotations that add up to nothing, so elsewhere it costs a few instructions and has no effect.
 */
#ifndef UCS_SYS_MEMCHECK_H
#define UCS_SYS_MEMCHECK_H

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>

enum {
    UCS_MEMCHECK_IS_RUNNING = 0x1001,
    UCS_MEMCHECK_ADD_TO_MUTING = 0x1801, /* a thread's errors are reported while that is 0 */
    UCS_MEMCHECK_CHECK_ADDRESSABLE = 0x4d430004,
    UCS_MEMCHECK_DEFINE_IF_ADDRESSABLE = 0x4d43000b
};

/* Returns Valgrind's answer, or 0 without it. */
static inline uint64_t ucs_memcheck_request(uint64_t code, uint64_t first, uint64_t second)
{
    const uint64_t request[6] = {code, first, second};
    uint64_t answer = 0;

#if defined(__x86_64__)
    __asm__ volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi;"
                     "xchgq %%rbx, %%rbx"
                     : "+d"(answer)
                     : "a"(request)
                     : "cc", "memory");
#elif defined(__aarch64__)
    __asm__ volatile("mov x3, %0; mov x4, %1; ror x12, x12, #3; ror x12, x12, #13;"
                     "ror x12, x12, #51; ror x12, x12, #61; orr x10, x10, x10; mov %0, x3"
                     : "+r"(answer)
                     : "r"(request)
                     : "x3", "x4", "memory");
#else
    (void)request;
#endif
    return answer;
}

/* For bytes that another process or an adapter has written, which Valgrind cannot see. */
static inline void ucs_mark_written(const void *address, size_t length)
{
    ucs_memcheck_request(UCS_MEMCHECK_DEFINE_IF_ADDRESSABLE, (uintptr_t)address, length);
}

/*
 * Precedes a system call that sends the application's data. That may have uninitialised bytes, such
 * as a struct's padding, so only freed or foreign memory is reported. A build --with-valgrind
 * reports both, which covers the library's own headers. The result is for ucs_memcheck_end_send().
 */
static inline bool ucs_memcheck_begin_send(const struct iovec *pieces, size_t count)
{
#ifndef HAVE_VALGRIND_MEMCHECK_H
    if (ucs_unlikely(ucs_memcheck_request(UCS_MEMCHECK_IS_RUNNING, 0, 0) != 0)) {
        for (size_t i = 0; i < count; i++) {
            ucs_memcheck_request(UCS_MEMCHECK_CHECK_ADDRESSABLE, (uintptr_t)pieces[i].iov_base,
                                 pieces[i].iov_len);
        }
        ucs_memcheck_request(UCS_MEMCHECK_ADD_TO_MUTING, 1, 0);
        return true;
    }
#endif
    return false;
}

static inline void ucs_memcheck_end_send(bool muted)
{
    if (ucs_unlikely(muted)) {
        ucs_memcheck_request(UCS_MEMCHECK_ADD_TO_MUTING, (uint64_t)-1, 0);
    }
}

#endif
