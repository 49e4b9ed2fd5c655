/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The interfaces and links of all threads, so that exit() can wait until their data is safe.
 *
 * A process that waits reads no more messages, and its peers may be waiting for it likewise. So it
 * stops listening, and drops the input of every link.
 */
#include <uct/tcp/linger.h>

#include <ucs/sys/machine.h>

#include <stdlib.h>
#include <unistd.h>

bool tcp_process_drops_input;

static pthread_mutex_t tcp_process_lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t tcp_process_ifaces, tcp_process_links;
static ucs_list_t tcp_process_kept; /* those of the links whose interface has closed */

static void tcp_process_acquire(void)
{
    pthread_mutex_lock(&tcp_process_lock);
}

static void tcp_process_release(void)
{
    pthread_mutex_unlock(&tcp_process_lock);
}

static tcp_link_t *tcp_process_link(ucs_list_t *element)
{
    return ucs_container_of(element, tcp_link_t, linger.in_process);
}

static bool tcp_process_has_iface(uint64_t id)
{
    ucs_list_for_each (element, &tcp_process_ifaces) {
        if (ucs_container_of(element, tcp_iface_t, in_process)->super.id == id) {
            return true;
        }
    }
    return false;
}

static void tcp_process_free_finished(void)
{
    ucs_list_for_each_safe (element, &tcp_process_kept) {
        tcp_link_t *link = tcp_link_at(element);
        if (!tcp_linger_check(link)) {
            ucs_list_remove(&link->link);
            ucs_list_remove(&link->linger.in_process);
            close(link->fd);
            free(link);
        }
    }
}

static uct_chan_linger_t tcp_patience_at_exit(const tcp_link_t *link, int status)
{
    const uct_chan_t *chan = link->chan != NULL ? &link->chan->super : NULL;

    if (tcp_process_has_iface(link->linger.peer_id)) {
        return UCT_CHAN_LINGER_NOT;
    }
    if (status != 0 || (chan != NULL && !ucs_list_is_empty(&chan->queue))) {
        return UCT_CHAN_LINGER_BRIEFLY;
    }
    return chan != NULL ? chan->linger : link->linger.patience;
}

/* This resets the connections in the backlogs, whose callers may have sent early data. */
static void tcp_process_stop_listening(void)
{
    ucs_list_for_each (element, &tcp_process_ifaces) {
        const tcp_iface_t *iface = ucs_container_of(element, tcp_iface_t, in_process);
        for (unsigned i = 0; i < iface->listener_count; i++) {
            shutdown(iface->listeners[i].acceptor.listener.fd, SHUT_RDWR);
        }
    }
}

static void tcp_process_wait(unsigned waiting)
{
    tcp_wait_t wait = {.started = ucs_clock_seconds()};

    tcp_process_stop_listening();
    while (waiting > 0) {
        tcp_wait_next_round(&wait);
        ucs_list_for_each (element, &tcp_process_links) {
            tcp_link_t *link = tcp_process_link(element);
            if (!link->linger.waits_at_exit) {
                tcp_drop_input(link->fd);
            } else if (!tcp_wait_for(&wait, link)) {
                link->linger.waits_at_exit = false;
                waiting--;
            }
        }
    }
}

/*
 * The lock keeps other threads from freeing links. It may be this thread's own, if a signal handler
 * calls exit().
 */
static void tcp_process_at_exit(int status, void *arg)
{
    struct timespec deadline = {.tv_sec = time(NULL) + 2};
    unsigned waiting = 0;

    if (pthread_mutex_timedlock(&tcp_process_lock, &deadline) != 0) {
        return;
    }

    ucs_list_for_each (element, &tcp_process_links) {
        tcp_link_t *link = tcp_process_link(element);
        if (tcp_link_unsafe_bytes(link, link->output.needed) > 0) {
            __atomic_store_n(&tcp_process_drops_input, true, __ATOMIC_SEQ_CST);
            link->linger.waits_at_exit = tcp_linger_begin(link, tcp_patience_at_exit(link, status));
            waiting += link->linger.waits_at_exit;
        }
    }
    if (waiting > 0) {
        tcp_process_wait(waiting);
    }
    tcp_process_release();
}

/*
 * The program's exit handlers and the destructors of other libraries may still communicate. A
 * handler that is registered now runs after them all. The library is never unloaded.
 */
static UCS_F_DTOR void tcp_process_register_exit(void)
{
    if (tcp_process_links.next != NULL) {
        on_exit(tcp_process_at_exit, NULL);
    }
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
    ucs_list_init(&tcp_process_kept);
    tcp_process_release();
}

static void tcp_process_init(void)
{
    ucs_list_init(&tcp_process_ifaces);
    ucs_list_init(&tcp_process_kept);
    ucs_list_init(&tcp_process_links);
    pthread_atfork(tcp_process_acquire, tcp_process_release, tcp_process_after_fork);
}

void tcp_process_add_iface(tcp_iface_t *iface)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, tcp_process_init);
    tcp_process_acquire();
    ucs_list_append(&tcp_process_ifaces, &iface->in_process);
    tcp_process_free_finished();
    tcp_process_release();
}

void tcp_process_remove_iface(tcp_iface_t *iface)
{
    tcp_process_acquire();
    ucs_list_unlink(&iface->in_process);
    tcp_process_free_finished();
    tcp_process_release();
}

void tcp_process_add_link(tcp_link_t *link)
{
    const tcp_config_t *config = tcp_iface_of(link->chan)->config;

    link->linger.peer_id = link->chan->super.peer.key;
    link->linger.max_seconds = config->linger;
    link->linger.max_silence = tcp_keepalive_max_silence(config);
    tcp_process_acquire();
    ucs_list_append(&tcp_process_links, &link->linger.in_process);
    tcp_process_release();
}

void tcp_process_remove_link(tcp_link_t *link)
{
    tcp_process_acquire();
    ucs_list_unlink(&link->linger.in_process);
    tcp_process_release();
}

void tcp_process_detach_link(tcp_link_t *link)
{
    tcp_process_acquire();
    link->chan = NULL;
    tcp_process_release();
}

void tcp_process_keep_link(tcp_link_t *link)
{
    tcp_process_acquire();
    ucs_list_append(&tcp_process_kept, &link->link);
    tcp_process_release();
}

bool tcp_process_has_peer(const tcp_link_t *link)
{
    tcp_process_acquire();
    bool found = tcp_process_has_iface(link->linger.peer_id);
    tcp_process_release();
    return found;
}
