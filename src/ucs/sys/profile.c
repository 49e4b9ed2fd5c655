/* SPDX-License-Identifier: BSD-3-Clause */

/* The costs by processor family. */
#include <ucs/sys/profile.h>

#include <ucs/sys/math.h>

#include <stdint.h>

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* From an Ice Lake guest. It also stands for processors that have not been measured. */
static const ucs_profile_t cpu_default = {.copy_bandwidth = 20e9,
                                          .ring_bandwidth = 10e9,
                                          .kernel_bandwidth = 11e9,
                                          .kernel_overhead = 0.7e-6,
                                          .cache_size = 32 * UCS_MIB,
                                          .stream_from = SIZE_MAX};

#ifdef __x86_64__

enum {
    CPU_FAMILY_ZEN5 = 0x1a
};

/* String instructions are five times slower if the target is just past the source in its page. */
static const ucs_profile_t cpu_zen3 = {.copy_bandwidth = 50e9,
                                       .ring_bandwidth = 20e9,
                                       .kernel_bandwidth = 8e9,
                                       .kernel_overhead = 2.5e-6,
                                       .cache_size = 32 * UCS_MIB,
                                       .copies_by_vectors = true,
                                       .stream_from = 2 * UCS_KIB,
                                       .reuse_after = UCS_MIB};

/* Past the size of the L2 cache, glibc gives up the string instructions, which are faster here. */
static const ucs_profile_t cpu_zen5 = {.copy_bandwidth = 64e9,
                                       .ring_bandwidth = 24e9,
                                       .kernel_bandwidth = 13e9,
                                       .kernel_overhead = 2e-6,
                                       .cache_size = 32 * UCS_MIB,
                                       .copy_piece = 256 * UCS_KIB,
                                       .stream_from = 2 * UCS_KIB,
                                       .reuse_after = 2 * UCS_MIB};

static const ucs_profile_t *cpu_identify(void)
{
    unsigned signature;
    unsigned unused[3];

    if (!__builtin_cpu_is("amd") ||
        !__get_cpuid(1, &signature, &unused[0], &unused[1], &unused[2])) {
        return &cpu_default;
    }

    unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
    return family >= CPU_FAMILY_ZEN5 ? &cpu_zen5 : &cpu_zen3;
}

#else

static const ucs_profile_t *cpu_identify(void)
{
    return &cpu_default;
}

#endif

/* In a guest, each question to the processor is a trip to the hypervisor. */
const ucs_profile_t *ucs_profile(void)
{
    static const ucs_profile_t *known;
    const ucs_profile_t *costs = __atomic_load_n(&known, __ATOMIC_RELAXED);

    if (costs == NULL) {
        costs = cpu_identify();
        __atomic_store_n(&known, costs, __ATOMIC_RELAXED);
    }
    return costs;
}
