/* SPDX-License-Identifier: BSD-3-Clause */

/* What one-sided access keeps in UCP's objects. All of it starts as zero. */
#ifndef UCP_RMA_STATE_H
#define UCP_RMA_STATE_H

#include <ucp/core/config.h>
#include <ucp/core/types.h>

#include <pthread.h>

typedef struct ucp_import ucp_import_t;

/* What a ucp_mem_h points to; see region.h. */
typedef struct ucp_mem {
    ucp_import_t *import; /* NULL unless the memory is another process's */
    uint64_t address;     /* as the application names it; the exporter's if imported */
    size_t length;
    char *local; /* where it is in this process; NULL if loads and stores do not reach it */
    unsigned prot;
    unsigned refs;  /* atomic: the application, and puts that are landing */
    uint64_t guard; /* the token, and 0 once it is unmapped */
    uct_sink_guard_t sink_guard;
    ucs_hash_node_t token;
    ucs_list_t link;
    ucp_context_h context;
    ucs_memory_type_t mem_type;
    bool fixed;
    size_t anonymous_length; /* of a mapping that UCP made itself, or 0 */
    uint8_t allocator;       /* the tl whose domain allocated it, or UCP_NO_TL */
    uint8_t domains;         /* a bit for each of `memhs` that is set */
    uct_mem_h memhs[UCP_MAX_TLS];
} ucp_region_t;

typedef struct {
    pthread_rwlock_t lock; /* held to read during an access, and to write for a map or an unmap */
    ucs_hash_t by_token;
    ucs_list_t regions;
    uint8_t keyed_tl; /* the transport that has keyed access, or UCP_NO_TL */
    /* Interfaces that reach exported memory, where the application may have no worker. */
    uct_worker_h bridge_worker;
    uct_base_iface_t *bridges[UCP_MAX_TLS];
} ucp_rma_context_t;

/* See polling.h. */
typedef struct {
    int64_t calls_left;  /* in this interval */
    uint64_t intervals;  /* seeds their lengths */
    uint64_t round;      /* of the last progress that was noticed; the rest is since then */
    ucp_request_t *last; /* the last deferred request, or NULL */
    unsigned pending;    /* deferred requests */
    unsigned backoff;    /* how often the interval has doubled */
    bool overdue;        /* a whole interval has passed */
} ucp_rma_polling_t;

typedef struct {
    ucp_rma_polling_t polling;
    ucs_list_t unfenced; /* peers that were sent an access since the last fence */
    ucs_list_t groups;   /* requests that wait for their parts */
    bool has_failures;   /* some endpoint may have a `failure` */
} ucp_rma_worker_t;

/* Where an access goes, and the UCP_MEM_MAP_PROT_* bits that it needs. */
typedef struct {
    uint64_t token;
    uint64_t address;
    size_t length;
    unsigned needs;
} ucp_span_t;

/* The header of UCP_MSG_RMA_REFUSED; see wire.h. */
typedef struct {
    uint64_t address;
    uint64_t length;
    ucs_status_t status;
} UCS_S_PACKED ucp_rma_refusal_t;

typedef struct {
    /* As the initiator. Accesses that travel as messages are numbered from 1. */
    uint64_t fenced;    /* direct access has to wait until this one is confirmed */
    uint64_t confirmed; /* a reply has shown that all up to here are done */
    uint64_t issued;
    uint64_t last_get;
    uint64_t probed;     /* the last that a flush was sent for */
    bool owes_fence;     /* a get lies before a fence that the target has not heard of */
    size_t backlog;      /* atomics that were reported complete, and are still queued */
    size_t backlog_mark; /* the backlog when the peer last took none of it */
    ucs_list_t link;     /* in the worker's `unfenced`, or empty */
    bool uses_adapter;   /* these three are for keyed.h */
    bool adapter_fenced;
    size_t adapter_requests;

    /* As the target. */
    ucs_list_t answers;        /* not yet posted in full, oldest first */
    bool piece_waits;          /* part of a get's reply is queued in the channel */
    ucp_rma_refusal_t refusal; /* the first since the last reply, if its status is an error */
    ucp_span_t landing;        /* the put that is arriving */
    ucp_mem_h landing_region;  /* held, or NULL */
    struct ucp_bounce *landing_bounce; /* if its region is on a device; or NULL */
    size_t landing_chunk;
} ucp_rma_peer_t;

typedef struct {
    uint64_t issued;      /* the number of its last access, at its peer */
    ucs_status_t failure; /* of an access that was reported complete; the next flush takes it */
} ucp_rma_ep_t;

/* This one starts undefined. */
typedef union {
    struct {
        uint64_t number; /* what its reply confirms */
        uint64_t address;
        bool held;     /* it was started while its endpoint was not ready */
        bool diverted; /* it is a message only because of a fence */
    } access;
    struct {
        size_t pending;
        ucs_status_t status;
        bool flushes;
        bool scatters; /* its parts get into the mirror of its data */
    } group;
} ucp_rma_request_t;

#endif
