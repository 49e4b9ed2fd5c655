/* SPDX-License-Identifier: BSD-3-Clause */

/* Choosing lanes from capability flags and costs. */
#include <ucp/wireup/lanes.h>

#include <string.h>

/* Message lanes are compared by the time of a message of this size. */
static const double lanes_typical_length = 1024;

const ucp_address_entry_t *ucp_lanes_reach(const ucp_tl_info_t *tl,
                                           const ucp_unpacked_address_t *remote,
                                           const char **reason_p)
{
    const ucp_address_entry_t *entry = ucp_address_find(remote, &tl->component->tl);
    const char *reason = tl->absent;

    if (reason == NULL) {
        reason = entry != NULL
                     ? tl->component->tl.unreachable(tl->address, entry->address, entry->length)
                     : "the peer's address lacks it (see UCX_TLS and UCX_NET_DEVICES there)";
    }
    if (reason_p != NULL) {
        *reason_p = reason;
    }
    return reason == NULL ? entry : NULL;
}

ucs_linear_func_t ucp_lanes_cost(const ucp_tl_info_t *tl)
{
    const uct_iface_attr_t *attr = tl->attr;

    return ucs_linear_func_make(attr->latency.c + attr->overhead,
                                1 / (attr->bandwidth.dedicated + attr->bandwidth.shared));
}

static void lanes_consider_messages(const ucp_tl_info_t *tls, unsigned tl, ucp_lanes_t *lanes,
                                    ucp_lane_reasons_t *reasons)
{
    if (tls[tl].component->tl.chan_ops == NULL) {
        reasons->message[tl] = "it carries no messages";
        return;
    }

    unsigned loser = lanes->message;
    if (loser != UCP_NO_TL &&
        ucs_linear_func_apply(ucp_lanes_cost(&tls[loser]), lanes_typical_length) <=
            ucs_linear_func_apply(ucp_lanes_cost(&tls[tl]), lanes_typical_length)) {
        loser = tl;
    } else {
        lanes->message = (uint8_t)tl;
    }
    if (loser != UCP_NO_TL) {
        reasons->message[loser] = "another is faster";
    }
}

static void lanes_consider_access(const ucp_tl_info_t *tls, unsigned tl, ucp_lanes_t *lanes,
                                  ucp_lane_reasons_t *reasons)
{
    const uint64_t any_put =
        UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_PUT_ZCOPY;
    const uct_component_t *domain = tls[tl].component;
    uint64_t user = domain->access_mem_types;
    uint64_t allocated = user;

    /* An adapter's interface may have only datagrams. */
    if (domain->tl.lane_ops == NULL ||
        ((domain->md_flags & UCT_MD_FLAG_NEED_MEMH) && !(tls[tl].attr->cap.flags & any_put))) {
        reasons->access[tl] = "it has no put or get";
        return;
    }

    if (ucp_tl_needs_registration(&tls[tl])) {
        user = domain->md_flags & UCT_MD_FLAG_REG ? domain->reg_mem_types : 0;
        allocated = user | (domain->md_flags & UCT_MD_FLAG_ALLOC ? domain->alloc_mem_types : 0);
    }
    lanes->user_types[tl] = (uint16_t)user;
    lanes->allocated_types[tl] = (uint16_t)allocated;
    if (allocated == 0) {
        reasons->access[tl] = "its domain can reach no memory";
    }
}

void ucp_lanes_select(const ucp_tl_info_t *tls, unsigned tl_count,
                      const ucp_unpacked_address_t *remote, ucp_lanes_t *lanes,
                      ucp_lane_reasons_t *reasons)
{
    *lanes = (ucp_lanes_t){.message = UCP_NO_TL};
    *reasons = (ucp_lane_reasons_t){0};

    for (unsigned tl = 0; tl < tl_count; tl++) {
        if (ucp_lanes_reach(&tls[tl], remote, &reasons->message[tl]) != NULL) {
            lanes_consider_messages(tls, tl, lanes, reasons);
            lanes_consider_access(tls, tl, lanes, reasons);
        } else {
            reasons->access[tl] = reasons->message[tl];
        }
    }
}

bool ucp_lanes_serve(const ucp_lanes_t *lanes, const ucp_tl_info_t *tls, unsigned tl,
                     ucs_memory_type_t type)
{
    const uct_tl_t *transport = &tls[tl].component->tl;

    return (lanes->user_types[tl] & UCS_BIT(type)) &&
           (tl == lanes->message || transport->device_type != UCT_DEVICE_TYPE_NET ||
            transport->chan_ops == NULL);
}
