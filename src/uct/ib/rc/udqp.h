/* SPDX-License-Identifier: BSD-3-Clause */

/* The datagram queue pair of a port, which carries the hellos of the handshake. */
#ifndef UCT_IB_RC_UDQP_H
#define UCT_IB_RC_UDQP_H

#include <uct/ib/rc/wire.h>

typedef struct {
    const uct_ib_port_t *port;
    const uct_ib_route_t *route;
    struct ibv_comp_channel *channel;
    struct ibv_cq *send_cq;
    struct ibv_cq *recv_cq;
    struct ibv_qp *qp;
    struct ibv_mr *buffers;
} uct_rc_udqp_t;

/* `udqp` is zero. `context` is that of its completion queues. Logs a failure; close it then too. */
bool uct_rc_udqp_open(uct_rc_udqp_t *udqp, const uct_ib_port_t *port, const uct_ib_route_t *route,
                      void *context);
void uct_rc_udqp_close(uct_rc_udqp_t *udqp);

/* One thread at a time. A failure counts as a lost datagram. */
void uct_rc_udqp_send(const uct_rc_udqp_t *udqp, const uct_rc_port_address_t *to,
                      const uct_rc_hello_t *hello);

/* Passes each hello that has arrived to `handle`. False if the queue pair has failed. */
bool uct_rc_udqp_read(const uct_rc_udqp_t *udqp, void (*handle)(void *arg, const uct_rc_hello_t *),
                      void *arg);

#endif
