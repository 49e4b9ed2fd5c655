/* SPDX-License-Identifier: BSD-3-Clause */

/* Connecting a queue pair, posting on it, and stopping it. */
#include <uct/ib/rc/qp.h>

#include <ucs/log/log.h>

#include <assert.h>
#include <errno.h>
#include <string.h>

enum {
    QP_RNR_TIMER = 13, /* the code for 0.96 ms */
    QP_RNR_FOREVER = 7,
    QP_MAX_TIMEOUT = 31,
    /*
     * Soft-RoCE spends a retry on each packet that is lost, and earns them back only with an
     * acknowledgement, which it asks for at an entry's end or after 64 packets. So seven losses in
     * one long write would end the connection, however well that had been advancing.
     */
    QP_SOFT_ROCE_VENDOR = 0xffffff,
    QP_SOFT_ROCE_PACKETS = 8
};

int uct_rc_qp_open(uct_rc_qp_t *qp, uct_rc_rail_t *rail, uct_rc_conn_t *conn)
{
    bool atomics = rail->port->device_attr.atomic_cap != IBV_ATOMIC_NONE;
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT,
                               .pkey_index = rail->route.pkey_index,
                               .port_num = rail->route.port_num,
                               .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
                                                  (atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0)};
    struct ibv_qp_cap cap;

    *qp = (uct_rc_qp_t){.rail = rail, .conn = conn, .last_op = &qp->ops};
    if ((qp->verbs = uct_rc_rail_create_qp(rail, conn, &cap)) == NULL) {
        return errno;
    }

    qp->by_number.key = qp->number = qp->verbs->qp_num;
    int error = rail->path->open_qp(qp, &cap);
    return error != 0 ? error
                      : ibv_modify_qp(qp->verbs, &attr,
                                      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT |
                                          IBV_QP_ACCESS_FLAGS);
}

/* The adapter waits for 4.096 us times two to the power of the result. */
static uint8_t qp_timeout(double seconds)
{
    uint8_t exponent = 1;

    while (exponent < QP_MAX_TIMEOUT && 4.096e-6 * (double)UCS_BIT(exponent) < seconds) {
        exponent++;
    }
    return exponent;
}

int uct_rc_qp_connect(uct_rc_qp_t *qp, const uct_rc_port_address_t *peer, uint32_t number,
                      uint32_t psn, uint32_t peer_psn)
{
    const uct_rc_rail_t *rail = qp->rail;
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_RTR,
                               .ah_attr = uct_ib_route_to(&rail->route, &peer->address),
                               .path_mtu = ucs_min(rail->route.address.mtu, peer->address.mtu),
                               .dest_qp_num = number,
                               .rq_psn = peer_psn,
                               .max_dest_rd_atomic = rail->address->max_reads,
                               .min_rnr_timer = QP_RNR_TIMER};

    qp->gbps = (float)uct_ib_address_gbps(
        peer->address.speed < rail->route.address.speed ? &peer->address : &rail->route.address);
    qp->max_write = rail->port->device_attr.vendor_id == QP_SOFT_ROCE_VENDOR
                        ? QP_SOFT_ROCE_PACKETS * (128U << attr.path_mtu)
                        : UCT_RC_PIECE_MAX;
    qp->is_relaxed = peer->address.is_relaxed;
    int error = ibv_modify_qp(qp->verbs, &attr,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (error != 0) {
        return error;
    }

    attr = (struct ibv_qp_attr){
        .qp_state = IBV_QPS_RTS,
        .sq_psn = psn,
        .timeout = qp_timeout(rail->config->timeout),
        .retry_cnt = rail->config->retry_count,
        .rnr_retry = QP_RNR_FOREVER,
        .max_rd_atomic = ucs_min(peer->max_reads, rail->port->device_attr.max_qp_init_rd_atom)};
    return ibv_modify_qp(qp->verbs, &attr,
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                             IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

void uct_rc_qp_close(uct_rc_qp_t *qp)
{
    int error = qp->verbs != NULL ? ibv_destroy_qp(qp->verbs) : 0;

    if (error != 0) {
        ucs_diag("ib: %s does not release a queue pair: %s", qp->rail->port->name, strerror(error));
    }
}

static void qp_end_op(uct_rc_qp_t *qp, const uct_rc_send_op_t *op, bool succeeded)
{
    if (op->done != NULL) {
        op->done(qp, op, succeeded);
    }
    if (op->buffer != NULL) {
        uct_rc_buffer_put(qp->rail, op->buffer);
    }
}

int uct_rc_qp_post(uct_rc_qp_t *qp, uct_rc_work_t *work)
{
    uct_rc_rail_t *rail = qp->rail;
    uct_rc_send_op_t *op = NULL;

    assert(qp->head < qp->limit && (work->signaled || work->op.done == NULL));
    work->signaled |= ++qp->unsignaled >= rail->signal_every || work->op.buffer != NULL;
    int error = work->signaled && (op = ucs_pool_get(&rail->op_pool)) == NULL
                    ? ENOMEM
                    : rail->path->post(qp, work);
    assert(qp->head - qp->tail <= qp->capacity);
    if (ucs_unlikely(error != 0)) {
        if (op != NULL) {
            ucs_pool_put(&rail->op_pool, op);
        }
        qp_end_op(qp, &work->op, false);
    } else if (op != NULL) {
        assert(qp->unsignaled <= rail->signal_every && qp->unsignaled <= rail->budget);
        *op = work->op;
        op->head = qp->head;
        op->charge = qp->unsignaled;
        *qp->last_op = op;
        qp->last_op = &op->next;
        qp->unsignaled = 0;
        rail->budget -= op->charge;
        rail->op_count++;
    }
    return error;
}

void uct_rc_qp_complete_op(uct_rc_qp_t *qp, bool succeeded)
{
    uct_rc_rail_t *rail = qp->rail;
    uct_rc_send_op_t *op = qp->ops;

    assert(op != NULL && rail->op_count > 0 && qp->tail < op->head && op->head <= qp->head);
    if ((qp->ops = op->next) == NULL) {
        qp->last_op = &qp->ops;
    }
    qp->tail = op->head;
    rail->budget += op->charge;
    rail->op_count--;
    qp_end_op(qp, op, succeeded);
    ucs_pool_put(&rail->op_pool, op);
}

/* Only an adapter that has failed refuses this, and then it has stopped anyway. */
void uct_rc_qp_halt(uct_rc_qp_t *qp)
{
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_ERR};

    if (!qp->halted && qp->verbs != NULL && ibv_modify_qp(qp->verbs, &attr, IBV_QP_STATE) != 0) {
        uct_rc_qp_abandon(qp);
    }
    qp->halted = true;
    qp->limit = 0;
}

void uct_rc_qp_abandon(uct_rc_qp_t *qp)
{
    qp->broken = true;
    qp->limit = 0;
    while (qp->ops != NULL) {
        uct_rc_qp_complete_op(qp, false);
    }
}
