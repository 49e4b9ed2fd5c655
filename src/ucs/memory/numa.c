/* SPDX-License-Identifier: BSD-3-Clause */

/* NUMA placement, through libnuma. */
#include <ucs/memory/numa.h>

#include <ucs/log/log.h>
#include <ucs/sys/profile.h>

#include <numa.h>
#include <numaif.h>
#include <sched.h>

int ucs_numa_current_node(void)
{
    unsigned node;

    if (ucs_profile()->topology.numa_nodes <= 1 || getcpu(NULL, &node) != 0) {
        return UCS_NUMA_NO_NODE;
    }
    return (int)node;
}

void ucs_numa_prefer(void *address, size_t length, int node)
{
    if (node < 0 || numa_available() < 0 || node > numa_max_node()) {
        return;
    }

    /* Not numa_tonode_memory(): it prints when a container refuses, and its policy is global. */
    struct bitmask *nodes = numa_bitmask_setbit(numa_allocate_nodemask(), (unsigned)node);
    if (mbind(address, length, MPOL_PREFERRED, nodes->maskp, nodes->size + 1, 0) != 0) {
        ucs_debug("cannot place %zu bytes on NUMA node %d: %m", length, node);
    }
    numa_free_nodemask(nodes);
}
