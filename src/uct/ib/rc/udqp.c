/* SPDX-License-Identifier: BSD-3-Clause */

/* The datagram queue pair for the handshake. */
#include <uct/ib/rc/udqp.h>

#include <ucs/log/log.h>

#include <errno.h>
#include <fcntl.h>
#include <sched.h>

enum {
    UDQP_QKEY = 0x1a7e3a71,
    UDQP_SLOTS = 128,
    UDQP_SENDS = 4
};

typedef struct {
    struct ibv_grh route; /* every received datagram begins with room for this */
    uct_rc_hello_t hello;
} udqp_slot_t;

static const double udqp_send_timeout = 1;

/* The slot after the last is for sending. */
static udqp_slot_t *udqp_slot(const uct_rc_udqp_t *udqp, size_t index)
{
    return (udqp_slot_t *)udqp->buffers->addr + index;
}

static int udqp_post_slot(const uct_rc_udqp_t *udqp, size_t index)
{
    struct ibv_sge sge = {(uintptr_t)udqp_slot(udqp, index), sizeof(udqp_slot_t),
                          udqp->buffers->lkey};
    struct ibv_recv_wr wr = {.wr_id = index, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    return ibv_post_recv(udqp->qp, &wr, &bad);
}

static int udqp_start(const uct_rc_udqp_t *udqp, const uct_ib_route_t *route)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .pkey_index = route->pkey_index,
                               .port_num = route->port_num,
                               .qkey = UDQP_QKEY};

    int error = ibv_modify_qp(udqp->qp, &attr,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    for (size_t i = 0; i < UDQP_SLOTS && error == 0; i++) {
        error = udqp_post_slot(udqp, i);
    }
    attr.qp_state = IBV_QPS_RTR;
    error = error != 0 ? error : ibv_modify_qp(udqp->qp, &attr, IBV_QP_STATE);
    attr.qp_state = IBV_QPS_RTS;
    error = error != 0 ? error : ibv_modify_qp(udqp->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
    return error != 0 ? error : ibv_req_notify_cq(udqp->recv_cq, 0);
}

bool uct_rc_udqp_open(uct_rc_udqp_t *udqp, const uct_ib_port_t *port, const uct_ib_route_t *route,
                      void *context)
{
    udqp->port = port;
    udqp->route = route;
    udqp->buffers =
        uct_ib_port_allocate(port, (UDQP_SLOTS + 1) * sizeof(udqp_slot_t), IBV_ACCESS_LOCAL_WRITE);
    if (udqp->buffers == NULL) {
        return false;
    }

    if ((udqp->channel = ibv_create_comp_channel(port->context)) != NULL &&
        fcntl(udqp->channel->fd, F_SETFL, O_NONBLOCK) == 0 &&
        (udqp->send_cq = ibv_create_cq(port->context, UDQP_SENDS, context, NULL, 0)) != NULL &&
        (udqp->recv_cq = ibv_create_cq(port->context, UDQP_SLOTS, context, udqp->channel, 0)) !=
            NULL) {
        struct ibv_qp_init_attr attr = {.send_cq = udqp->send_cq,
                                        .recv_cq = udqp->recv_cq,
                                        .cap = {UDQP_SENDS, UDQP_SLOTS, 1, 1, 0},
                                        .qp_type = IBV_QPT_UD,
                                        .sq_sig_all = 1};
        udqp->qp = ibv_create_qp(port->pd, &attr);
    }

    int error = udqp->qp != NULL ? udqp_start(udqp, route) : errno;
    if (error != 0) {
        uct_ib_port_log_refusal(port, "a datagram queue pair", error);
    }
    return error == 0;
}

void uct_rc_udqp_close(uct_rc_udqp_t *udqp)
{
    if ((udqp->qp != NULL && ibv_destroy_qp(udqp->qp) != 0) ||
        (udqp->recv_cq != NULL && ibv_destroy_cq(udqp->recv_cq) != 0) ||
        (udqp->send_cq != NULL && ibv_destroy_cq(udqp->send_cq) != 0) ||
        (udqp->channel != NULL && ibv_destroy_comp_channel(udqp->channel) != 0)) {
        ucs_diag("ib: %s does not release its datagram queues", udqp->port->name);
    }
    uct_ib_port_free(udqp->buffers);
}

/* It waits for the datagram to leave, since the address handle has to last until then. */
void uct_rc_udqp_send(const uct_rc_udqp_t *udqp, const uct_rc_port_address_t *to,
                      const uct_rc_hello_t *hello)
{
    struct ibv_ah_attr route = uct_ib_route_to(udqp->route, &to->address);
    struct ibv_ah *ah = ibv_create_ah(udqp->port->pd, &route);
    if (ah == NULL) {
        ucs_debug("ib: %s has no route to a peer: %m", udqp->port->name);
        return;
    }

    uct_rc_hello_t *copy = &udqp_slot(udqp, UDQP_SLOTS)->hello;
    struct ibv_sge sge = {(uintptr_t)copy, sizeof(*copy), udqp->buffers->lkey};
    struct ibv_send_wr wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .wr.ud = {ah, to->ud_qpn, UDQP_QKEY}};
    struct ibv_send_wr *bad;
    struct ibv_wc done[UDQP_SENDS] = {{.status = IBV_WC_GENERAL_ERR}};
    double deadline = ucs_clock_seconds() + udqp_send_timeout;

    *copy = *hello;
    if (ibv_post_send(udqp->qp, &wr, &bad) == 0) {
        while (ibv_poll_cq(udqp->send_cq, UDQP_SENDS, done) == 0 &&
               ucs_clock_seconds() < deadline) {
            sched_yield();
        }
    }
    /* After an error a datagram queue pair stops sending until it is moved to RTS again. */
    if (done->status != IBV_WC_SUCCESS) {
        ucs_debug("ib: %s cannot send a datagram: %s", udqp->port->name,
                  ibv_wc_status_str(done->status));
        ibv_modify_qp(udqp->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE);
    }
    if (ibv_destroy_ah(ah) != 0) {
        ucs_debug("ib: %s does not release an address handle", udqp->port->name);
    }
}

bool uct_rc_udqp_read(const uct_rc_udqp_t *udqp, void (*handle)(void *arg, const uct_rc_hello_t *),
                      void *arg)
{
    struct ibv_cq *cq;
    struct ibv_wc wc;
    void *context;
    int count;

    if (ibv_get_cq_event(udqp->channel, &cq, &context) != 0) {
        return errno == EAGAIN;
    }
    ibv_ack_cq_events(cq, 1);
    if (ibv_req_notify_cq(cq, 0) != 0) {
        return false;
    }

    /* What arrives from here on raises a new event, so a flood need not be read to its end. */
    for (int i = 0; i < UDQP_SLOTS && (count = ibv_poll_cq(cq, 1, &wc)) != 0; i++) {
        if (count < 0 || wc.status == IBV_WC_WR_FLUSH_ERR) {
            return false;
        }
        if (wc.status == IBV_WC_SUCCESS &&
            wc.byte_len == sizeof(struct ibv_grh) + sizeof(uct_rc_hello_t)) {
            handle(arg, &udqp_slot(udqp, wc.wr_id)->hello);
        }
        if (udqp_post_slot(udqp, wc.wr_id) != 0) {
            return false;
        }
    }
    return true;
}
