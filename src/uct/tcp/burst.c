/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Coalescing a burst of small sends, since each packet costs far more than its bytes.
 *
 * The kernel coalesces, so that each send completes at once and needs no further call. When writes
 * follow each other closely, the socket turns on Nagle's algorithm, which holds small segments back
 * while one is unacknowledged. The frames then carry TCP_FRAME_BURST, and the receiver sends a TCP
 * ACK every BURST_ACKNOWLEDGE_NS. That is soon enough that data is delayed only while the receiver
 * is not reading, even if the sender makes no more calls, and late enough for several sends to
 * share a packet. The first progress after the burst turns Nagle's algorithm off, which sends the
 * rest.
 */
#include <uct/tcp/tcp.h>

#include <netinet/tcp.h>

enum {
    BURST_ACKNOWLEDGE_NS = 20 * UCS_NS_PER_US,
    BURST_MAX_LENGTH = 16 * 1024,
    BURST_WRITES_TO_NAGLE = 2
};

static bool tcp_burst_is_recent(const tcp_burst_t *burst)
{
    return ucs_clock_rough_ns() - burst->wrote_at < burst->gap;
}

/* Turning Nagle's algorithm off also sends what it held. */
static void tcp_burst_set_nagle(tcp_tx_t *tx, bool nagle)
{
    if (tx->burst.nagle != nagle) {
        tx->burst.nagle = nagle;
        ucs_socket_set(tx->link->fd, IPPROTO_TCP, TCP_NODELAY, !nagle);
    }
}

void tcp_burst_push(tcp_tx_t *tx)
{
    tcp_burst_set_nagle(tx, false);
}

static unsigned tcp_burst_run_push(uct_task_t *task)
{
    tcp_chan_t *chan = ucs_container_of(task, tcp_chan_t, tx.burst.push);

    if (chan->tx.burst.nagle && tcp_burst_is_recent(&chan->tx.burst)) {
        uct_task_schedule(tcp_worker_of(chan), task);
    } else {
        tcp_burst_push(&chan->tx);
    }
    return 0;
}

unsigned tcp_burst_before_write(tcp_chan_t *chan)
{
    tcp_tx_t *tx = &chan->tx;
    tcp_burst_t *burst = &tx->burst;
    const ucs_list_t *queue = &chan->super.queue;
    bool one_small = !ucs_list_is_empty(queue) && queue->next == queue->prev &&
                     uct_chan_first(&chan->super)->length <= BURST_MAX_LENGTH;

    burst->writes =
        tcp_burst_is_recent(burst) ? ucs_min(burst->writes + 1, BURST_WRITES_TO_NAGLE) : 0;
    if (!one_small || burst->writes < BURST_WRITES_TO_NAGLE ||
        !tcp_iface_of(chan)->config->nodelay) {
        tcp_burst_push(tx);
        return 0;
    }

    /* The peer sends prompt ACKs only once it has seen the flag, so one such frame goes first. */
    if (tx->frame & TCP_FRAME_BURST) {
        tcp_burst_set_nagle(tx, true);
        uct_task_schedule(tcp_worker_of(chan), &burst->push);
    }
    return TCP_FRAME_BURST;
}

/* Clearing TCP_QUICKACK again keeps the kernel from acknowledging each read by itself. */
void tcp_burst_acknowledge(tcp_chan_t *chan)
{
    tcp_rx_t *rx = &chan->rx;
    if (rx->link == NULL) {
        return;
    }

    if (ucs_clock_rough_ns() - rx->acknowledged_at < BURST_ACKNOWLEDGE_NS) {
        uct_task_schedule(tcp_worker_of(chan), &rx->acknowledge);
        return;
    }
    uct_task_cancel(&rx->acknowledge);
    ucs_socket_set(rx->link->fd, IPPROTO_TCP, TCP_QUICKACK, 1);
    ucs_socket_set(rx->link->fd, IPPROTO_TCP, TCP_QUICKACK, 0);
    rx->acknowledged_at = ucs_clock_rough_ns();
}

static unsigned tcp_burst_run_acknowledge(uct_task_t *task)
{
    tcp_chan_t *chan = ucs_container_of(task, tcp_chan_t, rx.acknowledge);

    if (chan->rx.in_burst) {
        tcp_burst_acknowledge(chan);
    }
    return 0;
}

void tcp_burst_init(tcp_chan_t *chan)
{
    double gap = tcp_iface_of(chan)->config->burst_gap;

    chan->tx.burst.gap = (uint64_t)((gap < 1 ? gap : 1) * 1e9);
    uct_task_init(&chan->tx.burst.push, tcp_burst_run_push);
    uct_task_init(&chan->rx.acknowledge, tcp_burst_run_acknowledge);
}
