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

static uint64_t hash_rotate(uint64_t word, unsigned bits)
{
    return word << bits | word >> (64 - bits);
}

static void hash_sip_rounds(uint64_t v[4], int count)
{
    for (int i = 0; i < count; i++) {
        v[0] += v[1];
        v[2] += v[3];
        v[1] = hash_rotate(v[1], 13) ^ v[0];
        v[3] = hash_rotate(v[3], 16) ^ v[2];
        v[0] = hash_rotate(v[0], 32) + v[3];
        v[2] += v[1];
        v[1] = hash_rotate(v[1], 17) ^ v[2];
        v[3] = hash_rotate(v[3], 21) ^ v[0];
        v[2] = hash_rotate(v[2], 32);
    }
}

uint64_t ucs_hash_keyed(const uint64_t key[2], uint64_t word)
{
    uint64_t v[4] = {key[0] ^ 0x736f6d6570736575U, key[1] ^ 0x646f72616e646f6dU,
                     key[0] ^ 0x6c7967656e657261U, key[1] ^ 0x7465646279746573U};
    const uint64_t blocks[2] = {word, (uint64_t)sizeof(word) << 56};

    for (int i = 0; i < 2; i++) {
        v[3] ^= blocks[i];
        hash_sip_rounds(v, 2);
        v[0] ^= blocks[i];
    }
    v[2] ^= 0xff;
    hash_sip_rounds(v, 4);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}
