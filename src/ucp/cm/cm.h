/* SPDX-License-Identifier: BSD-3-Clause */

/* Connections by socket address. These calls run under the worker's lock. */
#ifndef UCP_CM_CM_H
#define UCP_CM_CM_H

#include <ucp/core/module.h>

/* Its state in an endpoint is a pointer, which is NULL unless that was made by socket address. */
extern ucp_module_t ucp_cm_module;

/* ucp_ep_create(), for parameters with a socket address or a connection request. */
ucs_status_t ucp_cm_ep_create(ucp_worker_t *worker, const ucp_ep_params_t *params, ucp_ep_t **ep_p);

/* Fills in the socket addresses that attr->field_mask asks for. */
ucs_status_t ucp_cm_ep_query(const ucp_ep_t *ep, ucp_ep_attr_t *attr);

void ucp_cm_ep_cleanup(ucp_ep_t *ep);

#endif
