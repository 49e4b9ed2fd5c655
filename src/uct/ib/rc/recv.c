/* SPDX-License-Identifier: BSD-3-Clause */

/* Delivering packets, straight from their receive buffers or completion entries. */
#include <uct/ib/rc/rc.h>

static UCS_F_NOINLINE void recv_reject(uct_chan_t *chan)
{
    uctx_chan_fail(chan, UCS_ERR_IO_ERROR, "it sent a malformed packet");
}

/* What the peer's adapter had completed before it left still counts. */
static void recv_bye(uct_rc_conn_t *conn)
{
    for (unsigned i = UCT_RC_ACCESS_QP; i < conn->qp_count; i++) {
        uct_rc_reap(conn->qps[i].rail);
    }
    conn->peer_left = true;
    uct_rc_conn_end(conn, UCS_ERR_CONNECTION_RESET, "it has closed the connection");
    if (conn->chan != NULL) {
        uctx_chan_fail(&conn->chan->super, conn->failure, "%s", conn->reason);
    }
}

static UCS_F_NOINLINE void recv_fragment(uct_chan_t *chan, uct_rc_head_t head, const char *data,
                                         size_t length)
{
    uint64_t total;

    if (head.kind == UCT_RC_MORE && length <= chan->sink.remaining) {
        uctx_chan_receive(chan, data, length);
        return;
    }
    if (head.kind < UCT_RC_FIRST || head.kind >= UCT_RC_MORE || chan->sink.remaining != 0 ||
        head.header_length > UCT_CHAN_MAX_HEADER || length < sizeof(total) + head.header_length) {
        recv_reject(chan);
        return;
    }

    memcpy(&total, data, sizeof(total));
    uct_arrival_t arrival = {.header = data + sizeof(total),
                             .header_length = head.header_length,
                             .body = data + sizeof(total) + head.header_length,
                             .available = length - sizeof(total) - head.header_length,
                             .length = total,
                             .id = head.kind - UCT_RC_FIRST};
    if (arrival.available <= total) {
        uct_chan_deliver(chan, &arrival);
    } else {
        recv_reject(chan);
    }
}

static UCS_F_ALWAYS_INLINE void recv_packet(uct_rc_conn_t *conn, uct_rc_head_t head,
                                            const char *data, size_t length)
{
    uct_chan_t *chan = &conn->chan->super;

    conn->heard = true;
    conn->credits += head.credits;
    if (ucs_unlikely(!ucs_list_is_empty(&chan->queue)) && head.credits != 0) {
        uct_rc_chan_wake(conn->chan);
    }
    if (ucs_unlikely(head.kind == UCT_RC_CREDIT)) {
        return;
    }

    /* Counted first, so that an answer from the handler carries the credit. */
    conn->owed++;
    if (ucs_likely(head.kind < UCT_RC_FIRST && head.header_length <= length &&
                   head.header_length <= UCT_CHAN_MAX_HEADER && chan->sink.remaining == 0)) {
        size_t body_length = length - head.header_length;
        uct_arrival_t arrival = {data,        head.header_length, data + head.header_length,
                                 body_length, body_length,        head.kind};
        uct_chan_deliver(chan, &arrival);
    } else {
        recv_fragment(chan, head, data, length);
    }
    uct_rc_send_credits(conn);
}

static UCS_F_ALWAYS_INLINE void recv_event(uct_rc_rail_t *rail, const uct_rc_event_t *event)
{
    uct_rc_qp_t *qp = uct_rc_find_qp(rail, event->qpn);
    uct_rc_head_t head;

    if (ucs_unlikely(event->status != IBV_WC_SUCCESS || event->length < sizeof(head))) {
        if (qp != NULL) {
            uct_rc_qp_fail(qp,
                           event->status != IBV_WC_SUCCESS ? event->status : IBV_WC_LOC_LEN_ERR);
        }
        return;
    }
    if (ucs_unlikely(qp == NULL || !qp->conn->open) &&
        (qp = uct_rc_meet(rail, event->qpn)) == NULL) {
        return;
    }

    uct_rc_conn_t *conn = qp->conn;
    memcpy(&head, event->data, sizeof(head));
    if (ucs_unlikely(head.kind == UCT_RC_BYE)) {
        recv_bye(conn);
    } else if (ucs_likely(conn->chan != NULL && conn->chan->super.status == UCS_OK)) {
        recv_packet(conn, head, event->data + sizeof(head), event->length - sizeof(head));
    }
}

unsigned uct_rc_peek(uct_rc_rail_t *rail)
{
    if (ucs_likely(rail->arrival_count == 0)) {
        int count = rail->path->poll(rail, &rail->recv_cq, rail->arrivals);
        if (ucs_unlikely(count < 0)) {
            uct_rc_iface_fail(rail->iface, "a completion queue has failed");
            return 0;
        }
        rail->arrival_count = count;
    }
    return rail->arrival_count;
}

unsigned uct_rc_receive(uct_rc_rail_t *rail)
{
    unsigned count = uct_rc_peek(rail);
    if (count == 0) {
        return 0;
    }

    for (unsigned i = 0; i < count; i++) {
        recv_event(rail, &rail->arrivals[i]);
    }
    rail->arrival_count = 0;
    if (ucs_unlikely(rail->path->recycle(rail, rail->arrivals, count) != 0)) {
        uct_rc_iface_fail(rail->iface, "the adapter refuses receive buffers");
    }
    return count;
}

/* No more than this can have been there at the start. */
void uct_rc_receive_all(uct_rc_rail_t *rail)
{
    unsigned count = 1;

    for (unsigned total = 0; total <= rail->slot_count && count != 0; total += count) {
        count = uct_rc_receive(rail);
    }
}
