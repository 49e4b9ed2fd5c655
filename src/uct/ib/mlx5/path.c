/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * rc_mlx5: libibverbs makes the queues, and this file writes and reads their entries, as mlx5dv.h
 * lays them out. All numbers in them are big-endian.
 *
 * A send queue is a ring of 64-byte blocks. An entry is a run of 16-byte segments that begins a
 * block and may wrap. It is published by a record in memory, and announced by a doorbell: a write
 * of its first 8 bytes to the adapter or, with BlueFlame, of all of it, which saves the adapter a
 * fetch.
 *
 * The shared receive queue is a linked list, in which each entry keeps its buffer for good. The
 * last entry is not posted: it becomes so when another is linked behind it.
 *
 * A completion entry is new if its owner bit matches the parity of the lap.
 */
#include <uct/ib/mlx5/path.h>

#include <uct/ib/mlx5/barrier.h>
#include <uct/ib/mlx5/order.h>
#include <uct/ib/rc/send.h>

#include <ucs/log/log.h>
#include <ucs/sys/copy.h>

#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <stdlib.h>

enum {
    DIRECT_SEGMENT = 16,
    DIRECT_NUMBER_MASK = 0xffffff, /* of a queue pair's number, and of a consumer's index */
    DIRECT_CQ_CONSUMED = 0,        /* the two words of a completion queue's record */
    DIRECT_CQ_ARMED = 1,
    DIRECT_CQ_EVENT_SHIFT = 28,
    DIRECT_CQ_EVENT_MASK = 3,
    DIRECT_BEFORE_INLINE = sizeof(struct mlx5_wqe_ctrl_seg) + sizeof(struct mlx5_wqe_inl_data_seg)
};

typedef struct {
    uct_rc_ring_t srq;
    uint16_t last; /* entry of its list */
    uint16_t posted;
    uct_mlx5_order_t order;
    struct ibv_td *thread_domain;
    bool is_spent[];
} direct_rail_t;

typedef struct {
    struct mlx5_wqe_srq_next_seg link;
    struct mlx5_wqe_data_seg data[];
} direct_slot_t;

static UCS_F_ALWAYS_INLINE void direct_write_record(__be32 *record, uint32_t value)
{
    __atomic_store_n(record, htobe32(value), __ATOMIC_RELAXED);
}

static UCS_F_ALWAYS_INLINE void direct_write_doorbell(char *doorbell, const void *word)
{
    uint64_t value;

    memcpy(&value, word, sizeof(value));
    __atomic_store_n((uint64_t *)(void *)doorbell, value, __ATOMIC_RELAXED);
}

static UCS_F_ALWAYS_INLINE void *direct_entry(const uct_rc_ring_t *ring, uint64_t index)
{
    return ring->entries + (index & ring->mask) * ring->stride;
}

/* ---- Sending ---- */

static UCS_F_ALWAYS_INLINE char *direct_block(const uct_rc_qp_t *qp, uint64_t index)
{
    return qp->ring.entries + (index & qp->ring.mask) * MLX5_SEND_WQE_BB;
}

static UCS_F_ALWAYS_INLINE void direct_set_control(const uct_rc_qp_t *qp, void *entry,
                                                   uint8_t opcode, size_t bytes, bool signaled)
{
    uint8_t flags = signaled ? MLX5_WQE_CTRL_CQ_UPDATE : 0;
    __be32 third_word = htobe32(flags);

    mlx5dv_set_ctrl_seg(entry, (uint16_t)qp->head, opcode, 0, qp->number, flags,
                        (uint8_t)((bytes + DIRECT_SEGMENT - 1) / DIRECT_SEGMENT), 0, 0);
    /* That leaves two bytes of this word alone, whose name depends on the version of rdma-core. */
    memcpy((char *)entry + offsetof(struct mlx5_wqe_ctrl_seg, signature), &third_word,
           sizeof(third_word));
}

static UCS_F_ALWAYS_INLINE char *direct_set_inline(char *segment, size_t length)
{
    __be32 count = htobe32((uint32_t)length | MLX5_INLINE_SEG);

    memcpy(segment, &count, sizeof(count));
    return segment + sizeof(count);
}

/* The two halves of a BlueFlame register take turns, so that a write never meets the last one. */
static UCS_F_ALWAYS_INLINE void direct_ring(uct_rc_qp_t *qp, const char *first, size_t blocks)
{
    uct_rc_rail_t *rail = qp->rail;
    char *doorbell = qp->ring.doorbell + rail->doorbell_offset;
    uint64_t start = qp->head;
    bool whole = blocks * MLX5_SEND_WQE_BB <= rail->doorbell_size;

    qp->head = start + blocks;
    rail->doorbell_offset ^= rail->doorbell_size;
    uct_mlx5_entries_before_record();
    direct_write_record(qp->ring.record, (uint16_t)(start + blocks));
    uct_mlx5_record_before_doorbell();
    if (ucs_unlikely(!whole)) {
        direct_write_doorbell(doorbell, first);
    }
    for (size_t i = 0; whole && i < blocks; i++, doorbell += MLX5_SEND_WQE_BB) {
        uct_mlx5_write_block(doorbell, i == 0 ? first : direct_block(qp, start + i));
    }
    uct_mlx5_flush_doorbell();
}

static ucs_status_t direct_send_short(uct_chan_t *base, uint8_t id, uint64_t header,
                                      const void *body, size_t length)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);
    uct_rc_qp_t *qp = &chan->conn->qps[UCT_RC_MESSAGE_QP];
    size_t before_body = sizeof(uct_rc_head_t) + sizeof(header);

    if (ucs_unlikely(length > MLX5_SEND_WQE_BB - DIRECT_BEFORE_INLINE - before_body ||
                     !uct_rc_can_send_fast(chan))) {
        return uct_rc_send_short(base, id, header, body, length);
    }

    char *entry = direct_block(qp, qp->head);
    direct_set_control(qp, entry, MLX5_OPCODE_SEND, DIRECT_BEFORE_INLINE + before_body + length,
                       false);
    char *packet =
        direct_set_inline(entry + sizeof(struct mlx5_wqe_ctrl_seg), before_body + length);
    ucs_copy(uct_rc_begin_fast_send(chan->conn, packet, id, header), body, length);
    direct_ring(qp, entry, 1);
    return UCS_OK;
}

static uint8_t direct_opcode(enum ibv_wr_opcode opcode)
{
    static const uint8_t opcodes[] = {[IBV_WR_SEND] = MLX5_OPCODE_SEND,
                                      [IBV_WR_RDMA_WRITE] = MLX5_OPCODE_RDMA_WRITE,
                                      [IBV_WR_RDMA_READ] = MLX5_OPCODE_RDMA_READ,
                                      [IBV_WR_ATOMIC_CMP_AND_SWP] = MLX5_OPCODE_ATOMIC_CS,
                                      [IBV_WR_ATOMIC_FETCH_AND_ADD] = MLX5_OPCODE_ATOMIC_FA};
    return opcodes[opcode];
}

/* Writes the segments between the control segment and the data, and returns what follows them. */
static char *direct_set_target(char *segment, const uct_rc_work_t *work)
{
    bool adds = work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

    if (work->opcode != IBV_WR_SEND) {
        *(struct mlx5_wqe_raddr_seg *)(void *)segment =
            (struct mlx5_wqe_raddr_seg){htobe64(work->address), htobe32(work->rkey), 0};
        segment += DIRECT_SEGMENT;
    }
    if (adds || work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        *(struct mlx5_wqe_atomic_seg *)(void *)segment =
            (struct mlx5_wqe_atomic_seg){.swap_add = htobe64(adds ? work->compare_add : work->swap),
                                         .compare = adds ? 0 : htobe64(work->compare_add)};
        segment += DIRECT_SEGMENT;
    }
    return segment;
}

/* Only inline data can reach past the first block. A count of 0 bytes would mean 2 GiB. */
static int direct_post(uct_rc_qp_t *qp, const uct_rc_work_t *work)
{
    char *entry = direct_block(qp, qp->head);
    char *segment = direct_set_target(entry + sizeof(struct mlx5_wqe_ctrl_seg), work);
    size_t bytes = (size_t)(segment - entry);

    if (work->length > 0 && work->is_inline) {
        char *data = direct_set_inline(segment, work->length);
        char *end = direct_block(qp, qp->ring.mask) + MLX5_SEND_WQE_BB;
        size_t before_end = ucs_min(work->length, (size_t)(end - data));
        ucs_copy(data, work->data, before_end);
        ucs_copy(qp->ring.entries, (const char *)work->data + before_end,
                 work->length - before_end);
        bytes = (size_t)(data - entry) + work->length;
    } else if (work->length > 0) {
        mlx5dv_set_data_seg((struct mlx5_wqe_data_seg *)(void *)segment, work->length, work->lkey,
                            (uintptr_t)work->data);
        bytes += DIRECT_SEGMENT;
    }
    direct_set_control(qp, entry, direct_opcode(work->opcode), bytes, work->signaled);
    direct_ring(qp, entry, ucs_div_round_up(bytes, MLX5_SEND_WQE_BB));
    return 0;
}

/* ---- Completions and receives ---- */

static enum ibv_wc_status direct_status(const void *entry)
{
    switch (((const struct mlx5_err_cqe *)entry)->syndrome) {
    case MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR:
        return IBV_WC_LOC_LEN_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR:
        return IBV_WC_LOC_QP_OP_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_PROT_ERR:
        return IBV_WC_LOC_PROT_ERR;
    case MLX5_CQE_SYNDROME_WR_FLUSH_ERR:
        return IBV_WC_WR_FLUSH_ERR;
    case MLX5_CQE_SYNDROME_BAD_RESP_ERR:
        return IBV_WC_BAD_RESP_ERR;
    case MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR:
        return IBV_WC_LOC_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR:
        return IBV_WC_REM_INV_REQ_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR:
        return IBV_WC_REM_ACCESS_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_OP_ERR:
        return IBV_WC_REM_OP_ERR;
    case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR:
        return IBV_WC_RETRY_EXC_ERR;
    case MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR:
        return IBV_WC_RNR_RETRY_EXC_ERR;
    case MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR:
        return IBV_WC_REM_ABORT_ERR;
    default:
        return IBV_WC_GENERAL_ERR;
    }
}

static UCS_F_ALWAYS_INLINE void direct_release(const uct_rc_cq_t *cq)
{
    uct_mlx5_reads_before_release();
    direct_write_record(&cq->ring.record[DIRECT_CQ_CONSUMED], cq->consumed & DIRECT_NUMBER_MASK);
}

/* A small packet is in the entry itself: in its first 32 bytes, or in the 64 before it. */
static UCS_F_ALWAYS_INLINE const char *direct_data(const uct_rc_rail_t *rail,
                                                   const struct mlx5_cqe64 *entry, uint32_t slot)
{
    if (entry->op_own & MLX5_INLINE_SCATTER_32) {
        return (const char *)entry;
    }
    return entry->op_own & MLX5_INLINE_SCATTER_64 ? (const char *)(entry - 1)
                                                  : uct_rc_slot(rail, slot);
}

/* The entries of receives stay ours until direct_recycle(). */
static int direct_poll(uct_rc_rail_t *rail, uct_rc_cq_t *cq, uct_rc_event_t *events)
{
    int count = 0;

    for (; count < UCT_RC_BATCH; count++, cq->consumed++) {
        const struct mlx5_cqe64 *entry = direct_entry(&cq->ring, cq->consumed);
        uint8_t op_own = __atomic_load_n(&entry->op_own, __ATOMIC_RELAXED);
        uint8_t opcode = op_own >> 4;
        bool odd_lap = cq->consumed & (cq->ring.mask + 1);
        if ((op_own & MLX5_CQE_OWNER_MASK) != odd_lap || opcode == MLX5_CQE_INVALID) {
            break;
        }

        uct_mlx5_owner_before_contents();
        uint32_t slot = be16toh(entry->wqe_counter);
        bool failed = opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR;
        if (ucs_unlikely(cq == &rail->recv_cq && slot >= rail->slot_count)) {
            return -1;
        }
        events[count] =
            (uct_rc_event_t){.qpn = be32toh(entry->sop_drop_qpn) & DIRECT_NUMBER_MASK,
                             .status = ucs_unlikely(failed) ? direct_status(entry) : IBV_WC_SUCCESS,
                             .length = be32toh(entry->byte_cnt),
                             .slot = slot,
                             .data = direct_data(rail, entry, slot)};
    }
    if (count != 0 && cq == &rail->send_cq) {
        direct_release(cq);
    }
    return count;
}

static UCS_F_ALWAYS_INLINE void direct_append(direct_rail_t *state, uint16_t slot)
{
    direct_slot_t *last = direct_entry(&state->srq, state->last);

    last->link.next_wqe_index = htobe16(slot);
    state->last = slot;
    state->posted++;
}

static int direct_recycle(uct_rc_rail_t *rail, const uct_rc_event_t *events, unsigned count)
{
    direct_rail_t *state = rail->path_state;

    for (unsigned i = 0; i < count; i++) {
        uct_mlx5_order_spend(&state->order, events[i].slot);
    }
    for (uint32_t slot; uct_mlx5_order_take(&state->order, &slot);) {
        direct_append(state, (uint16_t)slot);
    }
    /* The completion queue has its room back before the receives that could fill it. */
    direct_release(&rail->recv_cq);
    uct_mlx5_entries_before_record();
    direct_write_record(state->srq.record, state->posted);
    return 0;
}

static int direct_arm(uct_rc_cq_t *cq)
{
    uint32_t request = (cq->event_count & DIRECT_CQ_EVENT_MASK) << DIRECT_CQ_EVENT_SHIFT |
                       MLX5_CQ_DB_REQ_NOT | (cq->consumed & DIRECT_NUMBER_MASK);
    __be32 words[] = {htobe32(request), htobe32(cq->number)};

    direct_write_record(&cq->ring.record[DIRECT_CQ_ARMED], request);
    uct_mlx5_record_before_doorbell();
    direct_write_doorbell(cq->ring.doorbell + MLX5_CQ_DOORBELL, words);
    uct_mlx5_flush_doorbell();
    return 0;
}

/* ---- Setting up ---- */

/* An entry of 128 bytes has the 64 that matter at its end. */
static bool direct_open_cq(uct_rc_cq_t *cq)
{
    struct mlx5dv_cq info = {0};
    struct mlx5dv_obj object = {.cq = {cq->verbs, &info}};

    if (mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ) != 0 || !ucs_is_power_of_two(info.cqe_cnt) ||
        (info.cqe_size != sizeof(struct mlx5_cqe64) &&
         info.cqe_size != 2 * sizeof(struct mlx5_cqe64))) {
        return false;
    }

    cq->number = info.cqn;
    cq->ring =
        (uct_rc_ring_t){.entries = (char *)info.buf + info.cqe_size - sizeof(struct mlx5_cqe64),
                        .mask = info.cqe_cnt - 1,
                        .stride = info.cqe_size,
                        .record = info.dbrec,
                        .doorbell = info.cq_uar};
    return true;
}

static bool direct_open_srq(uct_rc_rail_t *rail, direct_rail_t *state)
{
    struct mlx5dv_srq info = {0};
    struct mlx5dv_obj object = {.srq = {rail->srq, &info}};

    if (mlx5dv_init_obj(&object, MLX5DV_OBJ_SRQ) != 0 || info.head != 0 ||
        info.tail + 1 < rail->slot_count ||
        info.stride < sizeof(direct_slot_t) + sizeof(struct mlx5_wqe_data_seg)) {
        return false;
    }

    state->srq = (uct_rc_ring_t){
        .entries = info.buf, .mask = UINT16_MAX, .stride = info.stride, .record = info.dbrec};
    for (unsigned i = 0; i < rail->slot_count; i++) {
        direct_slot_t *slot = direct_entry(&state->srq, i);
        mlx5dv_set_data_seg(&slot->data[0], UCT_RC_PACKET_MAX, rail->slots->lkey,
                            (uintptr_t)uct_rc_slot(rail, i));
        if (info.stride > sizeof(*slot) + sizeof(*slot->data)) {
            mlx5dv_set_data_seg(&slot->data[1], 0, MLX5_INVALID_LKEY, 0);
        }
        if (i > 0) {
            direct_append(state, (uint16_t)i);
        }
    }
    return direct_recycle(rail, NULL, 0) == 0;
}

/* Without a thread domain the doorbell is shared, and only 8 bytes are written at once. */
static void direct_claim_doorbell(uct_rc_rail_t *rail, direct_rail_t *state)
{
    const uct_ib_port_t *port = rail->port;

    state->thread_domain = ibv_alloc_td(port->context, &(struct ibv_td_init_attr){0});
    struct ibv_parent_domain_init_attr attr = {.pd = port->pd, .td = state->thread_domain};
    struct ibv_pd *domain = attr.td != NULL ? ibv_alloc_parent_domain(port->context, &attr) : NULL;
    if (domain != NULL) {
        rail->qp_domain = domain;
    } else {
        ucs_diag("ib: %s has no doorbell to spare, so BlueFlame is not used: %m", port->name);
    }
}

/* A queue pair that is made for the purpose shows the size of the domain's BlueFlame register. */
static bool direct_measure_doorbell(uct_rc_rail_t *rail)
{
    struct mlx5dv_qp info = {0};
    uct_rc_qp_t qp;

    bool opened =
        uct_rc_qp_open(&qp, rail, NULL) == 0 &&
        mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp.verbs, &info}}, MLX5DV_OBJ_QP) == 0;
    rail->doorbell_size = rail->qp_domain != rail->port->pd ? info.bf.size : 0;
    uct_rc_qp_close(&qp);
    return opened;
}

static const char *direct_open(uct_rc_rail_t *rail)
{
    direct_rail_t *state = calloc(1, sizeof(*state) + rail->slot_count * sizeof(bool));
    if (state == NULL) {
        return "there is no memory";
    }

    rail->path_state = state;
    state->order = (uct_mlx5_order_t){.is_spent = state->is_spent, .count = rail->slot_count};
    direct_claim_doorbell(rail, state);
    return direct_open_cq(&rail->send_cq) && direct_open_cq(&rail->recv_cq) &&
                   direct_open_srq(rail, state) && direct_measure_doorbell(rail)
               ? NULL
               : "its queues are not laid out as expected";
}

static void direct_close(uct_rc_rail_t *rail)
{
    direct_rail_t *state = rail->path_state;

    if ((rail->qp_domain != rail->port->pd && ibv_dealloc_pd(rail->qp_domain) != 0) ||
        (state != NULL && state->thread_domain != NULL &&
         ibv_dealloc_td(state->thread_domain) != 0)) {
        ucs_diag("ib: %s does not release its doorbell", rail->port->name);
    }
    free(state);
}

static int direct_open_qp(uct_rc_qp_t *qp, const struct ibv_qp_cap *cap)
{
    struct mlx5dv_qp info = {0};
    struct mlx5dv_obj object = {.qp = {qp->verbs, &info}};

    int error = mlx5dv_init_obj(&object, MLX5DV_OBJ_QP);
    if (error != 0) {
        return error;
    }

    qp->capacity = info.sq.wqe_cnt;
    qp->max_entry = ucs_div_round_up(DIRECT_BEFORE_INLINE + DIRECT_SEGMENT + qp->rail->max_inline,
                                     MLX5_SEND_WQE_BB);
    qp->ring = (uct_rc_ring_t){.entries = info.sq.buf,
                               .mask = info.sq.wqe_cnt - 1,
                               .record = &info.dbrec[MLX5_SND_DBR],
                               .doorbell = info.bf.reg};
    return info.sq.stride == MLX5_SEND_WQE_BB && ucs_is_power_of_two(qp->capacity) &&
                   qp->capacity >= (qp->rail->signal_every + 2) * qp->max_entry
               ? 0
               : EINVAL;
}

const uct_rc_path_t uct_rc_mlx5_path = {
    .name = "rc_mlx5",
    .overhead = 50e-9,
    .open = direct_open,
    .close = direct_close,
    .open_qp = direct_open_qp,
    .post = direct_post,
    .recycle = direct_recycle,
    .arm = direct_arm,
    .poll = direct_poll,
    .send_short = direct_send_short,
};
