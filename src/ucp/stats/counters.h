/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Counters of what a worker has sent, and how. They are always kept, and are written to
 * UCX_STATS_DEST when the worker is destroyed or the process exits.
 */
#ifndef UCP_STATS_COUNTERS_H
#define UCP_STATS_COUNTERS_H

#include <ucp/core/types.h>
#include <ucp/proto/plan.h>

#include <sys/types.h>

BEGIN_C_DECLS

typedef struct {
    uint64_t operations;
    uint64_t bytes;
} ucp_tally_t;

typedef enum {
    UCP_FALLBACK_RNDV,   /* an offer of a direct copy was taken as messages */
    UCP_FALLBACK_ACCESS, /* an access that has a lane went as a message */
    UCP_FALLBACK_METER,  /* an eager message was offered instead; see tag/meter.h */
    UCP_FALLBACK_COUNT
} ucp_fallback_t;

typedef struct {
    ucp_tally_t sent[UCP_MAX_TLS][UCP_PROTO_COUNT];
    uint64_t fallbacks[UCP_FALLBACK_COUNT];
    int fd;          /* of UCX_STATS_DEST, or -1 */
    pid_t pid;       /* a forked child writes nothing */
    ucs_list_t link; /* among those that the process' exit has to write */
} ucp_counters_t;

/* The fast paths count in the endpoint, which they have in the cache. */
typedef struct {
    ucp_tally_t short_sent;
    ucp_tally_t mapped;
} ucp_ep_counters_t;

static UCS_F_ALWAYS_INLINE void ucp_tally_add(ucp_tally_t *tally, size_t bytes)
{
    tally->operations++;
    tally->bytes += bytes;
}

static inline void ucp_tally_take_back(ucp_tally_t *tally, size_t bytes)
{
    tally->operations--;
    tally->bytes -= bytes;
}

void ucp_counters_init(ucp_worker_t *worker);

/* Opens UCX_STATS_DEST, if it is set. Logs its errors. */
ucs_status_t ucp_counters_open(ucp_worker_t *worker);

/* Moves an endpoint's counts to its worker. */
void ucp_counters_collect(ucp_ep_t *ep);

void ucp_counters_print(ucp_worker_t *worker, FILE *stream);

/* Writes the counters to UCX_STATS_DEST, and closes that. */
void ucp_counters_close(ucp_worker_t *worker);

END_C_DECLS

#endif
