/* SPDX-License-Identifier: BSD-3-Clause */

/* The thread that handles datagrams, timers and the adapter's asynchronous events. */
#include <uct/ib/rc/async.h>

#include <ucs/log/log.h>
#include <ucs/sys/thread.h>

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    /* How often it looks whether the worker still polls, or at a port that raises no events. */
    ASYNC_WATCH_MS = 4,
    ASYNC_STOP = -2
};

static void async_fail_domain(uct_ib_md_t *md)
{
    pthread_mutex_lock(&md->lock);
    ucs_list_for_each (link, &md->threads) {
        uct_rc_cm_fail(ucs_container_of(link, uct_rc_async_t, md_link)->cm,
                       "the adapter has failed");
    }
    pthread_mutex_unlock(&md->lock);
}

/*
 * The event may concern another interface of the domain. Its object lasts until it is acknowledged.
 * A port that goes down may be back before the retries run out, so that event ends nothing.
 */
static bool async_read_event(uct_ib_md_t *md, const uct_rc_rail_t *rail)
{
    struct ibv_async_event event;

    if (ibv_get_async_event(rail->port->context, &event) != 0) {
        return errno == EAGAIN;
    }

    const char *what = ibv_event_type_str(event.event_type);
    switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        if (event.element.qp->qp_context != NULL) {
            uct_rc_conn_end(event.element.qp->qp_context, UCS_ERR_CONNECTION_RESET, what);
        }
        break;
    case IBV_EVENT_CQ_ERR:
        uct_rc_cm_fail(event.element.cq->cq_context, what);
        break;
    case IBV_EVENT_SRQ_ERR:
        uct_rc_cm_fail(event.element.srq->srq_context, what);
        break;
    case IBV_EVENT_DEVICE_FATAL:
        async_fail_domain(md);
        break;
    default:
        ucs_debug("ib: %s reports: %s", rail->port->name, what);
    }
    ibv_ack_async_event(&event);
    return true;
}

static int async_timeout(const uct_rc_cm_t *cm, double now)
{
    double next = uct_rc_wheel_next(&cm->wheel);
    unsigned timeout = isinf(next) ? UINT_MAX : next > now ? (unsigned)((next - now) * 1e3) + 1 : 0;

    for (unsigned i = 0; i < cm->address->port_count; i++) {
        if (!ucs_list_is_empty(&cm->udqps[i].waiters)) {
            timeout = ucs_min(timeout, 1);
        } else if (cm->udqps[i].channel == NULL) {
            timeout = ucs_min(timeout, ASYNC_WATCH_MS);
        }
    }
    return (int)timeout;
}

/*
 * While the worker is reading datagrams itself, the thread asks for no events, which would cost an
 * interrupt each. Returns how many milliseconds it may sleep, or ASYNC_STOP.
 */
static int async_work(uct_rc_async_t *async)
{
    uct_rc_cm_t *cm = async->cm;
    int timeout = ASYNC_WATCH_MS;

    pthread_mutex_lock(&cm->lock);
    cm->thread_wakes_at = 0;
    if (!cm->worker_polls || !cm->had_traffic) {
        uct_rc_arm_datagrams(cm);
        bool more = uct_rc_read_datagrams(cm);
        double now = ucs_clock_seconds();
        uct_rc_pump_alarms(cm, now);
        uct_rc_helpers_stand_in(&cm->helpers);
        timeout = more ? 0 : async_timeout(cm, now);
        cm->thread_wakes_at = timeout < 0 ? INFINITY : now + (timeout - 1) * 1e-3;
    }
    cm->worker_polls = cm->had_traffic = false;
    timeout = async->stopping ? ASYNC_STOP : timeout;
    pthread_mutex_unlock(&cm->lock);
    return timeout;
}

static void *async_run(void *arg)
{
    uct_rc_async_t *async = arg;
    uct_rc_cm_t *cm = async->cm;
    struct pollfd fds[2 * UCT_IB_MAX_RAILS + 1];
    size_t count = 0;
    eventfd_t ignored;

    for (unsigned i = 0; i < cm->address->port_count; i++) {
        const struct ibv_comp_channel *channel = cm->udqps[i].channel;
        fds[count++] = (struct pollfd){channel != NULL ? channel->fd : -1, POLLIN, 0};
        fds[count++] = (struct pollfd){cm->rails[i].port->context->async_fd, POLLIN, 0};
    }
    fds[count] = (struct pollfd){cm->thread_fd, POLLIN, 0};

    for (int timeout; (timeout = async_work(async)) != ASYNC_STOP;) {
        if (poll(fds, count + 1, timeout) <= 0) {
            continue;
        }
        if (fds[count].revents != 0) {
            eventfd_read(cm->thread_fd, &ignored);
        }
        for (size_t i = 0; i < count; i++) {
            uct_rc_rail_t *rail = &cm->rails[i / 2];
            if (fds[i].revents != 0 && !(i % 2 == 0 ? uct_rc_udqp_read_event(&cm->udqps[i / 2])
                                                    : async_read_event(async->md, rail))) {
                uct_rc_cm_fail(cm, "the adapter has failed, or has been removed");
                fds[i].fd = -1;
            }
        }
    }
    return NULL;
}

ucs_status_t uct_rc_async_start(uct_rc_async_t *async, uct_rc_cm_t *cm, uct_ib_md_t *md)
{
    async->cm = cm;
    async->md = md;
    cm->thread_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int error = cm->thread_fd < 0
                    ? errno
                    : ucs_thread_start(&async->thread, "laneway-rc", async_run, async);
    if (error != 0) {
        ucs_diag("ib: cannot start the thread that accepts connections: %s",
                 ucs_errno_advice(error));
        if (cm->thread_fd >= 0) {
            close(cm->thread_fd);
        }
        cm->thread_fd = -1;
        async->cm = NULL;
        return UCS_ERR_UNSUPPORTED;
    }

    pthread_mutex_lock(&async->md->lock);
    ucs_list_append(&async->md->threads, &async->md_link);
    pthread_mutex_unlock(&async->md->lock);
    return UCS_OK;
}

void uct_rc_async_stop(uct_rc_async_t *async)
{
    uct_rc_cm_t *cm = async->cm;
    if (cm == NULL) {
        return;
    }

    pthread_mutex_lock(&cm->lock);
    async->stopping = true;
    pthread_mutex_unlock(&cm->lock);
    eventfd_write(cm->thread_fd, 1);
    pthread_join(async->thread, NULL);
    uct_rc_helpers_stop(&cm->helpers);
    close(cm->thread_fd);
    cm->thread_fd = -1;

    pthread_mutex_lock(&async->md->lock);
    ucs_list_remove(&async->md_link);
    pthread_mutex_unlock(&async->md->lock);
}
