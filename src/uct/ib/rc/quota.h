/* SPDX-License-Identifier: BSD-3-Clause */

/* How many reliable queue pairs a worker may have, and which peers get theirs at once. */
#ifndef UCT_IB_RC_QUOTA_H
#define UCT_IB_RC_QUOTA_H

#include <ucs/sys/compiler_def.h>

#include <stddef.h>

BEGIN_C_DECLS

enum {
    UCT_RC_LOOPBACK_QPS = 2,
    /* For all ranks of a node, in a job that cannot be fully connected: 768 MiB of send queues. */
    UCT_RC_NODE_QPS = 24576
};

typedef struct {
    size_t adapter_qps; /* the least max_qp of the worker's adapters */
    size_t port_count;
    size_t peer_qps;    /* of a peer that has them all */
    size_t ranks;       /* of the job; 0 if that is unknown */
    size_t local_ranks; /* of this node; the same */
    size_t cpus;        /* of this node */
    unsigned setting;   /* UCX_RC_MAX_QPS */
} uct_rc_demand_t;

typedef struct {
    size_t max_qps;
    size_t eager_peers; /* so many get a queue pair for their first message */
} uct_rc_quota_t;

uct_rc_quota_t uct_rc_quota(const uct_rc_demand_t *demand);

END_C_DECLS

#endif
