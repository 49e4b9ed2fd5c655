/* SPDX-License-Identifier: BSD-3-Clause */

/* The steps that raise a connection's level. */
#include <uct/ib/rc/qpset.h>

#include <uct/ib/rc/refusal.h>

#include <ucs/log/log.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    SET_PSN_BITS = 24,
    SET_CONNECT_TRIES = 4 /* each may wait for ARP in vain */
};

static uct_rc_qp_set_t *set_new(const uct_rc_cm_t *cm, const uct_rc_address_t *peer,
                                unsigned choice)
{
    uct_rc_pair_t pairs[UCT_RC_MAX_QPS];
    unsigned count = UCT_RC_ACCESS_QP + uct_rc_conn_pairs(cm, peer, choice, pairs);

    uct_rc_qp_set_t *set = calloc(1, sizeof(*set) + count * sizeof(uct_rc_qp_t));
    if (set != NULL) {
        set->count = count;
        set->pairs[UCT_RC_MESSAGE_QP] = *pairs;
        memcpy(&set->pairs[UCT_RC_ACCESS_QP], pairs, (count - UCT_RC_ACCESS_QP) * sizeof(*pairs));
    }
    return set;
}

static void set_close_qps(uct_rc_qp_set_t *set, unsigned from, unsigned to)
{
    for (unsigned i = from; i < to; i++) {
        uct_rc_qp_close(&set->qps[i]);
        set->qps[i].verbs = NULL;
    }
}

/* All of them or none. */
static bool set_open_qps(uct_rc_cm_t *cm, uct_rc_qp_set_t *set, unsigned from, unsigned to)
{
    for (unsigned i = from; i < to; i++) {
        uct_rc_rail_t *rail = &cm->rails[set->pairs[i].local];
        int error = uct_rc_qp_open(&set->qps[i], rail, set->conn);

        set->qps[i].remote_port = set->pairs[i].remote;
        if (error != 0) {
            set_close_qps(set, from, i + 1);
            uct_rc_log_refusal(rail->port, error, "further peers are reached by datagrams");
            return false;
        }
    }
    return true;
}

static void set_lower_ceiling(uct_rc_conn_t *conn, unsigned level)
{
    conn->levels.ceiling = (uint8_t)ucs_min(conn->levels.ceiling, level);
    conn->cm->lacks_loopback |= uct_rc_conn_is_loopback(conn);
    if (conn->state != UCT_RC_ENDED) {
        uct_rc_conn_notify(conn);
    }
}

bool uct_rc_qp_set_obtain(uct_rc_conn_t *conn)
{
    uct_rc_cm_t *cm = conn->cm;

    if (conn->set == NULL && uct_rc_conn_is_loopback(conn) && cm->reserve != NULL) {
        conn->set = cm->reserve;
        cm->reserve = NULL;
        conn->levels.made = UCT_RC_LEVEL_ACCESS;
        for (unsigned i = 0; i < conn->set->count; i++) {
            conn->set->qps[i].verbs->qp_context = conn->set->qps[i].conn = conn;
        }
    }
    if (conn->set == NULL && (conn->set = set_new(cm, &conn->peer, conn->choice)) == NULL) {
        set_lower_ceiling(conn, UCT_RC_LEVEL_DATAGRAMS);
        return false;
    }
    conn->set->conn = conn;
    return true;
}

static bool set_has_loopback(const uct_rc_cm_t *cm)
{
    const uct_rc_conn_t *own = uct_rc_cm_find(cm, cm->address->id);

    return cm->reserve != NULL || (own != NULL && own->levels.made == UCT_RC_LEVEL_ACCESS);
}

/* Returns whether peers may have access. It may release the lock. */
static bool set_reserve_loopback(uct_rc_cm_t *cm)
{
    if (cm->needs_loopback && !cm->lacks_loopback && !set_has_loopback(cm)) {
        pthread_mutex_unlock(&cm->lock);
        uct_rc_qp_set_t *set = set_new(cm, cm->address, 0);
        bool opened = set != NULL && set_open_qps(cm, set, 0, set->count);
        pthread_mutex_lock(&cm->lock);

        if (opened && cm->reserve == NULL) {
            cm->reserve = set;
        } else if (set != NULL) {
            pthread_mutex_unlock(&cm->lock);
            set_close_qps(set, 0, set->count);
            free(set);
            pthread_mutex_lock(&cm->lock);
        }
    }
    return !cm->needs_loopback || (!cm->lacks_loopback && set_has_loopback(cm));
}

/* What a level adds to the count against the quota. */
static size_t set_charge(const uct_rc_conn_t *conn, unsigned from, unsigned to)
{
    return uct_rc_conn_is_loopback(conn)
               ? 0
               : uct_rc_qp_set_count(conn->set, to) - uct_rc_qp_set_count(conn->set, from);
}

static void set_make(uct_rc_conn_t *conn)
{
    uct_rc_cm_t *cm = conn->cm;
    unsigned level = conn->levels.made;
    size_t charge = set_charge(conn, level, level + 1);

    if (cm->qp_count + charge > cm->quota.max_qps) {
        ucs_debug("ib: a peer gets no more queue pairs, as this worker has its %zu", cm->qp_count);
        set_lower_ceiling(conn, level);
        return;
    }

    cm->qp_count += charge;
    bool made = level + 1 < UCT_RC_LEVEL_ACCESS || uct_rc_conn_is_loopback(conn) ||
                set_reserve_loopback(cm);
    pthread_mutex_unlock(&cm->lock);
    made = made && set_open_qps(cm, conn->set, uct_rc_qp_set_count(conn->set, level),
                                uct_rc_qp_set_count(conn->set, level + 1));
    pthread_mutex_lock(&cm->lock);

    if (made) {
        conn->levels.made++;
    } else {
        cm->qp_count -= charge;
        set_lower_ceiling(conn, level);
    }
}

/* Gives back the highest level, which the peer has refused. */
static void set_unmake(uct_rc_conn_t *conn)
{
    uct_rc_cm_t *cm = conn->cm;
    unsigned level = --conn->levels.made;

    pthread_mutex_unlock(&cm->lock);
    set_close_qps(conn->set, uct_rc_qp_set_count(conn->set, level),
                  uct_rc_qp_set_count(conn->set, level + 1));
    pthread_mutex_lock(&cm->lock);
    cm->qp_count -= set_charge(conn, level, level + 1);
}

static bool set_connect_qp(const uct_rc_conn_t *conn, uct_rc_qp_t *qp, uint32_t number)
{
    int error = ETIMEDOUT;

    for (unsigned i = 0; i < SET_CONNECT_TRIES && error == ETIMEDOUT; i++) {
        error = uct_rc_qp_connect(qp, &conn->peer.ports[qp->remote_port], number,
                                  conn->psn & UCS_MASK(SET_PSN_BITS),
                                  conn->peer_psn & UCS_MASK(SET_PSN_BITS));
    }
    if (error != 0) {
        ucs_diag("ib: %s cannot connect a queue pair (%s), so messages take its place; see "
                 "UCX_NET_DEVICES and UCX_IB_GID_INDEX",
                 qp->rail->port->name, strerror(error));
    }
    return error == 0;
}

/* Once the connection has ended, the peer never hears of these, so they need not be halted. */
static void set_connect(uct_rc_conn_t *conn)
{
    uct_rc_qp_set_t *set = conn->set;
    unsigned level = conn->levels.connected;
    bool is_loopback = uct_rc_conn_is_loopback(conn);
    bool connected = true;

    pthread_mutex_unlock(&conn->cm->lock);
    for (unsigned i = uct_rc_qp_set_count(set, level);
         connected && i < uct_rc_qp_set_count(set, level + 1); i++) {
        connected = set_connect_qp(conn, &set->qps[i],
                                   is_loopback ? set->qps[i].number : set->peer_numbers[i]);
    }
    pthread_mutex_lock(&conn->cm->lock);

    if (!connected) {
        set_lower_ceiling(conn, level);
    } else if (conn->state != UCT_RC_ENDED) {
        conn->levels.connected++;
        conn->peer_connected = is_loopback ? conn->levels.connected : conn->peer_connected;
        uct_rc_conn_notify(conn);
    }
}

static bool set_has_surplus(const uct_rc_conn_t *conn)
{
    return conn->levels.made > ucs_max(conn->levels.connected, conn->levels.ceiling);
}

static bool set_can_connect(const uct_rc_conn_t *conn)
{
    return conn->levels.connected < conn->levels.made &&
           (conn->levels.connected < conn->peer_made || uct_rc_conn_is_loopback(conn));
}

bool uct_rc_qp_set_has_work(const uct_rc_conn_t *conn)
{
    return conn->state == UCT_RC_ESTABLISHED && (set_has_surplus(conn) || set_can_connect(conn) ||
                                                 conn->levels.made < uct_rc_conn_target(conn));
}

void uct_rc_qp_set_step(uct_rc_conn_t *conn)
{
    if (set_has_surplus(conn)) {
        set_unmake(conn);
    } else if (conn->levels.made < uct_rc_conn_target(conn)) {
        set_make(conn);
    } else {
        set_connect(conn);
    }
}

void uct_rc_qp_set_free(uct_rc_conn_t *conn)
{
    uct_rc_qp_set_t *set = conn->set;
    if (set == NULL) {
        return;
    }

    set_close_qps(set, 0, set->count);
    for (unsigned i = 0; i < conn->qp_count; i++) {
        uct_rc_qp_t *qp = &set->qps[i];
        uct_rc_qp_abandon(qp);
        ucs_hash_remove(&qp->rail->qps, &qp->by_number, NULL);
        qp->rail->message_qp_count -= i == UCT_RC_MESSAGE_QP;
    }
    pthread_mutex_lock(&conn->cm->lock);
    conn->cm->qp_count -= set_charge(conn, UCT_RC_LEVEL_DATAGRAMS, conn->levels.made);
    pthread_mutex_unlock(&conn->cm->lock);
    free(set);
}

void uct_rc_qp_set_free_reserve(uct_rc_cm_t *cm)
{
    if (cm->reserve != NULL) {
        set_close_qps(cm->reserve, 0, cm->reserve->count);
    }
    free(cm->reserve);
}
