/* SPDX-License-Identifier: BSD-3-Clause */

/* A rail's datagram queue pair, which carries the hellos of the handshake. */
#include <uct/ib/rc/rc.h>

#include <ucs/log/log.h>

#include <errno.h>
#include <fcntl.h>
#include <sched.h>

enum {
    MAILBOX_QKEY = 0x1a7e3a71,
    MAILBOX_SLOTS = 128,
    MAILBOX_SENDS = 4
};

typedef struct {
    struct ibv_grh route; /* room that every datagram needs */
    uct_rc_hello_t hello;
} mailbox_slot_t;

static const double mailbox_send_patience = 1;

/* The slot after the last is for sending. */
static mailbox_slot_t *mailbox_slot(const uct_rc_mailbox_t *mailbox, size_t index)
{
    return (mailbox_slot_t *)mailbox->buffers->addr + index;
}

static int mailbox_post_slot(const uct_rc_mailbox_t *mailbox, size_t index)
{
    struct ibv_sge sge = {(uintptr_t)mailbox_slot(mailbox, index), sizeof(mailbox_slot_t),
                          mailbox->buffers->lkey};
    struct ibv_recv_wr wr = {.wr_id = index, .sg_list = &sge, .num_sge = 1};
    struct ibv_recv_wr *bad;

    return ibv_post_recv(mailbox->qp, &wr, &bad);
}

static int mailbox_start(const uct_rc_mailbox_t *mailbox, const uct_ib_route_t *route)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .pkey_index = route->pkey_index,
                               .port_num = route->port_num,
                               .qkey = MAILBOX_QKEY};

    int error = ibv_modify_qp(mailbox->qp, &attr,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    for (size_t i = 0; i < MAILBOX_SLOTS && error == 0; i++) {
        error = mailbox_post_slot(mailbox, i);
    }
    attr.qp_state = IBV_QPS_RTR;
    error = error != 0 ? error : ibv_modify_qp(mailbox->qp, &attr, IBV_QP_STATE);
    attr.qp_state = IBV_QPS_RTS;
    error = error != 0 ? error : ibv_modify_qp(mailbox->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
    return error != 0 ? error : ibv_req_notify_cq(mailbox->recv_cq, 0);
}

bool uct_rc_mailbox_open(uct_rc_rail_t *rail)
{
    const uct_ib_port_t *port = rail->port;
    uct_rc_mailbox_t *mailbox = &rail->mailbox;

    mailbox->buffers = uct_ib_port_allocate(port, (MAILBOX_SLOTS + 1) * sizeof(mailbox_slot_t),
                                            IBV_ACCESS_LOCAL_WRITE);
    if (mailbox->buffers == NULL) {
        return false;
    }

    if ((mailbox->channel = ibv_create_comp_channel(port->context)) != NULL &&
        fcntl(mailbox->channel->fd, F_SETFL, O_NONBLOCK) == 0 &&
        (mailbox->send_cq = ibv_create_cq(port->context, MAILBOX_SENDS, rail->iface, NULL, 0)) !=
            NULL &&
        (mailbox->recv_cq = ibv_create_cq(port->context, MAILBOX_SLOTS, rail->iface,
                                          mailbox->channel, 0)) != NULL) {
        struct ibv_qp_init_attr attr = {.send_cq = mailbox->send_cq,
                                        .recv_cq = mailbox->recv_cq,
                                        .cap = {MAILBOX_SENDS, MAILBOX_SLOTS, 1, 1, 0},
                                        .qp_type = IBV_QPT_UD,
                                        .sq_sig_all = 1};
        mailbox->qp = ibv_create_qp(port->pd, &attr);
    }

    int error = mailbox->qp != NULL ? mailbox_start(mailbox, &rail->route) : errno;
    if (error != 0) {
        uct_ib_port_complain(port, "a datagram queue pair", error);
    }
    return error == 0;
}

void uct_rc_mailbox_close(uct_rc_rail_t *rail)
{
    const uct_rc_mailbox_t *mailbox = &rail->mailbox;

    if ((mailbox->qp != NULL && ibv_destroy_qp(mailbox->qp) != 0) ||
        (mailbox->recv_cq != NULL && ibv_destroy_cq(mailbox->recv_cq) != 0) ||
        (mailbox->send_cq != NULL && ibv_destroy_cq(mailbox->send_cq) != 0) ||
        (mailbox->channel != NULL && ibv_destroy_comp_channel(mailbox->channel) != 0)) {
        ucs_diag("ib: %s does not release its datagram queues", rail->port->name);
    }
    uct_ib_port_free(mailbox->buffers);
}

/* It waits for the datagram to leave, since the address handle has to last until then. */
void uct_rc_mailbox_send(uct_rc_rail_t *rail, const uct_rc_port_address_t *to,
                         const uct_rc_hello_t *hello)
{
    const uct_rc_mailbox_t *mailbox = &rail->mailbox;
    struct ibv_ah_attr route = uct_ib_route_to(&rail->route, &to->place);
    struct ibv_ah *ah = ibv_create_ah(rail->port->pd, &route);
    if (ah == NULL) {
        ucs_debug("ib: %s has no route to a peer: %m", rail->port->name);
        return;
    }

    uct_rc_hello_t *copy = &mailbox_slot(mailbox, MAILBOX_SLOTS)->hello;
    struct ibv_sge sge = {(uintptr_t)copy, sizeof(*copy), mailbox->buffers->lkey};
    struct ibv_send_wr wr = {.sg_list = &sge,
                             .num_sge = 1,
                             .opcode = IBV_WR_SEND,
                             .wr.ud = {ah, to->ud_qpn, MAILBOX_QKEY}};
    struct ibv_send_wr *bad;
    struct ibv_wc done[MAILBOX_SENDS] = {{.status = IBV_WC_GENERAL_ERR}};
    double deadline = ucs_clock_seconds() + mailbox_send_patience;

    *copy = *hello;
    if (ibv_post_send(mailbox->qp, &wr, &bad) == 0) {
        while (ibv_poll_cq(mailbox->send_cq, MAILBOX_SENDS, done) == 0 &&
               ucs_clock_seconds() < deadline) {
            sched_yield();
        }
    }
    /* After an error a datagram queue pair stops sending, until it is told to go on. */
    if (done->status != IBV_WC_SUCCESS) {
        ucs_debug("ib: %s cannot send a datagram: %s", rail->port->name,
                  ibv_wc_status_str(done->status));
        ibv_modify_qp(mailbox->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE);
    }
    if (ibv_destroy_ah(ah) != 0) {
        ucs_debug("ib: %s does not release an address handle", rail->port->name);
    }
}

bool uct_rc_mailbox_read(uct_rc_rail_t *rail)
{
    uct_rc_iface_t *iface = rail->iface;
    const uct_rc_mailbox_t *mailbox = &rail->mailbox;
    struct ibv_cq *cq;
    struct ibv_wc wc;
    void *context;
    int count;

    if (ibv_get_cq_event(mailbox->channel, &cq, &context) != 0) {
        return errno == EAGAIN;
    }
    ibv_ack_cq_events(cq, 1);
    if (ibv_req_notify_cq(cq, 0) != 0) {
        return false;
    }

    /* What arrives from here on raises a new event, so a flood need not be read to its end. */
    for (int i = 0; i < MAILBOX_SLOTS && (count = ibv_poll_cq(cq, 1, &wc)) != 0; i++) {
        if (count < 0 || wc.status == IBV_WC_WR_FLUSH_ERR) {
            return false;
        }
        if (wc.status == IBV_WC_SUCCESS &&
            wc.byte_len == sizeof(struct ibv_grh) + sizeof(uct_rc_hello_t)) {
            pthread_mutex_lock(&iface->lock);
            uct_rc_conn_on_hello(iface, &mailbox_slot(mailbox, wc.wr_id)->hello);
            pthread_mutex_unlock(&iface->lock);
        }
        if (mailbox_post_slot(mailbox, wc.wr_id) != 0) {
            return false;
        }
    }
    return true;
}
