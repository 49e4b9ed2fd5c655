/* SPDX-License-Identifier: BSD-3-Clause */

/* Polling, sleeping, keepalives, and acting on what the connection manager reports. */
#include <uct/ib/rc/progress.h>

#include <uct/ib/rc/accept.h>
#include <uct/ib/rc/access.h>
#include <uct/ib/rc/close.h>
#include <uct/ib/rc/completion.h>
#include <uct/ib/rc/recv.h>

#include <ucs/log/log.h>

#include <errno.h>
#include <math.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

static uct_rc_iface_t *iface_of(uct_poller_t *poller)
{
    return ucs_container_of(poller, uct_rc_iface_t, poller);
}

static unsigned progress_handle_changes(uct_rc_iface_t *iface);

/* If another thread has the lock, that one is at the datagrams or soon done. */
static UCS_F_NOINLINE unsigned progress_poll_datagrams(uct_rc_iface_t *iface)
{
    uct_rc_cm_t *cm = &iface->cm;

    if (pthread_mutex_trylock(&cm->lock) != 0) {
        return 0;
    }
    cm->worker_polls = cm->worker_is_reading = true;
    uct_rc_read_datagrams(cm);
    cm->worker_is_reading = false;
    bool changed = !ucs_list_is_empty(&cm->changed);
    pthread_mutex_unlock(&cm->lock);
    return changed ? progress_handle_changes(iface) : 0;
}

static unsigned progress_poll(uct_poller_t *poller)
{
    uct_rc_iface_t *iface = iface_of(poller);
    unsigned count = 0;

    for (unsigned i = 0; i < iface->rail_count; i++) {
        uct_rc_rail_t *rail = &iface->rails[i];
        if (rail->message_qp_count != 0) {
            count += uct_rc_receive(rail);
        }
        if (rail->op_count != 0) {
            count += uct_rc_poll_sends(rail);
        }
    }
    return ucs_likely(iface->flow_count == 0) ? count : count + progress_poll_datagrams(iface);
}

/* A write of no bytes, which the peer's adapter answers even while its process is stopped. */
static void progress_probe(uct_rc_conn_t *conn)
{
    if (conn->way != UCT_RC_BY_QP) {
        pthread_mutex_lock(&conn->cm->lock);
        uct_rc_pump_probe(conn);
        pthread_mutex_unlock(&conn->cm->lock);
        return;
    }

    uct_rc_qp_t *qp = &conn->qps[UCT_RC_MESSAGE_QP];
    uct_rc_work_t work = {.opcode = IBV_WR_RDMA_WRITE,
                          .signaled = true,
                          .address = uct_rc_remote_port(qp)->flags_address,
                          .rkey = uct_rc_remote_port(qp)->flags_rkey};
    if (qp->ops == NULL && uct_rc_has_room(qp)) {
        uct_rc_conn_post(qp, &work);
    }
}

/*
 * Probes silent peers. Nothing else detects the death of one that this side only waits for. Once
 * queue pairs run short, their holders are probed unasked, so that the dead give theirs back.
 */
static void progress_keepalive(uct_rc_iface_t *iface)
{
    double now = ucs_clock_seconds();
    if (now < iface->next_keepalive) {
        return;
    }

    pthread_mutex_lock(&iface->cm.lock);
    bool runs_short = iface->cm.qp_count > iface->cm.quota.max_qps / 2;
    pthread_mutex_unlock(&iface->cm.lock);

    iface->next_keepalive = now + iface->config.keepalive;
    ucs_list_for_each (link, &iface->super.chans) {
        uct_chan_t *chan = ucs_container_of(link, uct_chan_t, link);
        uct_rc_conn_t *conn = uct_rc_chan(chan)->conn;
        if (conn == NULL || conn->way == UCT_RC_NO_WAY) {
            continue;
        }
        if (!conn->heard && ((runs_short && conn->qp_count > 0) || uct_chan_is_watched(chan))) {
            progress_probe(conn);
        }
        conn->heard = false;
    }
}

/* Polls even with no signalled entry in progress, because an unsignalled one completes if it fails.
 */
static void progress_tick(uct_poller_t *poller)
{
    uct_rc_iface_t *iface = iface_of(poller);

    progress_keepalive(iface);
    for (unsigned i = 0; i < iface->rail_count; i++) {
        uct_rc_poll_sends(&iface->rails[i]);
    }
    if (iface->flow_count != 0 && pthread_mutex_trylock(&iface->cm.lock) == 0) {
        uct_rc_pump_alarms(&iface->cm, ucs_clock_seconds());
        pthread_mutex_unlock(&iface->cm.lock);
    }
}

static void progress_on_keepalive_timer(uct_timer_t *timer)
{
    progress_keepalive(ucs_container_of(timer, uct_rc_iface_t, keepalive_timer));
}

/* The poller takes the completions themselves. */
unsigned uct_rc_progress_on_rail_event(uct_watch_t *watch, uint32_t events)
{
    uct_rc_rail_t *rail = ucs_container_of(watch, uct_rc_rail_t, watch);
    const char *fault = uct_rc_rail_read_events(rail);

    if (fault != NULL) {
        uct_rc_cm_fail(rail->cm, fault);
    }
    return 0;
}

/* Hands the datagrams back to the thread, which wakes the worker through `cm_watch`. */
static bool progress_arm_datagrams(uct_rc_cm_t *cm)
{
    bool more = false;

    pthread_mutex_lock(&cm->lock);
    if (cm->worker_polls) {
        cm->worker_polls = false;
        uct_rc_arm_datagrams(cm);
        more = uct_rc_read_datagrams(cm);
    }
    bool idle = !more && ucs_list_is_empty(&cm->changed);
    pthread_mutex_unlock(&cm->lock);
    return idle;
}

static bool progress_arm(uct_poller_t *poller)
{
    uct_rc_iface_t *iface = iface_of(poller);
    bool idle = iface->flow_count == 0 || progress_arm_datagrams(&iface->cm);

    for (unsigned i = 0; i < iface->rail_count; i++) {
        uct_rc_rail_t *rail = &iface->rails[i];

        /* Completions that were there before the request raise no event. */
        const char *fault = uct_rc_rail_arm(rail);
        if (fault != NULL) {
            uct_rc_cm_fail(rail->cm, fault);
        }
        idle &= uct_rc_poll_sends(rail) == 0;
        idle &= rail->message_qp_count == 0 || uct_rc_peek(rail) == 0;
    }
    if (ucs_list_is_empty(&iface->keepalive_timer.link) && isfinite(iface->config.keepalive)) {
        uctx_timer_start(iface->super.worker, &iface->keepalive_timer,
                         iface->next_keepalive - ucs_clock_seconds());
    }
    return idle && ucs_list_is_empty(&iface->super.worker->tasks);
}

static void conn_on_end(uct_rc_conn_t *conn)
{
    uct_rc_receive_flow(conn);
    if (conn->levels.connected >= UCT_RC_LEVEL_MESSAGES) {
        uct_rc_receive_all(conn->set->qps[UCT_RC_MESSAGE_QP].rail);
    }
    /* Only after a wrong or stopped access can the peer still be listening. */
    conn->peer_left |= conn->failure != UCS_ERR_INVALID_ADDR && conn->failure != UCS_ERR_CANCELED;
    conn->broken = true;
    if (conn->chan != NULL) {
        uct_rc_recv_end(conn->chan);
    } else if (conn->phase == UCT_RC_NEW) {
        uct_rc_conn_close(conn);
    }
}

/*
 * A connection stays in the list while it is handled, so that its packets can find it there. One
 * that has had further news goes to the back, and is left for the next progress.
 */
static unsigned progress_handle_changes(uct_rc_iface_t *iface)
{
    uct_rc_cm_t *cm = &iface->cm;
    unsigned count = 0;
    bool goes_on = true;

    pthread_mutex_lock(&cm->lock);
    for (; goes_on && !ucs_list_is_empty(&cm->changed); count++) {
        uct_rc_conn_t *conn = ucs_list_first(&cm->changed, uct_rc_conn_t, changed);
        uct_rc_state_t state = conn->state;
        bool needs_probe = conn->needs_probe;
        conn->has_news = conn->needs_probe = false;
        pthread_mutex_unlock(&cm->lock);

        if (state == UCT_RC_ENDED) {
            conn_on_end(conn);
        } else {
            uct_rc_accept(conn);
            uct_rc_receive_flow(conn);
            if (needs_probe && conn->phase == UCT_RC_ADOPTED) {
                progress_probe(conn);
            }
        }

        pthread_mutex_lock(&cm->lock);
        if (conn->state == state) {
            ucs_list_unlink(&conn->changed);
            if (conn->has_news && state != UCT_RC_ENDED) {
                uct_rc_conn_notify(conn);
                goes_on = false;
            }
        }
    }
    pthread_mutex_unlock(&cm->lock);
    return count;
}

static unsigned progress_on_cm_event(uct_watch_t *watch, uint32_t events)
{
    eventfd_t ignored;

    eventfd_read(watch->fd, &ignored);
    return progress_handle_changes(ucs_container_of(watch, uct_rc_iface_t, cm_watch));
}

ucs_status_t uct_rc_progress_watch_cm(uct_rc_iface_t *iface)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0) {
        ucs_error("ib: cannot open an interface: %s", ucs_errno_advice(errno));
        return ucs_status_from_errno(errno);
    }

    ucs_status_t status =
        uctx_watch_add(iface->super.worker, &iface->cm_watch, fd, EPOLLIN, progress_on_cm_event);
    if (status == UCS_OK) {
        iface->cm.worker_fd = fd;
    } else {
        close(fd);
    }
    return status;
}

/* Returns whether any connection still lingers. */
static bool progress_closing(uct_rc_iface_t *iface)
{
    bool lingering = false;

    for (unsigned i = 0; i < iface->rail_count; i++) {
        uct_rc_receive_all(&iface->rails[i]);
        uct_rc_poll_sends(&iface->rails[i]);
    }
    ucs_list_for_each (link, &iface->closing) {
        uct_rc_conn_t *conn = ucs_container_of(link, uct_rc_conn_t, closing);
        if (conn->phase == UCT_RC_LINGERING) {
            uct_rc_receive_flow(conn);
        }
        uct_rc_conn_linger(conn);
        lingering |= conn->phase == UCT_RC_LINGERING;
    }
    return lingering;
}

static void progress_on_closing_timer(uct_timer_t *timer)
{
    uct_rc_iface_t *iface = ucs_container_of(timer, uct_rc_iface_t, closing_timer);
    double now = ucs_clock_seconds();
    bool lingering = progress_closing(iface);

    ucs_list_for_each_safe (link, &iface->closing) {
        uct_rc_conn_t *conn = ucs_container_of(link, uct_rc_conn_t, closing);
        if (conn->phase == UCT_RC_HALTED && now >= conn->deadline && !uct_rc_conn_is_busy(conn)) {
            ucs_list_remove(link);
            uct_rc_conn_free(conn);
        }
    }
    uct_rc_wake_waiting(iface);
    if (!ucs_list_is_empty(&iface->closing)) {
        uctx_timer_start(iface->super.worker, timer,
                         lingering ? UCT_RC_LINGER_TICK : UCT_RC_HALTED_SECONDS);
    }
}

/* Closes the connections that no channel has had. */
static void progress_close_new(uct_rc_cm_t *cm)
{
    pthread_mutex_lock(&cm->lock);
    cm->closing = true;
    while (!ucs_list_is_empty(&cm->changed)) {
        uct_rc_conn_t *conn = ucs_container_of(ucs_list_pop(&cm->changed), uct_rc_conn_t, changed);
        pthread_mutex_unlock(&cm->lock);
        if (conn->phase == UCT_RC_NEW) {
            uct_rc_conn_close(conn);
        }
        pthread_mutex_lock(&cm->lock);
    }
    pthread_mutex_unlock(&cm->lock);
}

/* The threads go on while connections linger, since flows need them. */
void uct_rc_progress_cleanup(uct_rc_iface_t *iface)
{
    progress_close_new(&iface->cm);
    while (progress_closing(iface)) {
        sched_yield();
    }
    uct_rc_async_stop(&iface->async);
    uct_rc_cm_fail(&iface->cm, "the interface was closed");
    progress_close_new(&iface->cm);
    while (!ucs_list_is_empty(&iface->closing)) {
        uct_rc_conn_free(ucs_container_of(ucs_list_pop(&iface->closing), uct_rc_conn_t, closing));
    }
    uct_rc_qp_set_free_reserve(&iface->cm);
    uct_timer_stop(&iface->closing_timer);
    uct_timer_stop(&iface->keepalive_timer);
    uct_poller_stop(&iface->poller);
}

void uct_rc_progress_init(uct_rc_iface_t *iface)
{
    iface->next_keepalive = ucs_clock_seconds() + iface->config.keepalive;
    iface->cm_watch.fd = -1;
    iface->poller =
        (uct_poller_t){.poll = progress_poll, .tick = progress_tick, .arm = progress_arm};
    ucs_list_init(&iface->poller.link);
    uct_timer_init(&iface->keepalive_timer, progress_on_keepalive_timer);
    uct_timer_init(&iface->closing_timer, progress_on_closing_timer);
}
