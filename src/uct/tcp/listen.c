/* SPDX-License-Identifier: BSD-3-Clause */

/* Taking calls. There is a listening socket for each address, so none on a device not chosen. */
#include <uct/tcp/tcp.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <string.h>

tcp_answer_t tcp_welcome(tcp_chan_t *chan)
{
    return (tcp_answer_t){.preamble = {TCP_MAGIC, TCP_VERSION},
                          .verdict = TCP_WELCOME,
                          .countersign = tcp_iface_address(tcp_iface_of(chan))->countersign,
                          .epoch = chan->epoch};
}

/* A new socket has room for these few bytes. If it has broken, its reader finds out. */
static void tcp_answer(int fd, const tcp_answer_t *answer)
{
    send(fd, answer, sizeof(*answer), MSG_NOSIGNAL);
}

static ucs_status_t tcp_refuse(int fd, tcp_verdict_t verdict)
{
    tcp_answer(fd, &(tcp_answer_t){.preamble = {TCP_MAGIC, TCP_VERSION}, .verdict = verdict});
    return UCS_ERR_REJECTED;
}

/* False if the call belongs to a channel that has ended. A newer epoch ends the channel here. */
static bool tcp_reconcile_epochs(tcp_iface_t *iface, const tcp_greeting_t *greeting)
{
    tcp_chan_t *chan = tcp_chan(uct_chan_find(&iface->super, greeting->caller_id));

    if (chan != NULL && chan->peer_epoch > greeting->caller_epoch) {
        return false;
    }
    if (greeting->callee_epoch != 0 && (chan == NULL || chan->epoch != greeting->callee_epoch)) {
        return false;
    }
    if (chan != NULL && chan->peer_epoch != 0 && chan->peer_epoch != greeting->caller_epoch) {
        uctx_chan_fail(&chan->super, UCS_ERR_CONNECTION_RESET,
                       "it has given the connection up, and is making a new one");
    }
    return true;
}

static bool tcp_caller_is_local(const tcp_door_t *door, const tcp_greeting_t *greeting)
{
    const tcp_address_t *address = tcp_iface_address(door->iface);
    return greeting->trusting || tcp_place_is_loopback(&address->places[door - door->iface->doors]);
}

static ucs_status_t tcp_admit(tcp_door_t *door, int fd, const tcp_greeting_t *greeting)
{
    if (!tcp_reconcile_epochs(door->iface, greeting)) {
        return tcp_refuse(fd, TCP_STALE);
    }

    tcp_chan_t *chan = tcp_chan(uct_chan_obtain(&door->iface->super, greeting->caller_id));
    if (chan == NULL) {
        return tcp_refuse(fd, TCP_NO_ROOM);
    }

    tcp_link_t *link =
        tcp_link_create(chan, fd, TCP_LINK_WAITING, tcp_caller_is_local(door, greeting));
    if (link == NULL) {
        tcp_chan_review(chan);
        return tcp_refuse(fd, TCP_NO_ROOM);
    }

    /* A trusting caller may have sent and closed. An answer would reset what is on its way. */
    chan->peer_epoch = greeting->caller_epoch;
    link->owes_answer = greeting->trusting;
    if (!link->owes_answer) {
        tcp_answer_t answer = tcp_welcome(chan);
        tcp_answer(fd, &answer);
    }
    tcp_link_update(link);
    return UCS_OK;
}

static ucs_status_t tcp_identify(uct_acceptor_t *base, int fd)
{
    tcp_door_t *door = ucs_container_of(base, tcp_door_t, door);
    tcp_greeting_t greeting;

    ssize_t length = recv(fd, &greeting, sizeof(greeting), MSG_PEEK);
    if (length <= 0) {
        return length < 0 && errno == EAGAIN ? UCS_INPROGRESS : UCS_ERR_REJECTED;
    }
    if ((size_t)length < sizeof(greeting.preamble)) {
        return UCS_INPROGRESS;
    }
    if (greeting.preamble.magic != TCP_MAGIC) {
        return UCS_ERR_REJECTED;
    }
    if (greeting.preamble.version != TCP_VERSION) {
        return tcp_refuse(fd, TCP_WRONG_VERSION);
    }
    if ((size_t)length < sizeof(greeting)) {
        return UCS_INPROGRESS;
    }

    if (recv(fd, &greeting, sizeof(greeting), 0) != length ||
        greeting.password != tcp_iface_address(door->iface)->password) {
        return tcp_refuse(fd, TCP_WRONG_PASSWORD);
    }
    return tcp_admit(door, fd, &greeting);
}

/* Returns the socket, having filled in the port that the kernel chose for 0; or else -1. */
static int tcp_listen_at(const tcp_config_t *config, tcp_place_t *place)
{
    ucs_sockaddr_t address = tcp_place_sockaddr(place);
    socklen_t length = ucs_sockaddr_length(&address.any);

    int fd = ucs_socket_open(address.any.sa_family);
    if (fd < 0) {
        return -1;
    }

    /* The connections of the last job linger on the ports of a fixed range. */
    if (place->port != 0) {
        ucs_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    }
    tcp_socket_configure(config, fd, tcp_place_is_loopback(place));
    if (bind(fd, &address.any, length) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, &address.any, &length) != 0) {
        ucs_socket_close(fd);
        return -1;
    }
    tcp_place_set(place, &address);
    return fd;
}

/* Starts at a random port, so that the ranks of a node do not all try the same ones. */
static int tcp_listen_in_range(const tcp_iface_t *iface, tcp_place_t *place)
{
    const ucs_config_range_t *ports = &iface->config->ports;
    unsigned count = ports->last - ports->first + 1;
    int fd = -1;

    for (unsigned i = 0; i < count && fd < 0; i++) {
        place->port = (uint16_t)(ports->first + (iface->super.id % count + i) % count);
        fd = tcp_listen_at(iface->config, place);
        if (fd < 0 && errno != EADDRINUSE && errno != EACCES) {
            break;
        }
    }
    return fd;
}

/* UCS_ERR_UNSUPPORTED means that only this address is unusable. */
static ucs_status_t tcp_report_listen_error(const tcp_iface_t *iface, const tcp_place_t *place,
                                            int error)
{
    const ucs_config_range_t *ports = &iface->config->ports;
    ucs_sockaddr_t address = tcp_place_sockaddr(place);
    char text[UCS_SOCKADDR_TEXT_MAX], doing[sizeof(text) + 16];

    ucs_sockaddr_format(&address.any, text);
    *strrchr(text, ':') = '\0';
    if (error == EADDRINUSE || (error == EACCES && ports->last != 0)) {
        ucs_error("tcp: no port is free on %s: %s (UCX_TCP_PORT_RANGE is %u-%u, and each worker "
                  "needs a port)",
                  text, ucs_errno_advice(error), ports->first, ports->last);
        return UCS_ERR_BUSY;
    }
    snprintf(doing, sizeof(doing), "listen on %s", text);
    return tcp_report_open_error(error, doing);
}

static ucs_status_t tcp_open_door(tcp_iface_t *iface, tcp_place_t place)
{
    tcp_address_t *address = tcp_iface_address(iface);
    tcp_door_t *door = &iface->doors[address->count];

    int fd = tcp_listen_in_range(iface, &place);
    if (fd < 0) {
        return tcp_report_listen_error(iface, &place, errno);
    }

    door->iface = iface;
    ucs_status_t status = uctx_acceptor_open(&door->door, iface->super.worker, fd, tcp_identify);
    if (status == UCS_OK) {
        address->places[address->count++] = place;
    }
    return status;
}

ucs_status_t tcp_listen(tcp_iface_t *iface, const tcp_place_t *places, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        ucs_status_t status = tcp_open_door(iface, places[i]);
        if (status != UCS_OK && status != UCS_ERR_UNSUPPORTED) {
            return status;
        }
    }
    if (tcp_iface_address(iface)->count == 0) {
        ucs_diag("tcp: left out, since the devices have no address to listen on (check "
                 "UCX_NET_DEVICES and UCX_TCP_AF_PRIO)");
        return UCS_ERR_UNSUPPORTED;
    }
    return UCS_OK;
}

void tcp_listen_stop(tcp_iface_t *iface)
{
    for (unsigned i = 0; i < tcp_iface_address(iface)->count; i++) {
        uctx_acceptor_close(&iface->doors[i].door);
    }
}

void tcp_listen_admit_all(tcp_iface_t *iface)
{
    for (unsigned i = 0; i < tcp_iface_address(iface)->count; i++) {
        uct_acceptor_accept_all(&iface->doors[i].door);
    }
}
