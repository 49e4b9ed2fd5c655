/* SPDX-License-Identifier: BSD-3-Clause */

/* Hashing a string of bytes. */
#include <ucs/type/hash_func.h>

/* FNV-1a. */
uint64_t ucs_hash_bytes(const void *data, size_t length)
{
    const uint8_t *bytes = data;
    uint64_t sum = 0xcbf29ce484222325U;

    for (size_t i = 0; i < length; i++) {
        sum = (sum ^ bytes[i]) * 0x100000001b3U;
    }
    return ucs_hash_mix(sum);
}
