/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The agent: a thread for each interface, so that a peer can connect while the application
 * computes. It sleeps except during handshakes. It receives their datagrams, sends those again that
 * get no answer, and turns the adapter's asynchronous events into the end of connections.
 */
#include <uct/ib/rc/rc.h>

#include <ucs/log/log.h>
#include <ucs/sys/thread.h>

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    AGENT_TICK_MS = 10
};

static void agent_fail_domain(uct_ib_md_t *md)
{
    pthread_mutex_lock(&md->lock);
    ucs_list_for_each (link, &md->ifaces) {
        uct_rc_iface_fail(ucs_container_of(link, uct_rc_iface_t, md_link),
                          "the adapter has failed");
    }
    pthread_mutex_unlock(&md->lock);
}

/*
 * The event may concern another interface of the domain. Its object lasts until it is acknowledged.
 * A port that goes down may be back before the retries run out, so those decide.
 */
static bool agent_read_event(const uct_rc_rail_t *rail)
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
        uct_rc_iface_fail(event.element.cq->cq_context, what);
        break;
    case IBV_EVENT_SRQ_ERR:
        uct_rc_iface_fail(event.element.srq->srq_context, what);
        break;
    case IBV_EVENT_DEVICE_FATAL:
        agent_fail_domain(rail->iface->md);
        break;
    default:
        ucs_debug("ib: %s reports: %s", rail->port->name, what);
    }
    ibv_ack_async_event(&event);
    return true;
}

/* Returns how long the agent may sleep, or less than -1 if it is to stop. */
static int agent_tend_calls(uct_rc_iface_t *iface, double *next_tick)
{
    double now = ucs_clock_seconds();

    pthread_mutex_lock(&iface->lock);
    if (now >= *next_tick) {
        *next_tick = now + AGENT_TICK_MS * 1e-3;
        uct_rc_conn_call_again(iface);
    }
    int timeout = iface->stopping ? -2 : ucs_list_is_empty(&iface->calling) ? -1 : AGENT_TICK_MS;
    pthread_mutex_unlock(&iface->lock);
    return timeout;
}

static void *agent_run(void *arg)
{
    uct_rc_iface_t *iface = arg;
    struct pollfd fds[2 * UCT_IB_MAX_RAILS + 1];
    size_t count = 0;
    double next_tick = 0;
    eventfd_t ignored;

    for (unsigned i = 0; i < iface->rail_count; i++) {
        fds[count++] = (struct pollfd){iface->rails[i].mailbox.channel->fd, POLLIN, 0};
        fds[count++] = (struct pollfd){iface->rails[i].port->context->async_fd, POLLIN, 0};
    }
    fds[count] = (struct pollfd){iface->agent_fd, POLLIN, 0};

    for (int timeout; (timeout = agent_tend_calls(iface, &next_tick)) >= -1;) {
        if (poll(fds, count + 1, timeout) <= 0) {
            continue;
        }
        if (fds[count].revents != 0) {
            eventfd_read(iface->agent_fd, &ignored);
        }
        for (size_t i = 0; i < count; i++) {
            uct_rc_rail_t *rail = &iface->rails[i / 2];
            if (fds[i].revents != 0 &&
                !(i % 2 == 0 ? uct_rc_mailbox_read(rail) : agent_read_event(rail))) {
                uct_rc_iface_fail(iface, "the adapter has failed, or has been removed");
                fds[i].fd = -1;
            }
        }
    }
    return NULL;
}

ucs_status_t uct_rc_agent_start(uct_rc_iface_t *iface)
{
    iface->agent_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int error = iface->agent_fd < 0
                    ? errno
                    : ucs_thread_start(&iface->agent, "laneway-rc", agent_run, iface);
    if (error != 0) {
        ucs_diag("ib: cannot start the thread that answers calls: %s", ucs_errno_advice(error));
        if (iface->agent_fd >= 0) {
            close(iface->agent_fd);
        }
        iface->agent_fd = -1;
        return UCS_ERR_UNSUPPORTED;
    }

    pthread_mutex_lock(&iface->md->lock);
    ucs_list_append(&iface->md->ifaces, &iface->md_link);
    pthread_mutex_unlock(&iface->md->lock);
    return UCS_OK;
}

void uct_rc_agent_stop(uct_rc_iface_t *iface)
{
    if (iface->agent_fd < 0) {
        return;
    }

    pthread_mutex_lock(&iface->lock);
    iface->stopping = true;
    pthread_mutex_unlock(&iface->lock);
    eventfd_write(iface->agent_fd, 1);
    pthread_join(iface->agent, NULL);
    close(iface->agent_fd);

    pthread_mutex_lock(&iface->md->lock);
    ucs_list_remove(&iface->md_link);
    pthread_mutex_unlock(&iface->md->lock);
}
