/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Keyed access (uct/base/keyed.h). An access is cut into pieces, each a signalled entry on the
 * least loaded access queue pair. A channel's accesses form one list: at its front are those that
 * wait to be completed, then those with pieces under way, and from the cursor on those not yet
 * posted in full.
 */
#include <uct/ib/rc/access.h>

#include <ucs/sys/copy.h>

enum {
    ACCESS_MIN_STRIPE = 32 * UCS_KIB,
    ACCESS_STRIPE_ALIGNMENT = 4 * UCS_KIB,
    /* Enough to keep a link busy, and little enough to balance the rails and to cancel soon. */
    ACCESS_MAX_LOAD = 4 * UCT_RC_PIECE_MAX
};

static void access_post(uct_rc_qp_t *qp, uct_access_t *access, uct_rc_work_t *work)
{
    uct_rc_conn_t *conn = qp->conn;

    conn->unconfirmed &= qp != &conn->qps[UCT_RC_ACCESS_QP];
    work->signaled = true;
    work->ticket.access = access;
    if (access != NULL) {
        access->pending++;
        conn->chan->pending++;
        qp->load += work->ticket.length;
    }
    uct_rc_qp_post(qp, work);
}

bool uct_rc_access_probe(uct_rc_conn_t *conn, uct_access_t *access)
{
    uct_rc_qp_t *qp = &conn->qps[UCT_RC_ACCESS_QP];
    uct_rc_work_t work = {.opcode = IBV_WR_RDMA_WRITE,
                          .address = access_port(qp)->marks_address,
                          .rkey = access_port(qp)->marks_rkey};

    if (!uct_rc_qp_has_room(qp)) {
        return false;
    }
    access_post(qp, access, &work);
    return true;
}

static bool access_is_looped(const uct_access_t *access)
{
    return access->op != UCS_ATOMIC_ADD && access->op != UCS_ATOMIC_CSWAP;
}

/*
 * Verbs can only add, or compare and swap. The other operations swap their result in, and try again
 * if the word is not as they had guessed; `compare` holds the guess, and later accesses wait.
 */
static bool access_post_atomic(uct_rc_conn_t *conn, uct_access_t *access)
{
    uct_rc_qp_t *qp = &conn->qps[UCT_RC_ACCESS_QP];
    uct_rc_work_t work = {.opcode = IBV_WR_ATOMIC_CMP_AND_SWP,
                          .address = access->address,
                          .rkey = access->key.words[access_port(qp)->slot],
                          .compare_add = access->compare,
                          .swap = access->value};

    if (access->pending > 0 || !uct_rc_qp_has_room(qp) ||
        !uct_rc_qp_stage(qp, &work, sizeof(uint64_t), NULL)) {
        return false;
    }

    if (access->op == UCS_ATOMIC_ADD) {
        work.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
        work.compare_add = access->value;
    } else if (access_is_looped(access)) {
        work.swap = access->compare;
        ucs_atomic_apply(access->op, &work.swap, sizeof(work.swap), access->value, 0);
    }
    access->whole = !access_is_looped(access);
    access_post(qp, access, &work);
    return true;
}

static void access_end_atomic(uct_access_t *access, const char *reply)
{
    uint64_t former;

    memcpy(&former, reply, sizeof(former));
    if (access_is_looped(access) && former != access->compare) {
        access->compare = former;
    } else {
        access->value = former;
        access->whole = true;
    }
}

/* How many of the access queue pairs it may use. */
static unsigned access_width(const uct_rc_chan_t *chan, const uct_access_t *access)
{
    const uct_rc_conn_t *conn = chan->conn;

    return access->memh != NULL && access->length >= 2 * (size_t)ACCESS_MIN_STRIPE &&
                   (access->kind == UCT_ACCESS_GET || access->readable) &&
                   conn->qps[UCT_RC_ACCESS_QP].tail >= chan->fence_head
               ? conn->qp_count - UCT_RC_ACCESS_QP
               : 1;
}

/*
 * A write may be acknowledged before it is in memory. Whatever comes later through the same adapter
 * stays behind it, but not what comes through another, unless a read has pushed the write ahead.
 */
static void access_push_write(uct_rc_qp_t *qp, uct_access_t *access, const uct_rc_work_t *write)
{
    const struct ibv_mr *marks = qp->rail->marks;
    uct_rc_work_t work = {.opcode = IBV_WR_RDMA_READ,
                          .data = (char *)marks->addr + UCT_RC_MARK_COUNT,
                          .length = 1,
                          .lkey = marks->lkey,
                          .address = write->address + write->length - 1,
                          .rkey = write->rkey};

    if (!qp->halted) {
        access_post(qp, access, &work);
    }
}

/* Whether there is room for a piece, and for the read that may follow it. */
static bool access_has_room(uct_rc_qp_t *qp)
{
    return qp->load < ACCESS_MAX_LOAD && qp->head + qp->widest < qp->limit &&
           uct_rc_qp_has_room(qp);
}

static bool access_post_piece(uct_rc_chan_t *chan, uct_access_t *access)
{
    uct_rc_qp_t *first = &chan->conn->qps[UCT_RC_ACCESS_QP];
    uct_rc_qp_t *qp = first;
    unsigned width = access_width(chan, access);
    bool writes = access->kind == UCT_ACCESS_PUT;
    char small[UCT_IB_MAX_INLINE];

    for (unsigned i = 1; i < width; i++) {
        qp = first[i].load < qp->load ? &first[i] : qp;
    }
    if (!access_has_room(qp)) {
        return false;
    }

    size_t share = ucs_align_up(ucs_div_round_up(access->length, width), ACCESS_STRIPE_ALIGNMENT);
    size_t length =
        ucs_min(ucs_min(access->length - access->posted, ucs_max(share, ACCESS_MIN_STRIPE)),
                access->memh != NULL ? UCT_RC_PIECE_MAX : UCT_CHAN_MAX_HEADER);
    char *local = (char *)access->buffer + access->posted;
    uct_rc_work_t work = {.opcode = writes ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ,
                          .data = local,
                          .length = (uint32_t)length,
                          .address = access->address + access->posted,
                          .rkey = access->key.words[access_port(qp)->slot],
                          .ticket = {.length = (uint32_t)length, .offset = access->posted}};
    if (access->memh != NULL) {
        work.lkey = ((const uct_ib_mem_t *)access->memh)->mrs[qp->rail->slot]->lkey;
    } else if (!uct_rc_qp_stage(qp, &work, length, writes ? small : NULL)) {
        return false;
    } else if (writes) {
        ucs_copy(work.data, local, length);
    }

    access->posted += length;
    access->whole = access->posted == access->length;
    access_post(qp, access, &work);
    if (writes && qp != first) {
        access_push_write(qp, access, &work);
    }
    return true;
}

/* Takes one step. False if that has to wait. */
static bool access_advance(uct_rc_chan_t *chan, uct_access_t *access)
{
    if (access->fenced && chan->pending > 0) {
        return false;
    }

    access->fenced = false;
    if (access->kind == UCT_ACCESS_ATOMIC) {
        return access_post_atomic(chan->conn, access);
    }
    if (access->kind != UCT_ACCESS_FLUSH && access->length > 0) {
        return access_post_piece(chan, access);
    }
    access->whole = !chan->conn->unconfirmed || uct_rc_access_probe(chan->conn, access);
    access->whole &= !chan->conn->broken;
    return access->whole;
}

void uct_rc_access_pump(uct_rc_chan_t *chan)
{
    while (chan->cursor != &chan->accesses && chan->super.status == UCS_OK && !chan->conn->broken) {
        uct_access_t *access = access_of(chan->cursor);
        if (access->whole) {
            chan->cursor = chan->cursor->next;
        } else if (!access_advance(chan, access)) {
            return;
        }
    }
}

/* One that has failed is never whole again, and so holds up all after it until the close. */
void uct_rc_access_on_ticket(uct_rc_qp_t *qp, const uct_rc_ticket_t *ticket, bool succeeded)
{
    uct_access_t *access = ticket->access;

    qp->load -= ticket->length;
    qp->conn->chan->pending--;
    access->pending--;
    if (!succeeded) {
        access->whole = false;
    } else if (access->kind == UCT_ACCESS_ATOMIC) {
        access_end_atomic(access, ticket->buffer->bytes);
    } else if (access->kind == UCT_ACCESS_GET && ticket->buffer != NULL) {
        ucs_copy((char *)access->buffer + ticket->offset, ticket->buffer->bytes, ticket->length);
    }
}

void uct_rc_access_remove(uct_rc_chan_t *chan, uct_access_t *access)
{
    ucs_list_t *next = access->link.next;

    if (chan->cursor == &access->link) {
        chan->cursor = next;
    }
    if (access->fenced) {
        *(next != &chan->accesses ? &access_of(next)->fenced : &chan->fence_next) = true;
    }
    ucs_list_remove(&access->link);
}

unsigned uct_rc_access_serve(uct_rc_chan_t *chan)
{
    unsigned count = 0;

    uct_rc_access_pump(chan);
    for (;
         !ucs_list_is_empty(&chan->accesses) && access_has_finished(access_of(chan->accesses.next));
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

void uct_rc_access_start(uct_chan_t *base, uct_access_t *access)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    access->context = base;
    access->posted = 0;
    access->pending = 0;
    access->whole = false;
    access->fenced = chan->fence_next;
    chan->fence_next = false;
    ucs_list_append(&chan->accesses, &access->link);
    if (chan->cursor == &chan->accesses) {
        chan->cursor = &access->link;
    }
    if (uct_rc_chan_is_open(chan)) {
        uct_rc_access_pump(chan);
    }
    if (access_has_finished(access)) {
        uct_rc_chan_wake(chan);
    }
}

ucs_status_t uct_rc_access_put_inline(uct_chan_t *base, const void *buffer, size_t length,
                                      uint64_t address, const uct_key_t *key)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);
    uct_rc_conn_t *conn = chan->conn;

    if (ucs_unlikely(conn == NULL || conn->broken || base->status != UCS_OK ||
                     length > UCT_CHAN_MAX_HEADER || chan->cursor != &chan->accesses ||
                     (chan->fence_next && chan->pending > 0))) {
        return UCS_ERR_NO_RESOURCE;
    }

    uct_rc_qp_t *qp = &conn->qps[UCT_RC_ACCESS_QP];
    uct_rc_work_t work = {
        .opcode = IBV_WR_RDMA_WRITE, .address = address, .rkey = key->words[access_port(qp)->slot]};
    /* A loop of puts need not call progress to keep going. */
    if (ucs_unlikely(qp->head >= qp->limit)) {
        uct_rc_reap(qp->rail);
    }
    if (!uct_rc_qp_has_room(qp) || !uct_rc_qp_stage(qp, &work, length, (void *)buffer)) {
        return UCS_ERR_NO_RESOURCE;
    }

    if (!work.is_inline) {
        ucs_copy(work.data, buffer, length);
    }
    chan->fence_next = false;
    conn->unconfirmed = true;
    uct_rc_qp_post(qp, &work);
    return UCS_OK;
}

/* Earlier put_now()s are on the first queue pair, where no later access can overtake a write. */
void uct_rc_access_fence(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    chan->fence_next = chan->pending > 0 || chan->cursor != &chan->accesses;
    if (chan->conn != NULL) {
        chan->fence_head = chan->conn->qps[UCT_RC_ACCESS_QP].head;
    }
}

static bool access_has_atomics(const uct_chan_t *base)
{
    const uct_rc_chan_t *chan = uct_rc_chan(base);
    const uct_rc_iface_t *iface = uct_rc_iface_of(chan);
    uct_rc_pair_t pairs[UCT_IB_MAX_RAILS];

    if (chan->conn != NULL) {
        const uct_rc_qp_t *qp = &chan->conn->qps[UCT_RC_ACCESS_QP];
        pairs[0] = (uct_rc_pair_t){(uint8_t)(qp->rail - iface->rails), qp->remote_port};
    } else if (uct_rc_pair_ports(&iface->address, &chan->peer, pairs) == 0) {
        return false;
    }
    return chan->peer.ports[pairs->remote].has_atomics &&
           iface->rails[pairs->local].port->device_attr.atomic_cap != IBV_ATOMIC_NONE;
}

const uct_keyed_ops_t uct_rc_keyed_ops = {
    .put_now = uct_rc_access_put_inline,
    .start = uct_rc_access_start,
    .cancel = uct_rc_access_cancel,
    .fence = uct_rc_access_fence,
    .settle = uct_rc_access_settle,
    .is_idle = access_is_idle,
    .has_atomics = access_has_atomics,
    .disown = uct_rc_access_disown,
    .is_disowned = uct_rc_access_is_disowned,
    .revoke = uct_rc_access_revoke,
};
