/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The sockets of a channel.
 *
 * An interface listens on an abstract Unix socket named after its id. Each side of a channel sends
 * one hello: when it connects, or else when it accepts. The kernel keeps a hello and the memory
 * that it carries until they are read, so the sender may write to its ring at once, and even exit.
 * After the hello a socket carries only single bytes, each a wake-up, and then the end of file.
 */
#include <uct/shm/shm.h>

#include <ucs/log/log.h>
#include <ucs/sys/fork.h>

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    SHM_RING_FD,
    SHM_SEGMENT_FD,
    SHM_FD_COUNT
};
enum {
    SHM_MAX_READS = 1024
};

static const double shm_retry_seconds = 1e-3;

typedef struct {
    shm_hello_t hello;
    ssize_t length;
    int fds[SHM_FD_COUNT]; /* -1 where none came */
} shm_packet_t;

/* An accepted connection whose hello has been checked. */
typedef struct {
    ucs_list_t link; /* in iface->incoming */
    shm_packet_t packet;
    int fd;
} shm_incoming_t;

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(SHM_FD_COUNT * sizeof(int))];
} shm_control_t;

static int shm_socket(void)
{
    return ucs_fork_withhold(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static socklen_t shm_socket_name(uint64_t id, struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length =
        snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "laneway-%016" PRIx64, id);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

/* A length of 0 means that the peer has closed; -1 is an error, in errno. */
static void shm_packet_receive(int fd, shm_packet_t *packet)
{
    shm_control_t control;
    struct iovec iov = {&packet->hello, sizeof(packet->hello)};
    struct msghdr message = {.msg_iov = &iov,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    *packet = (shm_packet_t){.fds = {-1, -1}};
    packet->length = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    if (packet->length < 0 && errno == ECONNRESET) {
        /* The peer closed with unread input. That is reported once, before the data it sent. */
        packet->length = recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    }

    struct cmsghdr *header = packet->length >= 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header != NULL && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
        memcpy(packet->fds, CMSG_DATA(header),
               ucs_min(header->cmsg_len - CMSG_LEN(0), sizeof(packet->fds)));
    }
}

static void shm_packet_release(shm_packet_t *packet)
{
    for (int i = 0; i < SHM_FD_COUNT; i++) {
        if (packet->fds[i] >= 0) {
            close(packet->fds[i]);
        }
    }
}

static bool shm_packet_is_hello(const shm_packet_t *packet)
{
    return packet->length == sizeof(packet->hello) && packet->hello.version == SHM_VERSION;
}

static void shm_chan_fail_with(shm_chan_t *chan, int error, const char *doing)
{
    uctx_chan_fail(&chan->super, ucs_status_from_errno(error), "cannot %s: %s", doing,
                   ucs_errno_advice(error));
}

static void shm_chan_take_hello(shm_chan_t *chan, const shm_packet_t *packet)
{
    chan->peer_node = packet->hello.numa_node;
    chan->tx.peer_sleeps = packet->hello.sleeps;

    /* The kernel drops the descriptors for which the process has no room. */
    errno = EMFILE;
    if (packet->fds[SHM_SEGMENT_FD] < 0 ||
        shm_rx_attach(chan, &packet->hello.sizes, packet->fds[SHM_RING_FD],
                      packet->fds[SHM_SEGMENT_FD]) != UCS_OK) {
        shm_chan_fail_with(chan, errno, "map its shared memory");
    }
}

/* What the peer wrote before it closed is still delivered, and only progress may deliver. */
static void shm_chan_note_hangup(shm_chan_t *chan)
{
    chan->hung_up = true;
    uct_task_schedule(chan->super.iface->worker, &chan->hangup);
}

/*
 * A live peer also closes a connection whose hello is late, as when this process was stopped or its
 * user had too many descriptors in flight. Connecting again tells that case from a dead peer.
 */
static void shm_chan_lose_socket(shm_chan_t *chan, int fd)
{
    if (chan->hello_pending && fd == chan->sockets[0].watch.fd) {
        chan->hello_pending = false;
        uctx_watch_close(chan->super.iface->worker, &chan->sockets[0].watch);
        uctx_timer_start(chan->super.iface->worker, &chan->retry, shm_retry_seconds);
    } else {
        shm_chan_note_hangup(chan);
    }
}

static void shm_chan_read_socket(shm_chan_t *chan, int fd)
{
    for (int i = 0; i < SHM_MAX_READS && chan->super.status == UCS_OK; i++) {
        shm_packet_t packet;
        shm_packet_receive(fd, &packet);
        if (packet.length <= 0) {
            if (packet.length == 0 || errno != EAGAIN) {
                shm_chan_lose_socket(chan, fd);
            }
            shm_packet_release(&packet);
            break;
        }
        if (chan->rx.ring == NULL && shm_packet_is_hello(&packet)) {
            shm_chan_take_hello(chan, &packet);
        }
        shm_packet_release(&packet);
    }
    shm_doorbell_activate(chan);
}

static unsigned shm_socket_on_input(uct_watch_t *watch, uint32_t events)
{
    shm_chan_read_socket(ucs_container_of(watch, shm_socket_t, watch)->chan, watch->fd);
    return 1;
}

/* A socket at end of file stays readable, and would keep the worker from sleeping. */
static void shm_chan_mute_sockets(shm_chan_t *chan)
{
    for (size_t i = 0; i < ucs_static_array_size(chan->sockets); i++) {
        if (chan->sockets[i].watch.fd >= 0) {
            uctx_watch_modify(chan->super.iface->worker, &chan->sockets[i].watch, EPOLLONESHOT);
        }
    }
}

/* If the consumer pauses, the channel stays, and shm_chan_resume() has this called again. */
static void shm_chan_drain_and_fail(shm_chan_t *chan)
{
    if (chan->rx.ring != NULL) {
        shm_rx_read(chan, chan->rx.sizes.cells);
    }
    if (chan->super.paused) {
        shm_chan_mute_sockets(chan);
    } else if (chan->rx.ring == NULL && !chan->tx.open) {
        uctx_chan_fail(&chan->super, UCS_ERR_UNREACHABLE, "its worker no longer exists");
    } else {
        uctx_chan_fail(&chan->super, UCS_ERR_CONNECTION_RESET,
                       "its process has ended, or has closed the connection");
    }
}

/* Takes the socket over, even on failure. */
static bool shm_chan_add_socket(shm_chan_t *chan, int fd)
{
    shm_socket_t *socket = &chan->sockets[chan->sockets[0].watch.fd >= 0];
    ucs_status_t status =
        uctx_watch_add(chan->super.iface->worker, &socket->watch, fd, EPOLLIN, shm_socket_on_input);

    if (status != UCS_OK) {
        close(fd);
        uctx_chan_fail(&chan->super, status, "cannot watch its socket");
    }
    return status == UCS_OK;
}

static void shm_chan_handle_error(shm_chan_t *chan, int error, const char *doing)
{
    if (error == EAGAIN || error == ETOOMANYREFS) {
        /* The peer's backlog is full, or this user has too many descriptors in flight. */
        uctx_timer_start(chan->super.iface->worker, &chan->retry, shm_retry_seconds);
    } else if (error == ECONNREFUSED || error == EPIPE || error == ECONNRESET) {
        shm_chan_lose_socket(chan, chan->sockets[0].watch.fd);
    } else {
        shm_chan_fail_with(chan, error, doing);
    }
}

static bool shm_chan_connect_socket(shm_chan_t *chan)
{
    struct sockaddr_un name;
    socklen_t length = shm_socket_name(chan->super.peer.key, &name);

    int fd = shm_socket();
    if (fd >= 0 && connect(fd, (struct sockaddr *)&name, length) == 0) {
        chan->hello_pending = shm_chan_add_socket(chan, fd);
        return chan->hello_pending;
    }

    shm_chan_handle_error(chan, errno, "connect to its Unix socket");
    if (fd >= 0) {
        close(fd);
    }
    return false;
}

static bool shm_chan_send_hello(shm_chan_t *chan)
{
    shm_iface_t *iface = shm_iface_of(chan);
    shm_hello_t hello = {.version = SHM_VERSION,
                         .sizes = iface->sizes,
                         .id = iface->super.id,
                         .secret = chan->peer_secret,
                         .numa_node = shm_iface_address(iface)->numa_node,
                         .sleeps = shm_iface_address(iface)->sleeps};
    int fds[SHM_FD_COUNT] = {
        [SHM_RING_FD] = chan->tx.ring_fd, [SHM_SEGMENT_FD] = iface->segment_fd};
    shm_control_t control = {.header = {.cmsg_len = CMSG_LEN(sizeof(fds)),
                                        .cmsg_level = SOL_SOCKET,
                                        .cmsg_type = SCM_RIGHTS}};
    struct iovec iov = {&hello, sizeof(hello)};
    struct msghdr message = {.msg_iov = &iov,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};

    memcpy(CMSG_DATA(&control.header), fds, sizeof(fds));
    if (sendmsg(chan->sockets[0].watch.fd, &message, MSG_NOSIGNAL) < 0) {
        shm_chan_handle_error(chan, errno, "pass it shared memory");
        return false;
    }
    return true;
}

void shm_chan_connect(shm_chan_t *chan)
{
    chan->connecting = true;
    if (chan->tx.open || chan->hung_up || chan->super.status != UCS_OK) {
        return;
    }

    /* Make the ring first, so that the hello can follow connect() before the peer times out. */
    if (chan->tx.ring == NULL && shm_tx_create(chan) != UCS_OK) {
        shm_chan_fail_with(chan, errno, "make a shared ring");
    } else if ((chan->sockets[0].watch.fd >= 0 || shm_chan_connect_socket(chan)) &&
               shm_chan_send_hello(chan)) {
        chan->hello_pending = false;
        shm_tx_open(chan);
    }
}

static void shm_chan_on_retry(uct_timer_t *timer)
{
    shm_chan_connect(ucs_container_of(timer, shm_chan_t, retry));
}

/*
 * Gives a connection to its channel. A second hello means that the peer has given that channel up
 * and is starting a new one; the result is false while the old one is paused, and so cannot end.
 */
static bool shm_admit(shm_iface_t *iface, const shm_incoming_t *incoming)
{
    uct_chan_t *old = uct_chan_find(&iface->super, incoming->packet.hello.id);

    if (old != NULL && shm_chan(old)->rx.ring != NULL) {
        shm_chan(old)->hung_up = true;
        shm_chan_drain_and_fail(shm_chan(old));
        if (old->status == UCS_OK) {
            return false;
        }
    }

    shm_chan_t *chan = shm_chan(uct_chan_obtain(&iface->super, incoming->packet.hello.id));
    if (chan == NULL) {
        close(incoming->fd);
    } else if (shm_chan_add_socket(chan, incoming->fd)) {
        shm_chan_take_hello(chan, &incoming->packet);
        shm_chan_connect(chan);
    }
    return true;
}

static void shm_incoming_free(shm_incoming_t *incoming)
{
    ucs_list_remove(&incoming->link);
    shm_packet_release(&incoming->packet);
    free(incoming);
}

/* Oldest first, so that one peer's channels stay in order. Returns how many were admitted. */
static unsigned shm_admit_all(shm_iface_t *iface)
{
    unsigned count = 0;

    ucs_list_for_each_safe (link, &iface->incoming) {
        shm_incoming_t *incoming = ucs_container_of(link, shm_incoming_t, link);
        if (shm_admit(iface, incoming)) {
            shm_incoming_free(incoming);
            count++;
        }
    }
    return count;
}

static unsigned shm_chan_run_hangup(uct_task_t *task)
{
    shm_chan_t *chan = ucs_container_of(task, shm_chan_t, hangup);

    /* The peer's hello may be unread, on a socket of the channel or on one yet to be admitted. */
    if (chan->rx.ring == NULL) {
        shm_admit_all(shm_iface_of(chan));
        uct_acceptor_accept_all(&shm_iface_of(chan)->acceptor);
    }
    if (chan->rx.ring == NULL && chan->sockets[0].watch.fd >= 0) {
        shm_chan_read_socket(chan, chan->sockets[0].watch.fd);
    }
    shm_chan_drain_and_fail(chan);
    return 1;
}

static unsigned shm_run_admission(uct_task_t *task)
{
    return shm_admit_all(ucs_container_of(task, shm_iface_t, admission));
}

static ucs_status_t shm_identify(uct_acceptor_t *acceptor, int fd)
{
    shm_iface_t *iface = ucs_container_of(acceptor, shm_iface_t, acceptor);
    shm_incoming_t *incoming = NULL;
    shm_packet_t packet;

    shm_packet_receive(fd, &packet);
    if (packet.length < 0 && errno == EAGAIN) {
        return UCS_INPROGRESS;
    }

    if (shm_packet_is_hello(&packet) && packet.hello.secret == shm_iface_address(iface)->secret) {
        incoming = malloc(sizeof(*incoming));
    }
    if (incoming == NULL) {
        shm_packet_release(&packet);
        return UCS_ERR_REJECTED;
    }

    *incoming = (shm_incoming_t){.packet = packet, .fd = fd};
    ucs_list_append(&iface->incoming, &incoming->link);
    shm_admit_all(iface);
    return UCS_OK;
}

ucs_status_t shm_listen(shm_iface_t *iface)
{
    struct sockaddr_un name;
    socklen_t length = shm_socket_name(iface->super.id, &name);

    ucs_list_init(&iface->incoming);
    uct_task_init(&iface->admission, shm_run_admission);

    int fd = shm_socket();
    if (fd >= 0 && bind(fd, (struct sockaddr *)&name, length) == 0 && listen(fd, SOMAXCONN) == 0) {
        return uctx_acceptor_open(&iface->acceptor, iface->super.worker, fd, shm_identify);
    }

    ucs_status_t status = shm_report_open_error(errno, "listen on a Unix socket");
    if (fd >= 0) {
        close(fd);
    }
    return status;
}

void shm_stop_listening(shm_iface_t *iface)
{
    uctx_acceptor_close(&iface->acceptor);
    uct_task_cancel(&iface->admission);
    ucs_list_for_each_safe (link, &iface->incoming) {
        shm_incoming_t *incoming = ucs_container_of(link, shm_incoming_t, link);
        close(incoming->fd);
        shm_incoming_free(incoming);
    }
}

void shm_chan_resume(uct_chan_t *base)
{
    shm_chan_t *chan = shm_chan(base);

    shm_doorbell_activate(chan);
    if (chan->hung_up) {
        uct_task_schedule(base->iface->worker, &chan->hangup);
    }
}

void shm_chan_wake_peer(shm_chan_t *chan)
{
    /* Errors are ignored: a full socket already holds a wake-up, and the watch reports a close. */
    if (chan->tx.open || chan->rx.ring != NULL) {
        send(chan->sockets[0].watch.fd, "", 1, MSG_NOSIGNAL);
    }
}

bool shm_chan_peer_gone(uct_chan_t *base)
{
    struct pollfd socket = {.fd = shm_chan(base)->sockets[0].watch.fd};
    return poll(&socket, 1, 0) == 1 && (socket.revents & POLLHUP);
}

void shm_chan_init(uct_chan_t *base)
{
    shm_chan_t *chan = shm_chan(base);

    for (size_t i = 0; i < ucs_static_array_size(chan->sockets); i++) {
        chan->sockets[i] = (shm_socket_t){.watch.fd = -1, .chan = chan};
    }
    chan->tx.ring_fd = -1;
    ucs_distance_init(&chan->tx.distance, shm_iface_of(chan)->stream_from);
    ucs_list_init(&chan->tx.blocked);
    ucs_list_init(&chan->rx.doorbell_link);
    uct_timer_init(&chan->retry, shm_chan_on_retry);
    uct_task_init(&chan->hangup, shm_chan_run_hangup);
}

ucs_status_t shm_chan_set_address(uct_chan_t *base, const void *address)
{
    const shm_address_t *peer = address;
    shm_chan_t *chan = shm_chan(base);

    chan->peer_secret = peer->secret;
    chan->peer_node = peer->numa_node;
    chan->tx.peer_sleeps = peer->sleeps;
    return UCS_OK;
}

void shm_chan_cleanup(uct_chan_t *base)
{
    shm_chan_t *chan = shm_chan(base);

    uct_timer_stop(&chan->retry);
    uct_task_cancel(&chan->hangup);
    for (size_t i = 0; i < ucs_static_array_size(chan->sockets); i++) {
        uctx_watch_close(base->iface->worker, &chan->sockets[i].watch);
    }
    shm_tx_cleanup(chan);
    shm_rx_cleanup(chan);
    if (!ucs_list_is_empty(&shm_iface_of(chan)->incoming)) {
        uct_task_schedule(base->iface->worker, &shm_iface_of(chan)->admission);
    }
}
