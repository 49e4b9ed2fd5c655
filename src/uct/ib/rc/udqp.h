/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The datagram queue pair of a port, which carries handshakes and the ud lane. It asks of an
 * adapter no more than EFA has: every send is signalled and may complete out of order, nothing is
 * inline, no queue is shared, and there may be no completion events.
 *
 * All but opening and closing needs the helpers' lock. Nothing here waits.
 */
#ifndef UCT_IB_RC_UDQP_H
#define UCT_IB_RC_UDQP_H

#include <uct/ib/rc/handles.h>
#include <uct/ib/rc/wire.h>

#include <sys/uio.h>

enum {
    UCT_RC_UDQP_SENDS = 128,
    UCT_RC_UDQP_BATCH = 16
};

typedef struct uct_rc_udqp {
    /* These, and the first three of `handles`, are set before it opens. */
    void *context; /* also of its completion queues, for the adapter's events */
    /* Lets one that was waiting send again. Its link is in no list. */
    void (*resume)(ucs_list_t *waiter);
    uct_rc_handles_t handles;

    struct ibv_comp_channel *channel; /* NULL if the adapter raises no events */
    struct ibv_cq *send_cq;
    struct ibv_cq *recv_cq;
    struct ibv_qp *qp;
    struct ibv_mr *buffers; /* for receiving, and then for sending */
    size_t slot_size;
    unsigned recv_count;
    unsigned send_count;
    unsigned free_count;
    uint8_t free_slots[UCT_RC_UDQP_SENDS];
    uct_rc_handle_t *in_use[UCT_RC_UDQP_SENDS]; /* by slot */
    ucs_list_t waiters;                         /* for a slot */
} uct_rc_udqp_t;

/* The members that are not set beforehand are zero. Logs a failure; close it then too. */
bool uct_rc_udqp_open(uct_rc_udqp_t *udqp, unsigned recv_count);

/* Gives the last datagrams a moment to leave. The helpers have stopped. */
void uct_rc_udqp_close(uct_rc_udqp_t *udqp);

/*
 * Sends a copy of the parts as one datagram; a failure counts as its loss. False if it has to wait
 * for a slot or an address handle. `waiter`, unless that is NULL, is then resumed later.
 */
bool uct_rc_udqp_send(uct_rc_udqp_t *udqp, const uct_rc_port_address_t *to,
                      const struct iovec *parts, unsigned count, ucs_list_t *waiter);

/* Resumes the waiters for which there is a slot now. */
void uct_rc_udqp_resume(uct_rc_udqp_t *udqp);

/* Passes on one batch of datagrams, and returns its size. Negative if the queue pair has failed. */
int uct_rc_udqp_read(uct_rc_udqp_t *udqp,
                     void (*handle)(void *context, const void *datagram, size_t length));

/* Has the next datagram raise an event. False if the adapter has failed. */
bool uct_rc_udqp_arm(uct_rc_udqp_t *udqp);

/* Acknowledges an event. It needs no lock. False as above. */
bool uct_rc_udqp_read_event(const uct_rc_udqp_t *udqp);

#endif
