/* SPDX-License-Identifier: BSD-3-Clause */

/* rc_verbs: posting and polling through libibverbs, which suits any adapter. */
#include <uct/ib/verbs/path.h>

#include <uct/ib/rc/send.h>

#include <ucs/sys/copy.h>

#include <stdlib.h>

typedef struct {
    struct ibv_recv_wr wr;
    struct ibv_sge sge;
} verbs_slot_t;

/* Receive buffers are given back several at a time. */
typedef struct {
    struct ibv_recv_wr *spent;
    unsigned spent_count;
    verbs_slot_t slots[];
} verbs_rail_t;

static void verbs_spend(verbs_rail_t *state, uint32_t slot)
{
    state->slots[slot].wr.next = state->spent;
    state->spent = &state->slots[slot].wr;
    state->spent_count++;
}

static int verbs_recycle(uct_rc_rail_t *rail, const uct_rc_event_t *events, unsigned count)
{
    verbs_rail_t *state = rail->path_state;
    struct ibv_recv_wr *bad;

    for (unsigned i = 0; i < count; i++) {
        verbs_spend(state, events[i].slot);
    }
    if (state->spent_count < UCT_RC_BATCH && 4 * state->spent_count < rail->slot_count) {
        return 0;
    }

    struct ibv_recv_wr *list = state->spent;
    state->spent = NULL;
    state->spent_count = 0;
    return ibv_post_srq_recv(rail->srq, list, &bad);
}

static const char *verbs_open(uct_rc_rail_t *rail)
{
    verbs_rail_t *state = calloc(1, sizeof(*state) + rail->slot_count * sizeof(verbs_slot_t));
    if (state == NULL) {
        return "there is no memory";
    }

    rail->path_state = state;
    for (uint32_t i = 0; i < rail->slot_count; i++) {
        verbs_slot_t *slot = &state->slots[i];
        slot->wr = (struct ibv_recv_wr){.wr_id = i, .sg_list = &slot->sge, .num_sge = 1};
        slot->sge =
            (struct ibv_sge){(uintptr_t)uct_rc_slot(rail, i), UCT_RC_PACKET_MAX, rail->slots->lkey};
        verbs_spend(state, i);
    }
    return verbs_recycle(rail, NULL, 0) == 0 ? NULL : "it refuses receive buffers";
}

static void verbs_close(uct_rc_rail_t *rail)
{
    free(rail->path_state);
}

static int verbs_open_qp(uct_rc_qp_t *qp, const struct ibv_qp_cap *cap)
{
    qp->capacity = ucs_min(cap->max_send_wr, qp->rail->config->tx_queue_len);
    qp->max_entry = 1;
    return 0;
}

static int verbs_post(uct_rc_qp_t *qp, const uct_rc_work_t *work)
{
    struct ibv_sge sge = {(uintptr_t)work->data, work->length, work->lkey};
    /* An element of no bytes would mean 2 GiB to some adapters. */
    struct ibv_send_wr wr = {.sg_list = &sge,
                             .num_sge = work->length != 0,
                             .opcode = work->opcode,
                             .send_flags = (work->signaled ? IBV_SEND_SIGNALED : 0) |
                                           (work->is_inline ? IBV_SEND_INLINE : 0),
                             .wr.rdma = {work->address, work->rkey}};
    struct ibv_send_wr *bad;

    if (work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP || work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        wr.wr.atomic.compare_add = work->compare_add;
        wr.wr.atomic.swap = work->swap;
        wr.wr.atomic.rkey = work->rkey;
    }
    qp->head++;
    return ibv_post_send(qp->verbs, &wr, &bad);
}

static ucs_status_t verbs_send_short(uct_chan_t *base, uint8_t id, uint64_t header,
                                     const void *body, size_t length)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);
    uct_rc_qp_t *qp = &chan->conn->qps[UCT_RC_MESSAGE_QP];
    size_t total = sizeof(uct_rc_head_t) + sizeof(header) + length;

    if (ucs_unlikely(total > qp->rail->max_inline || !uct_rc_can_send_fast(chan))) {
        return uct_rc_send_short(base, id, header, body, length);
    }

    char packet[UCT_IB_MAX_INLINE];
    struct ibv_sge sge = {(uintptr_t)packet, (uint32_t)total, 0};
    /* Clearing all 128 bytes would cost more than the rest; providers go by the opcode. */
    struct ibv_send_wr wr;
    struct ibv_send_wr *bad;

    wr.wr_id = 0;
    wr.next = NULL;
    wr.sg_list = &sge;
    wr.num_sge = 1;
    wr.opcode = IBV_WR_SEND;
    wr.send_flags = IBV_SEND_INLINE;
    wr.imm_data = 0;
    ucs_copy(uct_rc_begin_fast_send(chan->conn, packet, id, header), body, length);
    qp->head++;
    if (ucs_unlikely(ibv_post_send(qp->verbs, &wr, &bad) != 0)) {
        uct_rc_conn_fail_qp(qp, IBV_WC_LOC_QP_OP_ERR);
        uct_rc_conn_halt_qp(qp);
        return UCS_ERR_NO_RESOURCE;
    }
    return UCS_OK;
}

/* Of a completion with an error, only the id, the status and the queue pair are valid. */
static int verbs_poll(uct_rc_rail_t *rail, uct_rc_cq_t *cq, uct_rc_event_t *events)
{
    struct ibv_wc wcs[UCT_RC_BATCH];
    int count = ibv_poll_cq(cq->verbs, UCT_RC_BATCH, wcs);

    for (int i = 0; i < count; i++) {
        events[i] = (uct_rc_event_t){.qpn = wcs[i].qp_num,
                                     .status = wcs[i].status,
                                     .length = wcs[i].byte_len,
                                     .slot = (uint32_t)wcs[i].wr_id,
                                     .data = uct_rc_slot(rail, wcs[i].wr_id)};
    }
    return count;
}

static int verbs_arm(uct_rc_cq_t *cq)
{
    return ibv_req_notify_cq(cq->verbs, 0);
}

const uct_rc_path_t uct_rc_verbs_path = {
    .name = "rc_verbs",
    .overhead = 100e-9,
    .open = verbs_open,
    .close = verbs_close,
    .open_qp = verbs_open_qp,
    .post = verbs_post,
    .recycle = verbs_recycle,
    .arm = verbs_arm,
    .poll = verbs_poll,
    .send_short = verbs_send_short,
};
