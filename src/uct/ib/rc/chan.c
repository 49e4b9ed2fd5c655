/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The worker's side of a connection.
 *
 * A channel adopts one when it is first used, or when the peer has made it. When the channel
 * closes, the connection lingers until the peer's adapter has all that was posted, and then a BYE.
 * It is then halted, and kept a little longer: the adapter has to give back the receive buffers
 * that it holds, and the numbers of the queue pairs must not come back while completions still name
 * them.
 */
#include <uct/ib/rc/rc.h>

#include <sched.h>
#include <stdlib.h>

static const double chan_grave_seconds = 1;
static const double chan_linger_tick = 0.02;

void uct_rc_chan_starve(uct_rc_chan_t *chan)
{
    if (ucs_list_is_empty(&chan->starved)) {
        ucs_list_append(&uct_rc_iface_of(chan)->starved, &chan->starved);
    }
}

unsigned uct_rc_wake_starved(uct_rc_iface_t *iface)
{
    unsigned count = 0;

    for (; !ucs_list_is_empty(&iface->starved); count++) {
        uct_rc_chan_t *chan = ucs_list_first(&iface->starved, uct_rc_chan_t, starved);
        ucs_list_unlink(&chan->starved);
        uct_rc_chan_wake(chan);
    }
    return count;
}

/* From here on, completions find the connection. `chan` may be NULL. */
static void conn_adopt(uct_rc_conn_t *conn, uct_rc_chan_t *chan)
{
    for (unsigned i = 0; i < conn->qp_count; i++) {
        uct_rc_qp_t *qp = &conn->qps[i];
        if (qp->verbs != NULL) {
            ucs_hash_insert(&qp->rail->qps, &qp->by_number, qp->number);
            qp->rail->message_qp_count += i == UCT_RC_MESSAGE_QP;
        }
    }
    conn->phase = UCT_RC_ADOPTED;
    conn->chan = chan;
    if (chan != NULL) {
        chan->conn = conn;
        chan->peer = conn->peer;
    }
    uct_poller_start(conn->iface->super.worker, &conn->iface->poller);
}

/* Opens an adopted connection if it is established. */
static void conn_refresh(uct_rc_conn_t *conn)
{
    pthread_mutex_lock(&conn->iface->lock);
    uct_rc_state_t state = conn->state;
    pthread_mutex_unlock(&conn->iface->lock);

    conn->broken |= state == UCT_RC_ENDED && !conn->open;
    if (state != UCT_RC_ESTABLISHED || conn->open) {
        return;
    }

    conn->open = true;
    for (unsigned i = 0; i < conn->qp_count; i++) {
        uct_rc_qp_start(&conn->qps[i]);
    }
    if (conn->chan != NULL && conn->chan->super.status == UCS_OK) {
        const uct_rc_rail_t *rail = conn->qps[UCT_RC_MESSAGE_QP].rail;
        conn->chan->super.send_short =
            rail->max_inline >= UCT_RC_QUICK_INLINE ? rail->path->send_short : uct_rc_send_short;
        uct_rc_chan_wake(conn->chan);
    }
}

static void chan_find_conn(uct_rc_chan_t *chan)
{
    uct_rc_iface_t *iface = uct_rc_iface_of(chan);

    pthread_mutex_lock(&iface->lock);
    ucs_hash_node_t *node = ucs_hash_find(&iface->conns, chan->super.peer.key);
    uct_rc_conn_t *conn = node != NULL ? ucs_container_of(node, uct_rc_conn_t, by_peer)
                                       : uct_rc_conn_call(iface, &chan->peer);
    pthread_mutex_unlock(&iface->lock);

    if (conn == NULL) {
        uctx_chan_fail(&chan->super, UCS_ERR_NO_MEMORY, "no memory to connect to it");
    } else if (conn->phase == UCT_RC_UNSEEN) {
        conn_adopt(conn, chan);
    } else {
        /* A new call would cut short what an earlier channel has sent. */
        uct_rc_chan_starve(chan);
    }
}

bool uct_rc_chan_connect(uct_rc_chan_t *chan)
{
    if (chan->conn == NULL && chan->super.status == UCS_OK) {
        chan_find_conn(chan);
    }
    if (chan->conn != NULL) {
        conn_refresh(chan->conn);
    }
    return chan->conn != NULL && chan->conn->open;
}

static void conn_halt(uct_rc_conn_t *conn)
{
    uct_rc_iface_t *iface = conn->iface;

    pthread_mutex_lock(&iface->lock);
    if (conn->state != UCT_RC_ENDED && !conn->peer_left &&
        (!conn->said_bye || conn->qps[UCT_RC_MESSAGE_QP].tickets != NULL)) {
        uct_rc_conn_refuse(conn);
    }
    uct_rc_conn_end_locked(conn, UCS_ERR_CANCELED, "it was closed");
    ucs_list_unlink(&conn->news);
    pthread_mutex_unlock(&iface->lock);

    for (unsigned i = 0; i < conn->qp_count; i++) {
        uct_rc_qp_halt(&conn->qps[i]);
    }
    conn->phase = UCT_RC_HALTED;
    conn->buried_until = ucs_clock_seconds() + chan_grave_seconds;
    uct_rc_wake_starved(iface);
}

/* The BYE comes last, because the peer halts its side when that arrives. */
void uct_rc_conn_linger(uct_rc_conn_t *conn)
{
    const uct_rc_qp_t *messages = &conn->qps[UCT_RC_MESSAGE_QP];
    const uct_rc_qp_t *accesses = &conn->qps[UCT_RC_ACCESS_QP];

    if (conn->phase != UCT_RC_LINGERING) {
        return;
    }
    if (!conn->open || conn->peer_left || messages->halted ||
        ucs_clock_seconds() >= conn->buried_until ||
        (conn->said_bye && messages->tickets == NULL)) {
        conn_halt(conn);
    } else if (conn->unconfirmed && !accesses->halted) {
        uct_rc_access_probe(conn, NULL);
    } else if (!conn->said_bye && (accesses->tickets == NULL || accesses->halted)) {
        conn->said_bye = uct_rc_send_signal(conn, UCT_RC_BYE);
    }
}

static void conn_bury(uct_rc_conn_t *conn)
{
    uct_rc_iface_t *iface = conn->iface;

    if (conn->phase == UCT_RC_UNSEEN) {
        conn_adopt(conn, NULL);
    }
    conn->chan = NULL;
    conn_refresh(conn);
    conn->phase = UCT_RC_LINGERING;
    conn->buried_until = ucs_clock_seconds() + iface->config.linger;
    ucs_list_append(&iface->graves, &conn->grave);
    uct_rc_conn_linger(conn);
    uctx_timer_start(iface->super.worker, &iface->grave_timer, chan_linger_tick);
}

/* Gives a connection that the peer has made its channel, in place of any older connection's. */
static void conn_welcome(uct_rc_conn_t *conn)
{
    uct_base_iface_t *iface = &conn->iface->super;
    uct_rc_chan_t *chan = uct_rc_chan(uct_chan_find(iface, conn->peer.id));

    if (chan != NULL && chan->conn != NULL && chan->conn->serial < conn->serial) {
        chan->conn->peer_left = true;
        uctx_chan_fail(&chan->super, UCS_ERR_CONNECTION_RESET, "it has given the connection up");
    }
    chan = uct_rc_chan(uct_chan_obtain(iface, conn->peer.id));
    /* The consumer may have sent on its new channel, which has then found the connection. */
    if (conn->phase != UCT_RC_UNSEEN) {
        return;
    }
    if (chan != NULL && chan->conn == NULL) {
        conn_adopt(conn, chan);
    } else {
        conn_bury(conn);
    }
}

static uct_rc_conn_t *rail_find_unseen(const uct_rc_rail_t *rail, uint32_t number)
{
    ucs_list_for_each (link, &rail->iface->news) {
        uct_rc_conn_t *conn = ucs_container_of(link, uct_rc_conn_t, news);
        const uct_rc_qp_t *qp = &conn->qps[UCT_RC_MESSAGE_QP];
        if (qp->rail == rail && qp->number == number) {
            return conn;
        }
    }
    return NULL;
}

uct_rc_qp_t *uct_rc_meet(uct_rc_rail_t *rail, uint32_t number)
{
    uct_rc_iface_t *iface = rail->iface;
    const uct_rc_qp_t *known = uct_rc_find_qp(rail, number);

    pthread_mutex_lock(&iface->lock);
    uct_rc_conn_t *conn = known != NULL ? known->conn : rail_find_unseen(rail, number);
    if (conn != NULL) {
        uct_rc_conn_establish(conn);
    }
    pthread_mutex_unlock(&iface->lock);
    if (conn == NULL) {
        return NULL;
    }

    if (conn->phase == UCT_RC_UNSEEN) {
        conn_welcome(conn);
    }
    if (conn->phase == UCT_RC_ADOPTED) {
        conn_refresh(conn);
    }
    return uct_rc_find_qp(rail, number);
}

static void conn_on_end(uct_rc_conn_t *conn)
{
    uct_rc_receive_all(conn->qps[UCT_RC_MESSAGE_QP].rail);
    /* Only after a wrong or stopped access can the peer still be listening. */
    conn->peer_left |= conn->failure != UCS_ERR_INVALID_ADDR && conn->failure != UCS_ERR_CANCELED;
    conn->broken = true;
    if (conn->chan != NULL) {
        uctx_chan_fail(&conn->chan->super, conn->failure, "%s", conn->reason);
    } else if (conn->phase == UCT_RC_UNSEEN) {
        conn_bury(conn);
    }
}

/* A connection stays in the list while it is dealt with, where its packets can find it. */
unsigned uct_rc_read_news(uct_rc_iface_t *iface)
{
    unsigned count = 0;

    pthread_mutex_lock(&iface->lock);
    for (; !ucs_list_is_empty(&iface->news); count++) {
        uct_rc_conn_t *conn = ucs_list_first(&iface->news, uct_rc_conn_t, news);
        uct_rc_state_t state = conn->state;
        pthread_mutex_unlock(&iface->lock);

        if (state == UCT_RC_ENDED) {
            conn_on_end(conn);
        } else if (conn->phase == UCT_RC_UNSEEN) {
            conn_welcome(conn);
        }
        if (conn->phase == UCT_RC_ADOPTED) {
            conn_refresh(conn);
        }

        pthread_mutex_lock(&iface->lock);
        if (conn->state == state) {
            ucs_list_unlink(&conn->news);
        }
    }
    pthread_mutex_unlock(&iface->lock);
    return count;
}

static void conn_free(uct_rc_conn_t *conn)
{
    for (unsigned i = 0; i < conn->qp_count; i++) {
        uct_rc_qp_t *qp = &conn->qps[i];
        if (qp->verbs != NULL) {
            uct_rc_qp_close(qp);
            uct_rc_qp_abandon(qp);
            ucs_hash_remove(&qp->rail->qps, &qp->by_number, NULL);
            qp->rail->message_qp_count -= i == UCT_RC_MESSAGE_QP;
        }
    }
    free(conn);
}

/* Returns whether any connection still lingers. */
static bool graves_tend(uct_rc_iface_t *iface)
{
    bool lingering = false;

    for (unsigned i = 0; i < iface->rail_count; i++) {
        uct_rc_receive_all(&iface->rails[i]);
        uct_rc_reap(&iface->rails[i]);
    }
    ucs_list_for_each (link, &iface->graves) {
        uct_rc_conn_t *conn = ucs_container_of(link, uct_rc_conn_t, grave);
        uct_rc_conn_linger(conn);
        lingering |= conn->phase == UCT_RC_LINGERING;
    }
    return lingering;
}

static void graves_on_timer(uct_timer_t *timer)
{
    uct_rc_iface_t *iface = ucs_container_of(timer, uct_rc_iface_t, grave_timer);
    double now = ucs_clock_seconds();
    bool lingering = graves_tend(iface);

    ucs_list_for_each_safe (link, &iface->graves) {
        uct_rc_conn_t *conn = ucs_container_of(link, uct_rc_conn_t, grave);
        if (conn->phase == UCT_RC_HALTED && now >= conn->buried_until) {
            ucs_list_remove(link);
            conn_free(conn);
        }
    }
    uct_rc_wake_starved(iface);
    if (!ucs_list_is_empty(&iface->graves)) {
        uctx_timer_start(iface->super.worker, timer,
                         lingering ? chan_linger_tick : chan_grave_seconds);
    }
}

void uct_rc_graves_init(uct_rc_iface_t *iface)
{
    ucs_list_init(&iface->graves);
    uct_timer_init(&iface->grave_timer, graves_on_timer);
}

/* The agent has stopped, but that of another interface may still end a connection. */
static uct_rc_conn_t *graves_take_news(uct_rc_iface_t *iface)
{
    uct_rc_conn_t *conn = NULL;

    pthread_mutex_lock(&iface->lock);
    if (!ucs_list_is_empty(&iface->news)) {
        conn = ucs_list_first(&iface->news, uct_rc_conn_t, news);
        ucs_list_unlink(&conn->news);
    }
    pthread_mutex_unlock(&iface->lock);
    return conn;
}

void uct_rc_graves_cleanup(uct_rc_iface_t *iface)
{
    for (uct_rc_conn_t *conn; (conn = graves_take_news(iface)) != NULL;) {
        if (conn->phase == UCT_RC_UNSEEN) {
            conn_bury(conn);
        }
    }
    while (graves_tend(iface)) {
        sched_yield();
    }
    while (!ucs_list_is_empty(&iface->graves)) {
        conn_free(ucs_container_of(ucs_list_pop(&iface->graves), uct_rc_conn_t, grave));
    }
    uct_timer_stop(&iface->grave_timer);
}

static unsigned chan_serve(uct_task_t *task)
{
    uct_rc_chan_t *chan = ucs_container_of(task, uct_rc_chan_t, serving);

    return uct_rc_chan_is_open(chan) ? uct_rc_access_serve(chan) + uct_rc_send_queued(chan) : 0;
}

static void chan_init(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    uct_task_init(&chan->serving, chan_serve);
    ucs_list_init(&chan->starved);
    ucs_list_init(&chan->accesses);
    ucs_list_init(&chan->lanes);
    chan->cursor = &chan->accesses;
}

static ucs_status_t chan_set_address(uct_chan_t *base, const void *address)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    if (chan->conn == NULL) {
        chan->peer = uct_rc_address_read(address);
    }
    return UCS_OK;
}

static unsigned chan_list_devices(uct_chan_t *base, const uct_tl_resource_desc_t *opened,
                                  uct_chan_device_t *list)
{
    const uct_rc_chan_t *chan = uct_rc_chan(base);
    const uct_rc_iface_t *iface = uct_rc_iface_of(chan);
    uct_rc_pair_t pairs[UCT_IB_MAX_RAILS];
    unsigned count = uct_rc_pair_ports(&iface->address,
                                       chan->conn != NULL ? &chan->conn->peer : &chan->peer, pairs);

    for (unsigned i = 0; i < count; i++) {
        const uct_rc_rail_t *rail = &iface->rails[pairs[i].local];
        list[i] = (uct_chan_device_t){rail->path->name, rail->port->name};
    }
    return count;
}

static void chan_cleanup(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    uct_rc_lanes_unbind(chan);
    uct_rc_access_cleanup(chan);
    if (chan->conn != NULL) {
        conn_bury(chan->conn);
    }
    uct_task_cancel(&chan->serving);
    ucs_list_unlink(&chan->starved);
}

const uct_chan_ops_t uct_rc_chan_ops = {
    .chan_size = sizeof(uct_rc_chan_t),
    .init = chan_init,
    .set_address = chan_set_address,
    .post = uct_rc_send_post,
    .ready = uct_rc_send_is_ready,
    .list_devices = chan_list_devices,
    .cleanup = chan_cleanup,
};
