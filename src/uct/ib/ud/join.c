/* SPDX-License-Identifier: BSD-3-Clause */

/* Joining and leaving a group. The connection manager knows adapters by their IP addresses. */
#include <uct/base/module.h>
#include <uct/ib/base/pin.h>
#include <uct/ib/ud/ud.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>
#include <ucs/sys/math.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

static bool ud_never_block(int fd)
{
    return fcntl(fd, F_SETFL, O_NONBLOCK) == 0;
}

/* Accepts a link that is partly made. */
static void ud_leave(uct_group_link_t *base)
{
    ud_link_t *link = ud_link(base);

    ud_queue_close(link, &link->queues[0]);
    ud_queue_close(link, &link->queues[1]);
    ud_area_free(&link->queues[0].payloads);
    ud_area_unmap(&link->queues[1].payloads);
    ud_area_free(&link->outgoing);
    if (link->ah != NULL) {
        ibv_destroy_ah(link->ah);
    }
    if (link->recv_cq != NULL) {
        ibv_destroy_cq(link->recv_cq);
    }
    if (link->send_cq != NULL) {
        ibv_destroy_cq(link->send_cq);
    }
    if (link->wakeups != NULL) {
        ibv_destroy_comp_channel(link->wakeups);
    }
    if (link->pd != NULL) {
        ibv_dealloc_pd(link->pd);
    }
    if (link->id != NULL) {
        rdma_destroy_id(link->id);
    }
    if (link->events != NULL) {
        rdma_destroy_event_channel(link->events);
    }
    free(link);
}

/* False, as on most interfaces, if no adapter that may be used has the address. */
static bool ud_bind(ud_link_t *link, const uct_group_spec_t *spec, const uct_group_netif_t *place)
{
    ucs_sockaddr_t local = place->local;

    if ((link->events = rdma_create_event_channel()) == NULL || !ud_never_block(link->events->fd) ||
        rdma_create_id(link->events, &link->id, NULL, RDMA_PS_UDP) != 0 ||
        rdma_bind_addr(link->id, &local.any) != 0 || link->id->verbs == NULL) {
        ucs_debug("ud: no adapter for %s", place->name);
        return false;
    }

    const char *adapter = ibv_get_device_name(link->id->verbs->device);
    snprintf(link->super.device, sizeof(link->super.device), "%.27s:%u", adapter,
             link->id->port_num);
    return ucs_config_allows(spec->devices, link->super.device);
}

static bool ud_measure(ud_link_t *link, size_t window)
{
    struct ibv_device_attr device;
    struct ibv_port_attr port;

    if ((errno = ibv_query_device(link->id->verbs, &device)) != 0 ||
        (errno = ibv_query_port(link->id->verbs, link->id->port_num, &port)) != 0) {
        return false;
    }

    /* The two queues share a completion queue, and each is twice the capacity. */
    size_t most = ucs_min((size_t)device.max_qp_wr / 2, (size_t)device.max_cqe / 4);
    link->super.max_payload = ((size_t)128 << port.active_mtu) - UCT_GROUP_HEADER;
    link->super.capacity =
        ucs_min(ucs_max(ucs_div_round_up(window, link->super.max_payload), UD_BATCH), most);
    link->is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    errno = EOPNOTSUPP;
    return device.max_mcast_grp > 0;
}

static ucs_status_t ud_join(const uct_group_spec_t *spec, const uct_group_netif_t *place,
                            uct_group_link_t **link_p)
{
    ucs_sockaddr_t group = place->group;
    ud_link_t *link = calloc(1, sizeof(*link));
    if (link == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    link->super = (uct_group_link_t){.provider = &uct_ud_provider, .fd = -1};
    if (ud_bind(link, spec, place)) {
        if (ud_measure(link, spec->window) &&
            rdma_join_multicast(link->id, &group.any, NULL) == 0) {
            *link_p = &link->super;
            return UCS_OK;
        }
        ucs_diag("ud: cannot join a group on %s: %m", link->super.device);
    }
    ud_leave(&link->super);
    return UCS_ERR_NO_DEVICE;
}

static bool ud_open(ud_link_t *link)
{
    struct ibv_context *context = link->id->verbs;
    ud_queue_t *host = &link->queues[0];

    uct_ib_prepare_for_fork();
    /* As with udp, packets stay on the link. */
    if (link->is_ethernet) {
        link->group.ah_attr.grh.hop_limit = 1;
    }
    host->size = link->super.max_payload;
    return (link->pd = ibv_alloc_pd(context)) != NULL &&
           (link->wakeups = ibv_create_comp_channel(context)) != NULL &&
           ud_never_block(link->super.fd = link->wakeups->fd) &&
           (link->send_cq = ibv_create_cq(context, UD_SEND_DEPTH, NULL, NULL, 0)) != NULL &&
           (link->recv_cq =
                ibv_create_cq(context, 2 * (int)ud_depth(link), NULL, link->wakeups, 0)) != NULL &&
           ud_area_alloc(link, &link->outgoing, UD_SEND_DEPTH * (UCT_GROUP_HEADER + host->size)) &&
           ud_area_alloc(link, &host->payloads, ud_depth(link) * host->size) &&
           ud_queue_open(link, host) && ud_queue_attach(link, host) &&
           (link->ah = ibv_create_ah(link->pd, &link->group.ah_attr)) != NULL;
}

static ucs_status_t ud_joined(uct_group_link_t *base)
{
    ud_link_t *link = ud_link(base);
    struct rdma_cm_event *event;

    if (link->ah != NULL) {
        return UCS_OK;
    }
    if (rdma_get_cm_event(link->events, &event) != 0) {
        return errno == EAGAIN ? UCS_INPROGRESS : ucs_status_from_errno(errno);
    }

    enum rdma_cm_event_type type = event->event;
    link->group = event->param.ud;
    rdma_ack_cm_event(event);
    if (type == RDMA_CM_EVENT_MULTICAST_JOIN && ud_open(link)) {
        return UCS_OK;
    }
    ucs_diag("ud: cannot join a group on %s: %s", base->device,
             type != RDMA_CM_EVENT_MULTICAST_JOIN ? rdma_event_str(type)
             : errno == ENOMEM ? "too little locked memory; see ulimit -l and UCX_MCAST_WINDOW"
                               : ucs_errno_advice(errno));
    return UCS_ERR_NO_DEVICE;
}

static ucs_status_t ud_add_device_buffer(uct_group_link_t *base, void *address, size_t size)
{
    ud_link_t *link = ud_link(base);
    ud_queue_t *queue = &link->queues[1];

    queue->size = size;
    if (ud_area_map_device(link, &queue->payloads, address, ud_depth(link) * size) &&
        ud_queue_open(link, queue)) {
        return UCS_OK;
    }
    ud_queue_close(link, queue);
    ud_area_unmap(&queue->payloads);
    return UCS_ERR_UNSUPPORTED;
}

static ucs_status_t ud_use_device_buffer(uct_group_link_t *base, bool on_device)
{
    ud_link_t *link = ud_link(base);
    ud_queue_t *queue = &link->queues[on_device];

    return link->attached == queue || ud_queue_attach(link, queue) ? UCS_OK : UCS_ERR_IO_ERROR;
}

const uct_group_provider_t uct_ud_provider = {
    .name = "ud",
    .join = ud_join,
    .joined = ud_joined,
    .leave = ud_leave,
    .send = ud_send,
    .receive = ud_receive,
    .arm = ud_arm,
    .release = ud_release,
    .send_from = ud_send_from,
    .add_device_buffer = ud_add_device_buffer,
    .use_device_buffer = ud_use_device_buffer,
};

const uct_module_t uct_module = {.version = PACKAGE_VERSION, .group_provider = &uct_ud_provider};
