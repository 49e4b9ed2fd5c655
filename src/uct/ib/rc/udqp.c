/* SPDX-License-Identifier: BSD-3-Clause */

/* The datagram queue pair, and its buffers. */
#include <uct/ib/rc/udqp.h>

#include <uct/ib/rc/refusal.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <fcntl.h>
#include <sched.h>

enum {
    UDQP_QKEY = 0x1a7e3a71
};

static const double udqp_close_timeout = 0.1;

static char *udqp_slot(const uct_rc_udqp_t *udqp, size_t index)
{
    return (char *)udqp->buffers->addr + index * udqp->slot_size;
}

/* At most a batch. */
static int udqp_post_receives(const uct_rc_udqp_t *udqp, const uint64_t *slots, unsigned count)
{
    struct ibv_sge sges[UCT_RC_UDQP_BATCH];
    struct ibv_recv_wr wrs[UCT_RC_UDQP_BATCH];
    struct ibv_recv_wr *bad;

    for (unsigned i = 0; i < count; i++) {
        sges[i] = (struct ibv_sge){(uintptr_t)udqp_slot(udqp, slots[i]), (uint32_t)udqp->slot_size,
                                   udqp->buffers->lkey};
        wrs[i] = (struct ibv_recv_wr){slots[i], i + 1 < count ? &wrs[i + 1] : NULL, &sges[i], 1};
    }
    return count > 0 ? ibv_post_recv(udqp->qp, wrs, &bad) : 0;
}

static int udqp_start(const uct_rc_udqp_t *udqp)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .pkey_index = udqp->handles.route->pkey_index,
                               .port_num = udqp->handles.route->port_num,
                               .qkey = UDQP_QKEY};

    int error = ibv_modify_qp(udqp->qp, &attr,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    for (uint64_t slot = 0; slot < udqp->recv_count && error == 0; slot++) {
        error = udqp_post_receives(udqp, &slot, 1);
    }
    attr.qp_state = IBV_QPS_RTR;
    error = error != 0 ? error : ibv_modify_qp(udqp->qp, &attr, IBV_QP_STATE);
    attr.qp_state = IBV_QPS_RTS;
    return error != 0 ? error : ibv_modify_qp(udqp->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

/* Early EFA adapters refuse a completion queue that has a channel. */
static bool udqp_open_recv_cq(uct_rc_udqp_t *udqp, struct ibv_context *device)
{
    int size = (int)udqp->recv_count;

    udqp->channel = ibv_create_comp_channel(device);
    if (udqp->channel == NULL || fcntl(udqp->channel->fd, F_SETFL, O_NONBLOCK) != 0) {
        return false;
    }

    udqp->recv_cq = ibv_create_cq(device, size, udqp->context, udqp->channel, 0);
    if (udqp->recv_cq == NULL && errno == EOPNOTSUPP &&
        ibv_destroy_comp_channel(udqp->channel) == 0) {
        udqp->channel = NULL;
        udqp->recv_cq = ibv_create_cq(device, size, udqp->context, NULL, 0);
    }
    return udqp->recv_cq != NULL;
}

static bool udqp_open_queues(uct_rc_udqp_t *udqp, const uct_ib_port_t *port)
{
    udqp->send_cq = ibv_create_cq(port->context, (int)udqp->send_count, udqp->context, NULL, 0);
    if (udqp->send_cq == NULL || !udqp_open_recv_cq(udqp, port->context)) {
        uct_ib_port_warn_refusal(port, "RDMA", "a completion queue", errno);
        return false;
    }

    struct ibv_qp_init_attr attr = {.send_cq = udqp->send_cq,
                                    .recv_cq = udqp->recv_cq,
                                    .cap = {udqp->send_count, udqp->recv_count, 1, 1, 0},
                                    .qp_type = IBV_QPT_UD,
                                    .sq_sig_all = 1};
    if ((udqp->qp = ibv_create_qp(port->pd, &attr)) == NULL) {
        uct_rc_log_refusal(port, errno, "this worker does without the port");
        return false;
    }

    int error = udqp_start(udqp);
    if (error != 0) {
        uct_ib_port_warn_refusal(port, "RDMA", "a datagram queue pair", error);
    }
    return error == 0;
}

static void udqp_on_handle(uct_rc_handles_t *handles, ucs_list_t *waiters)
{
    uct_rc_udqp_t *udqp = ucs_container_of(handles, uct_rc_udqp_t, handles);

    ucs_list_splice(&udqp->waiters, waiters);
    uct_rc_udqp_resume(udqp);
}

bool uct_rc_udqp_open(uct_rc_udqp_t *udqp, unsigned recv_count)
{
    const uct_ib_port_t *port = udqp->handles.port;
    size_t depth = ucs_min(port->device_attr.max_qp_wr, port->device_attr.max_cqe);
    size_t mtu = 128U << udqp->handles.route->address.mtu;

    udqp->handles.on_ready = udqp_on_handle;
    uct_rc_handles_init(&udqp->handles);
    ucs_list_init(&udqp->waiters);
    /* Every datagram is received behind room for a route header. */
    udqp->slot_size =
        ucs_align_up(sizeof(struct ibv_grh) + ucs_max(mtu, sizeof(uct_rc_hello_t)), UCS_CACHE_LINE);
    udqp->recv_count = ucs_min(recv_count, depth);
    udqp->send_count = ucs_min(UCT_RC_UDQP_SENDS, depth);
    for (; udqp->free_count < udqp->send_count; udqp->free_count++) {
        udqp->free_slots[udqp->free_count] = (uint8_t)udqp->free_count;
    }

    udqp->buffers = uct_ib_port_allocate(
        port, (udqp->recv_count + udqp->send_count) * udqp->slot_size, IBV_ACCESS_LOCAL_WRITE);
    if (udqp->buffers == NULL) {
        uct_ib_port_warn_refusal(port, "RDMA", "its buffers", errno);
        return false;
    }
    return udqp_open_queues(udqp, port);
}

static void udqp_poll_sends(uct_rc_udqp_t *udqp)
{
    struct ibv_wc wcs[UCT_RC_UDQP_BATCH];
    int count = ibv_poll_cq(udqp->send_cq, UCT_RC_UDQP_BATCH, wcs);

    for (int i = 0; i < count; i++) {
        udqp->in_use[wcs[i].wr_id]->sends--;
        udqp->free_slots[udqp->free_count++] = (uint8_t)wcs[i].wr_id;
        /* After an error a datagram queue pair stops sending until it is moved to RTS again. */
        if (wcs[i].status != IBV_WC_SUCCESS) {
            ucs_debug("ib: %s cannot send a datagram: %s", udqp->handles.port->name,
                      ibv_wc_status_str(wcs[i].status));
            ibv_modify_qp(udqp->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE);
        }
    }
}

void uct_rc_udqp_close(uct_rc_udqp_t *udqp)
{
    double deadline = ucs_clock_seconds() + udqp_close_timeout;

    while (udqp->free_count < udqp->send_count && ucs_clock_seconds() < deadline) {
        udqp_poll_sends(udqp);
        sched_yield();
    }
    if ((udqp->qp != NULL && ibv_destroy_qp(udqp->qp) != 0) ||
        (udqp->recv_cq != NULL && ibv_destroy_cq(udqp->recv_cq) != 0) ||
        (udqp->send_cq != NULL && ibv_destroy_cq(udqp->send_cq) != 0) ||
        (udqp->channel != NULL && ibv_destroy_comp_channel(udqp->channel) != 0)) {
        ucs_diag("ib: %s does not release its datagram queues", udqp->handles.port->name);
    }
    uct_rc_handles_cleanup(&udqp->handles);
    uct_ib_port_free(udqp->buffers);
}

/* The slots are used last in, first out, and reclaimed early, so that few are in the cache. */
static bool udqp_has_slot(uct_rc_udqp_t *udqp)
{
    if (udqp->free_count == 0 || udqp->send_count - udqp->free_count >= UCT_RC_UDQP_BATCH) {
        udqp_poll_sends(udqp);
    }
    return udqp->free_count > 0;
}

static void udqp_post_send(uct_rc_udqp_t *udqp, uct_rc_handle_t *handle, uint32_t qpn,
                           const struct iovec *parts, unsigned count)
{
    uint8_t slot = udqp->free_slots[udqp->free_count - 1];
    char *bytes = udqp_slot(udqp, udqp->recv_count + slot);
    struct ibv_sge sge = {(uintptr_t)bytes, 0, udqp->buffers->lkey};
    struct ibv_send_wr wr = {.wr_id = slot,
                             .sg_list = &sge,
                             .num_sge = 1,
                             .opcode = IBV_WR_SEND,
                             .send_flags = IBV_SEND_SIGNALED,
                             .wr.ud = {handle->verbs, qpn, UDQP_QKEY}};
    struct ibv_send_wr *bad;

    for (unsigned i = 0; i < count; i++) {
        assert(sge.length + parts[i].iov_len <= udqp->slot_size);
        memcpy(bytes + sge.length, parts[i].iov_base, parts[i].iov_len);
        sge.length += (uint32_t)parts[i].iov_len;
    }
    if (ibv_post_send(udqp->qp, &wr, &bad) == 0) {
        udqp->free_count--;
        udqp->in_use[slot] = handle;
        handle->sends++;
    }
}

bool uct_rc_udqp_send(uct_rc_udqp_t *udqp, const uct_rc_port_address_t *to,
                      const struct iovec *parts, unsigned count, ucs_list_t *waiter)
{
    uct_rc_handle_t *handle = uct_rc_handles_get(&udqp->handles, &to->address);

    if (ucs_unlikely(handle == NULL || (handle->verbs == NULL && !handle->is_pending))) {
        return true;
    }
    if (ucs_likely(!handle->is_pending && udqp_has_slot(udqp))) {
        udqp_post_send(udqp, handle, to->ud_qpn, parts, count);
        return true;
    }
    if (waiter != NULL && ucs_list_is_empty(waiter)) {
        ucs_list_append(handle->is_pending ? &handle->waiters : &udqp->waiters, waiter);
    }
    return false;
}

void uct_rc_udqp_resume(uct_rc_udqp_t *udqp)
{
    /* Those that fill the slots again go to the back, and cannot keep this going. */
    for (unsigned i = 0;
         i < udqp->send_count && !ucs_list_is_empty(&udqp->waiters) && udqp_has_slot(udqp); i++) {
        udqp->resume(ucs_list_pop(&udqp->waiters));
    }
}

int uct_rc_udqp_read(uct_rc_udqp_t *udqp,
                     void (*handle)(void *context, const void *datagram, size_t length))
{
    struct ibv_wc wcs[UCT_RC_UDQP_BATCH];
    uint64_t slots[UCT_RC_UDQP_BATCH];
    int count = ibv_poll_cq(udqp->recv_cq, UCT_RC_UDQP_BATCH, wcs);

    for (int i = 0; i < count; i++) {
        if (wcs[i].status == IBV_WC_WR_FLUSH_ERR) {
            return -1;
        }
        slots[i] = wcs[i].wr_id;
        if (wcs[i].status == IBV_WC_SUCCESS && wcs[i].byte_len >= sizeof(struct ibv_grh)) {
            handle(udqp->context, udqp_slot(udqp, slots[i]) + sizeof(struct ibv_grh),
                   wcs[i].byte_len - sizeof(struct ibv_grh));
        }
    }
    return count < 0 || udqp_post_receives(udqp, slots, (unsigned)count) != 0 ? -1 : count;
}

bool uct_rc_udqp_arm(uct_rc_udqp_t *udqp)
{
    return udqp->channel == NULL || ibv_req_notify_cq(udqp->recv_cq, 0) == 0;
}

bool uct_rc_udqp_read_event(const uct_rc_udqp_t *udqp)
{
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(udqp->channel, &cq, &context) != 0) {
        return errno == EAGAIN;
    }
    ibv_ack_cq_events(cq, 1);
    return true;
}
