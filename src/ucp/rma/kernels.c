/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Accesses that GPU kernels start. No transport has them, so no list of memory can be made for
 * them. Programs that were built with them link, and take another path when a list is refused.
 *
 * No installed header declares these calls, since builds take such a header for support.
 */
#include <ucs/log/log.h>
#include <ucs/type/status.h>

ucs_status_t ucp_device_local_mem_list_create(const void *params, void **list_p);
ucs_status_t ucp_device_remote_mem_list_create(const void *params, void **list_p);
void ucp_device_mem_list_release(void *list);

static ucs_status_t kernels_refuse(const char *call)
{
    ucs_error("%s: Laneway has no accesses that GPU kernels start", call);
    return UCS_ERR_UNSUPPORTED;
}

ucs_status_t ucp_device_local_mem_list_create(const void *params, void **list_p)
{
    return kernels_refuse(__func__);
}

ucs_status_t ucp_device_remote_mem_list_create(const void *params, void **list_p)
{
    return kernels_refuse(__func__);
}

void ucp_device_mem_list_release(void *list)
{
}
