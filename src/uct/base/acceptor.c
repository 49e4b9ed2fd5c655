/* SPDX-License-Identifier: BSD-3-Clause */

/* Accepting connections, and limiting those that have not identified themselves. */
#include <uct/base/acceptor.h>

#include <ucs/log/log.h>
#include <ucs/sys/fork.h>
#include <ucs/sys/limits.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* The most connections that one progress accepts. */
enum {
    ACCEPTOR_BATCH = 64
};

static const double acceptor_retry_seconds = 0.02;

/* An unidentified connection. */
typedef struct {
    ucs_list_t link;
    uct_acceptor_t *acceptor;
    uct_watch_t watch;
    uct_timer_t timer;
} acceptor_conn_t;

static unsigned acceptor_conn_on_input(uct_watch_t *watch, uint32_t events);

/* Edge-triggered, since a partial hello stays unread. */
static ucs_status_t acceptor_conn_watch(acceptor_conn_t *conn, int fd)
{
    return uctx_watch_add(conn->acceptor->worker, &conn->watch, fd, EPOLLIN | EPOLLRDHUP | EPOLLET,
                          acceptor_conn_on_input);
}

static void acceptor_conn_free(acceptor_conn_t *conn)
{
    assert(conn->acceptor->unidentified_count > 0);
    uctx_watch_close(conn->acceptor->worker, &conn->watch);
    uct_timer_stop(&conn->timer);
    ucs_list_remove(&conn->link);
    conn->acceptor->unidentified_count--;
    free(conn);
}

/*
 * `identify` gets a duplicate descriptor, so that it can add its own watch while this one exists.
 * Removing this watch and adding it again would report the same edge again.
 */
static void acceptor_conn_identify(acceptor_conn_t *conn, bool last_try)
{
    int fd = ucs_fork_withhold(fcntl(conn->watch.fd, F_DUPFD_CLOEXEC, 0));
    if (fd < 0) {
        fd = uctx_watch_remove(conn->acceptor->worker, &conn->watch);
        last_try = true;
    }

    ucs_status_t status = conn->acceptor->identify(conn->acceptor, fd);
    if (status != UCS_OK) {
        close(fd);
    }
    if (status != UCS_INPROGRESS || last_try) {
        acceptor_conn_free(conn);
    }
}

static unsigned acceptor_conn_on_input(uct_watch_t *watch, uint32_t events)
{
    acceptor_conn_identify(ucs_container_of(watch, acceptor_conn_t, watch), events != EPOLLIN);
    return 1;
}

static void acceptor_conn_on_timeout(uct_timer_t *timer)
{
    acceptor_conn_identify(ucs_container_of(timer, acceptor_conn_t, timer), true);
}

static void acceptor_evict_oldest(uct_acceptor_t *acceptor)
{
    acceptor_conn_identify(
        ucs_container_of(ucs_list_pop(&acceptor->unidentified), acceptor_conn_t, link), true);
}

static bool acceptor_add_unidentified(uct_acceptor_t *acceptor, int fd)
{
    if (acceptor->unidentified_count == acceptor->max_unidentified) {
        acceptor_evict_oldest(acceptor);
    }

    acceptor_conn_t *conn = malloc(sizeof(*conn));
    if (conn == NULL) {
        return false;
    }

    conn->acceptor = acceptor;
    if (acceptor_conn_watch(conn, fd) != UCS_OK) {
        free(conn);
        return false;
    }

    ucs_list_append(&acceptor->unidentified, &conn->link);
    assert(acceptor->unidentified_count < acceptor->max_unidentified);
    acceptor->unidentified_count++;
    uct_timer_init(&conn->timer, acceptor_conn_on_timeout);
    uctx_timer_start(acceptor->worker, &conn->timer, UCT_ACCEPTOR_TIMEOUT_SECONDS);
    return true;
}

static bool acceptor_refuse(uct_acceptor_t *acceptor)
{
    if (acceptor->spare_fd >= 0) {
        close(acceptor->spare_fd);
    }
    int fd = accept4(acceptor->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        if (acceptor->say_refused != NULL) {
            acceptor->say_refused(fd);
        }
        close(fd);
    }
    acceptor->spare_fd = fcntl(acceptor->worker->epoll_fd, F_DUPFD_CLOEXEC, 0);
    return fd >= 0;
}

/* Returns whether to go on accepting. accept() fails like this even if nobody is waiting. */
static bool acceptor_on_no_descriptor(uct_acceptor_t *acceptor, int error)
{
    if (poll(&(struct pollfd){.fd = acceptor->listener.fd, .events = POLLIN}, 1, 0) != 1) {
        return false;
    }
    if (acceptor->unidentified_count > 0) {
        acceptor_evict_oldest(acceptor);
        return true;
    }
    errno = error;
    if (ucs_fd_limit_raise()) {
        return true;
    }

    if (acceptor->retries >= UCT_ACCEPTOR_RETRIES) {
        if (!acceptor->refusal_logged) {
            acceptor->refusal_logged = true;
            ucs_error("%s: %s",
                      acceptor->never_refuses ? "callers have to wait"
                                              : "refusing connections, and dropping their data",
                      ucs_errno_advice(error));
        }
        if (!acceptor->never_refuses && acceptor_refuse(acceptor)) {
            return true;
        }
    }
    if (acceptor->listener.events != 0) {
        uctx_watch_modify(acceptor->worker, &acceptor->listener, 0);
        uctx_timer_start(acceptor->worker, &acceptor->retry_timer, acceptor_retry_seconds);
    }
    return false;
}

/* Returns whether a connection was waiting. */
static bool acceptor_accept(uct_acceptor_t *acceptor)
{
    int fd = accept4(acceptor->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        return errno == EMFILE || errno == ENFILE ? acceptor_on_no_descriptor(acceptor, errno)
                                                  : errno == ECONNABORTED;
    }

    acceptor->retries = 0;
    acceptor->refusal_logged = false;
    ucs_status_t status = acceptor->identify(acceptor, ucs_fork_withhold(fd));
    if (status != UCS_OK &&
        !(status == UCS_INPROGRESS && acceptor_add_unidentified(acceptor, fd))) {
        close(fd);
    }
    return true;
}

static unsigned acceptor_accept_some(uct_acceptor_t *acceptor, unsigned limit)
{
    unsigned count = 0;

    while (count < limit && acceptor_accept(acceptor)) {
        count++;
    }
    return count;
}

static unsigned acceptor_on_readable(uct_watch_t *watch, uint32_t events)
{
    return acceptor_accept_some(ucs_container_of(watch, uct_acceptor_t, listener), ACCEPTOR_BATCH);
}

static void acceptor_on_retry(uct_timer_t *timer)
{
    uct_acceptor_t *acceptor = ucs_container_of(timer, uct_acceptor_t, retry_timer);

    acceptor->retries += acceptor->retries < UCT_ACCEPTOR_RETRIES;
    uctx_watch_modify(acceptor->worker, &acceptor->listener, EPOLLIN);
    acceptor_accept_some(acceptor, ACCEPTOR_BATCH);
}

void uct_acceptor_accept_all(uct_acceptor_t *acceptor)
{
    acceptor_accept_some(acceptor, UCT_ACCEPTOR_BACKLOG);
    ucs_list_for_each_safe (link, &acceptor->unidentified) {
        acceptor_conn_identify(ucs_container_of(link, acceptor_conn_t, link), false);
    }
}

ucs_status_t uctx_acceptor_open(uct_acceptor_t *acceptor, uct_base_worker_t *worker, int fd,
                                uct_acceptor_identify_t identify)
{
    *acceptor = (uct_acceptor_t){
        .worker = worker, .identify = identify, .max_unidentified = UCT_ACCEPTOR_MAX_UNIDENTIFIED};
    uct_timer_init(&acceptor->retry_timer, acceptor_on_retry);
    ucs_list_init(&acceptor->unidentified);

    ucs_status_t status =
        uctx_watch_add(worker, &acceptor->listener, fd, EPOLLIN, acceptor_on_readable);
    if (status != UCS_OK) {
        close(fd);
        return status;
    }

    acceptor->spare_fd = fcntl(worker->epoll_fd, F_DUPFD_CLOEXEC, 0);
    return UCS_OK;
}

void uctx_acceptor_close(uct_acceptor_t *acceptor)
{
    ucs_list_for_each_safe (link, &acceptor->unidentified) {
        acceptor_conn_free(ucs_container_of(link, acceptor_conn_t, link));
    }
    assert(acceptor->unidentified_count == 0);
    uct_timer_stop(&acceptor->retry_timer);
    uctx_watch_close(acceptor->worker, &acceptor->listener);
    if (acceptor->spare_fd >= 0) {
        close(acceptor->spare_fd);
    }
}
