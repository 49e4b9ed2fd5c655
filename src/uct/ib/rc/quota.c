/* SPDX-License-Identifier: BSD-3-Clause */

/* The ranks of a node share half of an adapter's queue pairs equally, and in a large job memory. */
#include <uct/ib/rc/quota.h>

#include <ucs/config/config.h>
#include <ucs/sys/math.h>

enum {
    QUOTA_LONE_PROCESSES = 8, /* a guess at how many share a node, where there is no launcher */
    QUOTA_FEW_CONNECTIONS = 24576, /* of a node to all others; with more, buffers are bounded */
    QUOTA_RECEIVE_BUFFERS = 1024,
    QUOTA_MIN_BUFFERS = 64,
    QUOTA_SEND_DIVISOR = 4
};

static size_t quota_less(size_t from, size_t amount)
{
    return from - ucs_min(from, amount);
}

static size_t quota_sharers(const uct_rc_demand_t *demand)
{
    return demand->local_ranks != 0
               ? demand->local_ranks
               : ucs_min(demand->cpus, demand->ranks != 0 ? demand->ranks : QUOTA_LONE_PROCESSES);
}

static uct_rc_quota_t quota_share(const uct_rc_demand_t *demand)
{
    size_t ranks = demand->ranks;
    size_t sharers = quota_sharers(demand);
    size_t own = demand->port_count + UCT_RC_LOOPBACK_QPS;
    bool automatic = demand->setting == UCS_CONFIG_UINT_AUTO;
    size_t max_qps =
        automatic ? quota_less(demand->adapter_qps / 2 / sharers, own) : demand->setting;

    if (max_qps == 0) {
        return (uct_rc_quota_t){0, 0};
    }
    if (ranks != 0 && quota_less(ranks, demand->local_ranks) <= max_qps / demand->peer_qps) {
        return (uct_rc_quota_t){max_qps, SIZE_MAX};
    }
    if (automatic) {
        max_qps = ucs_min(max_qps, UCT_RC_NODE_QPS / sharers);
    }
    /* A job of unknown size is taken for a small one, until that has cost half of the quota. */
    return (uct_rc_quota_t){max_qps, ranks != 0 ? 0 : max_qps / 2 / demand->peer_qps};
}

uct_rc_quota_t uct_rc_quota(const uct_rc_demand_t *demand)
{
    uct_rc_quota_t quota = quota_share(demand);

    if (demand->needs_access && demand->setting == UCS_CONFIG_UINT_AUTO) {
        quota.max_qps = demand->adapter_qps;
    }
    return quota;
}

uct_rc_buffer_quota_t uct_rc_buffer_quota(const uct_rc_demand_t *demand)
{
    size_t sharers = quota_sharers(demand);
    if (quota_less(demand->ranks, demand->local_ranks) <= QUOTA_FEW_CONNECTIONS / sharers) {
        return (uct_rc_buffer_quota_t){QUOTA_RECEIVE_BUFFERS, SIZE_MAX};
    }

    size_t share = ucs_max(UCT_RC_NODE_BUFFERS / sharers, QUOTA_MIN_BUFFERS);
    size_t receive = ucs_min(share - share / QUOTA_SEND_DIVISOR, QUOTA_RECEIVE_BUFFERS);
    return (uct_rc_buffer_quota_t){receive, share - receive};
}
