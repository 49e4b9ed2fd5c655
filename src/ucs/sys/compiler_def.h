/* SPDX-License-Identifier: BSD-3-Clause */
/* Compiler attributes, and small macros for bits, pointers and arrays. */

#ifndef UCS_SYS_COMPILER_DEF_H
#define UCS_SYS_COMPILER_DEF_H

#include <stddef.h>
#include <stdint.h>

/* clang-format off */
#ifdef __cplusplus
#define BEGIN_C_DECLS extern "C" {
#define END_C_DECLS   }
#else
#define BEGIN_C_DECLS
#define END_C_DECLS
#endif
/* clang-format on */

/** A statement that compiles only if the constant @a _condition holds. It needs no semicolon. */
#ifdef __cplusplus
#define UCS_STATIC_ASSERT(_condition)           \
    {                                           \
        static_assert(_condition, #_condition); \
    }
#else
#define UCS_STATIC_ASSERT(_condition)                          \
    {                                                          \
        __extension__ _Static_assert(_condition, #_condition); \
    }
#endif

/* Attributes of functions (F), types (S) and variables (V). */
#define UCS_F_ALWAYS_INLINE           inline __attribute__((always_inline))
#define UCS_F_NOINLINE                __attribute__((noinline))
#define UCS_F_NORETURN                __attribute__((noreturn))
#define UCS_F_MAYBE_UNUSED            __attribute__((unused))
#define UCS_F_CTOR                    __attribute__((constructor))
#define UCS_F_DTOR                    __attribute__((destructor))
#define UCS_F_PRINTF(_format, _first) __attribute__((format(printf, _format, _first)))
#define UCS_S_PACKED                  __attribute__((packed))
#define UCS_V_UNUSED                  __attribute__((unused))
#define UCS_V_ALIGNED(_bytes)         __attribute__((aligned(_bytes)))

/* Branch hints. Both yield 0 or 1. */
#define ucs_likely(_condition)   __builtin_expect(!!(_condition), 1)
#define ucs_unlikely(_condition) __builtin_expect(!!(_condition), 0)

/** Bit number @a _index, from 0 to 63. */
#define UCS_BIT(_index) (1UL << (_index))

/** Bit number @a _index of @a _value, as 0 or 1. */
#define UCS_BIT_GET(_value, _index) (((_value)&UCS_BIT(_index)) != 0)

/** The lowest @a _count bits, from 0 to 64. */
#define UCS_MASK(_count) (((_count) >= 64) ? ~0UL : (UCS_BIT((_count)&63) - 1))

/** The address @a _bytes after @a _ptr, as a plain `void *`. */
#define UCS_PTR_BYTE_OFFSET(_ptr, _bytes) ((void *)((uintptr_t)(_ptr) + (uintptr_t)(_bytes)))

/** The distance in bytes from @a _from to @a _to. */
#define UCS_PTR_BYTE_DIFF(_from, _to) ((ptrdiff_t)((uintptr_t)(_to) - (uintptr_t)(_from)))

#define ucs_static_array_size(_array)    (sizeof(_array) / sizeof((_array)[0]))
#define ucs_typeof(_expression)          __typeof__(_expression)
#define ucs_offsetof(_type, _member)     offsetof(_type, _member)
#define ucs_field_sizeof(_type, _member) sizeof(((_type *)0)->_member)

/** The @a _type whose @a _member lies at @a _ptr. */
#define ucs_container_of(_ptr, _type, _member) \
    ((_type *)(void *)((char *)(_ptr)-offsetof(_type, _member)))

/** The @a _type whose member `super` lies at @a _ptr. */
#define ucs_derived_of(_ptr, _type) ucs_container_of(_ptr, _type, super)

#endif
