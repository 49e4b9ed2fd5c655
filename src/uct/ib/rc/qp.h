/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A reliable queue pair.
 *
 * Only some entries of its send queue are signalled, and each of those has a send operation.
 * Completions come in order, so a successful one belongs to the oldest operation, and frees the
 * queue up to it. One with an error means that the adapter has stopped the queue pair, and fails
 * all its operations.
 */
#ifndef UCT_IB_RC_QP_H
#define UCT_IB_RC_QP_H

#include <uct/base/lane.h>
#include <uct/ib/rc/rail.h>

enum {
    UCT_RC_PIECE_MAX = 512 * UCS_KIB
};

typedef struct uct_rc_conn uct_rc_conn_t; /* opaque here */

/* What is left to do when a signalled entry completes. */
typedef struct uct_rc_send_op {
    struct uct_rc_send_op *next;
    uint64_t head;   /* of the queue pair, just after the entry */
    unsigned charge; /* on the rail's budget */
    /* The poster sets the rest, any of which may be zero. */
    uint32_t length;
    uct_rc_buffer_t *buffer; /* is freed after `done` */
    void (*done)(uct_rc_qp_t *qp, const struct uct_rc_send_op *op, bool succeeded);
    uct_access_t *access;
    size_t offset; /* in the access */
} uct_rc_send_op_t;

/* One entry of a send queue. */
struct uct_rc_work {
    enum ibv_wr_opcode opcode;
    bool signaled;
    bool is_inline;
    void *data;
    uint32_t length;
    uint32_t lkey;
    uint32_t rkey;
    uint64_t address;
    uint64_t compare_add;
    uint64_t swap;
    uct_rc_send_op_t op;
};

struct uct_rc_qp {
    /* In the path's own units, of which an entry takes at most `max_entry`. */
    uint64_t head;
    uint64_t limit; /* an entry may be posted while `head` is below it */
    uint64_t tail;
    uint32_t capacity;
    uint32_t max_entry;
    uint32_t unsignaled;
    uint32_t number;
    uct_rc_ring_t ring;
    uct_rc_rail_t *rail;
    struct ibv_qp *verbs;
    uct_rc_conn_t *conn;
    uct_rc_send_op_t *ops; /* oldest first */
    uct_rc_send_op_t **last_op;
    size_t load; /* bytes of accesses in progress */
    /* Values of `head`: after the last write, the last before a fence, and the last flushing read.
     */
    uint64_t written;
    uint64_t fenced;
    uint64_t flushed; /* that has completed */
    /* These three are set as it is connected. */
    float gbps; /* of the slower end */
    uint32_t max_write;
    bool is_relaxed; /* its writes may reach the peer's memory in any order */
    ucs_hash_node_t by_number;
    uint8_t remote_port; /* an index in the peer's address */
    bool halted;         /* it has been put in the error state */
    bool broken;         /* the adapter has given up all that was posted */
};

static inline uct_rc_qp_t *uct_rc_find_qp(const uct_rc_rail_t *rail, uint32_t number)
{
    ucs_hash_node_t *node = ucs_hash_find(&rail->qps, number);
    return node != NULL ? ucs_container_of(node, uct_rc_qp_t, by_number) : NULL;
}

/* These two may run on either thread, and return 0 or an errno value. */
int uct_rc_qp_open(uct_rc_qp_t *qp, uct_rc_rail_t *rail, uct_rc_conn_t *conn);
int uct_rc_qp_connect(uct_rc_qp_t *qp, const uct_rc_port_address_t *peer, uint32_t number,
                      uint32_t psn, uint32_t peer_psn);

void uct_rc_qp_close(uct_rc_qp_t *qp);

/* Allows posting, as far as the send queue has room. */
static inline void uct_rc_qp_update_limit(uct_rc_qp_t *qp)
{
    qp->limit = qp->halted || qp->broken ? 0 : qp->tail + qp->capacity - qp->max_entry + 1;
}

/*
 * Past the rail's shared buffers, a queue pair gets one only while it has nothing to complete. So
 * it never waits for another, whose peer may have stalled, and each adds at most one to the pool.
 */
static inline bool uct_rc_qp_may_take_buffer(const uct_rc_qp_t *qp)
{
    return qp->rail->buffers_in_use < qp->rail->shared_buffers || qp->ops == NULL;
}

/* There has to be room. Returns 0, or an errno value after it has failed the work's operation. */
int uct_rc_qp_post(uct_rc_qp_t *qp, uct_rc_work_t *work);

/* Ends the oldest operation. */
void uct_rc_qp_complete_op(uct_rc_qp_t *qp, bool succeeded);

/* Puts it in the error state. If the adapter refuses, it is abandoned. */
void uct_rc_qp_halt(uct_rc_qp_t *qp);

/* Fails all operations. The adapter must have given them up. */
void uct_rc_qp_abandon(uct_rc_qp_t *qp);

#endif
