/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending messages. */
#ifndef UCT_IB_RC_SEND_H
#define UCT_IB_RC_SEND_H

#include <uct/ib/rc/chan.h>

#include <assert.h>
#include <string.h>

/* Whether a message can go as an entry that is not signalled, and so needs no send operation. */
static UCS_F_ALWAYS_INLINE bool uct_rc_can_send_fast(const uct_rc_chan_t *chan)
{
    const uct_rc_qp_t *qp = &chan->conn->qps[UCT_RC_MESSAGE_QP];

    return ucs_list_is_empty(&chan->super.queue) && chan->conn->credits > 0 &&
           qp->head < qp->limit && qp->unsignaled + 1 < qp->rail->signal_every;
}

/* Writes the head and header of such a message, and accounts for it. Returns where its body goes.
 */
static UCS_F_ALWAYS_INLINE char *uct_rc_begin_fast_send(uct_rc_conn_t *conn, char *packet,
                                                        uint8_t id, uint64_t header)
{
    uct_rc_head_t head = {id, (uint8_t)conn->owed, sizeof(header)};

    assert(conn->credits > 0);
    conn->owed = 0;
    conn->credits--;
    conn->qps[UCT_RC_MESSAGE_QP].unsignaled++;
    memcpy(packet, &head, sizeof(head));
    memcpy(packet + sizeof(head), &header, sizeof(header));
    return packet + sizeof(head) + sizeof(header);
}

ucs_status_t uct_rc_send_short(uct_chan_t *chan, uint8_t id, uint64_t header, const void *body,
                               size_t length);
ucs_status_t uct_rc_send_post(uct_chan_t *base, uct_msg_t *msg);
bool uct_rc_send_is_ready(uct_chan_t *base);

/* Sends what waits, and returns how many messages that has completed. */
unsigned uct_rc_send_queued(uct_rc_chan_t *chan);

/* Sends a packet that is only a head. False if there is no room. */
bool uct_rc_send_control(uct_rc_conn_t *conn, uint8_t kind);

/* Returns the peer's credits once they are half of its window. */
static inline void uct_rc_send_credits(uct_rc_conn_t *conn)
{
    if (ucs_unlikely(2 * conn->owed >= conn->window)) {
        uct_rc_send_control(conn, UCT_RC_CREDIT);
    }
}

#endif
