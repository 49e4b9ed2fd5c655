/* SPDX-License-Identifier: BSD-3-Clause */

/* Opening and closing the interface. */
#include <uct/ib/rc/iface.h>

#include <uct/ib/base/node.h>
#include <uct/ib/rc/access.h>
#include <uct/ib/rc/check.h>
#include <uct/ib/rc/progress.h>
#include <uct/ib/rc/send.h>

#include <ucs/log/log.h>
#include <ucs/sys/fork.h>

#include <unistd.h>

enum {
    IFACE_MAX_READS = 16
};

static const double iface_default_keepalive = 10;
static const double iface_min_tick = 1.0 / UCT_RC_WHEEL_HZ;
static const double iface_ud_overhead = 300e-9;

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

    uct_rc_port_address_t *port = &iface->address.ports[iface->rail_count];
    port->max_reads = ucs_min(rail->port->device_attr.max_qp_rd_atom, IFACE_MAX_READS);
    port->flags_rkey = rail->flags->rkey;
    port->flags_address = (uintptr_t)rail->flags->addr;
    rail->send_short =
        rail->max_inline >= UCT_RC_FAST_INLINE ? path->send_short : uct_rc_send_short;
    if ((*fault_p = path->open(rail)) == NULL && uct_rc_rail_check(rail, fault_p)) {
        return true;
    }
    uct_rc_rail_close(rail);
    return false;
}

static bool iface_add_rail(uct_rc_iface_t *iface, const uct_iface_spec_t *spec,
                           const uct_rc_rail_t *blank, const uct_rc_path_t *direct,
                           const uct_rc_path_t *fallback)
{
    const char *name = blank->port->name;
    const char *fault = NULL;
    bool listed = iface_lists(spec, name, direct);

    bool opened = listed && iface_try_rail(iface, blank, direct, spec->sleeps, &fault);
    if (listed && fault != NULL) {
        ucs_warn("ib: using %s on %s, since %s has failed its check: %s", fallback->name, name,
                 direct->name, fault);
    }
    if (listed ? fault != NULL : iface_lists(spec, name, fallback)) {
        opened = iface_try_rail(iface, blank, fallback, spec->sleeps, &fault);
    }
    if (!opened && fault != NULL) {
        uct_ib_port_warn(blank->port, "rc is unusable on %s: %s", name, fault);
        iface->failed_slots |= UCS_BIT(blank->slot);
    }
    iface->rail_count += opened;
    return opened;
}

/* With no paths, the port gets datagrams alone. */
static ucs_status_t iface_add_port(uct_rc_iface_t *iface, const uct_iface_spec_t *spec,
                                   unsigned slot, const uct_rc_path_t *direct,
                                   const uct_rc_path_t *fallback)
{
    bool has_rail = direct != NULL;
    const uct_ib_config_t *config = spec->config;
    unsigned index = iface->address.port_count;
    uct_rc_port_address_t *address = &iface->address.ports[index];
    uct_rc_rail_t *rail = &iface->rails[index];
    uct_rc_udqp_t *udqp = &iface->cm.udqps[index];
    uct_rc_rail_t blank = {.cm = &iface->cm,
                           .worker = spec->worker,
                           .config = &iface->config,
                           .address = address,
                           .port = &iface->md->ports[slot],
                           .slot = slot};

    ucs_status_t status = uct_ib_route_choose(blank.port, &config->route, &blank.route);
    if (status != UCS_OK) {
        return status;
    }

    *rail = blank;
    *udqp = (uct_rc_udqp_t){
        .context = &iface->cm,
        .resume = uct_rc_pump_resume,
        .handles = {.port = rail->port, .route = &rail->route, .helpers = &iface->cm.helpers}};
    *address =
        (uct_rc_port_address_t){.address = blank.route.address, .slot = slot, .max_reads = 1};
    if (!uct_rc_udqp_open(udqp, config->ud_rx_queue_len) ||
        (has_rail && !iface_add_rail(iface, spec, &blank, direct, fallback))) {
        uct_rc_udqp_close(udqp);
        ucs_diag("ib: %s is not used for %s", blank.port->name, has_rail ? "rc" : "ud");
        return UCS_ERR_UNSUPPORTED;
    }

    address->ud_qpn = udqp->qp->qp_num;
    address->has_atomics = has_rail && slot == 0 && iface->md->super.device_atomics;
    iface->address.port_count++;
    ucs_fork_withhold_device(rail->port->context->cmd_fd);
    ucs_info("ib: %s on %s, with GID %u, P_Key %#x and an MTU of %u",
             has_rail ? rail->path->name : UCT_RC_UD_NAME, rail->port->name, rail->route.gid_index,
             rail->route.address.pkey, 128U << rail->route.address.mtu);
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

/* Adds the ports that are listed with either path, or with none all. Leaves out those that fail. */
static ucs_status_t iface_add_ports(uct_rc_iface_t *iface, const uct_iface_spec_t *spec,
                                    const uct_rc_path_t *direct, const uct_rc_path_t *fallback)
{
    for (unsigned slot = 0; slot < iface->md->port_count; slot++) {
        const char *name = iface->md->ports[slot].name;
        if ((iface->failed_slots & UCS_BIT(slot)) ||
            (!iface_lists(spec, name, direct) && !iface_lists(spec, name, fallback))) {
            continue;
        }

        ucs_status_t status = iface_add_port(iface, spec, slot, direct, fallback);
        if (status != UCS_OK && status != UCS_ERR_UNSUPPORTED) {
            return status;
        }
    }
    return iface->address.port_count > 0 ? UCS_OK : UCS_ERR_UNSUPPORTED;
}

/* Every port of the interface has a rail, or none has: datagrams alone are the last resort. */
static ucs_status_t iface_open_ports(uct_rc_iface_t *iface, const uct_iface_spec_t *spec,
                                     const uct_rc_path_t *direct, const uct_rc_path_t *fallback)
{
    ucs_status_t status = iface_find_md(iface, spec);
    if (status != UCS_OK) {
        return status;
    }

    status = iface_add_ports(iface, spec, direct, fallback);
    return status == UCS_ERR_UNSUPPORTED ? iface_add_ports(iface, spec, NULL, NULL) : status;
}

static size_t iface_estimate(unsigned setting, size_t of_application, size_t of_launcher)
{
    return setting != UCS_CONFIG_UINT_AUTO ? setting : ucs_max(of_application, of_launcher);
}

/* All of it that is known before the ports are open. */
static uct_rc_demand_t iface_demand(const uct_iface_spec_t *spec)
{
    const uct_ib_config_t *config = spec->config;

    return (uct_rc_demand_t){
        .adapter_qps = SIZE_MAX,
        .ranks = iface_estimate(config->ranks, spec->ranks, uct_ib_node_job_ranks()),
        .local_ranks = iface_estimate(config->local_ranks, spec->local_ranks, uct_ib_node_ranks()),
        .cpus = ucs_max(sysconf(_SC_NPROCESSORS_ONLN), 1),
        .setting = config->max_qps,
        .needs_access = spec->needs_access};
}

static void iface_set_quota(uct_rc_iface_t *iface, uct_rc_demand_t demand)
{
    uct_rc_pair_t pairs[UCT_RC_MAX_QPS];

    demand.port_count = iface->rail_count;
    demand.peer_qps = UCT_RC_ACCESS_QP + uct_rc_pair_ports(&iface->address, &iface->address, pairs);
    for (unsigned i = 0; i < iface->rail_count; i++) {
        iface->rails[i].shared_buffers = uct_rc_buffer_quota(&demand).send;
        demand.adapter_qps = ucs_min(demand.adapter_qps, iface->rails[i].port->device_attr.max_qp);
    }
    if (iface->rail_count > 0) {
        iface->cm.quota = uct_rc_quota(&demand);
        ucs_info("ib: at most %zu reliable queue pairs; peers %s", iface->cm.quota.max_qps,
                 iface->cm.quota.eager_peers > 0 ? "get theirs at once" : "start on ud");
    }
    iface->cm.needs_loopback =
        iface->address.ports[0].has_atomics && !iface->md->super.coherent_atomics;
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
    if (iface->rail_count == 0) {
        iface->super.name = "ud";
        attr->bandwidth.shared = first->port->bandwidth;
    }
    iface->address.id = iface->super.id;
    iface->address.secret = uct_rc_secret(&iface->super.origin);
    iface->address.version = UCT_RC_VERSION;
    iface->address.window = window;
    attr->iface_addr_len = uct_rc_address_length(iface->address.port_count);
    memcpy(iface->super.address, &iface->address, attr->iface_addr_len);

    iface->super.max_short = UCT_CHAN_MAX_HEADER - sizeof(uint64_t);
    attr->overhead = iface->rail_count > 0 ? first->path->overhead : iface_ud_overhead;
    attr->latency.c = 1.2e-6;
    attr->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE |
                      UCT_IFACE_FLAG_EP_KEEPALIVE | UCT_IFACE_FLAG_INTER_NODE;
    if (iface->owns_md || iface->rail_count == 0) {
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

    uct_rc_progress_cleanup(iface);
    for (unsigned i = 0; i < iface->address.port_count; i++) {
        uct_rc_udqp_close(&iface->cm.udqps[i]);
    }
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
    if (!(config->ud_tick >= iface_min_tick && config->ud_tick <= 1)) {
        iface->config.ud_tick = config->ud_tick > 1 ? 1 : iface_min_tick;
    }
    iface->send_short = uct_rc_send_short;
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
    uct_rc_demand_t demand = iface_demand(spec);

    iface_init(iface, spec->config);
    if (iface->config.rx_queue_len == UCS_CONFIG_UINT_AUTO) {
        iface->config.rx_queue_len = uct_rc_buffer_quota(&demand).receive;
    }
    ucs_status_t status = uct_rc_progress_watch_cm(iface);
    if (status == UCS_OK && (status = iface_open_ports(iface, spec, direct, fallback)) == UCS_OK) {
        iface_describe(iface);
        iface_set_quota(iface, demand);
        uct_rc_pump_init(&iface->cm);
        status = uct_rc_async_start(&iface->async, &iface->cm, iface->md);
    }
    if (status != UCS_OK) {
        uct_rc_iface_close(base);
    }
    return status;
}
