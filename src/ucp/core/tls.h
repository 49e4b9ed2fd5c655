/* SPDX-License-Identifier: BSD-3-Clause */

/* What the entries of UCX_TLS mean: names, aliases, variants, and the transports of UCX. */
#ifndef UCP_CORE_TLS_H
#define UCP_CORE_TLS_H

#include <uct/base/component.h>

/* Logs the first entry that is no transport, here or in UCX. */
ucs_status_t ucp_tls_check(const ucs_config_allow_list_t *list);

bool ucp_tls_allows(const ucs_config_allow_list_t *list, const uct_tl_t *tl);

/* For a device of an allowed transport: whether the variant that drives it is allowed too. */
bool ucp_tls_allows_device(const ucs_config_allow_list_t *list, const uct_tl_t *tl,
                           const uct_tl_resource_desc_t *device);

#endif
