/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The measuring loops of the UCT tests. The operation is a constant in each inlined copy of a
 * loop. In am_bw the sender spends a credit on each message, and the receiver returns them half
 * a window at a time, since a transport need not have flow control of its own.
 */

#include "error.h"
#include "uct_end.h"

enum {
    AM_DATA,
    AM_CREDITS,
    AM_RECEIPT
};

static int credit_batch(const perf_uct_end_t *end)
{
    return (end->super.params->credits + 1) / 2;
}

static ucs_status_t on_data(void *arg, void *data, size_t length, unsigned flags)
{
    perf_uct_end_t *end = arg;
    if (ucs_unlikely(length != end->super.params->size)) {
        perf_fail("an active message arrived with %zu bytes", length);
    }
    if (ucs_unlikely(end->super.keeps_data)) {
        perf_buffer_write(&end->super.sink, data);
    }
    end->unread++;
    return UCS_OK;
}

static ucs_status_t on_credits(void *arg, void *data, size_t length, unsigned flags)
{
    perf_uct_end_t *end = arg;
    end->credits += credit_batch(end);
    return UCS_OK;
}

static ucs_status_t on_receipt(void *arg, void *data, size_t length, unsigned flags)
{
    ((perf_uct_end_t *)arg)->receipts++;
    return UCS_OK;
}

/* Reached only when an operation completes inside the call that starts it. */
static void on_completion(uct_completion_t *completion)
{
    perf_check(completion->status, "complete an operation");
}

void perf_uct_prepare_loops(perf_uct_end_t *end)
{
    static const uct_am_callback_t handlers[] = {
        [AM_DATA] = on_data, [AM_CREDITS] = on_credits, [AM_RECEIPT] = on_receipt};

    end->completion = (uct_completion_t){.func = on_completion, .count = 1, .status = UCS_OK};
    end->credits = end->super.params->credits;
    for (size_t id = 0;
         end->super.params->test->op == PERF_OP_AM && id < ucs_static_array_size(handlers); id++) {
        perf_check(uct_iface_set_am_handler(end->iface, (uint8_t)id, handlers[id], end, 0),
                   "set a handler");
    }
}

static size_t pack(void *destination, void *arg)
{
    const perf_end_t *end = arg;
    end->source.memory->copy(destination, end->source.base, end->params->size);
    return end->params->size;
}

static size_t pack_nothing(void *destination, void *arg)
{
    return 0;
}

static void unpack(void *arg, const void *data, size_t length)
{
    const perf_end_t *end = arg;
    end->sink.memory->copy(end->sink.base, data, length);
}

static UCS_F_ALWAYS_INLINE ucs_status_t bcopy_status(ssize_t length)
{
    return length < 0 ? (ucs_status_t)length : UCS_OK;
}

static UCS_F_ALWAYS_INLINE ucs_status_t start_am(perf_uct_end_t *end, const perf_params_t *params)
{
    const uint64_t *words = end->source.address;
    if (ucs_likely(params->method == PERF_SHORT)) {
        return uct_ep_am_short(end->ep, AM_DATA, words[0], words + 1,
                               params->size - sizeof(*words));
    }
    if (params->method == PERF_BCOPY) {
        return bcopy_status(uct_ep_am_bcopy(end->ep, AM_DATA, pack, end, 0));
    }
    if (params->method == PERF_SHORT_IOV) {
        return uct_ep_am_short_iov(end->ep, AM_DATA, end->iov, end->iov_count);
    }
    return uct_ep_am_zcopy(end->ep, AM_DATA, words, params->header_size, end->iov, end->iov_count,
                           0, &end->completion);
}

static UCS_F_ALWAYS_INLINE ucs_status_t start_put(perf_uct_end_t *end, const perf_params_t *params)
{
    uint64_t remote = end->super.remote_address;
    if (ucs_likely(params->method == PERF_SHORT)) {
        return uct_ep_put_short(end->ep, end->source.address, params->size, remote, end->key.rkey);
    }
    if (params->method == PERF_BCOPY) {
        return bcopy_status(uct_ep_put_bcopy(end->ep, pack, end, remote, end->key.rkey));
    }
    return uct_ep_put_zcopy(end->ep, end->iov, end->iov_count, remote, end->key.rkey,
                            &end->completion);
}

static UCS_F_ALWAYS_INLINE ucs_status_t start_get(perf_uct_end_t *end, const perf_params_t *params)
{
    uint64_t remote = end->super.remote_address;
    if (params->method == PERF_BCOPY) {
        return uct_ep_get_bcopy(end->ep, unpack, end, params->size, remote, end->key.rkey,
                                &end->completion);
    }
    if (params->method == PERF_SHORT) {
        return uct_ep_get_short(end->ep, end->sink.address, params->size, remote, end->key.rkey);
    }
    return uct_ep_get_zcopy(end->ep, end->iov, end->iov_count, remote, end->key.rkey,
                            &end->completion);
}

static UCS_F_ALWAYS_INLINE ucs_status_t start_atomic(perf_uct_end_t *end, perf_op_t op, bool wide)
{
    uct_ep_h ep = end->ep;
    uint64_t remote = end->super.remote_address;
    uct_rkey_t key = end->key.rkey;
    uct_completion_t *done = &end->completion;

    if (op == PERF_OP_ADD) {
        return wide ? uct_ep_atomic64_post(ep, UCT_ATOMIC_OP_ADD, 1, remote, key)
                    : uct_ep_atomic32_post(ep, UCT_ATOMIC_OP_ADD, 1, remote, key);
    }
    if (op == PERF_OP_CSWAP) {
        return wide ? uct_ep_atomic_cswap64(ep, 1, PERF_SWAPPED_IN, remote, key,
                                            &end->super.fetched.wide, done)
                    : uct_ep_atomic_cswap32(ep, 1, PERF_SWAPPED_IN, remote, key,
                                            &end->super.fetched.narrow, done);
    }
    uct_atomic_op_t code = op == PERF_OP_FADD ? UCT_ATOMIC_OP_ADD : UCT_ATOMIC_OP_SWAP;
    return wide ? uct_ep_atomic64_fetch(ep, code, 1, &end->super.fetched.wide, remote, key, done)
                : uct_ep_atomic32_fetch(ep, code, 1, &end->super.fetched.narrow, remote, key, done);
}

static UCS_F_ALWAYS_INLINE ucs_status_t start(perf_uct_end_t *end, perf_op_t op)
{
    const perf_params_t *params = end->super.params;
    switch (op) {
    case PERF_OP_AM:
        return start_am(end, params);
    case PERF_OP_PUT:
        return start_put(end, params);
    case PERF_OP_GET:
        return start_get(end, params);
    default:
        return start_atomic(end, op, params->size == sizeof(uint64_t));
    }
}

static UCS_F_ALWAYS_INLINE void wait_for_sends(perf_uct_end_t *end, int below)
{
    while (end->completion.count > below) {
        uct_worker_progress(end->worker);
        perf_check(end->completion.status, "complete an operation");
    }
}

static UCS_F_ALWAYS_INLINE void send_one(perf_uct_end_t *end, perf_op_t op, int window,
                                         bool numbered)
{
    wait_for_sends(end, window);
    if (numbered) {
        perf_number_message(&end->super);
    }

    ucs_status_t status;
    while (ucs_unlikely((status = start(end, op)) == UCS_ERR_NO_RESOURCE)) {
        uct_worker_progress(end->worker);
    }
    if (status == UCS_INPROGRESS) {
        end->completion.count++;
    } else {
        perf_check(status, "start an operation");
    }
}

static UCS_F_ALWAYS_INLINE bool has_arrived(const perf_uct_end_t *end, perf_op_t op, size_t size,
                                            uint64_t number)
{
    const void *sink = end->sink.address;
    if (op == PERF_OP_PUT) {
        return perf_message_arrived((const uint8_t *)sink + size - 1, number);
    }
    return size == sizeof(uint64_t)
               ? __atomic_load_n((const uint64_t *)sink, __ATOMIC_ACQUIRE) == number
               : __atomic_load_n((const uint32_t *)sink, __ATOMIC_ACQUIRE) == (uint32_t)number;
}

static UCS_F_ALWAYS_INLINE void receive_one(perf_uct_end_t *end, perf_op_t op)
{
    if (op == PERF_OP_AM) {
        while (end->unread == 0) {
            uct_worker_progress(end->worker);
        }
        end->unread--;
        return;
    }

    size_t size = end->super.params->size;
    uint64_t number = ++end->super.received;
    while (!has_arrived(end, op, size, number)) {
        if (ucs_likely(!end->super.passive) || end->completion.count > 1) {
            uct_worker_progress(end->worker);
        }
    }
}

static void send_empty(perf_uct_end_t *end, uint8_t id)
{
    ucs_status_t status;
    while ((status = bcopy_status(uct_ep_am_bcopy(end->ep, id, pack_nothing, NULL, 0))) ==
           UCS_ERR_NO_RESOURCE) {
        uct_worker_progress(end->worker);
    }
    perf_check(status, "answer the sender");
}

static UCS_F_ALWAYS_INLINE void receive_on_credit(perf_uct_end_t *end)
{
    receive_one(end, PERF_OP_AM);
    if (++end->owed == credit_batch(end)) {
        send_empty(end, AM_CREDITS);
        end->owed = 0;
    }
}

static UCS_F_ALWAYS_INLINE void ping_pong(perf_uct_end_t *end, perf_op_t op, uint64_t iterations)
{
    int window = end->super.params->window;
    bool first = end->super.role != PERF_SERVER;
    for (uint64_t i = 0; i < iterations; i++) {
        if (first) {
            send_one(end, op, window, op == PERF_OP_PUT);
        }
        receive_one(end, op);
        if (first) {
            perf_stats_count(&end->super.stats);
        } else {
            send_one(end, op, window, op == PERF_OP_PUT);
        }
    }
}

static UCS_F_ALWAYS_INLINE void one_way(perf_uct_end_t *end, perf_op_t op, uint64_t iterations)
{
    int window = end->super.params->window;
    if (end->super.role == PERF_SERVER) {
        for (uint64_t i = 0; i < iterations && op == PERF_OP_AM; i++) {
            receive_on_credit(end);
        }
        return;
    }

    bool receives_too = end->super.role == PERF_LOOPBACK && op == PERF_OP_AM;
    for (uint64_t i = 0; i < iterations; i++) {
        if (op == PERF_OP_AM) {
            while (end->credits == 0) {
                uct_worker_progress(end->worker);
            }
            end->credits--;
        }
        send_one(end, op, window, false);
        if (receives_too) {
            receive_on_credit(end);
        }
        perf_stats_count(&end->super.stats);
    }
}

static UCS_F_ALWAYS_INLINE void loop(perf_uct_end_t *end, perf_op_t op, uint64_t iterations)
{
    if (end->super.params->test->pattern == PERF_PING_PONG) {
        ping_pong(end, op, iterations);
    } else {
        one_way(end, op, iterations);
    }
}

void perf_uct_iterate(perf_end_t *base, uint64_t iterations)
{
    perf_uct_end_t *end = ucs_derived_of(base, perf_uct_end_t);
    switch (end->super.params->test->op) {
    case PERF_OP_AM:
        loop(end, PERF_OP_AM, iterations);
        break;
    case PERF_OP_PUT:
        loop(end, PERF_OP_PUT, iterations);
        break;
    case PERF_OP_ADD:
        loop(end, PERF_OP_ADD, iterations);
        break;
    case PERF_OP_GET:
        one_way(end, PERF_OP_GET, iterations);
        break;
    case PERF_OP_FADD:
        one_way(end, PERF_OP_FADD, iterations);
        break;
    case PERF_OP_SWAP:
        one_way(end, PERF_OP_SWAP, iterations);
        break;
    default:
        one_way(end, PERF_OP_CSWAP, iterations);
    }
}

void perf_uct_drain(perf_end_t *base)
{
    perf_uct_end_t *end = ucs_derived_of(base, perf_uct_end_t);
    wait_for_sends(end, 1);
    if (perf_needs_receipt(base) && base->role == PERF_SERVER) {
        send_empty(end, AM_RECEIPT);
    }

    ucs_status_t status;
    while ((status = uct_iface_flush(end->iface, 0, NULL)) == UCS_INPROGRESS ||
           status == UCS_ERR_NO_RESOURCE) {
        uct_worker_progress(end->worker);
    }
    perf_check(status, "flush");
    if (perf_needs_receipt(base) && base->role == PERF_CLIENT) {
        while (end->receipts == 0) {
            uct_worker_progress(end->worker);
        }
        end->receipts--;
    }
}
