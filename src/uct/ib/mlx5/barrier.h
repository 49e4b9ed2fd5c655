/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Barriers between a core and the adapter. C11's fences do not serve: they order only what other
 * cores see, and not the write-combining memory of a doorbell.
 */
#ifndef UCT_IB_MLX5_BARRIER_H
#define UCT_IB_MLX5_BARRIER_H

#include <stdint.h>

#if defined(__x86_64__)
#define UCT_MLX5_STORES    ""
#define UCT_MLX5_LOADS     ""
#define UCT_MLX5_COMBINING "sfence"
#elif defined(__aarch64__)
#define UCT_MLX5_STORES    "dmb oshst"
#define UCT_MLX5_LOADS     "dmb oshld"
#define UCT_MLX5_COMBINING "dsb st"
#elif defined(__powerpc64__)
#define UCT_MLX5_STORES    "sync"
#define UCT_MLX5_LOADS     "lwsync"
#define UCT_MLX5_COMBINING "sync"
#elif defined(__riscv)
#define UCT_MLX5_STORES    "fence ow, ow"
#define UCT_MLX5_LOADS     "fence ir, iorw"
#define UCT_MLX5_COMBINING "fence ow, ow"
#else
#error "the mlx5 path has no barriers for this processor; configure with --without-verbs"
#endif

/* Entries, and the data that they point to, are in memory before the record that publishes them. */
static inline void uct_mlx5_entries_before_record(void)
{
    __asm__ volatile(UCT_MLX5_STORES ::: "memory");
}

/* The record is in memory before the doorbell makes the adapter read it. */
static inline void uct_mlx5_record_before_doorbell(void)
{
    __asm__ volatile(UCT_MLX5_COMBINING ::: "memory");
}

/*
 * Copies a block of 64 bytes to a BlueFlame register. Arm's cores may close their write-combining
 * buffer between two stores, so there it has to be one.
 */
static inline __attribute__((always_inline)) void uct_mlx5_write_block(void *doorbell,
                                                                       const void *block)
{
#if defined(__aarch64__)
    __asm__ volatile("ld4 {v0.2d-v3.2d}, [%1]\n\tst4 {v0.2d-v3.2d}, [%0]"
                     :
                     : "r"(doorbell), "r"(block)
                     : "v0", "v1", "v2", "v3", "memory");
#else
#pragma GCC unroll 8
    for (unsigned i = 0; i < 8; i++) {
        uint64_t word;
        __builtin_memcpy(&word, (const char *)block + i * sizeof(word), sizeof(word));
        __atomic_store_n((uint64_t *)doorbell + i, word, __ATOMIC_RELAXED);
    }
#endif
}

/* The doorbell leaves the core's write-combining buffer now, and before the next one. */
static inline void uct_mlx5_flush_doorbell(void)
{
    __asm__ volatile(UCT_MLX5_COMBINING ::: "memory");
}

/* A completion's owner bit is read before the rest of it, and before the data that it announces. */
static inline void uct_mlx5_owner_before_contents(void)
{
    __asm__ volatile(UCT_MLX5_LOADS ::: "memory");
}

/* Completions and buffers have been read before a record lets the adapter overwrite them. */
static inline void uct_mlx5_reads_before_release(void)
{
    __asm__ volatile(UCT_MLX5_LOADS ::: "memory");
}

#endif
