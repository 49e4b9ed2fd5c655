/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What the node tells of a port, such as "mlx5_0:1", beyond what verbs do. The paths of /sys are
 * taken below `root`, which is "" except in tests.
 */
#ifndef UCT_IB_BASE_NODE_H
#define UCT_IB_BASE_NODE_H

#include <ucs/config/config.h>
#include <ucs/sys/profile.h>

#include <stdint.h>

BEGIN_C_DECLS

enum {
    UCT_IB_BEYOND_SWITCH = 64 /* the least distance that passes a processor */
};

/*
 * The PCI links to the GPU with this bus id, if the two are below one root port. Otherwise, as when
 * `gpu` is NULL, UCT_IB_BEYOND_SWITCH plus the NUMA distance from the GPU, or else from
 * `numa_node`.
 */
unsigned uct_ib_node_distance(const char *root, const char *port, const char *gpu, int numa_node);

/* How many links of a bond carry the port's traffic. 1 if it is no bond. */
unsigned uct_ib_node_links(const char *root, const char *port);

/* The class that the site has set for all of a RoCE v2 port's traffic, or else the usual one. */
uint8_t uct_ib_node_traffic_class(const char *root, const char *port);

/* Names the first active port that the kernel has and `wanted` allows, if there is any. */
bool uct_ib_node_find_active(const char *root, const ucs_config_allow_list_t *wanted, char *port,
                             size_t size);

/* The ranks of the job, and those of them on this node, as the launcher tells; or else 0. */
size_t uct_ib_node_job_ranks(void);
size_t uct_ib_node_ranks(void);

/* A number that differs among a node's ranks: the launcher's, or else the first CPU allowed. */
unsigned uct_ib_node_turn(void);

/* Whether strictly ordered PCI writes are reported to be slow on this processor. */
bool uct_ib_node_wants_relaxed_ordering(ucs_cpu_id_t cpu);

END_C_DECLS

#endif
