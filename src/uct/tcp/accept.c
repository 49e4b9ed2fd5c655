/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Answering an incoming hello.
 *
 * A peer that has ended a channel may connect again at once, and the new connection may overtake
 * the old one's last messages. It then waits as a successor until the old channel has ended.
 */
#include <uct/tcp/tcp.h>

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* A connection whose hello has the right secret. */
typedef struct {
    ucs_list_t link; /* in iface->successors */
    int fd;
    bool loopback;
    tcp_hello_t hello;
} tcp_caller_t;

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

void tcp_accept_say_refused(int fd)
{
    tcp_reject(fd, TCP_NO_DESCRIPTORS);
}

static ucs_status_t tcp_accept_link(tcp_iface_t *iface, const tcp_caller_t *caller)
{
    const tcp_hello_t *hello = &caller->hello;
    bool early_data = hello->flags & TCP_HELLO_EARLY_DATA;

    tcp_chan_t *chan = tcp_chan(uct_chan_obtain(&iface->super, hello->src_id));
    if (chan == NULL) {
        return tcp_reject(caller->fd, TCP_NO_MEMORY);
    }

    tcp_link_t *link = tcp_link_create(chan, caller->fd,
                                       (tcp_link_origin_t){.local = early_data || caller->loopback,
                                                           .rail = hello->flags & TCP_HELLO_RAIL,
                                                           .defers_reply = early_data});
    if (link == NULL) {
        tcp_chan_check_links(chan);
        return tcp_reject(caller->fd, TCP_NO_MEMORY);
    }

    /*
     * A peer that sends early data may have closed its socket already. A reply would then cause a
     * reset, which discards what that socket has yet to send.
     */
    if (!link->origin.defers_reply) {
        tcp_reply_t reply = tcp_accepting_reply(chan);
        tcp_send_reply(caller->fd, &reply);
    }
    chan->peer_epoch = hello->src_epoch;
    tcp_link_set_state(link, TCP_LINK_IDLE);
    return UCS_OK;
}

static ucs_status_t tcp_accept_later(tcp_chan_t *predecessor, const tcp_caller_t *caller)
{
    tcp_caller_t *copy = malloc(sizeof(*copy));
    if (copy == NULL) {
        return tcp_reject(caller->fd, TCP_NO_MEMORY);
    }

    *copy = *caller;
    ucs_list_append(&tcp_iface_of(predecessor)->successors, &copy->link);
    tcp_chan_on_successor(predecessor);
    return UCS_OK;
}

/* Takes the socket over, if it succeeds. */
static ucs_status_t tcp_accept(tcp_iface_t *iface, const tcp_caller_t *caller)
{
    const tcp_hello_t *hello = &caller->hello;
    tcp_chan_t *chan = tcp_chan(uct_chan_find(&iface->super, hello->src_id));

    if (chan != NULL && chan->peer_epoch == 0) {
        tcp_connect_peek_epoch(chan);
    }
    if ((chan != NULL && chan->peer_epoch > hello->src_epoch) ||
        (hello->dst_epoch != 0 && (chan == NULL || chan->epoch != hello->dst_epoch))) {
        return tcp_reject(caller->fd, TCP_STALE);
    }
    if ((hello->flags & TCP_HELLO_RAIL) && !tcp_rails_have_room(caller->fd)) {
        return tcp_reject(caller->fd, TCP_NO_DESCRIPTORS);
    }
    return chan != NULL && chan->peer_epoch != 0 && chan->peer_epoch != hello->src_epoch
               ? tcp_accept_later(chan, caller)
               : tcp_accept_link(iface, caller);
}

ucs_status_t tcp_accept_identify(uct_acceptor_t *acceptor, int fd)
{
    tcp_listener_t *listener = ucs_container_of(acceptor, tcp_listener_t, acceptor);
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
    return tcp_accept(listener->iface,
                      &(tcp_caller_t){.fd = fd, .loopback = listener->loopback, .hello = hello});
}

/* Runs after a channel has ended. */
static unsigned tcp_accept_run_admit(uct_task_t *task)
{
    tcp_iface_t *iface = ucs_container_of(task, tcp_iface_t, admit);
    ucs_list_t batch;

    ucs_list_init(&batch);
    ucs_list_splice(&batch, &iface->successors);
    ucs_list_for_each_safe (element, &batch) {
        tcp_caller_t *caller = ucs_container_of(element, tcp_caller_t, link);
        if (tcp_accept(iface, caller) != UCS_OK) {
            close(caller->fd);
        }
        free(caller);
    }
    return 1;
}

void tcp_accept_init(tcp_iface_t *iface)
{
    ucs_list_init(&iface->successors);
    uct_task_init(&iface->admit, tcp_accept_run_admit);
}

void tcp_accept_cleanup(tcp_iface_t *iface)
{
    uct_task_cancel(&iface->admit);
    ucs_list_for_each_safe (element, &iface->successors) {
        tcp_caller_t *caller = ucs_container_of(element, tcp_caller_t, link);
        close(caller->fd);
        free(caller);
    }
}
