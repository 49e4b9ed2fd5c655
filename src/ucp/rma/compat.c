/* SPDX-License-Identifier: BSD-3-Clause */

/* The one-sided calls of ucp_compat.h. */
#include <ucp/core/request.h>

static const ucp_request_param_t compat_plain;

/* What an _nbi call returns. */
static inline ucs_status_t compat_forget(ucs_status_ptr_t result)
{
    if (UCS_PTR_IS_PTR(result)) {
        ucp_request_free(result);
    }
    return UCS_PTR_STATUS(result);
}

static inline ucs_status_t compat_wait(ucp_worker_t *worker, ucs_status_ptr_t result)
{
    return UCS_PTR_IS_PTR(result) ? ucp_request_wait(worker, result) : UCS_PTR_RAW_STATUS(result);
}

ucs_status_t ucp_rkey_pack(ucp_context_h context, ucp_mem_h memh, void **rkey_buffer_p,
                           size_t *size_p)
{
    return ucp_memh_pack(memh, &(ucp_memh_pack_params_t){0}, rkey_buffer_p, size_p);
}

void ucp_rkey_buffer_release(void *rkey_buffer)
{
    ucp_memh_buffer_release(rkey_buffer, NULL);
}

ucs_status_ptr_t ucp_put_nb(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(ucp_dt_make_contig(1), (void (*)(void))cb, 0);
    return ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &param);
}

ucs_status_ptr_t ucp_get_nb(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                            ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(ucp_dt_make_contig(1), (void (*)(void))cb, 0);
    return ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &param);
}

ucs_status_t ucp_put_nbi(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return compat_forget(ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &compat_plain));
}

ucs_status_t ucp_get_nbi(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                         ucp_rkey_h rkey)
{
    return compat_forget(ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &compat_plain));
}

ucs_status_t ucp_put(ucp_ep_h ep, const void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    return compat_wait(ep->worker,
                       ucp_put_nbx(ep, buffer, length, remote_addr, rkey, &compat_plain));
}

ucs_status_t ucp_get(ucp_ep_h ep, void *buffer, size_t length, uint64_t remote_addr,
                     ucp_rkey_h rkey)
{
    return compat_wait(ep->worker,
                       ucp_get_nbx(ep, buffer, length, remote_addr, rkey, &compat_plain));
}

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(ucp_dt_make_contig(1), (void (*)(void))cb, 0);
    return ucp_ep_flush_nbx(ep, &param);
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(ucp_dt_make_contig(1), (void (*)(void))cb, 0);
    return ucp_worker_flush_nbx(worker, &param);
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep)
{
    return compat_wait(ep->worker, ucp_ep_flush_nbx(ep, &compat_plain));
}

ucs_status_t ucp_worker_flush(ucp_worker_h worker)
{
    return compat_wait(worker, ucp_worker_flush_nbx(worker, &compat_plain));
}

/* The machine is little-endian, so a narrow operand is the start of a wide one. */
static ucs_status_ptr_t compat_atomic(ucp_ep_h ep, ucp_atomic_op_t op, uint64_t value, void *result,
                                      size_t size, uint64_t remote_addr, ucp_rkey_h rkey,
                                      ucp_send_callback_t cb)
{
    ucp_request_param_t param = ucp_compat_param(ucp_dt_make_contig(size), (void (*)(void))cb,
                                                 UCP_OP_ATTR_FIELD_REPLY_BUFFER);

    param.reply_buffer = result;
    return ucp_atomic_op_nbx(ep, op, &value, 1, remote_addr, rkey, &param);
}

ucs_status_t ucp_atomic_post(ucp_ep_h ep, ucp_atomic_post_op_t opcode, uint64_t value,
                             size_t op_size, uint64_t remote_addr, ucp_rkey_h rkey)
{
    static const ucp_atomic_op_t ops[] = {UCP_ATOMIC_OP_ADD, UCP_ATOMIC_OP_AND, UCP_ATOMIC_OP_OR,
                                          UCP_ATOMIC_OP_XOR};
    ucp_atomic_op_t op =
        (unsigned)opcode < UCP_ATOMIC_POST_OP_LAST ? ops[opcode] : UCP_ATOMIC_OP_LAST;

    return UCS_PTR_RAW_STATUS(compat_atomic(ep, op, value, NULL, op_size, remote_addr, rkey, NULL));
}

ucs_status_ptr_t ucp_atomic_fetch_nb(ucp_ep_h ep, ucp_atomic_fetch_op_t opcode, uint64_t value,
                                     void *result, size_t op_size, uint64_t remote_addr,
                                     ucp_rkey_h rkey, ucp_send_callback_t cb)
{
    _Static_assert((int)UCP_ATOMIC_FETCH_OP_LAST == (int)UCP_ATOMIC_OP_LAST, "they are in step");

    return compat_atomic(ep, (ucp_atomic_op_t)opcode, value, result, op_size, remote_addr, rkey,
                         cb);
}

ucs_status_t ucp_atomic_add32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof(add), remote_addr, rkey);
}

ucs_status_t ucp_atomic_add64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey)
{
    return ucp_atomic_post(ep, UCP_ATOMIC_POST_OP_ADD, add, sizeof(add), remote_addr, rkey);
}

static ucs_status_t compat_fetch(ucp_ep_h ep, ucp_atomic_op_t op, uint64_t value, void *result,
                                 size_t size, uint64_t remote_addr, ucp_rkey_h rkey)
{
    ucp_worker_t *worker = ep->worker;
    return compat_wait(worker, compat_atomic(ep, op, value, result, size, remote_addr, rkey, NULL));
}

ucs_status_t ucp_atomic_fadd32(ucp_ep_h ep, uint32_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return compat_fetch(ep, UCP_ATOMIC_OP_ADD, add, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_fadd64(ucp_ep_h ep, uint64_t add, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return compat_fetch(ep, UCP_ATOMIC_OP_ADD, add, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_swap32(ucp_ep_h ep, uint32_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint32_t *result)
{
    return compat_fetch(ep, UCP_ATOMIC_OP_SWAP, swap, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_swap64(ucp_ep_h ep, uint64_t swap, uint64_t remote_addr, ucp_rkey_h rkey,
                               uint64_t *result)
{
    return compat_fetch(ep, UCP_ATOMIC_OP_SWAP, swap, result, sizeof(*result), remote_addr, rkey);
}

ucs_status_t ucp_atomic_cswap32(ucp_ep_h ep, uint32_t compare, uint32_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint32_t *result)
{
    *result = swap;
    return compat_fetch(ep, UCP_ATOMIC_OP_CSWAP, compare, result, sizeof(*result), remote_addr,
                        rkey);
}

ucs_status_t ucp_atomic_cswap64(ucp_ep_h ep, uint64_t compare, uint64_t swap, uint64_t remote_addr,
                                ucp_rkey_h rkey, uint64_t *result)
{
    *result = swap;
    return compat_fetch(ep, UCP_ATOMIC_OP_CSWAP, compare, result, sizeof(*result), remote_addr,
                        rkey);
}
