/* SPDX-License-Identifier: BSD-3-Clause */

/* Making and ending connections, and telling the worker of them. */
#include <uct/ib/rc/conn.h>

#include <assert.h>
#include <stdlib.h>
#include <sys/eventfd.h>

void uct_rc_conn_notify(uct_rc_conn_t *conn)
{
    uct_rc_cm_t *cm = conn->cm;

    conn->has_news = true;
    if (ucs_list_is_empty(&conn->changed)) {
        ucs_list_append(&cm->changed, &conn->changed);
        if (!cm->worker_is_reading) {
            eventfd_write(cm->worker_fd, 1);
        }
    }
}

void uct_rc_conn_end_locked(uct_rc_conn_t *conn, ucs_status_t status, const char *reason)
{
    if (conn->state == UCT_RC_ENDED) {
        return;
    }

    assert(status != UCS_OK);
    /* The peer may be lingering for this. */
    if (conn->flow != NULL) {
        uct_flow_acknowledge(conn->flow);
    }
    conn->cm->connecting_count -= conn->state == UCT_RC_CONNECTING;
    conn->cm->eager_count -= conn->is_eager;
    conn->state = UCT_RC_ENDED;
    conn->failure = status;
    conn->reason = reason;
    ucs_hash_remove(&conn->cm->conns, &conn->by_peer, NULL);
    ucs_list_unlink(&conn->alarm.link);
    ucs_list_unlink(&conn->blocked);
    uct_rc_conn_notify(conn);
}

void uct_rc_conn_end(uct_rc_conn_t *conn, ucs_status_t status, const char *reason)
{
    pthread_mutex_lock(&conn->cm->lock);
    uct_rc_conn_end_locked(conn, status, reason);
    pthread_mutex_unlock(&conn->cm->lock);
}

void uct_rc_cm_fail_locked(uct_rc_cm_t *cm, const char *reason)
{
    cm->fatal = cm->fatal != NULL ? cm->fatal : reason;
    for (size_t i = 0; i <= cm->conns.mask; i++) {
        while (cm->conns.buckets[i] != NULL) {
            uct_rc_conn_end_locked(ucs_container_of(cm->conns.buckets[i], uct_rc_conn_t, by_peer),
                                   UCS_ERR_IO_ERROR, cm->fatal);
        }
    }
}

void uct_rc_cm_fail(uct_rc_cm_t *cm, const char *reason)
{
    pthread_mutex_lock(&cm->lock);
    uct_rc_cm_fail_locked(cm, reason);
    pthread_mutex_unlock(&cm->lock);
}

void uct_rc_conn_establish(uct_rc_conn_t *conn)
{
    if (conn->state == UCT_RC_CONNECTING) {
        conn->state = UCT_RC_ESTABLISHED;
        conn->cm->connecting_count--;
        uct_rc_conn_notify(conn);
    }
}

unsigned uct_rc_conn_pairs(const uct_rc_cm_t *cm, const uct_rc_address_t *peer, unsigned choice,
                           uct_rc_pair_t *pairs)
{
    uct_rc_pair_t all[UCT_RC_MAX_PAIRS];

    /* Loopback is for atomics, which go through the first port. */
    if (peer->id == cm->address->id) {
        *pairs = (uct_rc_pair_t){0, 0};
        return 1;
    }
    return choice < uct_rc_list_pairs(cm->address, peer, all)
               ? uct_rc_stripe_pairs(cm->address, peer, all[choice], pairs)
               : 0;
}

bool uct_rc_conn_choose_ports(uct_rc_conn_t *conn, unsigned choice)
{
    uct_rc_pair_t pairs[UCT_RC_MAX_QPS];

    if (uct_rc_conn_pairs(conn->cm, &conn->peer, choice, pairs) == 0) {
        return false;
    }
    conn->choice = (uint8_t)choice;
    conn->ports = *pairs;
    ucs_list_unlink(&conn->blocked);
    return true;
}

uct_rc_conn_t *uct_rc_conn_create(uct_rc_cm_t *cm, const uct_rc_address_t *peer)
{
    bool is_eager = cm->eager_count < cm->quota.eager_peers;
    uct_rc_conn_t *conn = malloc(sizeof(*conn));
    if (conn == NULL) {
        return NULL;
    }

    *conn = (uct_rc_conn_t){
        .credits = peer->window,
        .window = cm->address->window,
        .cm = cm,
        .peer = *peer,
        .is_eager = is_eager,
        .serial = ++cm->last_serial,
        .psn = (uint32_t)ucs_machine_random(),
        .levels = {.wanted = is_eager ? UCT_RC_LEVEL_MESSAGES : UCT_RC_LEVEL_DATAGRAMS,
                   .ceiling = cm->quota.max_qps > 0 ? UCT_RC_LEVEL_ACCESS : UCT_RC_LEVEL_DATAGRAMS},
        .next_hello = INFINITY,
        .give_up_at = INFINITY,
        .notify_at = UINT64_MAX};
    ucs_list_init(&conn->held);
    ucs_list_init(&conn->receipts);
    ucs_list_init(&conn->alarm.link);
    ucs_list_init(&conn->blocked);
    ucs_list_init(&conn->changed);
    uct_rc_conn_choose_ports(conn, 0);
    ucs_hash_insert(&cm->conns, &conn->by_peer, peer->id);
    cm->connecting_count++;
    cm->eager_count += is_eager;
    if (cm->fatal != NULL) {
        uct_rc_conn_end_locked(conn, UCS_ERR_IO_ERROR, cm->fatal);
    }
    return conn;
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
    ucs_list_init(&cm->changed);
    uct_rc_helpers_init(&cm->helpers, &cm->lock);
    uct_rc_wheel_init(&cm->wheel);
}

void uct_rc_cm_cleanup(uct_rc_cm_t *cm)
{
    assert(cm->conns.count == 0 && ucs_list_is_empty(&cm->changed));
    ucs_hash_cleanup(&cm->conns);
    pthread_mutex_destroy(&cm->lock);
}
