/* SPDX-License-Identifier: BSD-3-Clause */
/* Laneway's extensions to UCP. A program that includes this header does not build against UCX. */

#ifndef UCP_API_UCPX_H
#define UCP_API_UCPX_H

#include <ucp/api/ucp.h>
#include <ucp/api/ucpx_group.h>
#include <ucp/api/ucpx_memory.h>
#include <ucp/api/ucpx_route.h>

BEGIN_C_DECLS

/**
 * Has the process load the transport modules of hardware that this node lacks too, so that their
 * settings can be read and printed. It has an effect only before any other call of UCP or UCT.
 */
void ucpx_load_all_modules(void);

END_C_DECLS

#endif
