/* SPDX-License-Identifier: BSD-3-Clause */

/* The table of microarchitectures, and deriving the profile from it and from the caches. */
#include <ucs/sys/profile.h>

#include <ucs/sys/math.h>

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

enum {
    PROFILE_MIN_CACHE = 8 * UCS_MIB,
    PROFILE_MAX_CACHE = 32 * UCS_MIB,
    PROFILE_MIN_L2 = 256 * UCS_KIB,
    PROFILE_MAX_L2 = 2 * UCS_MIB,
    PROFILE_STREAM_FROM = 2 * UCS_KIB,
    PROFILE_PAST_L1 = 128 * UCS_KIB /* a line is slow to write while its reader has it there */
};

/* Workarounds. */
enum {
    /* String instructions are many times slower if the target is just past the source in a page. */
    NEEDS_VECTOR_COPY = UCS_BIT(0),
    /* Past the size of the L2 cache, glibc gives up string instructions, which are faster. */
    NEEDS_COPY_PIECES = UCS_BIT(1),
    /* A line comes from under another L3 cache more slowly than from memory. */
    NEEDS_STREAMING = UCS_BIT(2),
    /* A line takes longer to write while it is in its reader's L2 cache. */
    NEEDS_REUSE_DELAY = UCS_BIT(3),
    /* String instructions overwrite a reader's lines fastest when they are left to themselves. */
    NEEDS_PLAIN_WRITES = UCS_BIT(4)
};

/* As in ucs_profile_t. */
typedef struct {
    double copy_bandwidth;
    double ring_bandwidth;
    double kernel_bandwidth;
    double kernel_overhead;
} costs_t;

typedef struct {
    const char *name;
    const costs_t *costs; /* measured in a guest with two cores; NULL if not measured */
    size_t l2_size;       /* for when the system does not report it */
    unsigned needs;
} microarch_t;

static const costs_t ice_lake_costs = {20e9, 10e9, 11e9, 0.7e-6};
static const costs_t zen3_costs = {50e9, 20e9, 8e9, 2.5e-6};
static const costs_t zen5_costs = {64e9, 24e9, 13e9, 2e-6};

/* Where none were measured: those of the one measured processor that needs no workaround. */
static const costs_t *const default_costs = &ice_lake_costs;

static const microarch_t generic = {"generic", NULL, UCS_MIB, 0};
static const microarch_t ice_lake = {"Ice Lake", &ice_lake_costs, 1280 * UCS_KIB, 0};
static const microarch_t zen3 = {"Zen 3", &zen3_costs, 512 * UCS_KIB,
                                 NEEDS_VECTOR_COPY | NEEDS_STREAMING | NEEDS_REUSE_DELAY};
/* glibc's bug 30994 reports the slow string instructions on Zen 4 as well. */
static const microarch_t zen4 = {"Zen 4", NULL, UCS_MIB, NEEDS_VECTOR_COPY};
static const microarch_t zen5 = {"Zen 5", &zen5_costs, UCS_MIB,
                                 NEEDS_COPY_PIECES | NEEDS_STREAMING | NEEDS_PLAIN_WRITES};

static const struct {
    ucs_cpu_vendor_t vendor;
    unsigned family;
    unsigned first_model;
    unsigned last_model;
    const microarch_t *microarch;
} models[] = {
    {UCS_CPU_VENDOR_INTEL, 0x06, 0x6a, 0x6a, &ice_lake},
    {UCS_CPU_VENDOR_INTEL, 0x06, 0x6c, 0x6c, &ice_lake},
    {UCS_CPU_VENDOR_AMD, 0x19, 0x00, 0x0f, &zen3},
    {UCS_CPU_VENDOR_AMD, 0x19, 0x10, 0x1f, &zen4},
    {UCS_CPU_VENDOR_AMD, 0x19, 0x20, 0x5f, &zen3},
    {UCS_CPU_VENDOR_AMD, 0x19, 0x60, 0xaf, &zen4},
    {UCS_CPU_VENDOR_AMD, 0x1a, 0x00, 0x2f, &zen5},
    {UCS_CPU_VENDOR_AMD, 0x1a, 0x40, 0x4f, &zen5},
    {UCS_CPU_VENDOR_AMD, 0x1a, 0x60, 0x7f, &zen5},
    {UCS_CPU_VENDOR_AMD, 0x1a, 0xd0, 0xd7, &zen5},
};

static ucs_profile_t profile;
static bool profile_is_read;

static const microarch_t *microarch_of(ucs_cpu_id_t cpu)
{
    for (size_t i = 0; i < ucs_static_array_size(models); i++) {
        if (cpu.vendor == models[i].vendor && cpu.family == models[i].family &&
            cpu.model >= models[i].first_model && cpu.model <= models[i].last_model) {
            return models[i].microarch;
        }
    }
    return &generic;
}

static size_t bounded(size_t reported, size_t min, size_t max, size_t if_unknown)
{
    return reported != 0 ? ucs_min(ucs_max(reported, min), max) : if_unknown;
}

/* A delay is not free: the blocks that take turns evict the application's own data. */
static size_t reuse_after(const microarch_t *arch, size_t l2_size)
{
    if (arch->needs & NEEDS_PLAIN_WRITES) {
        return 0;
    }
    return (arch->needs & NEEDS_REUSE_DELAY) ? 2 * l2_size : PROFILE_PAST_L1;
}

ucs_profile_t ucs_profile_make(ucs_cpu_id_t cpu, const ucs_topology_t *topology)
{
    const microarch_t *arch = microarch_of(cpu);
    const costs_t *costs = arch->costs != NULL ? arch->costs : default_costs;
    size_t last_level = topology->caches[2] != 0 ? topology->caches[2] : topology->caches[1];
    size_t l2_size = bounded(topology->caches[1], PROFILE_MIN_L2, PROFILE_MAX_L2, arch->l2_size);

    return (ucs_profile_t){
        .name = arch->name,
        .measured = arch->costs != NULL,
        .topology = *topology,
        .cache_size = bounded(last_level, PROFILE_MIN_CACHE, PROFILE_MAX_CACHE, PROFILE_MAX_CACHE),
        .l2_size = l2_size,
        .copy_bandwidth = costs->copy_bandwidth,
        .ring_bandwidth = costs->ring_bandwidth,
        .kernel_bandwidth = costs->kernel_bandwidth,
        .kernel_overhead = costs->kernel_overhead,
        .copies_by_vectors = (arch->needs & NEEDS_VECTOR_COPY) != 0,
        .copy_piece = (arch->needs & NEEDS_COPY_PIECES) ? l2_size / 4 : 0,
        .stream_from = (arch->needs & NEEDS_STREAMING) ? PROFILE_STREAM_FROM : SIZE_MAX,
        .writes_plainly = (arch->needs & NEEDS_PLAIN_WRITES) != 0,
        .reuse_after = reuse_after(arch, l2_size)};
}

ucs_cpu_id_t ucs_cpu_id_decode(ucs_cpu_vendor_t vendor, unsigned signature)
{
    ucs_cpu_id_t cpu = {vendor, signature >> 8 & 0xf, signature >> 4 & 0xf};

    if (cpu.family == 0xf) {
        cpu.family += signature >> 20 & 0xff;
    }
    if (cpu.family >= 6) {
        cpu.model |= signature >> 12 & 0xf0;
    }
    return cpu;
}

ucs_cpu_id_t ucs_cpu_identify(void)
{
#ifdef __x86_64__
    unsigned signature;
    unsigned unused[3];

    __cpuid(1, signature, unused[0], unused[1], unused[2]);
    return ucs_cpu_id_decode(__builtin_cpu_is("amd")     ? UCS_CPU_VENDOR_AMD
                             : __builtin_cpu_is("intel") ? UCS_CPU_VENDOR_INTEL
                                                         : UCS_CPU_VENDOR_OTHER,
                             signature);
#else
    return (ucs_cpu_id_t){.vendor = UCS_CPU_VENDOR_OTHER};
#endif
}

static void profile_read(void)
{
    int saved_errno = errno;
    int cpu = sched_getcpu();
    ucs_topology_t topology = ucs_topology_read("", cpu >= 0 ? (unsigned)cpu : 0);

    profile = ucs_profile_make(ucs_cpu_identify(), &topology);
    /* Release; pairs with the acquire in ucs_profile(). */
    __atomic_store_n(&profile_is_read, true, __ATOMIC_RELEASE);
    errno = saved_errno;
}

/* Every long copy comes here, so the flag saves the call of pthread_once(). */
const ucs_profile_t *ucs_profile(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (ucs_unlikely(!__atomic_load_n(&profile_is_read, __ATOMIC_ACQUIRE))) {
        pthread_once(&once, profile_read);
    }
    return &profile;
}

double ucs_profile_cpu_quota(void)
{
    return ucs_topology_cpu_quota("");
}
