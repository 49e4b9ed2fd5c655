/* SPDX-License-Identifier: BSD-3-Clause */

/* Placing memory near the process that polls it. */
#ifndef UCS_MEMORY_NUMA_H
#define UCS_MEMORY_NUMA_H

#include <ucs/sys/compiler_def.h>

#include <stddef.h>

BEGIN_C_DECLS

enum {
    UCS_NUMA_NO_NODE = -1
};

/* The node on which the caller runs now; UCS_NUMA_NO_NODE if there is only one, or it is unknown.
 */
int ucs_numa_current_node(void);

/* Asks that pages not yet touched come from `node`. A refusal, or a wrong node, changes nothing. */
void ucs_numa_prefer(void *address, size_t length, int node);

END_C_DECLS

#endif
