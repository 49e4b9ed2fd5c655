/* SPDX-License-Identifier: BSD-3-Clause */

/* Accepting connections. Each address has its own socket, so excluded devices get no listener. */
#include <uct/tcp/tcp.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <string.h>

tcp_reply_t tcp_accepting_reply(tcp_chan_t *chan)
{
    return (tcp_reply_t){.preamble = {TCP_MAGIC, TCP_VERSION},
                         .result = TCP_ACCEPTED,
                         .reply_secret = tcp_iface_address(tcp_iface_of(chan))->reply_secret,
                         .epoch = chan->epoch};
}

/* A new socket has room for these few bytes. If it has failed, the next read reports that. */
static void tcp_send_reply(int fd, const tcp_reply_t *reply)
{
    send(fd, reply, sizeof(*reply), MSG_NOSIGNAL);
}

static ucs_status_t tcp_reject(int fd, tcp_result_t result)
{
    tcp_send_reply(fd, &(tcp_reply_t){.preamble = {TCP_MAGIC, TCP_VERSION}, .result = result});
    return UCS_ERR_REJECTED;
}

/* False if the hello is from a channel that has ended. A newer epoch fails the current channel. */
static bool tcp_reconcile_epochs(tcp_iface_t *iface, const tcp_hello_t *hello)
{
    tcp_chan_t *chan = tcp_chan(uct_chan_find(&iface->super, hello->src_id));

    if (chan != NULL && chan->peer_epoch > hello->src_epoch) {
        return false;
    }
    if (hello->dst_epoch != 0 && (chan == NULL || chan->epoch != hello->dst_epoch)) {
        return false;
    }
    if (chan != NULL && chan->peer_epoch != 0 && chan->peer_epoch != hello->src_epoch) {
        uctx_chan_fail(&chan->super, UCS_ERR_CONNECTION_RESET,
                       "it has given the connection up, and is making a new one");
    }
    return true;
}

static bool tcp_peer_is_local(const tcp_listener_t *listener, const tcp_hello_t *hello)
{
    const tcp_address_t *address = tcp_iface_address(listener->iface);
    return hello->early_data ||
           tcp_ifaddr_is_loopback(&address->addrs[listener - listener->iface->listeners]);
}

static ucs_status_t tcp_accept(tcp_listener_t *listener, int fd, const tcp_hello_t *hello)
{
    if (!tcp_reconcile_epochs(listener->iface, hello)) {
        return tcp_reject(fd, TCP_STALE);
    }

    tcp_chan_t *chan = tcp_chan(uct_chan_obtain(&listener->iface->super, hello->src_id));
    if (chan == NULL) {
        return tcp_reject(fd, TCP_NO_MEMORY);
    }

    tcp_link_t *link =
        tcp_link_create(chan, fd,
                        (tcp_link_origin_t){.local = tcp_peer_is_local(listener, hello),
                                            .defers_reply = hello->early_data != 0});
    if (link == NULL) {
        tcp_chan_check_links(chan);
        return tcp_reject(fd, TCP_NO_MEMORY);
    }

    /*
     * A peer that sends early data may have closed its socket already. A reply would then cause a
     * reset, which discards what that socket has yet to send.
     */
    if (!link->origin.defers_reply) {
        tcp_reply_t reply = tcp_accepting_reply(chan);
        tcp_send_reply(fd, &reply);
    }
    chan->peer_epoch = hello->src_epoch;
    tcp_link_set_state(link, TCP_LINK_IDLE);
    return UCS_OK;
}

static ucs_status_t tcp_identify(uct_acceptor_t *base, int fd)
{
    tcp_listener_t *listener = ucs_container_of(base, tcp_listener_t, acceptor);
    tcp_hello_t hello;

    ssize_t length = recv(fd, &hello, sizeof(hello), MSG_PEEK);
    if (length <= 0) {
        return length < 0 && errno == EAGAIN ? UCS_INPROGRESS : UCS_ERR_REJECTED;
    }
    if ((size_t)length < sizeof(hello.preamble)) {
        return UCS_INPROGRESS;
    }
    if (hello.preamble.magic != TCP_MAGIC) {
        return UCS_ERR_REJECTED;
    }
    if (hello.preamble.version != TCP_VERSION) {
        return tcp_reject(fd, TCP_WRONG_VERSION);
    }
    if ((size_t)length < sizeof(hello)) {
        return UCS_INPROGRESS;
    }

    if (recv(fd, &hello, sizeof(hello), 0) != length ||
        hello.hello_secret != tcp_iface_address(listener->iface)->hello_secret) {
        return tcp_reject(fd, TCP_WRONG_SECRET);
    }
    return tcp_accept(listener, fd, &hello);
}

/* Returns the socket, having filled in the port that the kernel chose for 0; or else -1. */
static int tcp_listen_at(const tcp_config_t *config, tcp_ifaddr_t *addr)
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
    if (bind(fd, &address.any, length) != 0 || listen(fd, SOMAXCONN) != 0 ||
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
        fd = tcp_listen_at(iface->config, addr);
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
        ucs_error("tcp: no port is free on %s: %s (UCX_TCP_PORT_RANGE is %u-%u, and each worker "
                  "needs a port)",
                  text, ucs_errno_advice(error), ports->first, ports->last);
        return UCS_ERR_BUSY;
    }
    snprintf(doing, sizeof(doing), "listen on %s", text);
    return tcp_report_open_error(error, doing);
}

static ucs_status_t tcp_open_listener(tcp_iface_t *iface, tcp_ifaddr_t addr)
{
    tcp_address_t *address = tcp_iface_address(iface);
    tcp_listener_t *listener = &iface->listeners[address->count];

    int fd = tcp_listen_in_range(iface, &addr);
    if (fd < 0) {
        return tcp_report_listen_error(iface, &addr, errno);
    }

    listener->iface = iface;
    ucs_status_t status =
        uctx_acceptor_open(&listener->acceptor, iface->super.worker, fd, tcp_identify);
    if (status == UCS_OK) {
        address->addrs[address->count++] = addr;
    }
    return status;
}

ucs_status_t tcp_listen(tcp_iface_t *iface, const tcp_ifaddr_t *addrs, unsigned count)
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
    return UCS_OK;
}

void tcp_listen_stop(tcp_iface_t *iface)
{
    for (unsigned i = 0; i < tcp_iface_address(iface)->count; i++) {
        uctx_acceptor_close(&iface->listeners[i].acceptor);
    }
}

void tcp_listen_accept_all(tcp_iface_t *iface)
{
    for (unsigned i = 0; i < tcp_iface_address(iface)->count; i++) {
        uct_acceptor_accept_all(&iface->listeners[i].acceptor);
    }
}
