/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The listening sockets. Each address has its own, so excluded devices get no listener.
 *
 * An address whose subnet has several interfaces gets a second socket on the same port, bound to
 * its interface. The kernel prefers that one for a connection that arrives there, and the answers
 * then leave by that interface too. The first takes those that ARP has led to another interface.
 */
#include <uct/tcp/tcp.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <string.h>

/* Returns the socket, having filled in the port that the kernel chose for 0; or else -1. */
static int tcp_listen_at(const tcp_config_t *config, tcp_ifaddr_t *addr, int pin)
{
    ucs_sockaddr_t address = tcp_ifaddr_sockaddr(addr);
    socklen_t length = ucs_sockaddr_length(&address.any);

    int fd = ucs_socket_open(address.any.sa_family);
    if (fd < 0) {
        return -1;
    }

    /* With a fixed range, the last job's connections may still be in TIME_WAIT on these ports. */
    if (addr->port != 0) {
        ucs_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    }
    tcp_socket_configure(config, fd, tcp_ifaddr_is_loopback(addr));
    if ((pin != 0 && !(ucs_socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
                       ucs_socket_set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, pin))) ||
        bind(fd, &address.any, length) != 0 || listen(fd, UCT_ACCEPTOR_BACKLOG) != 0 ||
        getsockname(fd, &address.any, &length) != 0) {
        ucs_socket_close(fd);
        return -1;
    }
    tcp_ifaddr_set(addr, &address);
    return fd;
}

/* Starts at a random port, so that the ranks of a node do not all try the same ones. */
static int tcp_listen_in_range(const tcp_iface_t *iface, tcp_ifaddr_t *addr)
{
    const ucs_config_range_t *ports = &iface->config->ports;
    unsigned count = ports->last - ports->first + 1;
    int fd = -1;

    for (unsigned i = 0; i < count && fd < 0; i++) {
        addr->port = (uint16_t)(ports->first + (iface->super.id % count + i) % count);
        fd = tcp_listen_at(iface->config, addr, 0);
        if (fd < 0 && errno != EADDRINUSE && errno != EACCES) {
            break;
        }
    }
    return fd;
}

/* UCS_ERR_UNSUPPORTED means that only this address is unusable. */
static ucs_status_t tcp_report_listen_error(const tcp_iface_t *iface, const tcp_ifaddr_t *addr,
                                            int error)
{
    const ucs_config_range_t *ports = &iface->config->ports;
    ucs_sockaddr_t address = tcp_ifaddr_sockaddr(addr);
    char text[UCS_SOCKADDR_TEXT_MAX], doing[sizeof(text) + 16];

    ucs_sockaddr_format(&address.any, text);
    *strrchr(text, ':') = '\0';
    if (error == EADDRINUSE || (error == EACCES && ports->last != 0)) {
        ucs_setting_error(
            "tcp: no port is free on %s: %s (UCX_TCP_PORT_RANGE is %u-%u, and each worker "
            "needs a port)",
            text, ucs_errno_advice(error), ports->first, ports->last);
        return UCS_ERR_BUSY;
    }
    snprintf(doing, sizeof(doing), "listen on %s", text);
    return tcp_report_open_error(error, doing);
}

static ucs_status_t tcp_add_listener(tcp_iface_t *iface, int fd, const tcp_ifaddr_t *addr)
{
    tcp_listener_t *listener = &iface->listeners[iface->listener_count];

    listener->iface = iface;
    listener->loopback = tcp_ifaddr_is_loopback(addr);
    ucs_status_t status =
        uctx_acceptor_open(&listener->acceptor, iface->super.worker, fd, tcp_accept_identify);
    listener->acceptor.say_refused = tcp_accept_say_refused;
    iface->listener_count += status == UCS_OK;
    return status;
}

static ucs_status_t tcp_open_listener(tcp_iface_t *iface, tcp_local_addr_t local)
{
    tcp_address_t *address = tcp_iface_address(iface);
    int fd = -1;

    /* One port for all the addresses keeps the worker's address short. */
    if (address->count > 0) {
        local.addr.port = address->addrs[address->count - 1].port;
        fd = tcp_listen_at(iface->config, &local.addr, 0);
    }
    if (fd < 0 && (fd = tcp_listen_in_range(iface, &local.addr)) < 0) {
        return tcp_report_listen_error(iface, &local.addr, errno);
    }

    ucs_status_t status = tcp_add_listener(iface, fd, &local.addr);
    if (status != UCS_OK) {
        return status;
    }
    iface->pins[address->count] = local.pin;
    address->addrs[address->count++] = local.addr;

    /* The port is shared only now, so that another worker's first socket still finds it taken. */
    if (local.pin != 0 && ucs_socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1) &&
        (fd = tcp_listen_at(iface->config, &local.addr, local.pin)) >= 0) {
        return tcp_add_listener(iface, fd, &local.addr);
    }
    return UCS_OK;
}

ucs_status_t tcp_listen(tcp_iface_t *iface, const tcp_local_addr_t *addrs, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        ucs_status_t status = tcp_open_listener(iface, addrs[i]);
        if (status != UCS_OK && status != UCS_ERR_UNSUPPORTED) {
            return status;
        }
    }
    if (tcp_iface_address(iface)->count == 0) {
        ucs_diag("tcp: left out, since the devices have no address to listen on (check "
                 "UCX_NET_DEVICES and UCX_TCP_AF_PRIO)");
        return UCS_ERR_UNSUPPORTED;
    }

    for (unsigned i = 0; i < iface->listener_count; i++) {
        iface->listeners[i].acceptor.max_unidentified /= iface->listener_count;
    }
    return UCS_OK;
}

void tcp_listen_stop(tcp_iface_t *iface)
{
    for (unsigned i = 0; i < iface->listener_count; i++) {
        uctx_acceptor_close(&iface->listeners[i].acceptor);
    }
}

void tcp_listen_accept_all(tcp_iface_t *iface)
{
    for (unsigned i = 0; i < iface->listener_count; i++) {
        uct_acceptor_accept_all(&iface->listeners[i].acceptor);
    }
}
