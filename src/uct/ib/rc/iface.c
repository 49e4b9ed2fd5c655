/* SPDX-License-Identifier: BSD-3-Clause */

/* The rc interface: its rails, its progress, and the component. */
#include <uct/ib/rc/rc.h>

#include <ucs/log/log.h>

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <math.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    IFACE_MAX_READS = 16
};

static const double iface_default_keepalive = 10;

static uct_rc_iface_t *iface_of(uct_poller_t *poller)
{
    return ucs_container_of(poller, uct_rc_iface_t, poller);
}

static unsigned iface_poll(uct_poller_t *poller)
{
    uct_rc_iface_t *iface = iface_of(poller);
    unsigned count = 0;

    for (unsigned i = 0; i < iface->rail_count; i++) {
        uct_rc_rail_t *rail = &iface->rails[i];
        if (rail->message_qp_count != 0) {
            count += uct_rc_receive(rail);
        }
        if (rail->ticket_count != 0) {
            count += uct_rc_reap(rail);
        }
    }
    return count;
}

/* Nothing else would tell of the death of a peer that is only being waited for. */
static void iface_probe_silent_peers(uct_rc_iface_t *iface)
{
    double now = ucs_clock_seconds();
    if (now < iface->next_probe) {
        return;
    }

    iface->next_probe = now + iface->config.keepalive;
    ucs_list_for_each (link, &iface->super.chans) {
        uct_rc_conn_t *conn = uct_rc_chan(ucs_container_of(link, uct_chan_t, link))->conn;
        if (conn == NULL || !conn->open) {
            continue;
        }
        if (!conn->heard && conn->qps[UCT_RC_ACCESS_QP].tickets == NULL) {
            /* A flush learns nothing from this probe, so it still has to send its own. */
            bool unconfirmed = conn->unconfirmed;
            uct_rc_access_probe(conn, NULL);
            conn->unconfirmed = unconfirmed;
        }
        conn->heard = false;
    }
}

/* An entry that is not signalled still completes if it fails. */
static void iface_tick(uct_poller_t *poller)
{
    uct_rc_iface_t *iface = iface_of(poller);

    iface_probe_silent_peers(iface);
    for (unsigned i = 0; i < iface->rail_count; i++) {
        uct_rc_reap(&iface->rails[i]);
    }
}

static void iface_on_probe_timer(uct_timer_t *timer)
{
    iface_probe_silent_peers(ucs_container_of(timer, uct_rc_iface_t, probe_timer));
}

static bool iface_arm(uct_poller_t *poller)
{
    uct_rc_iface_t *iface = iface_of(poller);
    bool idle = true;

    for (unsigned i = 0; i < iface->rail_count; i++) {
        uct_rc_rail_t *rail = &iface->rails[i];

        /* Completions that were there before the request raise no event. */
        uct_rc_rail_arm(rail);
        idle &= uct_rc_reap(rail) == 0;
        idle &= rail->message_qp_count == 0 || uct_rc_peek(rail) == 0;
    }
    if (ucs_list_is_empty(&iface->probe_timer.link) && isfinite(iface->config.keepalive)) {
        uctx_timer_start(iface->super.worker, &iface->probe_timer,
                         iface->next_probe - ucs_clock_seconds());
    }
    return idle && ucs_list_is_empty(&iface->super.worker->tasks);
}

static unsigned iface_on_news(uct_watch_t *watch, uint32_t events)
{
    eventfd_t ignored;

    eventfd_read(watch->fd, &ignored);
    return uct_rc_read_news(ucs_container_of(watch, uct_rc_iface_t, news_watch));
}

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

/* On failure, `*fault_p` is why another path may do better, or NULL. */
static bool iface_try_rail(uct_rc_iface_t *iface, const uct_rc_rail_t *blank,
                           const uct_rc_path_t *path, bool sleeps, const char **fault_p)
{
    uct_rc_rail_t *rail = &iface->rails[iface->rail_count];

    *rail = *blank;
    *fault_p = NULL;
    if (!uct_rc_rail_open(rail, path, sleeps)) {
        return false;
    }

    iface->address.ports[iface->rail_count] = (uct_rc_port_address_t){
        .place = rail->route.place,
        .ud_qpn = rail->mailbox.qp->qp_num,
        .slot = rail->slot,
        .max_reads = ucs_min(rail->port->device_attr.max_qp_rd_atom, IFACE_MAX_READS),
        .has_atomics = rail->slot == 0 && iface->md->super.device_atomics,
        .marks_rkey = rail->marks->rkey,
        .marks_address = (uintptr_t)rail->marks->addr};
    *fault_p = path->open(rail);
    if (*fault_p == NULL && path != &uct_rc_verbs_path) {
        *fault_p = uct_rc_rail_check(rail);
    }
    if (*fault_p != NULL) {
        uct_rc_rail_close(rail);
    }
    return *fault_p == NULL;
}

static ucs_status_t iface_add_rail(uct_rc_iface_t *iface, const uct_iface_spec_t *spec,
                                   unsigned slot)
{
    const uct_ib_config_t *config = spec->config;
    uct_rc_rail_t blank = {.iface = iface, .port = &iface->md->ports[slot], .slot = slot};
    const char *name = blank.port->name;
    const char *fault;

    ucs_status_t status = uct_ib_route_choose(blank.port, &config->route, &blank.route);
    if (status != UCS_OK) {
        return status;
    }

    bool direct = iface_lists(spec, name, &uct_rc_mlx5_path);
    bool opened = direct && iface_try_rail(iface, &blank, &uct_rc_mlx5_path, spec->sleeps, &fault);
    if (direct && fault != NULL) {
        ucs_warn("ib: using rc_verbs on %s, since rc_mlx5 has failed its check: %s", name, fault);
    }
    if (!direct || fault != NULL) {
        opened = iface_try_rail(iface, &blank, &uct_rc_verbs_path, spec->sleeps, &fault);
    }
    if (!opened) {
        ucs_diag("ib: %s is not used%s%s", name, fault != NULL ? ": " : "",
                 fault != NULL ? fault : "");
        return UCS_ERR_UNSUPPORTED;
    }

    const uct_rc_rail_t *rail = &iface->rails[iface->rail_count++];
    ucs_info("ib: %s on %s, with GID %u, P_Key %#x and an MTU of %u", rail->path->name, name,
             rail->route.gid_index, rail->route.place.pkey, 128U << rail->route.place.mtu);
    return UCS_OK;
}

/* With a domain that lacks its ports, it has one of its own, and so carries only messages. */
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
        iface->owns_md = true;
    }
    return status;
}

static ucs_status_t iface_open_rails(uct_rc_iface_t *iface, const uct_iface_spec_t *spec)
{
    ucs_status_t status = iface_find_md(iface, spec);

    for (unsigned slot = 0; status == UCS_OK && slot < iface->md->port_count; slot++) {
        if (iface_lists(spec, iface->md->ports[slot].name, NULL)) {
            status = iface_add_rail(iface, spec, slot);
            /* Atomics need the first, but any later one can be done without. */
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
    attr->overhead = first->path == &uct_rc_verbs_path ? 100e-9 : 50e-9;
    attr->latency.c = 1.2e-6;
    attr->cap.flags = UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE |
                      UCT_IFACE_FLAG_EP_KEEPALIVE | UCT_IFACE_FLAG_INTER_NODE;
    if (iface->owns_md) {
        return;
    }

    attr->cap.flags |= UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY;
    attr->cap.put.max_zcopy = SIZE_MAX;
    attr->cap.put.max_iov = attr->cap.put.opt_zcopy_align = 1;
    attr->cap.put.align_mtu = 128U << first->route.place.mtu;
    attr->cap.get = attr->cap.put;
    if (iface->address.ports[0].has_atomics) {
        attr->cap.flags |= UCT_IFACE_FLAG_ATOMIC_DEVICE;
        attr->cap.atomic64.op_flags = UCS_MASK(UCS_ATOMIC_SWAP);
        attr->cap.atomic64.fop_flags = UCS_MASK(UCS_ATOMIC_LAST);
    }
}

static void iface_close(uct_base_iface_t *base)
{
    uct_rc_iface_t *iface = ucs_derived_of(base, uct_rc_iface_t);

    uct_rc_agent_stop(iface);
    uct_rc_graves_cleanup(iface);
    uct_poller_stop(&iface->poller);
    uct_timer_stop(&iface->probe_timer);
    while (iface->rail_count > 0) {
        uct_rc_rail_close(&iface->rails[--iface->rail_count]);
    }
    uctx_watch_close(base->worker, &iface->news_watch);
    if (iface->owns_md) {
        uct_ib_md_close(&iface->md->super);
    }
    ucs_hash_cleanup(&iface->conns);
    pthread_mutex_destroy(&iface->lock);
}

static void iface_init(uct_rc_iface_t *iface, const uct_ib_config_t *config)
{
    iface->config = *config;
    iface->config.route = (uct_ib_route_config_t){0};
    if (config->keepalive <= 0) {
        iface->config.keepalive = config->keepalive < 0 ? iface_default_keepalive : INFINITY;
    }
    iface->next_probe = ucs_clock_seconds() + iface->config.keepalive;
    iface->agent_fd = iface->news_watch.fd = -1;
    iface->poller = (uct_poller_t){.poll = iface_poll, .tick = iface_tick, .arm = iface_arm};
    pthread_mutex_init(&iface->lock, NULL);
    ucs_list_init(&iface->poller.link);
    ucs_list_init(&iface->starved);
    ucs_list_init(&iface->calling);
    ucs_list_init(&iface->news);
    ucs_hash_init(&iface->conns);
    uct_timer_init(&iface->probe_timer, iface_on_probe_timer);
    uct_rc_graves_init(iface);
}

static ucs_status_t iface_open_news(uct_rc_iface_t *iface)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0) {
        ucs_error("ib: cannot open an interface: %s", ucs_errno_advice(errno));
        return ucs_status_from_errno(errno);
    }

    ucs_status_t status =
        uctx_watch_add(iface->super.worker, &iface->news_watch, fd, EPOLLIN, iface_on_news);
    if (status != UCS_OK) {
        close(fd);
    }
    return status;
}

/* The poller starts with the first connection, so a job on one machine never pays for it. */
static ucs_status_t iface_open(uct_base_iface_t *base, const uct_iface_spec_t *spec)
{
    uct_rc_iface_t *iface = ucs_derived_of(base, uct_rc_iface_t);

    iface_init(iface, spec->config);
    ucs_status_t status = iface_open_news(iface);
    if (status == UCS_OK && (status = iface_open_rails(iface, spec)) == UCS_OK) {
        iface_describe(iface);
        status = uct_rc_agent_start(iface);
    }
    if (status != UCS_OK) {
        iface_close(base);
    }
    return status;
}

static const char *const *iface_paths_of(const uct_ib_port_t *port)
{
    static const char *const names[] = {"rc_mlx5", "rc_verbs", NULL};
    const struct ibv_device_attr *limits = &port->device_attr;

    if (limits->max_srq == 0 || limits->max_srq_wr < 4 || limits->max_qp_rd_atom == 0 ||
        limits->max_qp_init_rd_atom == 0 || port->attr.max_msg_sz < UCT_RC_PIECE_MAX) {
        ucs_diag("ib: %s lacks shared receive queues, RDMA reads or large messages", port->name);
        return &names[2];
    }
    return mlx5dv_is_supported(port->context->device) ? &names[0] : &names[1];
}

static ucs_status_t iface_query_devices(uct_tl_resource_desc_t **devices_p, unsigned *count_p)
{
    return uct_ib_ports_list(iface_paths_of, devices_p, count_p);
}

const uct_component_t uct_ib_component = {
    .name = "ib",
    .config = &uct_ib_config_table,
    .md_flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY,
    .access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
    .reg_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST) | UCS_BIT(UCS_MEMORY_TYPE_CUDA),
    .rkey_packed_size = sizeof(uct_key_t),
    .md_ops = {.open = uct_ib_md_open,
               .close = uct_ib_md_close,
               .mem_reg = uct_ib_mem_reg,
               .mem_dereg = uct_ib_mem_dereg,
               .mem_borrow = uct_ib_mem_borrow,
               .mem_return = uct_ib_mem_return,
               .mem_is_current = uct_ib_mem_is_current,
               .mkey_pack = uct_ib_mkey_pack,
               .rkey_unpack = uct_ib_rkey_unpack,
               .rkey_release = uct_ib_rkey_release},
    .tl = {.name = "rc",
           .aliases = (const char *const[]){"ib", NULL},
           .parts = (const char *const[]){"dc", "dc_mlx5", "dc_x", "ud", "ud_mlx5", "ud_v",
                                          "ud_verbs", "ud_x", NULL},
           .variants =
               (const uct_tl_variant_t[]){{"rc_verbs", "rc_v"}, {"rc_mlx5", "rc_x"}, {NULL}},
           .iface_size = sizeof(uct_rc_iface_t),
           .query_devices = iface_query_devices,
           .device_type = UCT_DEVICE_TYPE_NET,
           .open = iface_open,
           .close = iface_close,
           .unreachable = uct_rc_unreachable,
           .chan_ops = &uct_rc_chan_ops,
           .lane_ops = &uct_rc_lane_ops,
           .keyed_ops = &uct_rc_keyed_ops},
};
