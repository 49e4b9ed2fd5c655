/* SPDX-License-Identifier: BSD-3-Clause */

/* Names of UCP's objects, for headers that only point to them. */
#ifndef UCP_CORE_TYPES_H
#define UCP_CORE_TYPES_H

#include <ucp/api/ucp.h>

#include <uct/base/chan.h>

typedef struct ucp_context ucp_context_t;
typedef struct ucp_worker ucp_worker_t;
typedef struct ucp_peer ucp_peer_t;
typedef struct ucp_ep ucp_ep_t;
typedef struct ucp_request ucp_request_t;
typedef struct ucp_recv_desc ucp_desc_t;
typedef struct ucp_plan ucp_plan_t;

#endif
