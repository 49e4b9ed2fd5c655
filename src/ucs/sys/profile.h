/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The machine profile: what the system reports, what copies cost on this processor, and which
 * workarounds it needs. Nothing is timed, so a job takes the same paths in every run.
 *
 * The caches are those of the CPU that first asks. Ranks may see different ones, even on one node,
 * so a choice on which ranks have to agree must not depend on the profile.
 */
#ifndef UCS_SYS_PROFILE_H
#define UCS_SYS_PROFILE_H

#include <ucs/sys/compiler_def.h>
#include <ucs/sys/topology.h>

#include <stdbool.h>
#include <stddef.h>

BEGIN_C_DECLS

typedef enum {
    UCS_CPU_VENDOR_OTHER, /* including every processor that is not x86 */
    UCS_CPU_VENDOR_INTEL,
    UCS_CPU_VENDOR_AMD
} ucs_cpu_vendor_t;

/* The family and model are numbered as in /proc/cpuinfo. */
typedef struct {
    ucs_cpu_vendor_t vendor;
    unsigned family;
    unsigned model;
} ucs_cpu_id_t;

typedef struct {
    const char *name;        /* of the microarchitecture, or "generic" */
    bool measured;           /* whether the costs were measured on that microarchitecture */
    ucs_topology_t topology; /* as reported */

    /*
     * The size of the last-level cache that a process can count on. A working set of more than half
     * of it does not stay in cache. It is the reported size, bounded to 8 to 32 MiB, and 32 MiB if
     * that is unknown: a larger cache is shared with dozens of cores or with other guests, and a
     * smaller one usually has a system cache behind it that the firmware does not report.
     */
    size_t cache_size;
    size_t l2_size; /* the reported size, bounded to 256 KiB to 2 MiB, or else a typical one */

    /* Costs. Bandwidths are in bytes a second, for data that fits the cache. */
    double copy_bandwidth;   /* within a core */
    double ring_bandwidth;   /* through shared memory, with a core at each end */
    double kernel_bandwidth; /* of one core that has the kernel copy from another process */
    double kernel_overhead;  /* seconds for each such call */

    /* Workarounds. */
    bool copies_by_vectors; /* vector loops beat the string instructions, which memcpy() uses */
    size_t copy_piece;      /* memcpy() is slower for anything longer; 0 if it never is */
    /* From this length on, a far core reads sooner from memory than from this core's cache. */
    size_t stream_from; /* SIZE_MAX if it never does */
    /* Past 2 KiB, memcpy() into a peer's cached lines is only slowed down by prefetching them. */
    bool writes_plainly;
    /* The reuse delay: after this many bytes, a line that a peer has read has left its cache. */
    size_t reuse_after;
} ucs_profile_t;

/* Read on the first call. It preserves errno. */
const ucs_profile_t *ucs_profile(void);

/* See ucs_topology_cpu_quota(). It is read on each call, since that scans the mount table. */
double ucs_profile_cpu_quota(void);

ucs_cpu_id_t ucs_cpu_identify(void);

/* Pure functions. `signature` is EAX of CPUID leaf 1. */
ucs_cpu_id_t ucs_cpu_id_decode(ucs_cpu_vendor_t vendor, unsigned signature);
ucs_profile_t ucs_profile_make(ucs_cpu_id_t cpu, const ucs_topology_t *topology);

END_C_DECLS

#endif
