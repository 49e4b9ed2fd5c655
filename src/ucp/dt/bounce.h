/* SPDX-License-Identifier: BSD-3-Clause */

/* Bounce buffers: the host memory that staged data passes through. A worker keeps pinned ones. */
#ifndef UCP_DT_BOUNCE_H
#define UCP_DT_BOUNCE_H

#include <ucp/dt/memtype.h>

typedef struct ucp_bounce {
    ucs_list_t link;
    char *bytes;
    size_t capacity;
    bool pinned;
} ucp_bounce_t;

/*
 * A buffer of `*length_p` bytes, pinned if `place` is on a device. With UCX_STAGING_MEMORY used up
 * it answers UCS_ERR_NO_RESOURCE if the caller `can_wait`, and else gives a pageable one, for which
 * it may lower the length. So no transfer ever waits for another. Logs other errors.
 */
ucs_status_t ucp_bounce_get(ucp_stager_t *stager, ucp_place_t place, bool can_wait,
                            size_t *length_p, ucp_bounce_t **bounce_p);

/* Accepts NULL. */
void ucp_bounce_put(ucp_stager_t *stager, ucp_bounce_t *bounce);

/* Frees idle buffers until at most `limit` bytes are pinned, or none is left. */
void ucp_bounce_trim(ucp_stager_t *stager, size_t limit);

#endif
