/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The handshake. It is the same for both sides, so it does not matter which begins, or if both do.
 *
 * A side sends HELLO until it is established. Whoever gets one connects its queue pairs to those
 * that the hello names, and answers. A hello that names the receiver's own serial shows that its
 * sender can receive, which establishes the receiver; so does a first packet.
 *
 * A hello that names no serial of the receiver's, and has a higher one than is known of its sender,
 * replaces the connection. One that names a connection which is not there gets a REJECT.
 */
#include <uct/ib/rc/conn.h>

#include <uct/ib/rc/address.h>

#include <ucs/log/log.h>

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

enum {
    CONN_PSN_BITS = 24
};

static const double conn_first_interval = 0.02;
static const double conn_last_interval = 1;

static void conn_notify_worker(uct_rc_conn_t *conn)
{
    uct_rc_cm_t *cm = conn->cm;

    if (ucs_list_is_empty(&conn->changed)) {
        ucs_list_append(&cm->changed, &conn->changed);
        eventfd_write(cm->worker_fd, 1);
    }
}

void uct_rc_conn_end_locked(uct_rc_conn_t *conn, ucs_status_t status, const char *reason)
{
    if (conn->state != UCT_RC_ENDED) {
        assert(status != UCS_OK);
        conn->state = UCT_RC_ENDED;
        conn->failure = status;
        conn->reason = reason;
        ucs_hash_remove(&conn->cm->conns, &conn->by_peer, NULL);
        ucs_list_unlink(&conn->connecting);
        conn_notify_worker(conn);
    }
}

void uct_rc_conn_end(uct_rc_conn_t *conn, ucs_status_t status, const char *reason)
{
    pthread_mutex_lock(&conn->cm->lock);
    uct_rc_conn_end_locked(conn, status, reason);
    pthread_mutex_unlock(&conn->cm->lock);
}

void uct_rc_cm_fail(uct_rc_cm_t *cm, const char *reason)
{
    pthread_mutex_lock(&cm->lock);
    cm->fatal = cm->fatal != NULL ? cm->fatal : reason;
    for (size_t i = 0; i <= cm->conns.mask; i++) {
        while (cm->conns.buckets[i] != NULL) {
            uct_rc_conn_end_locked(ucs_container_of(cm->conns.buckets[i], uct_rc_conn_t, by_peer),
                                   UCS_ERR_IO_ERROR, cm->fatal);
        }
    }
    pthread_mutex_unlock(&cm->lock);
}

void uct_rc_conn_establish(uct_rc_conn_t *conn)
{
    if (conn->state == UCT_RC_READY_TO_RECEIVE) {
        conn->state = UCT_RC_ESTABLISHED;
        ucs_list_unlink(&conn->connecting);
        conn_notify_worker(conn);
    }
}

static void conn_send(uct_rc_cm_t *cm, const uct_rc_address_t *peer, uct_rc_hello_t *hello)
{
    uct_rc_pair_t pairs[UCT_IB_MAX_RAILS];

    uct_rc_pair_ports(cm->address, peer, pairs);
    hello->to = peer->id;
    hello->from = *cm->address;
    uct_rc_udqp_send(&cm->rails[pairs->local].udqp, &peer->ports[pairs->remote], hello);
}

static void conn_send_reject(uct_rc_cm_t *cm, const uct_rc_address_t *peer, uint32_t serial)
{
    conn_send(cm, peer, &(uct_rc_hello_t){.kind = UCT_RC_REJECT, .your_serial = serial});
}

void uct_rc_conn_reject(const uct_rc_conn_t *conn)
{
    if (conn->peer_serial != 0) {
        conn_send_reject(conn->cm, &conn->peer, conn->peer_serial);
    }
}

static void conn_send_hello(const uct_rc_conn_t *conn)
{
    uct_rc_hello_t hello = {.kind =
                                conn->state == UCT_RC_ESTABLISHED ? UCT_RC_HELLO_ACK : UCT_RC_HELLO,
                            .serial = conn->serial,
                            .your_serial = conn->peer_serial,
                            .psn = conn->psn};

    for (unsigned i = 0; i < conn->qp_count; i++) {
        hello.qpns[i] = conn->qps[i].number;
    }
    conn_send(conn->cm, &conn->peer, &hello);
}

static void conn_open_qps(uct_rc_conn_t *conn, const uct_rc_pair_t *pairs)
{
    for (unsigned i = 0; i < conn->qp_count; i++) {
        const uct_rc_pair_t *pair = &pairs[i < UCT_RC_ACCESS_QP ? 0 : i - UCT_RC_ACCESS_QP];
        uct_rc_rail_t *rail = &conn->cm->rails[pair->local];

        int error = uct_rc_qp_open(&conn->qps[i], rail, conn);
        conn->qps[i].remote_port = pair->remote;
        if (error != 0) {
            uct_ib_port_log_refusal(rail->port, "a queue pair", error);
            uct_rc_conn_end_locked(conn, UCS_ERR_NO_MEMORY,
                                   "the adapter has no queue pair for it (see ulimit -l)");
        }
    }
}

static uct_rc_conn_t *conn_create(uct_rc_cm_t *cm, const uct_rc_address_t *peer)
{
    uct_rc_pair_t pairs[UCT_IB_MAX_RAILS];
    unsigned qp_count = UCT_RC_ACCESS_QP + uct_rc_pair_ports(cm->address, peer, pairs);
    uct_rc_conn_t *conn = malloc(sizeof(*conn) + qp_count * sizeof(uct_rc_qp_t));
    double now = ucs_clock_seconds();
    if (conn == NULL) {
        return NULL;
    }

    *conn = (uct_rc_conn_t){.credits = peer->window,
                            .window = cm->address->window,
                            .cm = cm,
                            .peer = *peer,
                            .serial = ++cm->last_serial,
                            .psn = ucs_machine_random() & UCS_MASK(CONN_PSN_BITS),
                            .qp_count = qp_count,
                            .next_hello = now + conn_first_interval,
                            .hello_interval = conn_first_interval,
                            .give_up_at = now + cm->config->connect_timeout};
    ucs_list_init(&conn->changed);
    ucs_list_append(&cm->connecting, &conn->connecting);
    ucs_hash_insert(&cm->conns, &conn->by_peer, peer->id);
    if (cm->fatal != NULL) {
        uct_rc_conn_end_locked(conn, UCS_ERR_IO_ERROR, cm->fatal);
    }
    conn_open_qps(conn, pairs);
    return conn;
}

static void conn_connect_qps(uct_rc_conn_t *conn, const uct_rc_hello_t *hello)
{
    assert(conn->peer_serial == 0);
    conn->peer_serial = hello->serial;
    for (unsigned i = 0; i < conn->qp_count && conn->state == UCT_RC_CONNECTING; i++) {
        uct_rc_qp_t *qp = &conn->qps[i];
        int error = uct_rc_qp_connect(qp, &conn->peer.ports[qp->remote_port], hello->qpns[i],
                                      conn->psn, hello->psn & UCS_MASK(CONN_PSN_BITS));
        if (error != 0) {
            ucs_diag("ib: %s cannot connect a queue pair: %s", qp->rail->port->name,
                     strerror(error));
            uct_rc_conn_end_locked(conn, UCS_ERR_UNREACHABLE,
                                   "a port has no route to its port (see UCX_NET_DEVICES and "
                                   "UCX_IB_GID_INDEX)");
        }
    }
    if (conn->state == UCT_RC_CONNECTING) {
        conn->state = UCT_RC_READY_TO_RECEIVE;
        conn_notify_worker(conn);
    }
}

uct_rc_conn_t *uct_rc_cm_connect(uct_rc_cm_t *cm, const uct_rc_address_t *peer)
{
    uct_rc_conn_t *conn = conn_create(cm, peer);
    if (conn == NULL || conn->state == UCT_RC_ENDED) {
        return conn;
    }

    if (peer->id != cm->address->id) {
        conn_send_hello(conn);
        eventfd_write(cm->thread_fd, 1);
        return conn;
    }

    /* In loopback, each queue pair is connected to itself. */
    uct_rc_hello_t own = {.psn = conn->psn};
    for (unsigned i = 0; i < conn->qp_count; i++) {
        own.qpns[i] = conn->qps[i].number;
    }
    conn_connect_qps(conn, &own);
    uct_rc_conn_establish(conn);
    return conn;
}

/* The connection that a hello is for, which it may make or replace; NULL if there is none. */
static uct_rc_conn_t *conn_for_hello(uct_rc_cm_t *cm, uct_rc_conn_t *conn,
                                     const uct_rc_hello_t *hello)
{
    bool renewed = conn != NULL && conn->peer_serial != 0 && hello->serial > conn->peer_serial;

    if (renewed) {
        uct_rc_conn_end_locked(conn, UCS_ERR_CONNECTION_RESET, "it has given the connection up");
        conn = NULL;
    }
    if (conn == NULL) {
        return hello->your_serial == 0 ? conn_create(cm, &hello->from) : NULL;
    }
    return (hello->your_serial == 0 || hello->your_serial == conn->serial) &&
                   (conn->peer_serial == 0 || conn->peer_serial == hello->serial)
               ? conn
               : NULL;
}

void uct_rc_cm_on_hello(uct_rc_cm_t *cm, const uct_rc_hello_t *hello)
{
    if (hello->to != cm->address->id || hello->from.id == cm->address->id ||
        uct_rc_unreachable(cm->address, &hello->from, sizeof(hello->from)) != NULL) {
        return;
    }

    ucs_hash_node_t *node = ucs_hash_find(&cm->conns, hello->from.id);
    uct_rc_conn_t *conn = node != NULL ? ucs_container_of(node, uct_rc_conn_t, by_peer) : NULL;
    if (hello->kind == UCT_RC_REJECT) {
        if (conn != NULL && conn->serial == hello->your_serial) {
            uct_rc_conn_end_locked(conn, UCS_ERR_CONNECTION_RESET,
                                   "it has given the connection up, or cannot make one");
        }
        return;
    }

    conn = conn_for_hello(cm, conn, hello);
    if (conn != NULL && conn->peer_serial == 0) {
        conn_connect_qps(conn, hello);
    }
    if (conn == NULL || conn->state == UCT_RC_ENDED) {
        conn_send_reject(cm, &hello->from, hello->serial);
        return;
    }
    if (hello->your_serial != 0) {
        uct_rc_conn_establish(conn);
    }
    if (hello->kind == UCT_RC_HELLO) {
        conn_send_hello(conn);
    }
}

/* The random part keeps many peers from overrunning one port's receive queue again and again. */
void uct_rc_cm_retransmit(uct_rc_cm_t *cm)
{
    double now = ucs_clock_seconds();

    ucs_list_for_each_safe (link, &cm->connecting) {
        uct_rc_conn_t *conn = ucs_container_of(link, uct_rc_conn_t, connecting);
        if (now >= conn->give_up_at) {
            uct_rc_conn_end_locked(conn, UCS_ERR_UNREACHABLE,
                                   "it does not answer: it has gone, or the ports are not on one "
                                   "network (see UCX_NET_DEVICES and UCX_RC_CONNECT_TIMEOUT)");
        } else if (now >= conn->next_hello) {
            conn->hello_interval *= conn->hello_interval < conn_last_interval ? 1.5 : 1;
            conn->next_hello =
                now + conn->hello_interval * (0.5 + (double)(ucs_machine_random() % 1024) / 2048);
            conn_send_hello(conn);
        }
    }
}

void uct_rc_conn_fail_qp(uct_rc_qp_t *qp, enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_RETRY_EXC_ERR:
        uct_rc_conn_end(qp->conn, UCS_ERR_CONNECTION_RESET,
                        "its adapter does not answer: the process has gone, or the network is down "
                        "(see UCX_RC_TIMEOUT)");
        break;
    case IBV_WC_REM_ACCESS_ERR:
        uct_rc_conn_end(qp->conn, UCS_ERR_INVALID_ADDR,
                        "its adapter has refused an access: the remote key is wrong, or its memory "
                        "has been unmapped");
        break;
    case IBV_WC_WR_FLUSH_ERR:
        uct_rc_conn_end(qp->conn, UCS_ERR_CONNECTION_RESET, "the adapter has stopped a queue pair");
        break;
    default:
        uct_rc_conn_end(qp->conn, UCS_ERR_IO_ERROR, ibv_wc_status_str(status));
    }
}

void uct_rc_conn_fail_post(uct_rc_qp_t *qp, int error)
{
    qp->conn->broken = true;
    uct_rc_conn_end(qp->conn, ucs_status_from_errno(error), "a work request cannot be posted");
    uct_rc_qp_halt(qp);
}

void uct_rc_cm_init(uct_rc_cm_t *cm, uct_rc_rail_t *rails, const uct_rc_address_t *address,
                    const uct_ib_config_t *config)
{
    *cm = (uct_rc_cm_t){
        .rails = rails, .address = address, .config = config, .worker_fd = -1, .thread_fd = -1};
    pthread_mutex_init(&cm->lock, NULL);
    ucs_hash_init(&cm->conns);
    ucs_list_init(&cm->connecting);
    ucs_list_init(&cm->changed);
}

void uct_rc_cm_cleanup(uct_rc_cm_t *cm)
{
    assert(ucs_list_is_empty(&cm->connecting) && ucs_list_is_empty(&cm->changed));
    ucs_hash_cleanup(&cm->conns);
    pthread_mutex_destroy(&cm->lock);
}
