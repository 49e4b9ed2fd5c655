/* SPDX-License-Identifier: BSD-3-Clause */

/* What a flow makes of the datagrams and messages that arrive. It trusts no part of them. */
#include <ucp/mcast/flow.h>

#include <ucs/datastruct/hash.h>
#include <ucs/datastruct/window.h>

#include <string.h>

_Static_assert(sizeof(size_t) == sizeof(uint64_t), "packet numbers go through ucs_min()");

void mcast_flow_init(mcast_flow_t *flow, const mcast_flow_params_t *params)
{
    *flow = (mcast_flow_t){.params = *params,
                           .end = params->first_seq,
                           .acked = params->first_seq,
                           .allowance = params->window};
}

void mcast_flow_begin(mcast_flow_t *flow, unsigned root, size_t length, uint64_t now)
{
    uint64_t first = flow->end;

    flow->serial++;
    flow->stamp = (uint32_t)ucs_hash_mix(ucs_hash_mix(ucs_hash_mix(first) + length) + root);
    flow->length = length;
    flow->first = flow->have = flow->seen = flow->asked = first;
    flow->polled = flow->passed_on = flow->lost = first;
    flow->end = first + ucs_div_round_up(length, flow->params.packet_size);

    mcast_tree_init(&flow->tree, flow->params.size, flow->params.rank, root);
    for (unsigned i = 0; i < flow->tree.child_count; i++) {
        flow->children[i].acked = flow->children[i].wanted_end = first;
    }
    if (flow->tree.is_root) {
        flow->active_at = now;
    }
}

/* Notes that [from, to), which is not before `have`, is here. */
static void flow_mark(mcast_flow_t *flow, uint64_t from, uint64_t to)
{
    if (from == flow->have) {
        flow->have = ucs_seq_set_find(&flow->ahead, to, mcast_flow_limit(flow, flow->acked), false);
        ucs_seq_set_fill(&flow->ahead, to, flow->have, false);
    } else {
        ucs_seq_set_fill(&flow->ahead, from, to, true);
    }
}

static mcast_verdict_t flow_drop(uint64_t *counter)
{
    ++*counter;
    return MCAST_DROPPED;
}

/* A member that has finished this broadcast has begun another, so all of this one was sent. */
static mcast_verdict_t flow_on_early(mcast_flow_t *flow, uint64_t seq)
{
    /* Each of the others can be the root of one window before it has to wait for this member. */
    if (seq - flow->end >= (uint64_t)flow->params.size * flow->params.window ||
        mcast_flow_limit(flow, flow->acked) < flow->end) {
        return flow_drop(&flow->counters.stale);
    }
    flow->seen = flow->end;
    return MCAST_EARLY;
}

bool mcast_read_header(ucpx_group_counters_t *counters, uint64_t secret, const void *packed,
                       size_t length, mcast_header_t *header)
{
    if (length < sizeof(*header)) {
        counters->malformed++;
        return false;
    }
    memcpy(header, packed, sizeof(*header));
    counters->foreign += header->secret != secret;
    return header->secret == secret;
}

mcast_verdict_t mcast_flow_on_datagram(mcast_flow_t *flow, const void *packed, size_t length,
                                       size_t *offset_p)
{
    ucpx_group_counters_t *counters = &flow->counters;
    mcast_header_t header;

    if (!mcast_read_header(counters, flow->params.secret, packed, length, &header)) {
        return MCAST_DROPPED;
    }

    int64_t distance = ucs_window_distance(header.seq, flow->have);
    uint64_t seq = flow->have + (uint64_t)distance;
    if (header.kind != MCAST_PACKET_DATA || distance < (int64_t)(flow->first - flow->have)) {
        return flow_drop(&counters->stale);
    }
    if (seq >= flow->end) {
        return flow_on_early(flow, seq);
    }

    size_t offset = mcast_flow_offset(flow, seq);
    if (length - sizeof(header) != mcast_flow_offset(flow, seq + 1) - offset ||
        header.stamp != (uint16_t)flow->stamp || header.stride_log >= 32 ||
        seq >= (flow->tree.is_root ? flow->have : mcast_flow_limit(flow, flow->acked))) {
        return flow_drop(&counters->malformed);
    }
    if (seq < flow->have || ucs_seq_set_has(&flow->ahead, seq)) {
        return flow_drop(&counters->duplicate);
    }

    flow_mark(flow, seq, seq + 1);
    flow->seen = ucs_max(flow->seen, seq + 1);
    flow->stride_log = header.stride_log;
    flow->heard = true;
    counters->received++;
    *offset_p = offset;
    return MCAST_TAKEN;
}

static bool flow_on_ack(mcast_flow_t *flow, mcast_child_t *child, const mcast_control_t *control)
{
    uint64_t limit = flow->tree.is_root ? flow->have : mcast_flow_limit(flow, child->acked);

    if (control->seq <= child->acked || control->seq > limit || control->lost > flow->end) {
        return false;
    }
    ucs_seq_set_fill(&child->wanted, child->acked, ucs_min(control->seq, child->wanted_end), false);
    child->acked = control->seq;
    flow->lost = ucs_max(flow->lost, control->lost);
    return true;
}

static bool flow_on_nack(mcast_flow_t *flow, mcast_child_t *child, uint64_t base, const char *body,
                         size_t length)
{
    uint64_t limit = mcast_flow_limit(flow, child->acked);
    mcast_range_t range;

    if (base < child->acked || base >= limit || length % sizeof(range) != 0) {
        return false;
    }
    for (size_t at = 0; at < length; at += sizeof(range)) {
        memcpy(&range, body + at, sizeof(range));
        uint64_t from = base + range.offset, to = from + range.count;
        if (to > limit) {
            return false;
        }
        ucs_seq_set_fill(&child->wanted, from, to, true);
        child->wanted_end = ucs_max(child->wanted_end, to);
    }
    return true;
}

static bool flow_on_repair(mcast_flow_t *flow, uint64_t seq, const char *body, size_t length)
{
    uint64_t limit = mcast_flow_limit(flow, flow->acked);
    uint64_t count = ucs_div_round_up(length, flow->params.packet_size);

    if (seq < flow->first || !ucs_range_fits(seq, count, limit)) {
        return false;
    }

    size_t start = mcast_flow_offset(flow, seq);
    uint64_t end = seq + count;
    if (length != mcast_flow_offset(flow, end) - start) {
        return false;
    }

    /* Only what is missing: the parent may have reused the memory of what was acknowledged. */
    uint64_t from;
    while ((from = ucs_seq_set_find(&flow->ahead, ucs_max(seq, flow->have), end, false)) < end) {
        size_t offset = mcast_flow_offset(flow, from);
        seq = ucs_seq_set_find(&flow->ahead, from, end, true);
        flow->params.ops->store(flow, offset, body + (offset - start),
                                mcast_flow_offset(flow, seq) - offset);
        flow->counters.repaired += seq - from;
        flow_mark(flow, from, seq);
    }
    return true;
}

static bool flow_on_poll(mcast_flow_t *flow, uint64_t seq)
{
    if (seq > mcast_flow_limit(flow, flow->acked)) {
        return false;
    }
    flow->polled = ucs_max(flow->polled, seq);
    return true;
}

static bool flow_dispatch(mcast_flow_t *flow, const mcast_control_t *control, const void *body,
                          size_t length)
{
    bool from_parent = mcast_tree_is_parent(&flow->tree, control->from);
    int child = mcast_tree_find_child(&flow->tree, control->from);

    switch (control->kind) {
    case MCAST_ACK:
        return child >= 0 && flow_on_ack(flow, &flow->children[child], control);
    case MCAST_NACK:
        return child >= 0 && flow_on_nack(flow, &flow->children[child], control->seq, body, length);
    case MCAST_POLL:
        return from_parent && flow_on_poll(flow, control->seq);
    case MCAST_REPAIR:
        return from_parent && flow_on_repair(flow, control->seq, body, length);
    default:
        return false;
    }
}

mcast_verdict_t mcast_flow_on_control(mcast_flow_t *flow, const mcast_control_t *control,
                                      const void *body, size_t length)
{
    int32_t distance = (int32_t)(control->serial - flow->serial);

    if (distance > 0) {
        return MCAST_EARLY;
    }
    /* A POLL or a REPAIR may cross the last ACK. */
    if (distance < 0 || mcast_flow_is_done(flow)) {
        return MCAST_DROPPED;
    }
    if (control->stamp != flow->stamp) {
        return MCAST_MISMATCH;
    }
    return flow_dispatch(flow, control, body, length) ? MCAST_TAKEN : MCAST_INVALID;
}
