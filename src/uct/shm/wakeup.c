/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Waking a peer, and asking whether it lives, with no descriptor held for it.
 *
 * Each interface binds a datagram socket, named after its id. A byte sent there wakes it, and the
 * name goes away with its process. A peer in another network namespace cannot see that name, and
 * goes through /proc instead: it writes to a pipe, and looks for the segment's descriptor.
 */
#include <uct/shm/shm.h>

#include <ucs/sys/fork.h>
#include <ucs/sys/limits.h>

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

enum {
    WAKEUP_MAX_READS = 64
};

int shm_socket(int type)
{
    int fd;

    while ((fd = socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) < 0 &&
           ucs_fd_limit_raise()) {
    }
    return ucs_fork_withhold(fd);
}

shm_name_t shm_socket_name(uint64_t id, int type)
{
    shm_name_t name = {.local.sun_family = AF_UNIX};
    int length = snprintf(name.local.sun_path + 1, sizeof(name.local.sun_path) - 1,
                          "laneway-%016" PRIx64 "%s", id, type == SOCK_DGRAM ? "-wake" : "");

    name.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return name;
}

static unsigned wakeup_on_input(uct_watch_t *watch, uint32_t events)
{
    char bytes[256];

    for (int i = 0; i < WAKEUP_MAX_READS && read(watch->fd, bytes, sizeof(bytes)) >= 0; i++) {
    }
    return 1;
}

/* Takes `fd` over. Returns an errno value. */
static int wakeup_watch(shm_iface_t *iface, uct_watch_t *watch, int fd)
{
    if (uctx_watch_add(iface->super.worker, watch, fd, EPOLLIN, wakeup_on_input) != UCS_OK) {
        close(fd);
        return ENOSPC;
    }
    return 0;
}

/* Both ends in one descriptor, so that a peer's write never raises SIGPIPE. */
static int wakeup_open_pipe(shm_iface_t *iface)
{
    int ends[2];
    char path[32];

    while (pipe2(ends, O_CLOEXEC) != 0) {
        if (!ucs_fd_limit_raise()) {
            return errno;
        }
    }
    close(ends[1]);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", ends[0]);
    int fd = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    int error = errno;
    close(ends[0]);
    if (fd < 0) {
        return error;
    }

    iface->inbox->label.wake_pipe = shm_file_describe(fd);
    return wakeup_watch(iface, &iface->wake_pipe, fd);
}

int shm_wakeup_open(shm_iface_t *iface)
{
    const shm_address_t *address = shm_iface_address(iface);
    shm_name_t name = shm_socket_name(address->id, SOCK_DGRAM);
    int fd = shm_socket(SOCK_DGRAM);
    int error = fd < 0 ? errno : wakeup_watch(iface, &iface->wake_socket, fd);

    if (error == 0 &&
        (bind(fd, &name.any, name.length) != 0 || (iface->probe_fd = shm_socket(SOCK_DGRAM)) < 0)) {
        error = errno;
    }
    return error == 0 && address->sleeps && address->credentials != 0 ? wakeup_open_pipe(iface)
                                                                      : error;
}

void shm_wakeup_close(shm_iface_t *iface)
{
    uctx_watch_close(iface->super.worker, &iface->wake_socket);
    uctx_watch_close(iface->super.worker, &iface->wake_pipe);
    if (iface->probe_fd >= 0) {
        close(iface->probe_fd);
    }
}

static bool wakeup_send(int fd, uint64_t id)
{
    shm_name_t name = shm_socket_name(id, SOCK_DGRAM);
    return sendto(fd, "", 1, MSG_NOSIGNAL, &name.any, name.length) == 1 || errno != EAGAIN;
}

void shm_wake(const shm_iface_t *iface, const shm_address_t *peer, const shm_remote_t *remote)
{
    int fd = -1;

    if (!shm_sees_sockets(shm_iface_address(iface), peer)) {
        /* A full pipe already holds a wake-up. */
        if (remote->wake_pipe.pid != 0 && (fd = shm_file_open(&remote->wake_pipe)) >= 0) {
            while (write(fd, "", 1) < 0 && errno == EINTR) {
            }
        }
    } else if (!wakeup_send(iface->probe_fd, peer->id) && (fd = shm_socket(SOCK_DGRAM)) >= 0) {
        /* Unread wake-ups count against their sender's buffer, so other peers may have filled it.
         */
        wakeup_send(fd, peer->id);
    }
    if (fd >= 0) {
        close(fd);
    }
}

void shm_ring_doorbell(const shm_iface_t *iface, const shm_address_t *peer,
                       const shm_remote_t *remote, uint64_t bits)
{
    shm_inbox_t *inbox = remote->inbox;

    if (bits != 0) {
        atomic_fetch_or(&inbox->doorbell, bits);
    }
    if (atomic_load(&inbox->armed) && atomic_exchange(&inbox->armed, 0)) {
        shm_wake(iface, peer, remote);
    }
}

bool shm_peer_is_gone(const shm_iface_t *iface, const shm_address_t *peer)
{
    if (!shm_sees_sockets(shm_iface_address(iface), peer)) {
        return shm_file_is_gone(&peer->segment);
    }

    /* Connecting a datagram socket sends nothing. Anyone may bind the name once it is free. */
    shm_name_t name = shm_socket_name(peer->id, SOCK_DGRAM);
    return (connect(iface->probe_fd, &name.any, name.length) != 0 && errno == ECONNREFUSED) ||
           (shm_sees_process(shm_iface_address(iface), peer) && kill(peer->segment.pid, 0) != 0 &&
            errno == ESRCH);
}
