/* SPDX-License-Identifier: BSD-3-Clause */

/* Switches for two calls that the linker wraps in the test binary. Both start off. */
#ifndef TEST_UCC_INTERPOSE_H
#define TEST_UCC_INTERPOSE_H

#include <ucs/sys/profile.h>

namespace ucc_test
{

/* If not null, what ucs_profile() returns on this thread. */
extern thread_local const ucs_profile_t *profile_override;

/*
 * If not null, ucp_rkey_ptr() on this thread counts its successes here, and gives the owner's own
 * address instead of that of a second mapping. The owner must be in this process.
 */
extern thread_local unsigned *shared_mappings;

} // namespace ucc_test

#endif
