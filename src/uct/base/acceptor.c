/* SPDX-License-Identifier: BSD-3-Clause */

/* Accepting connections, and keeping strangers within bounds. */
#include <uct/base/acceptor.h>

#include <ucs/log/log.h>
#include <ucs/sys/fork.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* A batch is one progress's worth; the backlog is the most that the kernel queues. */
enum {
    DOOR_BATCH = 64,
    DOOR_BACKLOG = SOMAXCONN
};

typedef struct {
    ucs_list_t link;
    uct_acceptor_t *door;
    uct_watch_t watch;
    uct_timer_t timer;
} stranger_t;

static unsigned stranger_on_input(uct_watch_t *watch, uint32_t events);

/* Edge-triggered, since half a greeting stays unread. */
static ucs_status_t stranger_watch(stranger_t *stranger, int fd)
{
    return uctx_watch_add(stranger->door->worker, &stranger->watch, fd,
                          EPOLLIN | EPOLLRDHUP | EPOLLET, stranger_on_input);
}

static void stranger_free(stranger_t *stranger)
{
    uctx_watch_close(stranger->door->worker, &stranger->watch);
    uct_timer_stop(&stranger->timer);
    ucs_list_remove(&stranger->link);
    stranger->door->stranger_count--;
    free(stranger);
}

/*
 * `identify` gets a duplicate, so that it can watch the socket its own way while the stranger's
 * watch stands. Taking that watch away and back would raise the same edge again.
 */
static void stranger_examine(stranger_t *stranger, bool last_chance)
{
    int fd = ucs_fork_withhold(fcntl(stranger->watch.fd, F_DUPFD_CLOEXEC, 0));
    if (fd < 0) {
        fd = uctx_watch_remove(stranger->door->worker, &stranger->watch);
        last_chance = true;
    }

    ucs_status_t status = stranger->door->identify(stranger->door, fd);
    if (status != UCS_OK) {
        close(fd);
    }
    if (status != UCS_INPROGRESS || last_chance) {
        stranger_free(stranger);
    }
}

static unsigned stranger_on_input(uct_watch_t *watch, uint32_t events)
{
    stranger_examine(ucs_container_of(watch, stranger_t, watch), events != EPOLLIN);
    return 1;
}

static void stranger_on_timeout(uct_timer_t *timer)
{
    stranger_examine(ucs_container_of(timer, stranger_t, timer), true);
}

static bool door_keep_waiting(uct_acceptor_t *door, int fd)
{
    if (door->stranger_count == UCT_ACCEPTOR_MAX_UNIDENTIFIED) {
        stranger_examine(ucs_container_of(ucs_list_pop(&door->strangers), stranger_t, link), true);
    }

    stranger_t *stranger = malloc(sizeof(*stranger));
    if (stranger == NULL) {
        return false;
    }

    stranger->door = door;
    if (stranger_watch(stranger, fd) != UCS_OK) {
        free(stranger);
        return false;
    }

    ucs_list_append(&door->strangers, &stranger->link);
    door->stranger_count++;
    uct_timer_init(&stranger->timer, stranger_on_timeout);
    uctx_timer_start(door->worker, &stranger->timer, UCT_ACCEPTOR_TIMEOUT_SECONDS);
    return true;
}

/* A caller left in the backlog would wait for ever; one that is hung up on reports an error. */
static bool door_turn_away(uct_acceptor_t *door, int error)
{
    if (door->spare_fd >= 0) {
        close(door->spare_fd);
    }
    int fd = accept4(door->listener.fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0) {
        close(fd);
        if (!door->complained) {
            door->complained = true;
            ucs_error("turned a connection away: %s", ucs_errno_advice(error));
        }
    }
    door->spare_fd = fcntl(door->worker->epoll_fd, F_DUPFD_CLOEXEC, 0);
    return fd >= 0;
}

/* Returns whether there was a caller. */
static bool door_accept(uct_acceptor_t *door)
{
    int fd = accept4(door->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        return errno == EMFILE || errno == ENFILE ? door_turn_away(door, errno)
                                                  : errno == ECONNABORTED;
    }

    ucs_status_t status = door->identify(door, ucs_fork_withhold(fd));
    if (status != UCS_OK && !(status == UCS_INPROGRESS && door_keep_waiting(door, fd))) {
        close(fd);
    }
    return true;
}

static unsigned door_accept_some(uct_acceptor_t *door, unsigned limit)
{
    unsigned count = 0;

    while (count < limit && door_accept(door)) {
        count++;
    }
    return count;
}

static unsigned door_on_knock(uct_watch_t *watch, uint32_t events)
{
    return door_accept_some(ucs_container_of(watch, uct_acceptor_t, listener), DOOR_BATCH);
}

void uct_acceptor_accept_all(uct_acceptor_t *door)
{
    door_accept_some(door, DOOR_BACKLOG);
    ucs_list_for_each_safe (link, &door->strangers) {
        stranger_examine(ucs_container_of(link, stranger_t, link), false);
    }
}

ucs_status_t uctx_acceptor_open(uct_acceptor_t *door, uct_base_worker_t *worker, int fd,
                                uct_acceptor_identify_t identify)
{
    *door = (uct_acceptor_t){.worker = worker, .identify = identify};
    ucs_list_init(&door->strangers);

    ucs_status_t status = uctx_watch_add(worker, &door->listener, fd, EPOLLIN, door_on_knock);
    if (status != UCS_OK) {
        close(fd);
        return status;
    }

    door->spare_fd = fcntl(worker->epoll_fd, F_DUPFD_CLOEXEC, 0);
    return UCS_OK;
}

void uctx_acceptor_close(uct_acceptor_t *door)
{
    ucs_list_for_each_safe (link, &door->strangers) {
        stranger_free(ucs_container_of(link, stranger_t, link));
    }
    uctx_watch_close(door->worker, &door->listener);
    if (door->spare_fd >= 0) {
        close(door->spare_fd);
    }
}
