/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What two processes share. Any change here needs a new SHM_VERSION.
 *
 * Each interface has one segment, a sparse memfd file that all its peers map:
 *
 *   shm_inbox_t   who owns the segment, its doorbell, and which slots are taken
 *   the pool      from which the owner sends bulk data
 *   the slots     one ring each: shm_ring_t, the cells, the data area and the early area
 *
 * A sender takes a slot in its receiver's segment by itself, so it needs no answer, and what it has
 * written outlives it. Its pool does not, until the receiver has mapped that. Bulk data goes to the
 * early area meanwhile, which is used once.
 *
 * A message is one or more cells. A cell is one cache line, so a small message costs the receiver
 * one miss. Payload never overwrites a cell's stamp, so stale payload cannot look like a new cell.
 */
#ifndef UCT_SHM_LAYOUT_H
#define UCT_SHM_LAYOUT_H

#include <uct/base/chan.h>
#include <uct/shm/file.h>

#include <ucs/sys/machine.h>

#include <stdatomic.h>

enum {
    SHM_VERSION = 0x4c770003,
    SHM_CELL_BYTES = 56,
    SHM_CELL_HEADER = 40,
    SHM_MAX_CELLS = 32768, /* so that a 16-bit stamp tells one lap from the next */
    SHM_MIN_DATA = 2 * UCT_CHAN_MAX_HEADER,
    SHM_MAX_DATA = 64 * UCS_MIB,
    SHM_BLOCK = 32 * UCS_KIB,
    SHM_DOORBELL_BITS = 64,
    SHM_DOORBELL_EVENT = SHM_DOORBELL_BITS - 1, /* a ring is new or closed; the others mean cells */
    SHM_DOORBELL_REQUESTED = SHM_DOORBELL_BITS,
    SHM_MAX_POOL = 1024 * UCS_MIB,
    SHM_MAX_EARLY = UCS_MIB,
    SHM_MAX_SLOTS = 32768,
    SHM_ALIGNMENT = 64 * UCS_KIB,      /* of what is mapped; a multiple of every page size */
    SHM_POOL_OFFSET = SHM_ALIGNMENT,   /* in the segment */
    SHM_LINE_PAIR = 2 * UCS_CACHE_LINE /* processors fetch lines in pairs */
};

/* Without any of these, the whole message is in `bytes`. */
enum {
    SHM_CELL_FIRST = 1 << 0,   /* starts a message, with its first piece */
    SHM_CELL_MORE = 1 << 1,    /* has a further piece */
    SHM_CELL_IN_POOL = 1 << 2, /* the piece is in the pool, and not in the data area */
    SHM_CELL_EARLY = 1 << 3    /* it is in the early area */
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
            uint32_t offset; /* in its area; for the data area, a running count of bytes */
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
    uint64_t id;
    uint64_t secret;        /* a caller shows it to get the segment over a socket */
    uint64_t net_namespace; /* an abstract socket is visible only within it */
    uint32_t version;
    int16_t numa_node;
    uint16_t sleeps;      /* the worker may sleep, and so needs wake-ups */
    uint64_t proof;       /* the segment holds it, and no caller sends it */
    uint64_t credentials; /* see shm_file_credentials() */
    shm_file_t segment;
} UCS_S_PACKED shm_address_t;

/* The bits of a ring's state. None is ever cleared. */
enum {
    SHM_RING_TAKEN = 1 << 0,       /* the receiver has taken it off the list of arrivals */
    SHM_RING_POOL_MAPPED = 1 << 1, /* the receiver has mapped the sender's pool */
    SHM_RING_READER_CLOSED = 1 << 2,
    SHM_RING_WRITER_CLOSED = 1 << 3,
    SHM_RING_WRITER_LEFT = 1 << 4 /* the sender has unmapped it, so the slot can be reused */
};

/* Written once by the sender, before it announces the ring. */
typedef struct {
    shm_address_t sender;
    uint32_t serial;  /* among the sender's rings; never 0 */
    uint32_t answers; /* the serial of the ring in the other direction; 0 if none has come */
    uint32_t older;   /* the next in the list of arrivals, as its slot + 1; or 0 */
} shm_hello_t;

typedef struct {
    /* Written by the receiver after each batch, and seldom read by the sender. */
    _Alignas(SHM_LINE_PAIR) _Atomic uint64_t credit;
    /*
     * 0, or SHM_DOORBELL_REQUESTED with the number of a bit in the receiver's doorbell. The sender
     * reads it after every cell, and then sets that bit.
     */
    _Alignas(SHM_LINE_PAIR) _Atomic uint32_t doorbell_request;
    _Atomic uint32_t credit_wanted; /* the sender sleeps, and the next credit is to wake it */
    _Atomic uint32_t state;
    shm_hello_t hello;
    _Alignas(SHM_LINE_PAIR) uint64_t words[UCT_CHAN_WORD_COUNT];
    shm_cell_t cells[];
} shm_ring_t;

typedef struct {
    uint32_t cells;      /* a power of two */
    uint32_t data_size;  /* a power of two */
    uint32_t early_size; /* a multiple of SHM_ALIGNMENT */
    uint32_t pool_size;  /* whole blocks */
    uint32_t slots;
} shm_sizes_t;

/* Never changes once the address has been given out. */
typedef struct {
    shm_address_t owner;
    shm_sizes_t sizes;
    shm_file_t wake_pipe; /* for peers that cannot see the owner's socket; its pid is 0 if none */
} shm_label_t;

typedef struct {
    shm_label_t label;
    _Alignas(SHM_LINE_PAIR) _Atomic uint64_t doorbell;
    _Atomic uint32_t armed; /* the owner sleeps; whoever clears this wakes it */
    /* The newest ring that the owner has not seen, as its slot + 1; or 0. */
    _Alignas(SHM_LINE_PAIR) _Atomic uint32_t arrivals;
    _Atomic uint32_t closings; /* a peer has closed a ring since the owner last cleared this */
    _Atomic uint64_t
        taken[SHM_MAX_SLOTS / 64]; /* senders set the bits, and the owner clears them */
} shm_inbox_t;

_Static_assert(sizeof(shm_inbox_t) <= SHM_POOL_OFFSET, "the inbox precedes the pool");

static inline size_t shm_ring_data_offset(const shm_sizes_t *sizes)
{
    return sizeof(shm_ring_t) + sizes->cells * sizeof(shm_cell_t);
}

static inline size_t shm_ring_early_offset(const shm_sizes_t *sizes)
{
    return ucs_align_up(shm_ring_data_offset(sizes) + sizes->data_size, SHM_ALIGNMENT);
}

static inline size_t shm_slot_size(const shm_sizes_t *sizes)
{
    return shm_ring_early_offset(sizes) + sizes->early_size;
}

/* The slot after the last gives the size of the segment, and slot 0 that of inbox and pool. */
static inline size_t shm_slot_offset(const shm_sizes_t *sizes, uint32_t slot)
{
    return SHM_POOL_OFFSET + ucs_align_up(sizes->pool_size, SHM_ALIGNMENT) +
           slot * shm_slot_size(sizes);
}

/* How much of a first piece a header takes. */
static inline size_t shm_header_space(size_t header_length)
{
    return header_length > SHM_CELL_HEADER ? ucs_align_up(header_length, UCS_CACHE_LINE) : 0;
}

#endif
