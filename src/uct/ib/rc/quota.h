/* SPDX-License-Identifier: BSD-3-Clause */

/* How many queue pairs and buffers a worker may have, and which peers get theirs at once. */
#ifndef UCT_IB_RC_QUOTA_H
#define UCT_IB_RC_QUOTA_H

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>
#include <stddef.h>

BEGIN_C_DECLS

enum {
    UCT_RC_LOOPBACK_QPS = 2,
    /*
     * In a large job, a node's ranks share these for one worker each. With two workers, two ports
     * and 128 ranks, all that they pin stays below 4 GiB; docs/infiniband.md has the sum.
     */
    UCT_RC_NODE_QPS = 12288,
    UCT_RC_NODE_BUFFERS = 32768 /* on each port */
};

typedef struct {
    size_t adapter_qps; /* the least max_qp of the worker's adapters */
    size_t port_count;
    size_t peer_qps;    /* of a peer that has them all */
    size_t ranks;       /* of the job; 0 if that is unknown */
    size_t local_ranks; /* of this node; the same */
    size_t cpus;        /* of this node */
    unsigned setting;   /* UCX_RC_MAX_QPS */
    bool needs_access;  /* as in uct_iface_spec_t */
} uct_rc_demand_t;

typedef struct {
    size_t max_qps;
    size_t eager_peers; /* so many get a queue pair for their first message */
} uct_rc_quota_t;

/* For each port. */
typedef struct {
    size_t receive;
    size_t send; /* that its queue pairs share; SIZE_MAX with no bound */
} uct_rc_buffer_quota_t;

uct_rc_quota_t uct_rc_quota(const uct_rc_demand_t *demand);

/* It reads only the counts of ranks and CPUs, so that it can be asked before any port is open. */
uct_rc_buffer_quota_t uct_rc_buffer_quota(const uct_rc_demand_t *demand);

END_C_DECLS

#endif
