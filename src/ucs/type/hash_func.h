/* SPDX-License-Identifier: BSD-3-Clause */

/* Hash functions. */
#ifndef UCS_TYPE_HASH_FUNC_H
#define UCS_TYPE_HASH_FUNC_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/* Spreads every bit of `key` over the low half of the result. */
static inline uint64_t ucs_hash_mix(uint64_t key)
{
    key = (key ^ key >> 32) * 0x9e3779b97f4a7c15U;
    return key ^ key >> 32;
}

/* A checksum against accidental damage; it is no defence against forgery. */
uint64_t ucs_hash_bytes(const void *data, size_t length);

/* SipHash-2-4 of one word. Without the key, no result can be told from any others. */
uint64_t ucs_hash_keyed(const uint64_t key[2], uint64_t word);

END_C_DECLS

#endif
