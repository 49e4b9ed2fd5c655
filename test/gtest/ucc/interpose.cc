/* SPDX-License-Identifier: BSD-3-Clause */

/* The wrappers that `ld --wrap` puts in front of two calls (interpose.h). */
#include <ucc/interpose.h>

#include <ucp/api/ucp.h>

thread_local const ucs_profile_t *ucc_test::profile_override;
thread_local unsigned *ucc_test::shared_mappings;

const ucs_profile_t *real_profile() __asm__("__real_ucs_profile");
const ucs_profile_t *wrap_profile() __asm__("__wrap_ucs_profile");
ucs_status_t real_rkey_ptr(ucp_rkey_h, uint64_t, void **) __asm__("__real_ucp_rkey_ptr");
ucs_status_t wrap_rkey_ptr(ucp_rkey_h, uint64_t, void **) __asm__("__wrap_ucp_rkey_ptr");

const ucs_profile_t *wrap_profile()
{
    return ucc_test::profile_override != nullptr ? ucc_test::profile_override : real_profile();
}

ucs_status_t wrap_rkey_ptr(ucp_rkey_h rkey, uint64_t address, void **local)
{
    const ucs_status_t status = real_rkey_ptr(rkey, address, local);

    if (status == UCS_OK && ucc_test::shared_mappings != nullptr) {
        ++*ucc_test::shared_mappings;
        *local = reinterpret_cast<void *>(address);
    }
    return status;
}
