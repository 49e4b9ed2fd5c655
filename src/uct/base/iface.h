/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What all interfaces share.
 *
 * UCP uses an interface's channels (chan.h) and access lanes (lane.h) directly. The public
 * operation table of uct.h is built on those two, in ../public.
 */
#ifndef UCT_BASE_IFACE_H
#define UCT_BASE_IFACE_H

#include <uct/base/component.h>

#include <ucs/datastruct/hash.h>

BEGIN_C_DECLS

struct uct_base_iface {
    uct_iface_t super;
    const uct_component_t *component;
    uct_base_worker_t *worker;
    uint64_t id;
    const uct_chan_consumer_t *consumer;
    void *consumer_arg;
    ucs_list_t chans;
    ucs_hash_t chans_by_peer; /* those that have not failed */
    uct_origin_t origin;
    /* The consumer may set it; see uct_chan_is_watched(). */
    bool (*watches)(void *owner);

    /* The transport fills these in. An interface has no separate device address. */
    const char *name;                 /* of the lane; at first the transport's */
    uct_iface_attr_t attr;            /* iface_addr_len is the length of `address` */
    size_t max_short;                 /* of uct_chan_send_short(); 0 if there is no such call */
    uct_rkey_t rkey_mask;             /* for direct access: 0 where keys are ignored */
    uint8_t address[UCT_ADDRESS_MAX]; /* begins with `id` */
};

static inline uct_base_iface_t *uct_base_iface(uct_iface_h iface)
{
    return (uct_base_iface_t *)iface;
}

/* Counts one operation of a completion off, and calls it after the last. Accepts NULL. */
static inline void uct_complete(uct_completion_t *comp, ucs_status_t status)
{
    if (comp != NULL) {
        uct_completion_update_status(comp, status);
        if (--comp->count == 0) {
            comp->func(comp);
        }
    }
}

/* Every slot of the operation table that the transport leaves alone answers UCS_ERR_UNSUPPORTED. */
ucs_status_t uctx_iface_open(const uct_component_t *component, const uct_iface_spec_t *spec,
                             uct_base_iface_t **iface_p);

/* Closes the channels at once: their queued messages and their consumer get UCS_ERR_CANCELED. */
void uctx_iface_close(uct_base_iface_t *iface);

/* The table that an interface starts with. It suits operations that complete within their call. */
extern const uct_iface_ops_t uct_iface_default_ops;

/* Checks that an endpoint's parameters hold an address that the interface can reach. */
ucs_status_t uct_ep_check_params(const uct_ep_params_t *params);

/*
 * Installs put, get and atomics that are loads and stores, and advertises them. If `has_keys`, an
 * rkey is the distance from the remote address to the local one; if not, the two are the same.
 */
void uct_iface_use_direct_access(uct_base_iface_t *iface, bool has_keys);

END_C_DECLS

#endif
