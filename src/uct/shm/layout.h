/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What two processes share. Any change here needs a new SHM_VERSION.
 *
 * Each direction of a channel is a ring, which its sender makes: shm_ring_t, the cells, and a data
 * area. Each interface also has one segment that all its peers map: shm_inbox_t, and the pool from
 * which it sends bulk data. Both are memfd files, and travel with a hello over a Unix socket.
 *
 * A message is one or more cells. A cell is one cache line, so a small message costs the receiver
 * one miss. Payload never overwrites a cell's stamp, so stale payload cannot look like a new cell.
 */
#ifndef UCT_SHM_LAYOUT_H
#define UCT_SHM_LAYOUT_H

#include <uct/base/chan.h>

#include <ucs/sys/machine.h>

#include <stdatomic.h>

enum {
    SHM_VERSION = 0x4c770002,
    SHM_CELL_BYTES = 56,
    SHM_CELL_HEADER = 40,
    SHM_MAX_CELLS = 32768, /* so that a 16-bit stamp tells one lap from the next */
    SHM_MIN_DATA = 2 * UCT_CHAN_MAX_HEADER,
    SHM_MAX_DATA = 64 * UCS_MIB,
    SHM_BLOCK = 32 * UCS_KIB,
    SHM_DOORBELL_BITS = 64,
    SHM_DOORBELL_REQUESTED = SHM_DOORBELL_BITS,
    SHM_MAX_POOL = 1024 * UCS_MIB,
    SHM_POOL_OFFSET = 64 * UCS_KIB,    /* in the segment; a multiple of every page size */
    SHM_LINE_PAIR = 2 * UCS_CACHE_LINE /* processors fetch lines in pairs */
};

/* Without any of these, the whole message is in `bytes`. */
enum {
    SHM_CELL_FIRST = 1 << 0,  /* starts a message, with its first piece */
    SHM_CELL_MORE = 1 << 1,   /* has a further piece */
    SHM_CELL_IN_POOL = 1 << 2 /* the piece is in the pool, and not in the data area */
};

typedef struct {
    _Atomic uint16_t stamp; /* the cell's sequence number, written last */
    uint8_t id;
    uint8_t flags;
    uint16_t header_length;
    uint16_t inline_length; /* of a body in `bytes` */
    union {
        char bytes[SHM_CELL_BYTES]; /* the header, then the body */
        struct {
            uint64_t total;  /* the length of the whole body */
            uint32_t offset; /* in the pool; or the data area's running count of bytes */
            uint32_t length; /* of this piece of the body */
            /* A longer header goes before the first piece instead, padded to a cache line. */
            char header[SHM_CELL_HEADER];
        } piece;
    };
} shm_cell_t;

_Static_assert(sizeof(shm_cell_t) == UCS_CACHE_LINE, "a cell is one cache line");

/* How far the receiver has read. Both counts wrap. */
typedef struct {
    uint32_t cells;
    uint32_t data;
} shm_cursor_t;

static inline uint64_t shm_cursor_pack(shm_cursor_t cursor)
{
    return (uint64_t)cursor.data << 32 | cursor.cells;
}

typedef struct {
    /* Written by the receiver after each batch, and seldom read by the sender. */
    _Alignas(SHM_LINE_PAIR) _Atomic uint64_t credit;
    /*
     * 0, or SHM_DOORBELL_REQUESTED with the number of a bit in the receiver's doorbell. The sender
     * reads it after every cell, and then sets that bit.
     */
    _Alignas(SHM_LINE_PAIR) _Atomic uint32_t doorbell_request;
    _Atomic uint32_t
        credit_wanted; /* the sender sleeps, and asks for a wake-up with the next credit */
    _Alignas(SHM_LINE_PAIR) uint64_t words[UCT_CHAN_WORD_COUNT];
    shm_cell_t cells[];
} shm_ring_t;

typedef struct {
    _Alignas(SHM_LINE_PAIR) _Atomic uint64_t doorbell;
    _Atomic uint32_t armed; /* the owner sleeps; whoever clears this writes to its socket */
} shm_inbox_t;

typedef struct {
    uint32_t cells;     /* a power of two */
    uint32_t data_size; /* a power of two */
    uint32_t pool_size; /* whole blocks */
} shm_sizes_t;

/* Each side sends one, with the descriptors of its ring and its segment. */
typedef struct {
    uint32_t version;
    shm_sizes_t sizes;
    uint64_t id;
    uint64_t secret; /* from the address of the side that reads this */
    int32_t numa_node;
    uint32_t sleeps; /* the worker may sleep, and so needs wake-ups */
} shm_hello_t;

typedef struct {
    uint64_t id;
    uint64_t secret;
    uint64_t net_namespace; /* an abstract socket is visible only within it */
    uint32_t version;
    int16_t numa_node;
    uint16_t sleeps;
} UCS_S_PACKED shm_address_t;

static inline size_t shm_ring_data_offset(const shm_sizes_t *sizes)
{
    return sizeof(shm_ring_t) + sizes->cells * sizeof(shm_cell_t);
}

static inline size_t shm_ring_size(const shm_sizes_t *sizes)
{
    return shm_ring_data_offset(sizes) + sizes->data_size;
}

static inline size_t shm_segment_size(const shm_sizes_t *sizes)
{
    return SHM_POOL_OFFSET + (size_t)sizes->pool_size;
}

/* How much of a first piece a header takes. */
static inline size_t shm_header_space(size_t header_length)
{
    return header_length > SHM_CELL_HEADER ? ucs_align_up(header_length, UCS_CACHE_LINE) : 0;
}

#endif
