/* SPDX-License-Identifier: BSD-3-Clause */

/* Putting the modules together. Only this folder knows which there are. */
#ifndef UCP_ASSEMBLY_MODULES_H
#define UCP_ASSEMBLY_MODULES_H

#include <ucp/core/module.h>

typedef struct {
    ucp_module_t *const *modules;
    ucp_extents_t sizes;
    uct_chan_consumer_t consumer; /* of every channel; its argument is the worker */
} ucp_assembly_t;

const ucp_assembly_t *ucp_assemble(void);

/* The handler of UCP_MSG_EP_CLOSED. */
void ucp_ep_on_closed(void *owner, const uct_arrival_t *arrival);

#endif
