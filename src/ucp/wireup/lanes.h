/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Lane choice: a pure function of this worker's transports and the peer's address.
 *
 * A peer gets one ordered message lane, and as memory-access lanes all transports that reach it and
 * qualify. A domain with NEED_MEMH or NEED_RKEY qualifies for the memory types that it can register
 * or allocate; any other for those that it can access.
 */
#ifndef UCP_WIREUP_LANES_H
#define UCP_WIREUP_LANES_H

#include <ucp/core/worker.h>
#include <ucp/wireup/address.h>

/* It has no padding, so memcmp() compares two. */
typedef struct {
    uint16_t message; /* a tl, or UCP_NO_TL if the peer is unreachable */
    /* By tl, the memory types for which it is an access lane, as bit masks. */
    uint16_t user_types[UCP_MAX_TLS];      /* memory that the application brings */
    uint16_t allocated_types[UCP_MAX_TLS]; /* memory that UCP allocates */
} ucp_lanes_t;

/* By tl, why it is not that kind of lane; NULL where it is. */
typedef struct {
    const char *message[UCP_MAX_TLS];
    const char *access[UCP_MAX_TLS];
} ucp_lane_reasons_t;

void ucp_lanes_select(const ucp_tl_info_t *tls, unsigned tl_count,
                      const ucp_unpacked_address_t *remote, ucp_lanes_t *lanes,
                      ucp_lane_reasons_t *reasons);

/* The part of `remote` that the transport reaches; or NULL, and the reason if it is asked for. */
const ucp_address_entry_t *ucp_lanes_reach(const ucp_tl_info_t *tl,
                                           const ucp_unpacked_address_t *remote,
                                           const char **reason_p);

/* Whether the transport reaches only memory that its domain has registered or allocated. */
static inline bool ucp_tl_needs_registration(const ucp_tl_info_t *tl)
{
    return tl->component->md_flags & (UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY);
}

/*
 * Whether transfers of this type of memory may take an access lane. A network that could carry the
 * messages serves only where it does, so that traffic within a machine stays off the adapter.
 */
bool ucp_lanes_serve(const ucp_lanes_t *lanes, const ucp_tl_info_t *tls, unsigned tl,
                     ucs_memory_type_t type);

/* The seconds that one operation of the transport takes, by length. */
ucs_linear_func_t ucp_lanes_cost(const ucp_tl_info_t *tl);

#endif
