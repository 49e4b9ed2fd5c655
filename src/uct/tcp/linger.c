/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Keeping a socket open until its data is safe (receipt.c), past the end of its channel.
 *
 * Such a link lingers: it has sent its FIN, and its input is dropped. Closing the interface waits a
 * little for these, and then the process keeps them (process.c). Its exit waits longer, also for
 * open links. Each wait is limited, since the peer may read only after it has ended. It is short if
 * the application has given the peer up, and there is none for a peer in this process. What is left
 * then goes to the kernel, which soon gives up on a peer that does not read.
 */
#include <uct/tcp/linger.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double tcp_linger_tick_seconds = 0.05;
static const double tcp_linger_brief_seconds = 0.5; /* longer than a delayed ACK */
static const double tcp_linger_notice_seconds = 15;

int tcp_drop_input(int fd)
{
    enum {
        MAX_READS = 1024
    };
    static char never_written[TCP_BUFFER_SIZE];
    ssize_t length = 1;

    for (int i = 0; i < MAX_READS && length > 0; i++) {
        length = recv(fd, never_written, sizeof(never_written), MSG_TRUNC);
    }
    return length > 0 ? EAGAIN : length == 0 ? 0 : errno;
}

/*
 * The kernel goes on sending for a closed socket, but resets the connection as soon as data
 * arrives. A filter that truncates every packet to its TCP header prevents that, where it is
 * allowed.
 */
static void tcp_leave_to_kernel(int fd)
{
    struct sock_filter headers_only = BPF_STMT(BPF_RET | BPF_K, 1);
    struct sock_fprog filter;

    memset(&filter, 0, sizeof(filter)); /* the kernel reads the padding too */
    filter.len = 1;
    filter.filter = &headers_only;
    tcp_keepalive_release(fd);
    setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter));
    tcp_drop_input(fd);
}

static size_t tcp_linger_bytes(const tcp_link_t *link)
{
    return tcp_link_unsafe_bytes(link, link->linger.end);
}

static void tcp_linger_warn(const tcp_link_t *link, const char *fate, const char *detail)
{
    char text[UCS_SOCKADDR_TEXT_MAX];

    ucs_warn("tcp: %zu bytes of completed sends have not reached %s, and %s%s",
             tcp_linger_bytes(link), ucs_sockaddr_format(&link->linger.peer.any, text), fate,
             detail);
}

bool tcp_linger_check(const tcp_link_t *link)
{
    int error = tcp_drop_input(link->fd);

    if (error == EAGAIN && tcp_keepalive_has_expired(link->fd, link->linger.max_silence)) {
        error = ETIMEDOUT;
    }
    /* A peer that has closed the connection reads no more. */
    if (error == 0 || error == EPIPE || tcp_linger_bytes(link) == 0) {
        return false;
    }
    if (error != EAGAIN) {
        tcp_linger_warn(link, "are lost: ", ucs_errno_advice(error));
    }
    return error == EAGAIN;
}

bool tcp_linger_begin(tcp_link_t *link, uct_chan_linger_t patience)
{
    link->linger.patience = patience;
    link->linger.end = link->output.needed;
    /* This sends what Nagle's algorithm was holding back. */
    ucs_socket_set(link->fd, IPPROTO_TCP, TCP_NODELAY, 1);
    if (tcp_linger_bytes(link) == 0) {
        return false;
    }
    if (patience == UCT_CHAN_LINGER_NOT) {
        tcp_leave_to_kernel(link->fd);
        return false;
    }
    return getpeername(link->fd, &link->linger.peer.any, &(socklen_t){sizeof(ucs_sockaddr_t)}) == 0;
}

void tcp_wait_next_round(tcp_wait_t *wait)
{
    double pause = wait->seconds < 4 * tcp_linger_tick_seconds ? wait->seconds / 4 + 20e-6
                                                               : tcp_linger_tick_seconds;

    usleep((useconds_t)(pause * 1e6));
    wait->before = wait->seconds;
    wait->seconds = ucs_clock_seconds() - wait->started;
}

bool tcp_wait_for(const tcp_wait_t *wait, const tcp_link_t *link)
{
    if (link->linger.patience == UCT_CHAN_LINGER_NOT) {
        tcp_leave_to_kernel(link->fd);
        return false;
    }
    if (!tcp_linger_check(link)) {
        return false;
    }

    if (wait->seconds >= link->linger.max_seconds ||
        (wait->seconds >= tcp_linger_brief_seconds &&
         link->linger.patience == UCT_CHAN_LINGER_BRIEFLY)) {
        tcp_linger_warn(link, "will be lost unless it reads them soon",
                        link->linger.patience == UCT_CHAN_LINGER_FULLY
                            ? " (UCX_TCP_LINGER limits the wait)"
                            : "");
        tcp_leave_to_kernel(link->fd);
        return false;
    }
    if (wait->before < tcp_linger_notice_seconds && wait->seconds >= tcp_linger_notice_seconds) {
        tcp_linger_warn(link, "this process is waiting for it to read them",
                        " (UCX_TCP_LINGER limits the wait)");
    }
    return true;
}

static void tcp_linger_free(tcp_link_t *link)
{
    tcp_process_remove_link(link);
    ucs_list_remove(&link->link);
    close(link->fd);
    free(link);
}

static void tcp_linger_on_timer(uct_timer_t *timer)
{
    tcp_iface_t *iface = ucs_container_of(timer, tcp_iface_t, linger_timer);

    ucs_list_for_each_safe (element, &iface->lingering) {
        if (!tcp_linger_check(tcp_link_at(element))) {
            tcp_linger_free(tcp_link_at(element));
        }
    }
    if (!ucs_list_is_empty(&iface->lingering)) {
        uctx_timer_start(iface->super.worker, timer, tcp_linger_tick_seconds);
    }
}

void tcp_linger_take(tcp_link_t *link, bool connected)
{
    const uct_chan_t *chan = &link->chan->super;
    tcp_iface_t *iface = tcp_iface_of(link->chan);
    uct_chan_linger_t patience = chan->linger;
    bool lingers = false;

    /* The channel has reported that loss, or has found its peer unfit. */
    if ((chan->lost & UCT_CHAN_LOST_OUTPUT) || chan->status == UCS_ERR_IO_ERROR) {
        patience = UCT_CHAN_LINGER_NOT;
    }
    if (connected) {
        lingers = tcp_linger_begin(link, patience) && tcp_linger_check(link);
        /* Closing with unread input would reset the connection. */
        tcp_drop_input(link->fd);
        /* close() sends no FIN while a forked child holds the descriptor. */
        shutdown(link->fd, SHUT_WR);
        link->output.written++;
    }

    tcp_process_detach_link(link);
    if (lingers && ucs_list_is_empty(&iface->lingering)) {
        uctx_timer_start(iface->super.worker, &iface->linger_timer, tcp_linger_tick_seconds);
    }
    ucs_list_append(&iface->lingering, &link->link);
    if (!lingers) {
        tcp_linger_free(link);
    }
}

void tcp_linger_cleanup(tcp_iface_t *iface)
{
    tcp_wait_t wait = {.started = ucs_clock_seconds()};

    uct_timer_stop(&iface->linger_timer);
    ucs_list_for_each (element, &iface->lingering) {
        tcp_link_t *link = tcp_link_at(element);
        if (link->linger.peer_id == iface->super.id || tcp_process_has_peer(link)) {
            link->linger.patience = UCT_CHAN_LINGER_NOT;
        }
    }

    while (!ucs_list_is_empty(&iface->lingering)) {
        tcp_wait_next_round(&wait);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a link leaves the list as it is freed. */
        ucs_list_for_each_safe (element, &iface->lingering) {
            tcp_link_t *link = tcp_link_at(element);
            if (!tcp_wait_for(&wait, link)) {
                tcp_linger_free(link);
            } else if (wait.seconds >= iface->config->destroy_linger) {
                tcp_linger_warn(link, "will be lost if this process ends first without exit(0)",
                                " (UCX_TCP_DESTROY_LINGER limits the wait)");
                ucs_list_remove(element);
                tcp_process_keep_link(link);
            }
        }
    }
}

void tcp_linger_init(tcp_iface_t *iface)
{
    ucs_list_init(&iface->lingering);
    uct_timer_init(&iface->linger_timer, tcp_linger_on_timer);
}
