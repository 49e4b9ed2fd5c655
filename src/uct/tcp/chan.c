/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Which link a channel sends on, and when the channel ends.
 *
 * If both sides have called, the link that the lower id called wins. The other side moves its
 * messages there and closes its own, so that replies carry the acknowledgements.
 *
 * A channel fails only when all that can still arrive has been delivered. When it loses a link that
 * it needs, it stops sending and reads on, until its other links have ended too or fall silent.
 * While the consumer has paused the channel, that decision is put off until it resumes.
 */
#include <uct/tcp/tcp.h>

#include <ucs/sys/machine.h>

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdlib.h>

static const double tcp_grace_seconds = 0.25;

static void tcp_chan_forget_trouble(tcp_chan_t *chan)
{
    free(chan->trouble_text);
    chan->trouble_text = NULL;
    chan->trouble = UCS_OK;
}

void tcp_chan_note_trouble(tcp_chan_t *chan, ucs_status_t status, const char *format, ...)
{
    char text[256], *all;
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);

    const char *earlier = chan->trouble_text;
    if (asprintf(&all, "%s%s%s", earlier ? earlier : "", earlier ? "; " : "", text) >= 0) {
        free(chan->trouble_text);
        chan->trouble_text = all;
    }
    if (chan->trouble == UCS_OK) {
        chan->trouble = status;
    }
}

static void tcp_chan_note_end(tcp_chan_t *chan, int error)
{
    if (chan->trouble != UCS_OK) {
        return;
    }

    if (error == 0 || error == ECONNRESET || error == EPIPE) {
        tcp_chan_note_trouble(chan, UCS_ERR_CONNECTION_RESET,
                              "its process has ended, or has closed the connection");
    } else if (error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH) {
        tcp_chan_note_trouble(chan, UCS_ERR_ENDPOINT_TIMEOUT,
                              "its host has stopped answering (UCX_TCP_KEEPIDLE, UCX_TCP_KEEPINTVL "
                              "and UCX_TCP_KEEPCNT say for how long it may)");
    } else {
        tcp_chan_note_trouble(chan, ucs_status_from_errno(error), "its socket has failed: %s",
                              ucs_errno_advice(error));
    }
}

static void tcp_chan_end(tcp_chan_t *chan, int error)
{
    tcp_chan_note_end(chan, error);
    uctx_chan_fail(&chan->super, chan->trouble, "%s",
                   chan->trouble_text ? chan->trouble_text : ucs_status_string(chan->trouble));
}

void tcp_chan_settle(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;

    link->needed = true;
    chan->tx.former_home = chan->tx.home;
    chan->tx.home = link;
    chan->tx.room = 0;
    if (chan->tx.former_home == NULL) {
        tcp_dial_stop(chan);
        tcp_chan_forget_trouble(chan);
    }
    if (link->route != NULL) {
        tcp_tx_announce(chan);
    }
    uct_task_schedule(tcp_worker_of(chan), &chan->tx.flush);
}

void tcp_chan_on_peer_settled(tcp_link_t *link)
{
    tcp_chan_t *chan = link->chan;
    const tcp_link_t *home = chan->tx.home;

    if (link->route == NULL && !chan->lost &&
        (home == NULL || (home->route != NULL && chan->super.peer.key < chan->super.iface->id))) {
        tcp_chan_settle(link);
    }
}

static void tcp_chan_start_grace(tcp_chan_t *chan)
{
    if (!chan->super.paused) {
        uctx_timer_start(tcp_worker_of(chan), &chan->grace, tcp_grace_seconds);
    }
}

void tcp_chan_lose(tcp_chan_t *chan, int error)
{
    if (!chan->lost) {
        chan->lost = true;
        tcp_chan_note_end(chan, error);
        tcp_tx_stop(chan);
        tcp_chan_start_grace(chan);
    }
}

void tcp_chan_on_hangup(tcp_link_t *link, int error)
{
    tcp_chan_t *chan = link->chan;

    if (link->state == TCP_LINK_READING) {
        tcp_chan_end(chan, error);
    } else if (link->state == TCP_LINK_GREETED && !link->needed && !link->has_sent) {
        tcp_dial_on_hangup(link, error);
    } else {
        if (link->needed) {
            tcp_chan_lose(chan, error);
        }
        tcp_link_destroy(link);
        tcp_chan_review(chan);
    }
}

static bool tcp_chan_can_hear(tcp_chan_t *chan)
{
    ucs_list_for_each (element, &chan->links) {
        if (tcp_link_at(element)->state != TCP_LINK_PARKED) {
            return true;
        }
    }
    return false;
}

/* The peer may have called, sent and gone, all before this side has looked at its door. */
static unsigned tcp_chan_run_review(uct_task_t *task)
{
    tcp_chan_t *chan = ucs_container_of(task, tcp_chan_t, review);

    if (chan->super.paused) {
        return 0;
    }
    if (!tcp_chan_can_hear(chan)) {
        tcp_listen_admit_all(tcp_iface_of(chan));
    }
    if (!tcp_chan_can_hear(chan)) {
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

static void tcp_chan_on_grace_over(uct_timer_t *timer)
{
    tcp_chan_t *chan = ucs_container_of(timer, tcp_chan_t, grace);

    tcp_listen_admit_all(tcp_iface_of(chan));
    if (chan->super.paused || chan->rx.heard || tcp_chan_has_input(chan)) {
        chan->rx.heard = false;
        tcp_chan_start_grace(chan);
    } else {
        tcp_chan_end(chan, 0);
    }
}

static void tcp_chan_resume(uct_chan_t *base)
{
    tcp_chan_t *chan = tcp_chan(base);

    tcp_rx_resume(chan);
    if (chan->lost) {
        tcp_chan_start_grace(chan);
    }
    if (chan->rx.link == NULL) {
        tcp_chan_review(chan);
    }
}

static bool tcp_chan_peer_gone(uct_chan_t *base)
{
    const tcp_chan_t *chan = tcp_chan(base);
    struct pollfd socket = {.fd = chan->tx.home ? chan->tx.home->fd : -1, .events = POLLRDHUP};

    return chan->lost || poll(&socket, 1, 0) == 1;
}

/* Where on this side the messages leave, or will if the first call wins. NULL if that is unknown.
 */
static const tcp_place_t *tcp_chan_home_place(const tcp_chan_t *chan)
{
    const tcp_address_t *local = tcp_iface_address(tcp_iface_of(chan));
    ucs_sockaddr_t address = {.any.sa_family = AF_UNSPEC};
    tcp_place_t home;

    if (chan->tx.home != NULL &&
        getsockname(chan->tx.home->fd, &address.any, &(socklen_t){sizeof(address)}) == 0) {
        tcp_place_set(&home, &address);
    } else if (chan->dial.count > 0) {
        const tcp_route_t *first = &chan->dial.routes[0];
        home = first->from != NULL ? *first->from : first->to;
    } else {
        return NULL;
    }

    for (unsigned i = 0; i < local->count; i++) {
        if (tcp_place_same_ip(&local->places[i], &home)) {
            return &local->places[i];
        }
    }
    return NULL;
}

static unsigned tcp_chan_list_devices(uct_chan_t *base, const uct_tl_resource_desc_t *opened,
                                      uct_chan_device_t *list)
{
    _Static_assert(TCP_MAX_PLACES + 1 <= UCT_CHAN_MAX_DEVICES, "the home and the rails fit");
    const tcp_chan_t *chan = tcp_chan(base);
    const tcp_place_t *home = tcp_chan_home_place(chan);
    unsigned count = home != NULL ? 1 + chan->tx.rail_count : 0;

    for (unsigned i = 0; i < count; i++) {
        const tcp_place_t *place = i == 0 ? home : chan->tx.rails[i - 1]->route->from;
        list[i] =
            (uct_chan_device_t){opened[place->device].tl_name, opened[place->device].dev_name};
    }
    return count;
}

static void tcp_chan_init(uct_chan_t *base)
{
    tcp_chan_t *chan = tcp_chan(base);

    chan->epoch = ++tcp_iface_of(chan)->last_epoch;
    ucs_list_init(&chan->links);
    uct_task_init(&chan->review, tcp_chan_run_review);
    uct_timer_init(&chan->grace, tcp_chan_on_grace_over);
    tcp_dial_init(chan);
    tcp_tx_init(chan);
    tcp_rx_init(chan);
    tcp_burst_init(chan);
}

static void tcp_chan_cleanup(uct_chan_t *base)
{
    tcp_chan_t *chan = tcp_chan(base);

    tcp_tx_stop(chan);
    ucs_list_for_each_safe (element, &chan->links) {
        tcp_link_destroy(tcp_link_at(element));
    }
    uct_task_cancel(&chan->review);
    uct_task_cancel(&chan->rx.parse_stash);
    uct_task_cancel(&chan->rx.acknowledge);
    uct_timer_stop(&chan->grace);
    uct_timer_stop(&chan->dial.timer);
    free(chan->dial.routes);
    free(chan->trouble_text);
}

const uct_chan_ops_t tcp_chan_ops = {
    .chan_size = sizeof(tcp_chan_t),
    .init = tcp_chan_init,
    .set_address = tcp_dial_set_address,
    .post = tcp_tx_post,
    .ready = tcp_tx_ready,
    .resume = tcp_chan_resume,
    .peer_gone = tcp_chan_peer_gone,
    .list_devices = tcp_chan_list_devices,
    .cleanup = tcp_chan_cleanup,
};
