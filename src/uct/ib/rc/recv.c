/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Delivering packets, straight from their receive buffers or completion entries, or from a flow.
 *
 * A paused channel holds copies of its packets, so that the buffers go back to the shared receive
 * queue at once. Their credits are returned only on delivery, which stops the peer after one
 * window.
 */
#include <uct/ib/rc/recv.h>

#include <uct/ib/rc/accept.h>
#include <uct/ib/rc/completion.h>
#include <uct/ib/rc/send.h>

#include <stdlib.h>

typedef struct {
    ucs_list_t link;
    uct_rc_head_t head;
    uint32_t length;
    char data[];
} recv_held_t;

static UCS_F_NOINLINE void recv_reject(uct_chan_t *chan)
{
    uctx_chan_fail(chan, UCS_ERR_IO_ERROR, "it sent a malformed packet");
}

void uct_rc_recv_end(uct_rc_chan_t *chan)
{
    uct_rc_conn_t *conn = chan->conn;

    chan->super.lost |= uct_rc_conn_has_arrived(conn, UINT64_MAX) ? 0 : UCT_CHAN_LOST_OUTPUT;
    if (!chan->super.paused) {
        uctx_chan_fail(&chan->super, conn->failure, "%s", conn->reason);
        return;
    }

    /* Messages stay queued, to fail with the channel. Accesses fail when it is next served. */
    chan->end_held = true;
    conn->broken = true;
    conn->credits = 0;
    uct_rc_chan_wake(chan);
}

/* Accesses that completed before the peer left must still succeed, so it polls for them first. */
static void recv_bye(uct_rc_conn_t *conn)
{
    for (unsigned i = UCT_RC_ACCESS_QP; i < conn->qp_count; i++) {
        uct_rc_poll_sends(conn->qps[i].rail);
    }
    conn->peer_left = true;
    uct_rc_conn_end(conn, UCS_ERR_CONNECTION_RESET, "it has closed the connection");
    if (conn->chan != NULL) {
        uct_rc_recv_end(conn->chan);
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

static UCS_F_ALWAYS_INLINE void recv_deliver(uct_rc_conn_t *conn, uct_rc_head_t head,
                                             const char *data, size_t length)
{
    uct_chan_t *chan = &conn->chan->super;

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

static UCS_F_ALWAYS_INLINE void recv_take_credits(uct_rc_conn_t *conn, uct_rc_head_t head)
{
    conn->heard = true;
    conn->credits += head.credits;
    if (ucs_unlikely(!ucs_list_is_empty(&conn->chan->super.queue)) && head.credits != 0) {
        uct_rc_chan_wake(conn->chan);
    }
}

static UCS_F_NOINLINE void recv_hold(uct_rc_chan_t *chan, uct_rc_head_t head, const char *data,
                                     size_t length)
{
    if (chan->super.status != UCS_OK || chan->end_held) {
        return;
    }

    recv_take_credits(chan->conn, head);
    if (head.kind == UCT_RC_CREDIT) {
        return;
    }
    if (chan->conn->held_count >= chan->conn->window) {
        uctx_chan_fail(&chan->super, UCS_ERR_IO_ERROR, "it sent more than it had credits for");
        return;
    }

    recv_held_t *held = malloc(sizeof(*held) + length);
    if (held == NULL) {
        uctx_chan_fail(&chan->super, UCS_ERR_NO_MEMORY, "no memory to keep %zu received bytes",
                       length);
        return;
    }
    *held = (recv_held_t){.head = head, .length = (uint32_t)length};
    memcpy(held->data, data, length);
    ucs_list_append(&chan->conn->held, &held->link);
    chan->conn->held_count++;
}

static recv_held_t *recv_take_held(uct_rc_chan_t *chan)
{
    assert(!ucs_list_is_empty(&chan->conn->held));
    chan->conn->held_count--;
    return ucs_container_of(ucs_list_pop(&chan->conn->held), recv_held_t, link);
}

void uct_rc_recv_resume(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    if (chan->conn == NULL) {
        return;
    }
    while (chan->conn->held_count > 0 && uct_chan_can_deliver(base)) {
        recv_held_t *held = recv_take_held(chan);
        recv_deliver(chan->conn, held->head, held->data, held->length);
        free(held);
    }
    if (chan->end_held) {
        uct_rc_recv_end(chan);
    }
}

void uct_rc_recv_cleanup(uct_rc_chan_t *chan)
{
    while (chan->conn != NULL && chan->conn->held_count > 0) {
        free(recv_take_held(chan));
    }
}

/* The packet has at least a head. */
static UCS_F_ALWAYS_INLINE void recv_packet(uct_rc_conn_t *conn, const char *packet, size_t size)
{
    uct_rc_head_t head;
    const char *data = packet + sizeof(head);
    size_t length = size - sizeof(head);

    memcpy(&head, packet, sizeof(head));
    if (ucs_unlikely(head.kind == UCT_RC_BYE)) {
        recv_bye(conn);
    } else if (ucs_likely(conn->chan != NULL && uct_chan_can_deliver(&conn->chan->super))) {
        assert(conn->held_count == 0);
        recv_take_credits(conn, head);
        if (ucs_likely(head.kind != UCT_RC_CREDIT)) {
            recv_deliver(conn, head, data, length);
        }
    } else if (conn->chan != NULL) {
        recv_hold(conn->chan, head, data, length);
    }
}

void uct_rc_receive_flow(uct_rc_conn_t *conn)
{
    ucs_list_t records;

    ucs_list_init(&records);
    pthread_mutex_lock(&conn->cm->lock);
    if (conn->flow != NULL) {
        uct_flow_take(conn->flow, &records);
    }
    pthread_mutex_unlock(&conn->cm->lock);

    if (!ucs_list_is_empty(&records) && conn->way == UCT_RC_NO_WAY) {
        uct_rc_accept(conn);
    }
    while (!ucs_list_is_empty(&records)) {
        uct_flow_packet_t *record =
            ucs_container_of(ucs_list_pop(&records), uct_flow_packet_t, link);
        if (record->length >= sizeof(uct_rc_head_t)) {
            recv_packet(conn, record->data, record->length);
        } else if (conn->chan != NULL) {
            recv_reject(&conn->chan->super);
        }
        free(record);
    }
}

/* A connection that has records is always among those that have changed. */
static uct_rc_conn_t *recv_find_records(uct_rc_cm_t *cm, uint64_t peer_id)
{
    uct_rc_conn_t *found = NULL;

    pthread_mutex_lock(&cm->lock);
    ucs_list_for_each (link, &cm->changed) {
        uct_rc_conn_t *conn = ucs_container_of(link, uct_rc_conn_t, changed);
        if (conn->peer.id == peer_id && conn->flow != NULL && conn->flow->ready_count > 0) {
            found = conn;
            break;
        }
    }
    pthread_mutex_unlock(&cm->lock);
    return found;
}

/*
 * The peer changes to its queue pair once all its datagrams are here, so those are delivered first,
 * an earlier connection's too. Returns the queue pair, or NULL if there is none.
 */
static UCS_F_NOINLINE uct_rc_qp_t *recv_change_over(uct_rc_rail_t *rail, uint32_t number)
{
    uct_rc_conn_t *conn = uct_rc_accept_find(rail, number);
    if (conn == NULL) {
        return NULL;
    }

    for (uct_rc_conn_t *owner; (owner = recv_find_records(rail->cm, conn->peer.id)) != NULL;) {
        uct_rc_receive_flow(owner);
    }
    conn->hears_qp = true;
    uct_rc_accept(conn);
    return uct_rc_find_qp(rail, number);
}

static UCS_F_ALWAYS_INLINE void recv_event(uct_rc_rail_t *rail, const uct_rc_event_t *event)
{
    uct_rc_qp_t *qp = uct_rc_find_qp(rail, event->qpn);

    if (ucs_unlikely(event->status != IBV_WC_SUCCESS || event->length < sizeof(uct_rc_head_t))) {
        if (qp != NULL) {
            uct_rc_conn_fail_qp(qp, event->status != IBV_WC_SUCCESS ? event->status
                                                                    : IBV_WC_LOC_LEN_ERR);
        }
        return;
    }
    if (ucs_likely(qp != NULL && qp->conn->hears_qp) ||
        (qp = recv_change_over(rail, event->qpn)) != NULL) {
        recv_packet(qp->conn, event->data, event->length);
    }
}

unsigned uct_rc_peek(uct_rc_rail_t *rail)
{
    if (ucs_likely(rail->arrival_count == 0)) {
        int count = rail->path->poll(rail, &rail->recv_cq, rail->arrivals);
        if (ucs_unlikely(count < 0)) {
            uct_rc_cm_fail(rail->cm, "a completion queue has failed");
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
        uct_rc_cm_fail(rail->cm, "the adapter refuses receive buffers");
    }
    return count;
}

/* At most `slot_count` packets can have been waiting, so later traffic cannot keep it going. */
void uct_rc_receive_all(uct_rc_rail_t *rail)
{
    unsigned count = 1;

    for (unsigned total = 0; total <= rail->slot_count && count != 0; total += count) {
        count = uct_rc_receive(rail);
    }
}
