/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Sending messages. Each is copied, into the send queue's entry, registered buffers or the flow,
 * and is done once its last packet is posted. A packet costs a credit, which the peer returns in
 * the head of its own packets. So no peer can fill more than its window of the shared receive
 * queue.
 */
#include <uct/ib/rc/send.h>

#include <ucs/sys/copy.h>

enum {
    /* Fills a whole number of datagrams, nearly, at an MTU of 1,024 or more. */
    SEND_FLOW_PIECE = 8 * (1024 - sizeof(uct_rc_flow_prefix_t) - sizeof(uct_flow_header_t))
};

static char *send_append(char *cursor, const void *bytes, size_t length)
{
    ucs_copy(cursor, bytes, length);
    return cursor + length;
}

static char *send_head(uct_rc_conn_t *conn, char *packet, uint8_t kind, uint16_t header_length)
{
    uct_rc_head_t head = {kind, (uint8_t)conn->owed, header_length};

    conn->owed = 0;
    return send_append(packet, &head, sizeof(head));
}

/* Gives `work` memory for a packet, which for datagrams is `spare`. False if it has to wait. */
static bool send_stage(uct_rc_conn_t *conn, uct_rc_work_t *work, size_t length, char *spare)
{
    if (ucs_likely(conn->way == UCT_RC_BY_QP)) {
        uct_rc_qp_t *qp = &conn->qps[UCT_RC_MESSAGE_QP];
        return uct_rc_has_room(qp) && uct_rc_stage(qp, work, length, spare);
    }
    work->data = spare;
    work->length = (uint32_t)length;
    return conn->way == UCT_RC_BY_DATAGRAM && !conn->flow_is_full;
}

static UCS_F_NOINLINE bool send_datagrams(uct_rc_conn_t *conn, const uct_rc_work_t *work)
{
    pthread_mutex_lock(&conn->cm->lock);
    bool sent = uct_rc_pump_send(conn, work->data, work->length);
    uct_rc_conn_watch_flow(conn);
    pthread_mutex_unlock(&conn->cm->lock);
    return sent;
}

/* False if the connection has ended. */
static bool send_commit(uct_rc_conn_t *conn, uct_rc_work_t *work)
{
    if (ucs_unlikely(conn->way != UCT_RC_BY_QP)) {
        return send_datagrams(conn, work);
    }
    uct_rc_conn_post(&conn->qps[UCT_RC_MESSAGE_QP], work);
    return !conn->qps[UCT_RC_MESSAGE_QP].halted;
}

bool uct_rc_send_control(uct_rc_conn_t *conn, uint8_t kind)
{
    uct_rc_work_t work = {.opcode = IBV_WR_SEND, .signaled = kind == UCT_RC_BYE};
    char spare[sizeof(uct_rc_head_t)];

    if (!send_stage(conn, &work, sizeof(spare), spare)) {
        return false;
    }
    send_head(conn, work.data, kind, 0);
    send_commit(conn, &work);
    return true;
}

/* Sends the next packet of a message. False if that has to wait, or the connection has ended. */
static bool send_packet(uct_rc_conn_t *conn, uct_msg_t *msg)
{
    uct_rc_work_t work = {.opcode = IBV_WR_SEND};
    char spare[UCT_RC_PACKET_MAX];
    uint64_t length = msg->length;
    uint16_t header_length = msg->started ? 0 : msg->header_length;
    size_t before_body = sizeof(uct_rc_head_t) + header_length;
    bool first = !msg->started && length > UCT_RC_PACKET_MAX - before_body;
    size_t most = msg->started && conn->way != UCT_RC_BY_QP ? SEND_FLOW_PIECE : UCT_RC_PACKET_MAX;

    before_body += first ? sizeof(length) : 0;
    size_t piece = ucs_min(length - msg->sent, most - before_body);
    if (conn->credits == 0 || !send_stage(conn, &work, before_body + piece, spare)) {
        return false;
    }

    uint8_t kind = msg->started ? UCT_RC_MORE : msg->id + (first ? UCT_RC_FIRST : 0);
    char *cursor = send_head(conn, work.data, kind, header_length);
    cursor = send_append(cursor, &length, first ? sizeof(length) : 0);
    cursor = send_append(cursor, msg->header, header_length);
    send_append(cursor, UCS_PTR_BYTE_OFFSET(msg->body, msg->sent), piece);

    assert(!msg->started || piece > 0);
    conn->credits--;
    if (!send_commit(conn, &work)) {
        return false;
    }
    msg->started = true;
    msg->sent += piece;
    return true;
}

/* Returns whether all of it has gone. */
static bool send_message(uct_rc_conn_t *conn, uct_msg_t *msg)
{
    while (send_packet(conn, msg)) {
        if (msg->sent == msg->length) {
            return true;
        }
    }
    return false;
}

ucs_status_t uct_rc_send_short(uct_chan_t *chan, uint8_t id, uint64_t header, const void *body,
                               size_t length)
{
    uct_msg_t msg = {.id = id,
                     .header = &header,
                     .header_length = sizeof(header),
                     .body = body,
                     .length = length};

    return ucs_list_is_empty(&chan->queue) && send_packet(uct_rc_chan(chan)->conn, &msg)
               ? UCS_OK
               : UCS_ERR_NO_RESOURCE;
}

ucs_status_t uct_rc_send_post(uct_chan_t *base, uct_msg_t *msg)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    if (ucs_list_is_empty(&base->queue) && uct_rc_chan_is_open(chan) &&
        send_message(chan->conn, msg)) {
        return UCS_OK;
    }
    ucs_list_append(&base->queue, &msg->link);
    return UCS_INPROGRESS;
}

bool uct_rc_send_is_ready(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);
    if (!uct_rc_chan_is_open(chan)) {
        return false;
    }

    if (chan->conn->way != UCT_RC_BY_QP) {
        return chan->conn->credits > 0 && chan->conn->way == UCT_RC_BY_DATAGRAM &&
               !chan->conn->flow_is_full;
    }

    uct_rc_qp_t *qp = &chan->conn->qps[UCT_RC_MESSAGE_QP];
    return chan->conn->credits > 0 && uct_rc_has_room(qp) && uct_rc_qp_may_take_buffer(qp) &&
           (qp->rail->buffers != NULL || !qp->rail->cannot_grow);
}

unsigned uct_rc_send_queued(uct_rc_chan_t *chan)
{
    uct_chan_t *base = &chan->super;
    unsigned count = 0;

    for (; base->status == UCS_OK && !ucs_list_is_empty(&base->queue) &&
           send_message(chan->conn, uct_chan_first(base));
         count++) {
        uct_chan_sent(base);
    }
    uct_rc_send_credits(chan->conn);
    return count;
}
