/* SPDX-License-Identifier: BSD-3-Clause */

/* One thread's state in a UCP test, shared by its setup and its loops. */

#ifndef PERFTEST_UCP_END_H
#define PERFTEST_UCP_END_H

#include "run.h"

#include <ucp/api/ucp.h>

enum {
    PERF_UCP_AM_ID = 1,
    PERF_UCP_RECEIPT_ID
};

/* A buffer as UCP's calls take it. */
typedef struct {
    void *buffer;
    size_t count;
    ucp_request_param_t param;
    ucp_dt_iov_t *iov;
    ucp_mem_h memh;
} perf_ucp_data_t;

typedef struct {
    perf_end_t super;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
    ucp_rkey_h rkey;
    perf_ucp_data_t source;
    perf_ucp_data_t sink;
    void *header;
    size_t header_size;
    ucp_tag_t tag_mask;
    bool sleep;
    int sends; /* in flight */
    /* Awaited. Active messages need no receive, so early ones make this negative. */
    int64_t receives;
    size_t stream_bytes; /* taken from the stream but not yet counted as a message */
    int receipts;        /* acknowledgements received, and not yet consumed by a drain */
} perf_ucp_end_t;

/* Adds the callbacks to the request parameters, and sets the active message handler. */
void perf_ucp_prepare_loops(perf_ucp_end_t *end);
void perf_ucp_iterate(perf_end_t *base, uint64_t iterations);
void perf_ucp_drain(perf_end_t *base);

/* Makes progress until the result of a call without a callback is known. */
ucs_status_t perf_ucp_wait(perf_ucp_end_t *end, ucs_status_ptr_t request);

#endif
