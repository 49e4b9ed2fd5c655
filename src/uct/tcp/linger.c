/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Keeping a socket open until its data is safe (receipt.c), past the end of its channel.
 *
 * Such a link lingers: it has sent its FIN, and its input is dropped. Closing the interface waits
 * for these, and a process that exits waits for its open links likewise. The wait is short if the
 * application has given the peer up, and there is none for a peer in this process, which may be
 * unable to read meanwhile. What is left then goes to the kernel, which delivers it only if the
 * peer reads within some minutes.
 */
#include <uct/tcp/tcp.h>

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
static const double tcp_linger_notice_seconds = 10;

/* The interfaces and links of all threads. */
static pthread_mutex_t tcp_process_lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t tcp_process_ifaces, tcp_process_links;
static bool tcp_process_fails; /* it is exiting with a status other than 0 */

static void tcp_process_acquire(void)
{
    pthread_mutex_lock(&tcp_process_lock);
}

static void tcp_process_release(void)
{
    pthread_mutex_unlock(&tcp_process_lock);
}

static void tcp_process_add(ucs_list_t *list, ucs_list_t *element)
{
    tcp_process_acquire();
    ucs_list_append(list, element);
    tcp_process_release();
}

static void tcp_process_remove(ucs_list_t *element)
{
    tcp_process_acquire();
    ucs_list_unlink(element);
    tcp_process_release();
}

/* The caller holds the lock. */
static bool tcp_peer_is_in_process(const tcp_link_t *link)
{
    ucs_list_for_each (element, &tcp_process_ifaces) {
        if (ucs_container_of(element, tcp_iface_t, in_process)->super.id == link->linger.peer_id) {
            return true;
        }
    }
    return false;
}

/* Returns EAGAIN while the connection is open, 0 after the peer's FIN, or else its error. */
static int tcp_drop_input(int fd)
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
    return tcp_link_unsafe_bytes(link, link->output.needed);
}

static void tcp_linger_warn(const tcp_link_t *link, const char *fate, const char *detail)
{
    char text[UCS_SOCKADDR_TEXT_MAX];

    ucs_warn("tcp: %zu bytes of completed sends have not reached %s, and %s%s",
             tcp_linger_bytes(link), ucs_sockaddr_format(&link->linger.peer.any, text), fate,
             detail);
}

/* Returns whether the link has data that is not safe, and that may yet become so. */
static bool tcp_linger_check(const tcp_link_t *link)
{
    int error = tcp_drop_input(link->fd);

    if (error == EAGAIN && tcp_keepalive_has_expired(link->linger.iface->config, link->fd)) {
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

/* Returns whether there is anything to wait for. */
static bool tcp_linger_begin(tcp_link_t *link, uct_chan_linger_t patience)
{
    link->linger.patience = patience;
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

/* A blocking wait for several links, in rounds. */
typedef struct {
    double started;
    double seconds;
    double before; /* `seconds`, in the last round */
} tcp_wait_t;

static void tcp_wait_next_round(tcp_wait_t *wait)
{
    double pause = wait->seconds < 4 * tcp_linger_tick_seconds ? wait->seconds / 4 + 20e-6
                                                               : tcp_linger_tick_seconds;

    usleep((useconds_t)(pause * 1e6));
    wait->before = wait->seconds;
    wait->seconds = ucs_clock_seconds() - wait->started;
}

/* Returns whether to wait for the link for another round. */
static bool tcp_wait_for(const tcp_wait_t *wait, const tcp_link_t *link)
{
    if (link->linger.patience == UCT_CHAN_LINGER_NOT) {
        tcp_leave_to_kernel(link->fd);
        return false;
    }
    if (!tcp_linger_check(link)) {
        return false;
    }

    if (wait->seconds >= link->linger.iface->config->linger ||
        (wait->seconds >= tcp_linger_brief_seconds &&
         link->linger.patience == UCT_CHAN_LINGER_BRIEFLY)) {
        tcp_linger_warn(link, "will be lost unless it reads them within a few minutes", "");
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
    tcp_process_remove(&link->linger.in_process);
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
    tcp_iface_t *iface = link->linger.iface;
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

    tcp_process_acquire();
    link->chan = NULL;
    tcp_process_release();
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
    tcp_process_acquire();
    ucs_list_for_each (element, &iface->lingering) {
        if (tcp_peer_is_in_process(tcp_link_at(element))) {
            tcp_link_at(element)->linger.patience = UCT_CHAN_LINGER_NOT;
        }
    }
    tcp_process_release();

    while (!ucs_list_is_empty(&iface->lingering)) {
        tcp_wait_next_round(&wait);
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a link leaves the list as it is freed. */
        ucs_list_for_each_safe (element, &iface->lingering) {
            if (!tcp_wait_for(&wait, tcp_link_at(element))) {
                tcp_linger_free(tcp_link_at(element));
            }
        }
    }
    tcp_process_remove(&iface->in_process);
}

static uct_chan_linger_t tcp_patience_at_exit(const tcp_link_t *link)
{
    const uct_chan_t *chan = link->chan != NULL ? &link->chan->super : NULL;

    if (tcp_peer_is_in_process(link)) {
        return UCT_CHAN_LINGER_NOT;
    }
    if (tcp_process_fails || (chan != NULL && !ucs_list_is_empty(&chan->queue))) {
        return UCT_CHAN_LINGER_BRIEFLY;
    }
    return chan != NULL ? chan->linger : link->linger.patience;
}

/*
 * This runs after the program's own exit handlers, which may still communicate. The lock keeps
 * other threads from freeing links. It may be this thread's own, if a signal handler calls exit().
 */
static UCS_F_DTOR void tcp_linger_at_exit(void)
{
    tcp_wait_t wait = {.started = ucs_clock_seconds()};
    struct timespec deadline = {.tv_sec = time(NULL) + 2};
    unsigned waiting = 0;

    if (tcp_process_links.next == NULL ||
        pthread_mutex_timedlock(&tcp_process_lock, &deadline) != 0) {
        return;
    }

    ucs_list_for_each (element, &tcp_process_links) {
        tcp_link_t *link = ucs_container_of(element, tcp_link_t, linger.in_process);
        link->linger.waits_at_exit =
            tcp_linger_bytes(link) > 0 && tcp_linger_begin(link, tcp_patience_at_exit(link));
        waiting += link->linger.waits_at_exit;
    }
    while (waiting > 0) {
        tcp_wait_next_round(&wait);
        ucs_list_for_each (element, &tcp_process_links) {
            tcp_link_t *link = ucs_container_of(element, tcp_link_t, linger.in_process);
            if (link->linger.waits_at_exit && !tcp_wait_for(&wait, link)) {
                link->linger.waits_at_exit = false;
                waiting--;
            }
        }
    }
    tcp_process_release();
}

static void tcp_process_note_status(int status, void *arg)
{
    tcp_process_fails = status != 0;
}

/* The parent's sockets are not the child's. */
static void tcp_process_after_fork(void)
{
    while (!ucs_list_is_empty(&tcp_process_links)) {
        ucs_list_unlink(tcp_process_links.next);
    }
    while (!ucs_list_is_empty(&tcp_process_ifaces)) {
        ucs_list_unlink(tcp_process_ifaces.next);
    }
    tcp_process_release();
}

static void tcp_process_init(void)
{
    ucs_list_init(&tcp_process_ifaces);
    ucs_list_init(&tcp_process_links);
    pthread_atfork(tcp_process_acquire, tcp_process_release, tcp_process_after_fork);
    on_exit(tcp_process_note_status, NULL);
}

void tcp_linger_enrol(tcp_link_t *link)
{
    link->linger.iface = tcp_iface_of(link->chan);
    link->linger.peer_id = link->chan->super.peer.key;
    tcp_process_add(&tcp_process_links, &link->linger.in_process);
}

void tcp_linger_init(tcp_iface_t *iface)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, tcp_process_init);
    ucs_list_init(&iface->lingering);
    uct_timer_init(&iface->linger_timer, tcp_linger_on_timer);
    tcp_process_add(&tcp_process_ifaces, &iface->in_process);
}
