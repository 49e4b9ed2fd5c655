/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An access is cut into pieces, each a signalled entry on the least loaded access queue pair. A
 * channel's accesses form one list: at its front are those that wait to be completed, then those
 * with pieces in progress, and from the cursor on those not yet posted in full.
 *
 * A write may be acknowledged before it is in memory. What follows on its queue pair stays behind
 * it, unless the peer's writes are relaxed; what comes through another adapter does not. A read
 * flushes it, since on PCI no read passes a write. So a write on any queue pair but the first is
 * followed by a read at once. On the first, a read is posted when a fence or a flush calls for it.
 */
#include <uct/ib/rc/access.h>

#include <ucs/sys/copy.h>

#include <assert.h>

enum {
    ACCESS_MIN_STRIPE = 32 * UCS_KIB,
    ACCESS_STRIPE_ALIGNMENT = 4 * UCS_KIB,
    /* Enough to keep a link busy, and little enough to balance the rails and to cancel soon. */
    ACCESS_MAX_LOAD = 4 * UCT_RC_PIECE_MAX
};

static uct_access_t *access_of(const ucs_list_t *link)
{
    return ucs_container_of(link, uct_access_t, link);
}

static bool access_needs_cas_loop(const uct_access_t *access)
{
    return access->op != UCS_ATOMIC_ADD && access->op != UCS_ATOMIC_CSWAP;
}

static void access_end_atomic(uct_access_t *access, const char *reply)
{
    uint64_t former;

    memcpy(&former, reply, sizeof(former));
    if (access_needs_cas_loop(access) && former != access->compare) {
        access->compare = former;
    } else {
        access->value = former;
        uct_rc_access(access)->all_posted = true;
    }
}

/* An access that has failed never finishes, and holds up all after it until the channel closes. */
static void access_on_completion(uct_rc_qp_t *qp, const uct_rc_send_op_t *op, bool succeeded)
{
    uct_access_t *access = op->access;

    assert(qp->load >= op->length && qp->conn->chan->pending >= uct_rc_access(access)->pending &&
           uct_rc_access(access)->pending > 0);
    qp->load -= op->length;
    qp->conn->chan->pending--;
    uct_rc_access(access)->pending--;
    if (!succeeded) {
        uct_rc_access(access)->all_posted = false;
    } else if (access->kind == UCT_ACCESS_ATOMIC && op->buffer != NULL) {
        access_end_atomic(access, op->buffer->bytes);
    } else if (access->kind == UCT_ACCESS_GET && op->buffer != NULL) {
        ucs_copy((char *)access->buffer + op->offset, op->buffer->bytes, op->length);
    }
}

static void access_on_flushed(uct_rc_qp_t *qp, const uct_rc_send_op_t *op, bool succeeded)
{
    if (succeeded) {
        qp->flushed = op->head;
    }
    if (op->access != NULL) {
        access_on_completion(qp, op, succeeded);
    }
}

static void access_post(uct_rc_qp_t *qp, uct_access_t *access, uct_rc_work_t *work)
{
    uct_rc_conn_t *conn = qp->conn;

    conn->unconfirmed &= qp != &conn->qps[UCT_RC_ACCESS_QP] ||
                         (qp->is_relaxed && work->op.done != access_on_flushed);
    work->signaled = true;
    if (access != NULL) {
        work->op.done = work->op.done != NULL ? work->op.done : access_on_completion;
        work->op.access = access;
        uct_rc_access(access)->pending++;
        conn->chan->pending++;
        qp->load += work->op.length;
    }
    uct_rc_conn_post(qp, work);
}

static void access_post_flushing_read(uct_rc_qp_t *qp, uct_access_t *access, uint64_t address,
                                      uint32_t rkey)
{
    const struct ibv_mr *flags = qp->rail->flags;
    uct_rc_work_t work = {.opcode = IBV_WR_RDMA_READ,
                          .data = (char *)flags->addr + UCT_RC_FLAG_COUNT,
                          .length = 1,
                          .lkey = flags->lkey,
                          .address = address,
                          .rkey = rkey,
                          .op.done = access_on_flushed};

    access_post(qp, access, &work);
}

/* It reads the peer's flags, since the keys of the writes may allow no read, or be gone. */
static void access_flush(uct_rc_qp_t *qp, uct_access_t *access)
{
    access_post_flushing_read(qp, access, uct_rc_remote_port(qp)->flags_address,
                              uct_rc_remote_port(qp)->flags_rkey);
}

bool uct_rc_access_probe(uct_rc_conn_t *conn, uct_access_t *access)
{
    uct_rc_qp_t *qp = &conn->qps[UCT_RC_ACCESS_QP];
    uct_rc_work_t work = {.opcode = IBV_WR_RDMA_WRITE,
                          .address = uct_rc_remote_port(qp)->flags_address,
                          .rkey = uct_rc_remote_port(qp)->flags_rkey};

    if (!uct_rc_has_room(qp)) {
        return false;
    }
    if (qp->is_relaxed) {
        access_flush(qp, access);
    } else {
        access_post(qp, access, &work);
    }
    return true;
}

uct_rc_qp_t *uct_rc_atomic_qp(uct_rc_conn_t *conn)
{
    for (unsigned i = UCT_RC_ACCESS_QP; i < conn->qp_count; i++) {
        if (uct_rc_remote_port(&conn->qps[i])->has_atomics) {
            return &conn->qps[i];
        }
    }
    return &conn->qps[UCT_RC_ACCESS_QP];
}

/*
 * Verbs can only add, or compare and swap. The other operations swap their result in, and try again
 * if the word is not as they had guessed; `compare` holds the guess, and later accesses wait.
 */
static bool access_post_atomic(uct_rc_conn_t *conn, uct_access_t *access)
{
    uct_rc_qp_t *qp = uct_rc_atomic_qp(conn);
    uct_rc_work_t work = {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
                          .address = access->address,
                          .rkey = uct_rc_access(access)->key.words[uct_rc_remote_port(qp)->slot],
                          .compare_add = access->compare,
                          .swap = access->value};

    if (uct_rc_access(access)->pending > 0 || !uct_rc_has_room(qp) ||
        !uct_rc_stage(qp, &work, sizeof(uint64_t), NULL)) {
        return false;
    }

    if (access->op == UCS_ATOMIC_ADD) {
        work.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
        work.compare_add = access->value;
    } else if (access_needs_cas_loop(access)) {
        work.swap = access->compare;
        ucs_atomic_apply(access->op, &work.swap, sizeof(work.swap), access->value, 0);
    }
    uct_rc_access(access)->all_posted = !access_needs_cas_loop(access);
    access_post(qp, access, &work);
    return true;
}

/* A bit for each access queue pair that a put or get may use. A GPU's nearest ports serve it. */
static unsigned access_stripes(const uct_rc_conn_t *conn, const uct_access_t *access)
{
    const uct_ib_mem_t *mem = access->memh;
    unsigned count = conn->qp_count - UCT_RC_ACCESS_QP;
    unsigned near = 0;

    if (mem == NULL || (access->kind == UCT_ACCESS_PUT && !access->readable)) {
        return 1;
    }
    for (unsigned i = 0; i < count; i++) {
        near |=
            mem->far_slots & UCS_BIT(conn->qps[UCT_RC_ACCESS_QP + i].rail->slot) ? 0 : UCS_BIT(i);
    }

    unsigned stripes = near != 0 ? near : UCS_MASK(count);
    return access->length >= 2 * (size_t)ACCESS_MIN_STRIPE ? stripes : stripes & -stripes;
}

/* Picks the one that will be idle first, and gives it a share in proportion to its bandwidth. */
static uct_rc_qp_t *access_pick_stripe(uct_rc_conn_t *conn, const uct_access_t *access,
                                       size_t *share_p)
{
    unsigned stripes = access_stripes(conn, access);
    uct_rc_qp_t *picked = &conn->qps[UCT_RC_ACCESS_QP + __builtin_ctz(stripes)];
    double total = 0;
    double fastest = 0;

    if ((stripes & (stripes - 1)) == 0) {
        *share_p = access->memh != NULL ? UCT_RC_PIECE_MAX : UCT_CHAN_MAX_HEADER;
        return picked;
    }
    for (; stripes != 0; stripes &= stripes - 1) {
        uct_rc_qp_t *qp = &conn->qps[UCT_RC_ACCESS_QP + __builtin_ctz(stripes)];
        picked = (double)qp->load * picked->gbps < (double)picked->load * qp->gbps ? qp : picked;
        fastest = qp->gbps > fastest ? qp->gbps : fastest;
        total += qp->gbps;
    }

    size_t of_fastest =
        ucs_min(ucs_max((size_t)((double)access->length * fastest / total), ACCESS_MIN_STRIPE),
                UCT_RC_PIECE_MAX);
    *share_p = ucs_min(ucs_align_up((size_t)((double)of_fastest * picked->gbps / fastest) + 1,
                                    ACCESS_STRIPE_ALIGNMENT),
                       UCT_RC_PIECE_MAX);
    return picked;
}

/* Pieces that are copied all go on the first queue pair, where one read after the last will do. */
static void access_end_write(uct_rc_qp_t *qp, uct_access_t *access, const uct_rc_work_t *write)
{
    qp->written = qp->head;
    if (qp->halted) {
        return;
    }
    if (qp != &qp->conn->qps[UCT_RC_ACCESS_QP]) {
        access_post_flushing_read(qp, access, write->address + write->length - 1, write->rkey);
    } else if (qp->is_relaxed && (access->memh != NULL || uct_rc_access(access)->all_posted)) {
        access_flush(qp, access);
    }
}

/* Whether there is room for a piece, and for the read that may follow it. */
static bool access_has_room(uct_rc_qp_t *qp)
{
    return qp->load < ACCESS_MAX_LOAD && qp->head + qp->max_entry < qp->limit &&
           uct_rc_has_room(qp);
}

static bool access_post_piece(uct_rc_chan_t *chan, uct_access_t *access)
{
    size_t share;
    uct_rc_qp_t *qp = access_pick_stripe(chan->conn, access, &share);
    bool writes = access->kind == UCT_ACCESS_PUT;
    char small[UCT_IB_MAX_INLINE];

    if (!access_has_room(qp)) {
        return false;
    }

    size_t length = ucs_min(access->length - uct_rc_access(access)->posted,
                            writes ? ucs_min(share, qp->max_write) : share);
    char *local = (char *)access->buffer + uct_rc_access(access)->posted;
    uct_rc_work_t work = {
        .opcode = writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
        .data = local,
        .length = (uint32_t)length,
        .address = access->address + uct_rc_access(access)->posted,
        .rkey = uct_rc_access(access)->key.words[uct_rc_remote_port(qp)->slot],
        .op = {.length = (uint32_t)length, .offset = uct_rc_access(access)->posted}};
    if (access->memh != NULL) {
        work.lkey = ((const uct_ib_mem_t *)access->memh)->mrs[qp->rail->slot]->lkey;
    } else if (!uct_rc_stage(qp, &work, length, writes ? small : NULL)) {
        return false;
    } else if (writes) {
        ucs_copy(work.data, local, length);
    }

    uct_rc_access(access)->posted += length;
    uct_rc_access(access)->all_posted = uct_rc_access(access)->posted == access->length;
    access_post(qp, access, &work);
    if (writes) {
        access_end_write(qp, access, &work);
    }
    return true;
}

/* Whether it could take effect before a write that is on the first queue pair. */
static bool access_may_overtake(uct_rc_conn_t *conn, const uct_access_t *access)
{
    const uct_rc_qp_t *first = &conn->qps[UCT_RC_ACCESS_QP];

    return access->kind != UCT_ACCESS_FLUSH &&
           (first->is_relaxed ||
            (access->kind == UCT_ACCESS_ATOMIC ? uct_rc_atomic_qp(conn) != first
                                               : access_stripes(conn, access) != 1));
}

/* Posts the next entry of an access. False if that has to wait. */
static bool access_advance(uct_rc_chan_t *chan, uct_access_t *access)
{
    uct_rc_qp_t *first = &chan->conn->qps[UCT_RC_ACCESS_QP];

    if (uct_rc_access(access)->fenced) {
        if (chan->pending > 0) {
            return false;
        }
        uct_rc_access(access)->fenced = false;
        first->fenced = first->written;
    }
    if (first->fenced > first->flushed && access_may_overtake(chan->conn, access)) {
        if (uct_rc_access(access)->pending == 0 && uct_rc_has_room(first)) {
            access_flush(first, access);
        }
        return false;
    }

    if (access->kind == UCT_ACCESS_ATOMIC) {
        return access_post_atomic(chan->conn, access);
    }
    if (access->kind != UCT_ACCESS_FLUSH && access->length > 0) {
        return access_post_piece(chan, access);
    }
    uct_rc_access(access)->all_posted =
        !chan->conn->unconfirmed || uct_rc_access_probe(chan->conn, access);
    uct_rc_access(access)->all_posted &= !chan->conn->broken;
    return uct_rc_access(access)->all_posted;
}

void uct_rc_access_pump(uct_rc_chan_t *chan)
{
    while (chan->cursor != &chan->accesses && chan->super.status == UCS_OK && !chan->conn->broken) {
        uct_access_t *access = access_of(chan->cursor);
        if (uct_rc_access(access)->all_posted) {
            chan->cursor = chan->cursor->next;
        } else if (!access_advance(chan, access)) {
            return;
        }
    }
}

void uct_rc_access_remove(uct_rc_chan_t *chan, uct_access_t *access)
{
    ucs_list_t *next = access->link.next;

    assert(uct_rc_access(access)->pending == 0 && access->context == chan);
    if (chan->cursor == &access->link) {
        chan->cursor = next;
    }
    if (uct_rc_access(access)->fenced) {
        *(next != &chan->accesses ? &uct_rc_access(access_of(next))->fenced : &chan->fence_next) =
            true;
    }
    ucs_list_remove(&access->link);
}

unsigned uct_rc_access_serve(uct_rc_chan_t *chan)
{
    unsigned count = 0;

    uct_rc_access_pump(chan);
    for (; !ucs_list_is_empty(&chan->accesses) &&
           uct_rc_access_has_finished(access_of(chan->accesses.next));
         count++) {
        uct_access_t *access = access_of(chan->accesses.next);
        /* Callbacks that each start a flush must not keep this loop going. */
        if (count == UCT_RC_BATCH) {
            uct_rc_chan_wake(chan);
            break;
        }
        uct_rc_access_remove(chan, access);
        access->done(access, UCS_OK);
    }
    return count;
}

void uct_rc_access_start(uct_rc_chan_t *chan, uct_access_t *access, const uct_ib_key_t *key)
{
    access->context = chan;
    *uct_rc_access(access) = (uct_rc_access_t){.fenced = chan->fence_next};
    if (key != NULL) {
        uct_rc_access(access)->key = *key;
    }
    chan->fence_next = false;
    ucs_list_append(&chan->accesses, &access->link);
    if (chan->cursor == &chan->accesses) {
        chan->cursor = &access->link;
    }
    if (ucs_likely(uct_rc_chan_is_accessible(chan)) || uct_rc_chan_ask(chan)) {
        uct_rc_access_pump(chan);
    }
    if (uct_rc_access_has_finished(access)) {
        uct_rc_chan_wake(chan);
    }
}

bool uct_rc_access_put_inline(uct_rc_chan_t *chan, const void *buffer, size_t length,
                              uint64_t address, const uct_ib_key_t *key)
{
    uct_rc_conn_t *conn = chan->conn;

    if (ucs_unlikely(conn == NULL || conn->broken || chan->super.status != UCS_OK ||
                     length > UCT_CHAN_MAX_HEADER || chan->cursor != &chan->accesses ||
                     (chan->fence_next && chan->pending > 0))) {
        return false;
    }

    uct_rc_qp_t *qp = &conn->qps[UCT_RC_ACCESS_QP];
    uct_rc_work_t work = {.opcode = IBV_WR_RDMA_WRITE,
                          .address = address,
                          .rkey = key->words[uct_rc_remote_port(qp)->slot]};
    if (ucs_unlikely(chan->fence_next)) {
        qp->fenced = qp->written;
    }
    if (ucs_unlikely(qp->fenced > qp->flushed && qp->is_relaxed) || !uct_rc_has_room(qp) ||
        !uct_rc_stage(qp, &work, length, (void *)buffer)) {
        return false;
    }

    if (!work.is_inline) {
        ucs_copy(work.data, buffer, length);
    }
    chan->fence_next = false;
    conn->unconfirmed = true;
    uct_rc_conn_post(qp, &work);
    qp->written = qp->head;
    return true;
}

void uct_rc_access_fence(uct_rc_chan_t *chan)
{
    chan->fence_next = chan->pending > 0 || chan->cursor != &chan->accesses;
    if (uct_rc_chan_is_accessible(chan) && !chan->fence_next) {
        uct_rc_qp_t *first = &chan->conn->qps[UCT_RC_ACCESS_QP];
        first->fenced = first->written;
    }
}
