/* SPDX-License-Identifier: BSD-3-Clause */

/* Where on its machine a process runs. */
#ifndef UCS_SYS_PLACE_H
#define UCS_SYS_PLACE_H

#include <ucs/sys/compiler_def.h>

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

BEGIN_C_DECLS

enum {
    UCS_PLACE_SOCKET,
    UCS_PLACE_NUMA_NODE,
    UCS_PLACE_CACHE, /* of the last level */
    UCS_PLACE_LEVELS
};

/* Processes in one domain have equal ids at its level. 0 is for several domains, or unknown. */
typedef struct {
    uint32_t ids[UCS_PLACE_LEVELS];
} ucs_place_t;

/*
 * The domains that hold all of `cpus`. The paths of /sys are taken below `root`, which is "" except
 * in tests. It reads about ten small files, however many CPUs the machine has.
 */
ucs_place_t ucs_place_read(const char *root, const cpu_set_t *cpus);

/* Parses "SOCKET[.NUMA_NODE[.CACHE]]", which are numbers. */
bool ucs_place_parse(const char *text, ucs_place_t *place_p);

END_C_DECLS

#endif
