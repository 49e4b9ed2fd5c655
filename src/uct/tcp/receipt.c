/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Learning that the peer's host has what was sent.
 *
 * A message is done once this host's kernel has it, but safe only once the peer's has acknowledged
 * it: the kernel gives up on a closed socket's data after some minutes, and drops it at once if
 * anything arrives. Acknowledged data can be read whatever becomes of the connection.
 *
 * The kernel announces no acknowledgement, so a timer asks, at growing intervals. Receipts wait for
 * a mark in each link's output, so later messages do not hold them up.
 */
#include <uct/tcp/tcp.h>

static const double tcp_receipt_first_delay = 20e-6;
static const double tcp_receipt_max_delay = 0.1;

size_t tcp_link_unsafe_bytes(const tcp_link_t *link, uint64_t position)
{
    /* In this order, a write by another thread during the exit cannot make the result too low. */
    uint64_t beyond = link->output.written - position;
    size_t unacknowledged = position > 0 ? ucs_socket_unacknowledged(link->fd) : 0;

    return unacknowledged > beyond ? unacknowledged - beyond : 0;
}

bool tcp_receipts_is_safe(uct_chan_t *base)
{
    ucs_list_for_each (element, &tcp_chan(base)->links) {
        const tcp_link_t *link = tcp_link_at(element);
        if (tcp_link_unsafe_bytes(link, link->output.needed) > 0) {
            return false;
        }
    }
    return !(base->lost & UCT_CHAN_LOST_OUTPUT);
}

bool tcp_receipts_write_off(tcp_link_t *link)
{
    if (tcp_link_unsafe_bytes(link, link->output.needed) == 0) {
        return false;
    }
    link->chan->super.lost |= UCT_CHAN_LOST_OUTPUT;
    link->chan->receipts.spoiled |= tcp_link_unsafe_bytes(link, link->output.mark) > 0;
    return true;
}

/* Makes the later receipts the ones that are waited for. */
static void tcp_receipts_mark(tcp_chan_t *chan)
{
    tcp_receipts_t *receipts = &chan->receipts;

    ucs_list_for_each (element, &chan->links) {
        tcp_link_at(element)->output.mark = tcp_link_at(element)->output.needed;
    }
    ucs_list_splice(&receipts->marked, &receipts->later);
    receipts->spoiled = chan->super.lost & UCT_CHAN_LOST_OUTPUT;
    receipts->asked = false;
    receipts->delay = tcp_receipt_first_delay;
    uctx_timer_start(tcp_worker_of(chan), &receipts->timer, receipts->delay);
}

static bool tcp_receipts_marks_are_safe(tcp_chan_t *chan)
{
    ucs_list_for_each (element, &chan->links) {
        const tcp_link_t *link = tcp_link_at(element);
        if (tcp_link_unsafe_bytes(link, link->output.mark) > 0) {
            return false;
        }
    }
    return !chan->receipts.spoiled;
}

void tcp_receipts_await(uct_chan_t *base, uct_receipt_t *receipt)
{
    tcp_chan_t *chan = tcp_chan(base);

    ucs_list_append(&chan->receipts.later, &receipt->link);
    if (ucs_list_is_empty(&chan->receipts.marked)) {
        tcp_receipts_mark(chan);
    }
}

void tcp_receipts_check(tcp_chan_t *chan)
{
    tcp_receipts_t *receipts = &chan->receipts;
    ucs_list_t safe;

    ucs_list_init(&safe);
    while (tcp_receipts_marks_are_safe(chan)) {
        ucs_list_splice(&safe, &receipts->marked);
        if (ucs_list_is_empty(&receipts->later)) {
            break;
        }
        tcp_receipts_mark(chan);
    }
    while (!ucs_list_is_empty(&safe)) {
        uct_receipt_t *receipt = ucs_list_first(&safe, uct_receipt_t, link);
        ucs_list_unlink(&receipt->link);
        receipt->done(receipt);
    }
}

static void tcp_receipts_on_timer(uct_timer_t *timer)
{
    tcp_chan_t *chan = ucs_container_of(timer, tcp_chan_t, receipts.timer);
    tcp_receipts_t *receipts = &chan->receipts;

    tcp_receipts_check(chan);
    if (ucs_list_is_empty(&receipts->marked) && ucs_list_is_empty(&receipts->later)) {
        return;
    }

    if (receipts->delay < tcp_receipt_max_delay) {
        receipts->delay *= 2;
    }
    uctx_timer_start(tcp_worker_of(chan), timer, receipts->delay);
    if (!receipts->asked) {
        receipts->asked = true;
        tcp_tx_ask_for_ack(chan);
    }
}

void tcp_receipts_init(tcp_chan_t *chan)
{
    ucs_list_init(&chan->receipts.marked);
    ucs_list_init(&chan->receipts.later);
    uct_timer_init(&chan->receipts.timer, tcp_receipts_on_timer);
}
