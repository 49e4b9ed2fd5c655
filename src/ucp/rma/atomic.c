/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Atomics. Whether through a mapping or by the target's progress, the CPU applies every one, so all
 * are atomic with each other. The exception is a region with UCP_RMA_LANE_ATOMICS; see key.h.
 */
#include <ucp/rma/access.h>
#include <ucp/rma/polling.h>

#include <ucs/log/log.h>
#include <ucs/sys/clock.h>

#include <inttypes.h>

enum {
    ATOMIC_MAX_BACKLOG = 8192,
    ATOMIC_STALL_MS = 50
};

typedef struct {
    ucs_atomic_op_t op;
    size_t size;
    uint64_t value;
    uint64_t compare;
    void *result; /* NULL if it does not fetch */
} atomic_t;

static UCS_F_ALWAYS_INLINE uint64_t atomic_load_word(const void *buffer, size_t size)
{
    uint32_t narrow;
    uint64_t wide;

    if (size == sizeof(narrow)) {
        memcpy(&narrow, buffer, sizeof(narrow));
        return narrow;
    }
    memcpy(&wide, buffer, sizeof(wide));
    return wide;
}

static UCS_F_ALWAYS_INLINE void atomic_give(const atomic_t *atomic, uint64_t former)
{
    if (atomic->size == sizeof(uint32_t)) {
        memcpy(atomic->result, &(uint32_t){(uint32_t)former}, sizeof(uint32_t));
    } else {
        memcpy(atomic->result, &former, sizeof(former));
    }
}

/* Reads the arguments. Returns NULL, or what is wrong with them. */
static UCS_F_ALWAYS_INLINE const char *atomic_read(atomic_t *atomic, ucp_atomic_op_t opcode,
                                                   const void *buffer, size_t count,
                                                   uint64_t address,
                                                   const ucp_request_param_t *param)
{
    static const uint8_t ops[] = {
        [UCP_ATOMIC_OP_ADD] = UCS_ATOMIC_ADD,     [UCP_ATOMIC_OP_SWAP] = UCS_ATOMIC_SWAP,
        [UCP_ATOMIC_OP_CSWAP] = UCS_ATOMIC_CSWAP, [UCP_ATOMIC_OP_AND] = UCS_ATOMIC_AND,
        [UCP_ATOMIC_OP_OR] = UCS_ATOMIC_OR,       [UCP_ATOMIC_OP_XOR] = UCS_ATOMIC_XOR};
    ucp_datatype_t datatype = ucp_param_datatype(param);

    if (ucs_unlikely(count != 1 || buffer == NULL ||
                     (datatype != ucp_dt_make_contig(8) && datatype != ucp_dt_make_contig(4)))) {
        return "its operand must be one contiguous element of 4 or 8 bytes";
    }
    atomic->size = datatype >> UCP_DATATYPE_SHIFT;
    if (ucs_unlikely(address & (atomic->size - 1))) {
        return "the address is not a multiple of the operand's size";
    }
    if (ucs_unlikely((unsigned)opcode >= UCP_ATOMIC_OP_LAST)) {
        return "there is no such operation";
    }

    atomic->op = (ucs_atomic_op_t)ops[opcode];
    atomic->result =
        param->op_attr_mask & UCP_OP_ATTR_FIELD_REPLY_BUFFER ? param->reply_buffer : NULL;
    if (ucs_unlikely(atomic->result == NULL && atomic->op >= UCS_ATOMIC_SWAP)) {
        return "a swap needs a reply buffer";
    }

    atomic->value = atomic->compare = atomic_load_word(buffer, atomic->size);
    if (atomic->op == UCS_ATOMIC_CSWAP) {
        atomic->value = atomic_load_word(atomic->result, atomic->size);
    }
    return NULL;
}

/* Unless its result is used, an AND, OR or XOR is one instruction and not a loop. */
static UCS_F_ALWAYS_INLINE void atomic_apply(const atomic_t *atomic, void *target)
{
    if (atomic->result == NULL) {
        ucs_atomic_apply(atomic->op, target, atomic->size, atomic->value, atomic->compare);
    } else {
        atomic_give(atomic, ucs_atomic_apply(atomic->op, target, atomic->size, atomic->value,
                                             atomic->compare));
    }
}

/*
 * Nobody waits for an atomic that does not fetch, so a loop of them would fill the memory. This
 * makes muted progress until the backlog has halved. It gives up on a peer that takes
 * nothing, which may be waiting for this very process, and then allows as many again.
 */
static void atomic_throttle(ucp_peer_t *peer)
{
    ucp_rma_peer_t *rma = ucp_rma_peer(ucp_peer_hold(peer));
    size_t seen = SIZE_MAX;
    double deadline = 0;

    while (rma->backlog > ATOMIC_MAX_BACKLOG / 2) {
        if (rma->backlog < seen) {
            seen = rma->backlog;
            deadline = ucs_clock_seconds() + ATOMIC_STALL_MS * 1e-3;
        } else if (ucs_clock_seconds() > deadline) {
            rma->backlog_mark = rma->backlog;
            break;
        }
        ucp_worker_progress_muted(peer->worker);
    }
    /* Flushes complete after the requests that the muted progress has put off. */
    ucp_poll_restart(peer->worker);
    ucp_rma_worker(peer->worker)->polling.overdue = !ucs_list_is_empty(&peer->worker->finished);
    ucp_peer_release(peer);
}

/* `reply` is the caller's reply buffer, in memory of any type, or NULL. */
static ucs_status_ptr_t atomic_start(ucp_ep_t *ep, const atomic_t *atomic, uint64_t address,
                                     const ucp_rkey_t *rkey, void *reply,
                                     const ucp_request_param_t *param)
{
    ucp_span_t span = {0, address, atomic->size,
                       UCP_RMA_WRITE | (reply != NULL ? UCP_RMA_READ : 0)};
    ucs_status_t status;
    ucp_request_t *request = ucp_request_get_with_data(ep->worker, param, UCP_REQUEST_SEND, reply,
                                                       reply != NULL, UCP_DATA_UNPACK, &status);
    if (request == NULL) {
        return UCS_STATUS_PTR(status);
    }

    *(ucp_rma_atomic_t *)request->send.header = (ucp_rma_atomic_t){.value = atomic->value,
                                                                   .compare = atomic->compare,
                                                                   .op = (uint8_t)atomic->op,
                                                                   .size = (uint8_t)atomic->size};
    return ucp_rma_submit(
        request, ep, rkey,
        atomic->size == sizeof(uint32_t) ? UCP_ACCESS_ATOMIC32 : UCP_ACCESS_ATOMIC, span, param);
}

/* An atomic that does not fetch is reported complete, whether or not it has left. */
static ucs_status_ptr_t atomic_post(ucp_ep_t *ep, const atomic_t *atomic, uint64_t address,
                                    const ucp_rkey_t *rkey)
{
    ucs_status_ptr_t result =
        atomic_start(ep, atomic, address, rkey, NULL, &(ucp_request_param_t){0});
    if (!UCS_PTR_IS_PTR(result)) {
        return result;
    }

    ucp_rma_let_go(result);
    if (ep->peer != NULL && !ep->worker->progressing &&
        ucp_rma_peer(ep->peer)->backlog >=
            ucp_rma_peer(ep->peer)->backlog_mark + ATOMIC_MAX_BACKLOG) {
        atomic_throttle(ep->peer);
    }
    return NULL;
}

/* Reads an operand from memory of any type. A wrong one is left for atomic_read() to refuse. */
static ucs_status_t atomic_fetch_operand(ucp_worker_t *worker, const void *buffer,
                                         const ucp_request_param_t *param, uint64_t *word)
{
    ucp_datatype_t datatype = ucp_param_datatype(param);
    ucp_data_t data;

    if (buffer == NULL ||
        (datatype != ucp_dt_make_contig(8) && datatype != ucp_dt_make_contig(4))) {
        return UCS_OK;
    }

    ucs_status_t status = ucp_data_open(&data, &worker->stager, buffer, 1, param, UCP_DATA_PACK);
    if (status == UCS_OK) {
        ucp_data_pack(&data, word, data.length);
        status = data.status;
        ucp_data_close(&data);
    }
    return status;
}

static ucs_status_ptr_t atomic_refuse(uint64_t address, const char *fault)
{
    ucs_error("cannot apply an atomic at %#" PRIx64 ": %s", address, fault);
    return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
}

/* Buffers that may be on a device get words in host memory to stand in for them. */
static ucs_status_ptr_t atomic_locked(ucp_ep_t *ep, ucp_atomic_op_t opcode, const void *buffer,
                                      size_t count, uint64_t address, const ucp_rkey_t *rkey,
                                      const ucp_request_param_t *param)
{
    void *reply = param->op_attr_mask & UCP_OP_ATTR_FIELD_REPLY_BUFFER ? param->reply_buffer : NULL;
    const ucp_request_param_t *on_host = param;
    ucp_request_param_t stand_in;
    uint64_t words[2] = {0};
    atomic_t atomic;

    if (ucs_unlikely(!ucp_param_is_host(&ep->worker->stager, param))) {
        if (ucp_param_is_imported(param)) {
            return atomic_refuse(address, "its operand cannot be in an imported region");
        }

        ucs_status_t status = atomic_fetch_operand(ep->worker, buffer, param, &words[0]);
        if (status == UCS_OK && opcode == UCP_ATOMIC_OP_CSWAP) {
            status = atomic_fetch_operand(ep->worker, reply, param, &words[1]);
        }
        if (status != UCS_OK) {
            return UCS_STATUS_PTR(status);
        }
        stand_in = (ucp_request_param_t){.op_attr_mask = param->op_attr_mask,
                                         .datatype = ucp_param_datatype(param),
                                         .reply_buffer = reply != NULL ? &words[1] : NULL};
        on_host = &stand_in;
        buffer = buffer != NULL ? &words[0] : NULL;
    }

    const char *fault = atomic_read(&atomic, opcode, buffer, count, address, on_host);
    if (fault != NULL) {
        return atomic_refuse(address, fault);
    }
    return reply == NULL && !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL)
               ? atomic_post(ep, &atomic, address, rkey)
               : atomic_start(ep, &atomic, address, rkey, reply, param);
}

static UCS_F_NOINLINE ucs_status_ptr_t atomic_slowly(ucp_ep_t *ep, ucp_atomic_op_t opcode,
                                                     const void *buffer, size_t count,
                                                     uint64_t address, const ucp_rkey_t *rkey,
                                                     const ucp_request_param_t *param)
{
    ucp_worker_t *worker = ep->worker;

    ucp_worker_lock(worker);
    ucs_status_ptr_t result = atomic_locked(ep, opcode, buffer, count, address, rkey, param);
    if ((param->op_attr_mask & UCP_OP_ATTR_FIELD_REPLY_BUFFER) && param->reply_buffer != NULL) {
        result = ucp_poll_end(worker, result, param);
    }
    ucp_worker_unlock(worker);
    return result;
}

ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param)
{
    atomic_t atomic;
    char *target;

    if (ucs_likely(
            !ep->worker->threaded && !(param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) &&
            ucp_param_is_host(&ep->worker->stager, param) &&
            atomic_read(&atomic, opcode, buffer, count, remote_addr, param) == NULL &&
            ucp_rma_is_mapped(ep, rkey, UCP_ACCESS_ATOMIC, remote_addr, atomic.size, &target) &&
            (atomic.result == NULL || !ucp_poll_is_due(ep->worker)))) {
        ucp_tally_add(&ep->counters.mapped, atomic.size);
        atomic_apply(&atomic, target);
        return NULL;
    }
    return atomic_slowly(ep, opcode, buffer, count, remote_addr, rkey, param);
}
