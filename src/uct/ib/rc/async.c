/* SPDX-License-Identifier: BSD-3-Clause */

/* The thread that handles handshakes and the adapter's asynchronous events. */
#include <uct/ib/rc/async.h>

#include <ucs/log/log.h>
#include <ucs/sys/thread.h>

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    ASYNC_TICK_MS = 10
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

/* Returns how many milliseconds the thread may sleep, or less than -1 if it is to stop. */
static int async_run_timer(uct_rc_async_t *async, double *next_tick)
{
    uct_rc_cm_t *cm = async->cm;
    double now = ucs_clock_seconds();

    pthread_mutex_lock(&cm->lock);
    if (now >= *next_tick) {
        *next_tick = now + ASYNC_TICK_MS * 1e-3;
        uct_rc_cm_retransmit(cm);
    }
    int timeout = async->stopping ? -2 : ucs_list_is_empty(&cm->connecting) ? -1 : ASYNC_TICK_MS;
    pthread_mutex_unlock(&cm->lock);
    return timeout;
}

static void async_on_hello(void *arg, const uct_rc_hello_t *hello)
{
    uct_rc_cm_t *cm = arg;

    pthread_mutex_lock(&cm->lock);
    uct_rc_cm_on_hello(cm, hello);
    pthread_mutex_unlock(&cm->lock);
}

static void *async_run(void *arg)
{
    uct_rc_async_t *async = arg;
    uct_rc_cm_t *cm = async->cm;
    struct pollfd fds[2 * UCT_IB_MAX_RAILS + 1];
    size_t count = 0;
    double next_tick = 0;
    eventfd_t ignored;

    for (unsigned i = 0; i < cm->address->port_count; i++) {
        fds[count++] = (struct pollfd){cm->rails[i].udqp.channel->fd, POLLIN, 0};
        fds[count++] = (struct pollfd){cm->rails[i].port->context->async_fd, POLLIN, 0};
    }
    fds[count] = (struct pollfd){cm->thread_fd, POLLIN, 0};

    for (int timeout; (timeout = async_run_timer(async, &next_tick)) >= -1;) {
        if (poll(fds, count + 1, timeout) <= 0) {
            continue;
        }
        if (fds[count].revents != 0) {
            eventfd_read(cm->thread_fd, &ignored);
        }
        for (size_t i = 0; i < count; i++) {
            uct_rc_rail_t *rail = &cm->rails[i / 2];
            if (fds[i].revents != 0 &&
                !(i % 2 == 0 ? uct_rc_udqp_read(&rail->udqp, async_on_hello, cm)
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
    close(cm->thread_fd);

    pthread_mutex_lock(&async->md->lock);
    ucs_list_remove(&async->md_link);
    pthread_mutex_unlock(&async->md->lock);
}
