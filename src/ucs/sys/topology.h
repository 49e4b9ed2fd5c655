/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What Linux reports about caches, NUMA nodes and CPU quotas. The paths of /sys and /proc are taken
 * below `root`, which is "" except in tests. A missing or malformed file gives 0, for unknown.
 */
#ifndef UCS_SYS_TOPOLOGY_H
#define UCS_SYS_TOPOLOGY_H

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>
#include <stddef.h>

BEGIN_C_DECLS

enum {
    UCS_CACHE_LEVELS = 3
};

typedef struct {
    size_t caches[UCS_CACHE_LEVELS]; /* bytes of one CPU's data or unified caches, from L1 up */
    unsigned numa_nodes;             /* that are online */
} ucs_topology_t;

/* Reads about a dozen small files, however many CPUs the machine has. */
ucs_topology_t ucs_topology_read(const char *root, unsigned cpu);

/* Whether the network interface has CPUs of its own, and this thread may run on none of them. */
bool ucs_topology_netif_is_far(const char *root, const char *name);

/*
 * The CPU time that this process's cgroup may use, in CPUs: the lowest limit among the group and
 * its visible ancestors, under cgroup v1 or v2. 0 if there is none. Other processes may share it.
 */
double ucs_topology_cpu_quota(const char *root);

END_C_DECLS

#endif
