/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What a flow sends, and when.
 *
 * Acknowledgements pace the root: it keeps at most `allowance` packets in flight. That halves with
 * each round trip in which anybody lost a packet, and grows by an eighth with each that had none.
 */
#include <ucp/mcast/flow.h>

#include <ucs/datastruct/window.h>

enum {
    /* Loss that goes on even at this pace is no congestion, and slowing down would not cure it. */
    FLOW_MIN_ALLOWANCE = 64,
    FLOW_ACKS_PER_ALLOWANCE = 4,
    /* After this many timeouts in which the link takes nothing, repairs carry the data. */
    FLOW_STUCK_TIMEOUTS = 32
};

static mcast_control_t flow_control(const mcast_flow_t *flow, mcast_control_kind_t kind,
                                    uint64_t seq)
{
    return (mcast_control_t){.secret = flow->params.secret,
                             .seq = seq,
                             .lost = flow->lost,
                             .from = flow->params.rank,
                             .serial = flow->serial,
                             .stamp = flow->stamp,
                             .kind = kind};
}

static void flow_send(mcast_flow_t *flow, unsigned rank, mcast_control_kind_t kind, uint64_t seq,
                      const void *body, size_t length)
{
    mcast_control_t control = flow_control(flow, kind, seq);

    flow->counters.controls_sent++;
    flow->params.ops->send(flow, rank, &control, body, length);
}

/* What this member and all below it have. */
static uint64_t flow_subtree_has(const mcast_flow_t *flow)
{
    uint64_t least = flow->have;

    for (unsigned i = 0; i < flow->tree.child_count; i++) {
        least = ucs_min(least, flow->children[i].acked);
    }
    return least;
}

uint64_t mcast_flow_deadline(const mcast_flow_t *flow)
{
    uint64_t timeout = flow->params.timeout;

    if (mcast_flow_can_send(flow)) {
        return flow->active_at + timeout * FLOW_STUCK_TIMEOUTS;
    }
    bool waits = flow->tree.is_root ? flow->have > ucs_max(flow->acked, flow->polled)
                                    : flow->polled > ucs_max(flow->have, flow->asked);
    return waits ? flow->active_at + timeout : MCAST_NEVER;
}

static void flow_root_adapt(mcast_flow_t *flow, uint64_t now)
{
    uint64_t acked = flow_subtree_has(flow);
    size_t window = flow->params.window;

    if (flow->lost > ucs_max(flow->recovered, flow->first)) {
        flow->allowance =
            ucs_window_after_loss(flow->allowance, ucs_min(window, FLOW_MIN_ALLOWANCE));
        flow->recovered = flow->have;
    } else if (acked > flow->recovered) {
        flow->allowance = ucs_window_after_ack(flow->allowance, acked - flow->acked, window);
    }
    if (acked > flow->acked) {
        flow->acked = acked;
        flow->active_at = now;
    }
}

static uint64_t flow_root_limit(const mcast_flow_t *flow)
{
    return ucs_min(flow->end, flow->acked + flow->allowance);
}

static void flow_root_multicast(mcast_flow_t *flow, uint64_t now)
{
    size_t stride = ucs_max(flow->allowance / FLOW_ACKS_PER_ALLOWANCE, 1);
    size_t offset = mcast_flow_offset(flow, flow->have);
    mcast_header_t header = {.secret = flow->params.secret,
                             .seq = (uint32_t)flow->have,
                             .stamp = (uint16_t)flow->stamp,
                             .kind = MCAST_PACKET_DATA,
                             .stride_log = (uint8_t)(63 - __builtin_clzll(stride))};
    size_t count = flow->params.ops->multicast(
        flow, &header, offset, mcast_flow_offset(flow, flow_root_limit(flow)) - offset);

    if (count > 0) {
        flow->have += count;
        flow->counters.sent += count;
        flow->active_at = now;
    }
}

static void flow_root_advance(mcast_flow_t *flow, uint64_t now)
{
    flow_root_adapt(flow, now);
    if (mcast_flow_can_send(flow)) {
        flow_root_multicast(flow, now);
    }
    if (now >= mcast_flow_deadline(flow)) {
        flow->have = ucs_max(flow->have, flow_root_limit(flow));
        flow->polled = flow->have;
    }
}

/* Asks for what is missing before `end`, and has not been asked for. */
static void flow_ask(mcast_flow_t *flow, uint64_t end)
{
    mcast_range_t ranges[MCAST_NACK_RANGES];
    uint64_t base = ucs_max(flow->asked, flow->have), from = base;
    size_t count = 0;

    while ((from = ucs_seq_set_find(&flow->ahead, from, end, false)) < end) {
        uint64_t to = ucs_seq_set_find(&flow->ahead, from, end, true);
        if (count == MCAST_NACK_RANGES) {
            flow_send(flow, flow->tree.parent, MCAST_NACK, base, ranges, sizeof(ranges));
            count = 0;
        }
        ranges[count++] = (mcast_range_t){(uint16_t)(from - base), (uint16_t)(to - from)};
        /* A member that hears nothing at all gains nothing from a slower root. */
        if (flow->hearing) {
            flow->lost = ucs_max(flow->lost, to);
        }
        from = to;
    }
    if (count > 0) {
        flow_send(flow, flow->tree.parent, MCAST_NACK, base, ranges, count * sizeof(*ranges));
    }
    flow->asked = ucs_max(flow->asked, end);
}

static bool flow_ack_is_due(const mcast_flow_t *flow, uint64_t seq)
{
    return seq > flow->acked &&
           (seq == flow->end || (flow->acked < flow->polled && seq >= flow->polled) ||
            (seq - flow->first) >> flow->stride_log !=
                (flow->acked - flow->first) >> flow->stride_log);
}

static void flow_member_advance(mcast_flow_t *flow, uint64_t now)
{
    if (flow->heard) {
        flow->heard = false;
        flow->hearing = true;
        flow->active_at = now;
    }

    flow_ask(flow, flow->seen);
    /* A POLL can overtake packets that are still queued, so it counts only once they stop. */
    if (now >= mcast_flow_deadline(flow)) {
        flow_ask(flow, flow->polled);
        flow->hearing = false;
    }

    uint64_t seq = flow_subtree_has(flow);
    if (flow_ack_is_due(flow, seq)) {
        flow->acked = seq;
        flow_send(flow, flow->tree.parent, MCAST_ACK, seq, NULL, 0);
    }
}

static void flow_repair_run(mcast_flow_t *flow, unsigned index, uint64_t from, uint64_t to)
{
    ucs_seq_set_fill(&flow->children[index].wanted, from, to, false);
    flow->counters.repairs_sent += to - from;
    while (from < to) {
        mcast_control_t control = flow_control(flow, MCAST_REPAIR, from);
        size_t offset = mcast_flow_offset(flow, from);
        from += flow->params.ops->repair(flow, flow->tree.children[index], &control, offset,
                                         mcast_flow_offset(flow, to) - offset);
    }
}

/* Sends a child all that it wants and that is here. */
static void flow_repair(mcast_flow_t *flow, unsigned index)
{
    const mcast_child_t *child = &flow->children[index];
    uint64_t end = ucs_min(child->wanted_end, mcast_flow_limit(flow, flow->acked));
    uint64_t from = child->acked;

    while ((from = ucs_seq_set_find(&child->wanted, from, end, true)) < end) {
        uint64_t run_end = ucs_seq_set_find(&child->wanted, from, end, false);
        uint64_t to = ucs_min(flow->have, run_end);
        if (from >= flow->have) {
            from = ucs_seq_set_find(&flow->ahead, from, run_end, true);
            to = ucs_seq_set_find(&flow->ahead, from, run_end, false);
        }
        flow_repair_run(flow, index, from, to);
        from = to;
    }
}

void mcast_flow_advance(mcast_flow_t *flow, uint64_t now)
{
    if (flow->tree.is_root) {
        flow_root_advance(flow, now);
    } else {
        flow_member_advance(flow, now);
    }

    for (unsigned i = 0; i < flow->tree.child_count; i++) {
        flow_repair(flow, i);
        if (flow->polled > ucs_max(flow->passed_on, flow->children[i].acked)) {
            flow_send(flow, flow->tree.children[i], MCAST_POLL, flow->polled, NULL, 0);
        }
    }
    flow->passed_on = flow->polled;
}
