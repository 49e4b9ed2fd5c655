/* SPDX-License-Identifier: BSD-3-Clause */

/* The channel's operations, and opening and closing the interface. */
#include <uct/ib/rc/iface.h>

#include <uct/ib/rc/abort.h>
#include <uct/ib/rc/access.h>
#include <uct/ib/rc/address.h>
#include <uct/ib/rc/check.h>
#include <uct/ib/rc/close.h>
#include <uct/ib/rc/lane.h>
#include <uct/ib/rc/progress.h>
#include <uct/ib/rc/recv.h>
#include <uct/ib/rc/send.h>

#include <ucs/log/log.h>

#include <math.h>

enum {
    IFACE_MAX_READS = 16
};

static const double iface_default_keepalive = 10;

static unsigned chan_serve(uct_task_t *task)
{
    uct_rc_chan_t *chan = ucs_container_of(task, uct_rc_chan_t, serving);

    if (!uct_rc_chan_is_open(chan)) {
        return 0;
    }

    unsigned count = uct_rc_access_serve(chan);
    /* The consumer may be waiting for an access before it resumes the channel. */
    if (ucs_unlikely(chan->end_held) && !ucs_list_is_empty(&chan->accesses)) {
        uct_rc_access_fail_all(chan, chan->conn->failure);
        count++;
    }
    return count + uct_rc_send_queued(chan);
}

static void chan_init(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    uct_task_init(&chan->serving, chan_serve);
    ucs_list_init(&chan->waiting);
    ucs_list_init(&chan->accesses);
    ucs_list_init(&chan->lanes);
    ucs_list_init(&chan->held);
    chan->cursor = &chan->accesses;
}

static ucs_status_t chan_set_address(uct_chan_t *base, const void *address)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    if (chan->conn == NULL) {
        chan->peer = uct_rc_address_read(address);
    }
    return UCS_OK;
}

static unsigned chan_list_devices(uct_chan_t *base, const uct_tl_resource_desc_t *opened,
                                  uct_chan_device_t *list)
{
    const uct_rc_chan_t *chan = uct_rc_chan(base);
    const uct_rc_iface_t *iface = uct_rc_iface_of(chan);
    uct_rc_pair_t pairs[UCT_IB_MAX_RAILS];
    unsigned count = uct_rc_pair_ports(&iface->address,
                                       chan->conn != NULL ? &chan->conn->peer : &chan->peer, pairs);

    for (unsigned i = 0; i < count; i++) {
        const uct_rc_rail_t *rail = &iface->rails[pairs[i].local];
        list[i] = (uct_chan_device_t){rail->path->name, rail->port->name};
    }
    return count;
}

static void chan_cleanup(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    uct_rc_lanes_unbind(chan);
    uct_rc_access_fail_all(chan, base->status);
    uct_rc_recv_cleanup(chan);
    if (chan->conn != NULL) {
        uct_rc_conn_close(chan->conn);
    }
    uct_task_cancel(&chan->serving);
    ucs_list_unlink(&chan->waiting);
}

const uct_chan_ops_t uct_rc_chan_ops = {
    .chan_size = sizeof(uct_rc_chan_t),
    .init = chan_init,
    .set_address = chan_set_address,
    .post = uct_rc_send_post,
    .ready = uct_rc_send_is_ready,
    .resume = uct_rc_recv_resume,
    .list_devices = chan_list_devices,
    .cleanup = chan_cleanup,
};

static bool iface_lists(const uct_iface_spec_t *spec, const char *port, const uct_rc_path_t *path)
{
    for (unsigned i = 0; i < spec->device_count; i++) {
        if (strcmp(spec->devices[i].dev_name, port) == 0 &&
            (path == NULL || strcmp(spec->devices[i].tl_name, path->name) == 0)) {
            return true;
        }
    }
    return false;
}

/* On failure, `*fault_p` is NULL if another path would fail too, or else what went wrong. */
static bool iface_try_rail(uct_rc_iface_t *iface, const uct_rc_rail_t *blank,
                           const uct_rc_path_t *path, bool sleeps, const char **fault_p)
{
    uct_rc_rail_t *rail = &iface->rails[iface->rail_count];

    *rail = *blank;
    *fault_p = NULL;
    if (!uct_rc_rail_open(rail, path, sizeof(uct_rc_send_op_t),
                          sleeps ? uct_rc_progress_on_rail_event : NULL)) {
        return false;
    }

    iface->address.ports[iface->rail_count] = (uct_rc_port_address_t){
        .address = rail->route.address,
        .ud_qpn = rail->udqp.qp->qp_num,
        .slot = rail->slot,
        .max_reads = ucs_min(rail->port->device_attr.max_qp_rd_atom, IFACE_MAX_READS),
        .has_atomics = rail->slot == 0 && iface->md->super.device_atomics,
        .flags_rkey = rail->flags->rkey,
        .flags_address = (uintptr_t)rail->flags->addr};
    rail->send_short =
        rail->max_inline >= UCT_RC_FAST_INLINE ? path->send_short : uct_rc_send_short;
    *fault_p = path->open(rail);
    if (*fault_p == NULL) {
        *fault_p = uct_rc_rail_check(rail);
    }
    if (*fault_p != NULL) {
        uct_rc_rail_close(rail);
    }
    return *fault_p == NULL;
}

static ucs_status_t iface_add_rail(uct_rc_iface_t *iface, const uct_iface_spec_t *spec,
                                   unsigned slot, const uct_rc_path_t *direct,
                                   const uct_rc_path_t *fallback)
{
    const uct_ib_config_t *config = spec->config;
    uct_rc_rail_t blank = {.cm = &iface->cm,
                           .worker = spec->worker,
                           .config = &iface->config,
                           .address = &iface->address.ports[iface->rail_count],
                           .port = &iface->md->ports[slot],
                           .slot = slot};
    const char *name = blank.port->name;
    const char *fault;

    ucs_status_t status = uct_ib_route_choose(blank.port, &config->route, &blank.route);
    if (status != UCS_OK) {
        return status;
    }

    bool listed = iface_lists(spec, name, direct);
    bool opened = listed && iface_try_rail(iface, &blank, direct, spec->sleeps, &fault);
    if (listed && fault != NULL) {
        ucs_warn("ib: using %s on %s, since %s has failed its check: %s", fallback->name, name,
                 direct->name, fault);
    }
    if (!listed || fault != NULL) {
        opened = iface_try_rail(iface, &blank, fallback, spec->sleeps, &fault);
    }
    if (!opened && fault != NULL) {
        uct_ib_port_warn(blank.port, "rc is unusable on %s: %s", name, fault);
    }
    if (!opened) {
        return UCS_ERR_UNSUPPORTED;
    }

    const uct_rc_rail_t *rail = &iface->rails[iface->rail_count++];
    ucs_info("ib: %s on %s, with GID %u, P_Key %#x and an MTU of %u", rail->path->name, name,
             rail->route.gid_index, rail->route.address.pkey, 128U << rail->route.address.mtu);
    return UCS_OK;
}

/* If the given domain has none of its ports, it opens its own, and then carries only messages. */
static ucs_status_t iface_find_md(uct_rc_iface_t *iface, const uct_iface_spec_t *spec)
{
    uct_ib_md_t *given = (uct_ib_md_t *)spec->md;
    uct_md_h own;

    for (unsigned slot = 0; given != NULL && slot < given->port_count; slot++) {
        if (iface_lists(spec, given->ports[slot].name, NULL)) {
            iface->md = given;
            return UCS_OK;
        }
    }

    ucs_status_t status =
        uct_ib_md_open(&(uct_md_spec_t){spec->config, spec->devices, spec->device_count}, &own);
    if (status == UCS_OK) {
        iface->md = (uct_ib_md_t *)own;
        own->component = iface->super.component;
        iface->owns_md = true;
    }
    return status;
}

static ucs_status_t iface_open_rails(uct_rc_iface_t *iface, const uct_iface_spec_t *spec,
                                     const uct_rc_path_t *direct, const uct_rc_path_t *fallback)
{
    ucs_status_t status = iface_find_md(iface, spec);

    for (unsigned slot = 0; status == UCS_OK && slot < iface->md->port_count; slot++) {
        if (iface_lists(spec, iface->md->ports[slot].name, NULL)) {
            status = iface_add_rail(iface, spec, slot, direct, fallback);
            /* Atomics need the first port. A later one that cannot be opened is left out. */
            status = status == UCS_ERR_UNSUPPORTED && iface->rail_count > 0 ? UCS_OK : status;
        }
    }
    return status;
}

static void iface_describe(uct_rc_iface_t *iface)
{
    uct_iface_attr_t *attr = &iface->super.attr;
    const uct_rc_rail_t *first = &iface->rails[0];
    size_t window = ucs_min(iface->config.window, UINT8_MAX);

    for (unsigned i = 0; i < iface->rail_count; i++) {
        window = ucs_min(window, iface->rails[i].slot_count / 2);
        attr->bandwidth.shared += iface->rails[i].port->bandwidth;
    }
    iface->address.id = iface->super.id;
    iface->address.version = UCT_RC_VERSION;
    iface->address.window = window;
    iface->address.port_count = iface->rail_count;
    attr->iface_addr_len = uct_rc_address_length(iface->rail_count);
    memcpy(iface->super.address, &iface->address, attr->iface_addr_len);

    iface->super.max_short = UCT_CHAN_MAX_HEADER - sizeof(uint64_t);
    attr->overhead = first->path->overhead;
    attr->latency.c = 1.2e-6;
    attr->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE |
                      UCT_IFACE_FLAG_EP_KEEPALIVE | UCT_IFACE_FLAG_INTER_NODE;
    if (iface->owns_md) {
        return;
    }

    attr->cap.flags |= UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY;
    attr->cap.put.max_zcopy = SIZE_MAX;
    attr->cap.put.max_iov = attr->cap.put.opt_zcopy_align = 1;
    attr->cap.put.align_mtu = 128U << first->route.address.mtu;
    attr->cap.get = attr->cap.put;
    if (iface->address.ports[0].has_atomics) {
        attr->cap.flags |= UCT_IFACE_FLAG_ATOMIC_DEVICE;
        attr->cap.atomic64.op_flags = UCS_MASK(UCS_ATOMIC_SWAP);
        attr->cap.atomic64.fop_flags = UCS_MASK(UCS_ATOMIC_LAST);
    }
}

void uct_rc_iface_close(uct_base_iface_t *base)
{
    uct_rc_iface_t *iface = ucs_derived_of(base, uct_rc_iface_t);

    uct_rc_async_stop(&iface->async);
    uct_rc_progress_cleanup(iface);
    while (iface->rail_count > 0) {
        uct_rc_rail_close(&iface->rails[--iface->rail_count]);
    }
    uctx_watch_close(base->worker, &iface->cm_watch);
    if (iface->owns_md) {
        uct_ib_md_close(&iface->md->super);
    }
    uct_rc_cm_cleanup(&iface->cm);
}

static void iface_init(uct_rc_iface_t *iface, const uct_ib_config_t *config)
{
    iface->config = *config;
    iface->config.route = (uct_ib_route_config_t){0};
    if (config->keepalive <= 0) {
        iface->config.keepalive = config->keepalive < 0 ? iface_default_keepalive : INFINITY;
    }
    ucs_list_init(&iface->waiting);
    ucs_list_init(&iface->closing);
    uct_rc_cm_init(&iface->cm, iface->rails, &iface->address, &iface->config);
    uct_rc_progress_init(iface);
}

/* The poller starts with the first connection, so a job on one machine never pays for it. */
ucs_status_t uct_rc_iface_open(uct_base_iface_t *base, const uct_iface_spec_t *spec,
                               const uct_rc_path_t *direct, const uct_rc_path_t *fallback)
{
    uct_rc_iface_t *iface = ucs_derived_of(base, uct_rc_iface_t);

    iface_init(iface, spec->config);
    ucs_status_t status = uct_rc_progress_watch_cm(iface);
    if (status == UCS_OK && (status = iface_open_rails(iface, spec, direct, fallback)) == UCS_OK) {
        iface_describe(iface);
        status = uct_rc_async_start(&iface->async, &iface->cm, iface->md);
    }
    if (status != UCS_OK) {
        uct_rc_iface_close(base);
    }
    return status;
}
