/* SPDX-License-Identifier: BSD-3-Clause */

/* The ranks of a node share half of an adapter's queue pairs equally. */
#include <uct/ib/rc/quota.h>

#include <ucs/config/config.h>
#include <ucs/sys/math.h>

enum {
    QUOTA_LONE_PROCESSES = 8 /* a guess at how many share a node, where no launcher has made them */
};

static size_t quota_less(size_t from, size_t amount)
{
    return from - ucs_min(from, amount);
}

uct_rc_quota_t uct_rc_quota(const uct_rc_demand_t *demand)
{
    size_t ranks = demand->ranks;
    size_t sharers = demand->local_ranks != 0
                         ? demand->local_ranks
                         : ucs_min(demand->cpus, ranks != 0 ? ranks : QUOTA_LONE_PROCESSES);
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
