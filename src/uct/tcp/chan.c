/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Choosing a channel's primary link, which carries its messages, and ending the channel.
 *
 * If both sides connect at once, the link made by the side with the lower id wins. The other side
 * moves its messages there and closes its own link, so that TCP ACKs can ride on replies.
 *
 * A channel fails only after all that can still arrive has been delivered. When a link that it
 * sends on breaks, the channel drains: it stops sending, and reads on until its other links have
 * ended too or have been silent for tcp_drain_seconds. A peer that closes sends a FIN on each link,
 * behind data that may need resending, so those are all waited for. While the consumer has paused
 * the channel, it does not end.
 */
#include <uct/tcp/tcp.h>

#include <ucs/sys/machine.h>

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>

static const double tcp_drain_seconds = 0.25;

/* How long a channel that the peer has replaced waits for its end, which may need resending. */
static const double tcp_succession_seconds = 1.0;

static void tcp_chan_clear_error(tcp_chan_t *chan)
{
    free(chan->error_text);
    chan->error_text = NULL;
    chan->error = UCS_OK;
}

void tcp_chan_note_error(tcp_chan_t *chan, ucs_status_t status, const char *format, ...)
{
    char text[256], *all;
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    const char *earlier = chan->error_text;
    if (asprintf(&all, "%s%s%s", earlier ? earlier : "", earlier ? "; " : "", text) >= 0) {
        free(chan->error_text);
        chan->error_text = all;
    }
    if (chan->error == UCS_OK) {
        chan->error = status;
    }
}

static void tcp_chan_note_hangup(tcp_chan_t *chan, int error)
{
    /* After a FIN, a reset shows as EPIPE. Without one, the peer's kernel may have dropped data. */
    if (error != 0 && error != EPIPE) {
        chan->super.lost |= UCT_CHAN_LOST_INPUT;
    }
    if (chan->error != UCS_OK) {
        return;
    }

    if (error == 0 || error == ECONNRESET || error == EPIPE) {
        tcp_chan_note_error(chan, UCS_ERR_CONNECTION_RESET,
                            "its process has ended, or has closed the connection");
    } else if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH) {
        tcp_chan_note_error(chan, UCS_ERR_ENDPOINT_TIMEOUT,
                            "its host has stopped answering (UCX_TCP_KEEPIDLE, UCX_TCP_KEEPINTVL "
                            "and UCX_TCP_KEEPCNT say for how long it may)");
    } else {
        tcp_chan_note_error(chan, ucs_status_from_errno(error), "its socket has failed: %s",
                            ucs_errno_advice(error));
    }
}

static void tcp_chan_end(tcp_chan_t *chan, int error)
{
    tcp_chan_note_hangup(chan, error);
    if (chan->super.sink.remaining > 0) {
        chan->super.lost |= UCT_CHAN_LOST_INPUT;
    }
    ucs_list_for_each (element, &chan->links) {
        tcp_receipts_write_off(tcp_link_at(element));
    }

    unsigned lost = chan->super.lost;
    uctx_chan_fail(&chan->super, chan->error, "%s%s%s",
                   chan->error_text ? chan->error_text : ucs_status_string(chan->error),
                   lost & UCT_CHAN_LOST_OUTPUT ? "; the last messages to it were lost" : "",
                   lost & UCT_CHAN_LOST_INPUT ? "; its last messages may have been lost" : "");
    tcp_receipts_check(chan);
}

void tcp_chan_set_primary(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;

    assert(!chan->draining && chan->tx.old_primary == NULL && !tcp_tx_uses(link));
    assert(link->state >= TCP_LINK_EARLY_DATA && !link->origin.rail);
    chan->tx.old_primary = chan->tx.primary;
    chan->tx.primary = link;
    chan->tx.room = 0;
    if (chan->tx.old_primary == NULL) {
        tcp_connect_stop(chan);
        tcp_chan_clear_error(chan);
    }
    if (link->origin.route != NULL) {
        tcp_tx_announce(chan);
    }
    uct_task_schedule(tcp_worker_of(chan), &chan->tx.flush);
}

void tcp_chan_on_peer_primary(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;
    const tcp_link_t *primary = chan->tx.primary;

    if (link->origin.route == NULL && !link->origin.rail && !chan->draining &&
        (primary == NULL ||
         (primary->origin.route != NULL && chan->super.peer.key < chan->super.iface->id))) {
        tcp_chan_set_primary(link);
    }
}

static void tcp_chan_start_drain_timer(tcp_chan_t *chan)
{
    if (!chan->super.paused) {
        uctx_timer_start(tcp_worker_of(chan), &chan->drain_timer, tcp_drain_seconds);
    }
}

void tcp_chan_start_draining(tcp_chan_t *chan, int error)
{
    if (!chan->draining) {
        chan->draining = true;
        tcp_chan_note_hangup(chan, error);
        tcp_tx_stop(chan);
        tcp_chan_start_drain_timer(chan);
    }
}

void tcp_chan_on_successor(tcp_chan_t *chan)
{
    if (!chan->draining) {
        tcp_chan_note_error(chan, UCS_ERR_CONNECTION_RESET,
                            "it has given the connection up, and is making a new one");
        tcp_connect_stop(chan);
        tcp_chan_start_draining(chan, 0);
        uctx_timer_start(tcp_worker_of(chan), &chan->drain_timer, tcp_succession_seconds);
    }
}

void tcp_chan_on_hangup(tcp_link_t *link, int error)
{
    tcp_chan_t *chan = link->chan;
    /* After an orderly end, the rails' own FINs acknowledge their last stripes. */
    bool awaits_rails = chan->tx.rail_count > 0 && error == 0 && link->stash == NULL &&
                        chan->super.sink.remaining == 0;

    if (link->state == TCP_LINK_RECEIVING && !awaits_rails) {
        chan->super.lost |= link->stash != NULL ? UCT_CHAN_LOST_INPUT : 0;
        tcp_chan_end(chan, error);
    } else if (link->state == TCP_LINK_HELLO_SENT) {
        tcp_dial_on_hangup(link, error);
    } else {
        if (tcp_receipts_write_off(link) || tcp_tx_uses(link)) {
            tcp_chan_start_draining(chan, error);
        }
        chan->got_fin |= chan->draining && error == 0;
        tcp_link_destroy(link);
        tcp_chan_check_links(chan);
    }
}

static bool tcp_chan_can_receive(tcp_chan_t *chan)
{
    ucs_list_for_each (element, &chan->links) {
        if (tcp_link_at(element)->state != TCP_LINK_PARKED) {
            return true;
        }
    }
    /* The race may be waiting for a descriptor. */
    return chan->connector.started && chan->connector.next < chan->connector.count;
}

/* The peer may have connected, sent and exited before this side has accepted the connection. */
static unsigned tcp_chan_run_check_links(uct_task_t *task)
{
    tcp_chan_t *chan = ucs_container_of(task, tcp_chan_t, check_links);

    if (chan->super.paused) {
        return 0;
    }
    if (!tcp_chan_can_receive(chan)) {
        tcp_listen_accept_all(tcp_iface_of(chan));
    }
    if (!tcp_chan_can_receive(chan)) {
        tcp_chan_end(chan, 0);
    }
    return 1;
}

static bool tcp_chan_has_input(tcp_chan_t *chan)
{
    ucs_list_for_each (element, &chan->links) {
        const tcp_link_t *link = tcp_link_at(element);
        struct pollfd socket = {.fd = link->fd, .events = POLLIN};
        if (tcp_link_is_read(link) && poll(&socket, 1, 0) == 1) {
            return true;
        }
    }
    return false;
}

/* Any of these links ends by the peer's FIN or reset, or else by the keepalive. */
static bool tcp_chan_awaits_fin(tcp_chan_t *chan)
{
    if (!chan->got_fin || (chan->super.lost & UCT_CHAN_LOST_INPUT)) {
        return false;
    }
    ucs_list_for_each (element, &chan->links) {
        const tcp_link_t *link = tcp_link_at(element);
        if (!link->origin.local &&
            (link->state == TCP_LINK_IDLE || link->state == TCP_LINK_RECEIVING)) {
            return true;
        }
    }
    return false;
}

static void tcp_chan_on_drain_timer(uct_timer_t *timer)
{
    tcp_chan_t *chan = ucs_container_of(timer, tcp_chan_t, drain_timer);

    tcp_listen_accept_all(tcp_iface_of(chan));
    if (chan->super.paused || chan->rx.had_input || tcp_chan_has_input(chan) ||
        tcp_chan_awaits_fin(chan)) {
        chan->rx.had_input = false;
        tcp_chan_start_drain_timer(chan);
    } else {
        tcp_chan_end(chan, 0);
    }
}

static void tcp_chan_resume(uct_chan_t *base)
{
    tcp_chan_t *chan = tcp_chan(base);

    tcp_rx_resume(chan);
    if (chan->draining) {
        tcp_chan_start_drain_timer(chan);
    }
    if (chan->rx.link == NULL) {
        tcp_chan_check_links(chan);
    }
}

static bool tcp_chan_peer_gone(uct_chan_t *base)
{
    const tcp_chan_t *chan = tcp_chan(base);
    struct pollfd socket = {.fd = chan->tx.primary ? chan->tx.primary->fd : -1,
                            .events = POLLRDHUP};

    return chan->draining || poll(&socket, 1, 0) == 1;
}

/* The local address of the primary link or, before there is one, of the best route; or NULL. */
static const tcp_ifaddr_t *tcp_chan_primary_addr(const tcp_chan_t *chan)
{
    const tcp_address_t *local = tcp_iface_address(tcp_iface_of(chan));
    ucs_sockaddr_t address = {.any.sa_family = AF_UNSPEC};
    tcp_ifaddr_t primary;

    if (chan->tx.primary != NULL &&
        getsockname(chan->tx.primary->fd, &address.any, &(socklen_t){sizeof(address)}) == 0) {
        tcp_ifaddr_set(&primary, &address);
    } else if (chan->connector.count > 0) {
        const tcp_route_t *first = &chan->connector.routes[0];
        primary = first->from != NULL ? *first->from : first->to;
    } else {
        return NULL;
    }

    for (unsigned i = 0; i < local->count; i++) {
        if (tcp_ifaddr_same_ip(&local->addrs[i], &primary)) {
            return &local->addrs[i];
        }
    }
    return NULL;
}

static unsigned tcp_chan_list_devices(uct_chan_t *base, const uct_tl_resource_desc_t *opened,
                                      uct_chan_device_t *list)
{
    _Static_assert(TCP_MAX_RAILS + 1 <= UCT_CHAN_MAX_DEVICES, "the primary link and the rails fit");
    const tcp_chan_t *chan = tcp_chan(base);
    const tcp_ifaddr_t *primary = tcp_chan_primary_addr(chan);
    unsigned count = 0;

    for (unsigned i = 0; primary != NULL && i <= chan->tx.rail_count; i++) {
        if (i == 0 || !chan->tx.rails[i - 1]->origin.extra) {
            unsigned device =
                (i == 0 ? primary : chan->tx.rails[i - 1]->origin.route->from)->device;
            list[count++] = (uct_chan_device_t){opened[device].tl_name, opened[device].dev_name};
        }
    }
    return count;
}

static void tcp_chan_init(uct_chan_t *base)
{
    tcp_chan_t *chan = tcp_chan(base);

    chan->epoch = ++tcp_iface_of(chan)->last_epoch;
    ucs_list_init(&chan->links);
    uct_task_init(&chan->check_links, tcp_chan_run_check_links);
    uct_timer_init(&chan->drain_timer, tcp_chan_on_drain_timer);
    tcp_connect_init(chan);
    tcp_tx_init(chan);
    tcp_rx_init(chan);
    tcp_burst_init(chan);
    tcp_receipts_init(chan);
}

static void tcp_chan_cleanup(uct_chan_t *base)
{
    tcp_chan_t *chan = tcp_chan(base);

    assert(ucs_list_is_empty(&base->queue));
    tcp_tx_stop(chan);
    ucs_list_for_each_safe (element, &chan->links) {
        tcp_link_destroy(tcp_link_at(element));
    }
    assert(chan->link_count == 0 && chan->rx.link == NULL);
    uct_task_cancel(&chan->check_links);
    uct_task_cancel(&chan->rx.parse_stash);
    uct_task_cancel(&chan->rx.acknowledge);
    uct_timer_stop(&chan->drain_timer);
    uct_timer_stop(&chan->connector.timer);
    uct_timer_stop(&chan->receipts.timer);
    if (!ucs_list_is_empty(&tcp_iface_of(chan)->successors)) {
        uct_task_schedule(tcp_worker_of(chan), &tcp_iface_of(chan)->admit);
    }
    free(chan->connector.routes);
    free(chan->error_text);
}

const uct_chan_ops_t tcp_chan_ops = {
    .chan_size = sizeof(tcp_chan_t),
    .init = tcp_chan_init,
    .set_address = tcp_connect_set_address,
    .post = tcp_tx_post,
    .ready = tcp_tx_ready,
    .resume = tcp_chan_resume,
    .push = tcp_tx_push,
    .is_safe = tcp_receipts_is_safe,
    .await_receipt = tcp_receipts_await,
    .peer_gone = tcp_chan_peer_gone,
    .list_devices = tcp_chan_list_devices,
    .cleanup = tcp_chan_cleanup,
};
