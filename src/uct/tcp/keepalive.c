/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Detecting a peer whose host no longer responds.
 *
 * The kernel's keepalive probes only an idle connection. With data outstanding it retransmits for a
 * quarter of an hour instead, and TCP_USER_TIMEOUT would also end a connection whose peer is alive
 * but does not read. So a timer monitors such links. One is dead when the kernel has retransmitted
 * or probed repeatedly, and has received nothing for as long as the keepalive settings allow. Only
 * the kernel's counters are used, so it does not matter whether either process is reading.
 */
#include <uct/tcp/tcp.h>

#include <errno.h>
#include <math.h>
#include <netinet/tcp.h>

#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44 /* since Linux 6.15 */
#endif

/* The kernel's limits. */
enum {
    KEEPALIVE_MAX_SECONDS = 32767,
    KEEPALIVE_MAX_COUNT = 127,
    KEEPALIVE_MAX_RTO_SECONDS = 120
};

typedef struct {
    bool enabled;
    int idle; /* seconds */
    int interval;
    int count;
} tcp_keepalive_t;

static int tcp_whole_seconds(double seconds, int if_auto, int limit)
{
    if (seconds == UCS_CONFIG_TIME_AUTO) {
        return if_auto;
    }
    return seconds < 1 ? 1 : seconds < limit ? (int)(seconds + 0.5) : limit;
}

static tcp_keepalive_t tcp_keepalive(const tcp_config_t *config)
{
    unsigned count = config->keep_count;

    return (tcp_keepalive_t){
        .enabled = !isinf(config->keep_idle) && !isinf(config->keep_interval) &&
                   count != UCS_CONFIG_UINT_INF,
        .idle = tcp_whole_seconds(config->keep_idle, 10, KEEPALIVE_MAX_SECONDS),
        .interval = tcp_whole_seconds(config->keep_interval, 2, KEEPALIVE_MAX_SECONDS),
        .count = count == UCS_CONFIG_UINT_AUTO ? 9 : (int)ucs_min(count, KEEPALIVE_MAX_COUNT)};
}

static int tcp_keepalive_limit(const tcp_keepalive_t *keepalive)
{
    return keepalive->idle + keepalive->interval * keepalive->count;
}

void tcp_keepalive_configure(const tcp_config_t *config, int fd)
{
    tcp_keepalive_t keepalive = tcp_keepalive(config);
    if (!keepalive.enabled) {
        return;
    }

    ucs_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    ucs_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, keepalive.idle);
    ucs_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, keepalive.interval);
    ucs_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, keepalive.count);

    /* Otherwise zero-window probes back off until they are two minutes apart. */
    double gap = tcp_keepalive_limit(&keepalive) / 4.0;
    ucs_socket_set(fd, IPPROTO_TCP, TCP_RTO_MAX_MS,
                   1000 * tcp_whole_seconds(gap, 0, KEEPALIVE_MAX_RTO_SECONDS));
}

void tcp_keepalive_release(int fd)
{
    ucs_socket_set(fd, IPPROTO_TCP, TCP_RTO_MAX_MS, 1000 * KEEPALIVE_MAX_RTO_SECONDS);
}

int tcp_keepalive_max_silence(const tcp_config_t *config)
{
    tcp_keepalive_t keepalive = tcp_keepalive(config);

    return keepalive.enabled ? tcp_keepalive_limit(&keepalive) : 0;
}

/* Any acknowledgement resets the count of probes, even one that leaves the window closed. */
bool tcp_keepalive_has_expired(int fd, int max_silence)
{
    struct tcp_info info;
    socklen_t length = sizeof(info);

    return max_silence > 0 && getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &length) == 0 &&
           (info.tcpi_retransmits >= 2 || info.tcpi_probes >= 2) &&
           ucs_min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) / 1000 >= (size_t)max_silence;
}

static void tcp_keepalive_on_timer(uct_timer_t *timer)
{
    tcp_iface_t *iface = ucs_container_of(timer, tcp_iface_t, monitor_timer);
    tcp_keepalive_t keepalive = tcp_keepalive(iface->config);

    ucs_list_for_each_safe (element, &iface->monitored) {
        tcp_link_t *link = ucs_container_of(element, tcp_link_t, monitor);
        if (ucs_socket_unacknowledged(link->fd) == 0) {
            ucs_list_unlink(element);
        } else if (tcp_keepalive_has_expired(link->fd, tcp_keepalive_limit(&keepalive))) {
            ucs_list_unlink(element);
            if (tcp_tx_uses(link)) {
                tcp_chan_start_draining(link->chan, ETIMEDOUT);
            }
            /* The next read finds end-of-file, and closes the link. */
            shutdown(link->fd, SHUT_RDWR);
        }
    }
    if (!ucs_list_is_empty(&iface->monitored)) {
        uctx_timer_start(iface->super.worker, timer, keepalive.interval);
    }
}

void tcp_keepalive_monitor(tcp_link_t *link)
{
    if (link->origin.local || !ucs_list_is_empty(&link->monitor)) {
        return;
    }

    tcp_iface_t *iface = tcp_iface_of(link->chan);
    tcp_keepalive_t keepalive = tcp_keepalive(iface->config);
    if (keepalive.enabled) {
        if (ucs_list_is_empty(&iface->monitored)) {
            uctx_timer_start(iface->super.worker, &iface->monitor_timer, keepalive.interval);
        }
        ucs_list_append(&iface->monitored, &link->monitor);
    }
}

void tcp_keepalive_init(tcp_iface_t *iface)
{
    ucs_list_init(&iface->monitored);
    uct_timer_init(&iface->monitor_timer, tcp_keepalive_on_timer);
}
