/* SPDX-License-Identifier: BSD-3-Clause */

/* One side's state in a UCT test, shared by its setup and its loops. */

#ifndef PERFTEST_UCT_END_H
#define PERFTEST_UCT_END_H

#include "run.h"

#include <uct/api/uct.h>

typedef struct {
    uct_component_h component;
    uct_md_h md;
    uct_md_attr_t md_attr;
    uct_tl_resource_desc_t resource;
} perf_uct_domain_t;

typedef struct {
    perf_end_t super;
    const perf_uct_domain_t *domain;
    ucs_async_context_t *async;
    uct_worker_h worker;
    uct_iface_h iface;
    uct_iface_attr_t iface_attr;
    uct_ep_h ep;
    uct_allocated_memory_t source;
    uct_allocated_memory_t sink;
    uct_rkey_bundle_t key;
    uct_iov_t *iov; /* the local buffer, without an active message's zcopy header */
    size_t iov_count;
    /* Its count is one more than the operations in flight, so that it can be used again. */
    uct_completion_t completion;
    int64_t unread; /* active messages that arrived and that no iteration has counted */
    int credits;    /* active messages that am_bw may still send */
    int owed;       /* credits not yet returned */
    int receipts;   /* acknowledgements received, and not yet consumed by a drain */
} perf_uct_end_t;

/* Fails unless the interface can do what the test asks. */
void perf_uct_check_limits(const perf_uct_end_t *end);

/* Sets the handlers and the completion. */
void perf_uct_prepare_loops(perf_uct_end_t *end);
void perf_uct_iterate(perf_end_t *base, uint64_t iterations);
void perf_uct_drain(perf_end_t *base);

#endif
