/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * One-sided access to a peer's regions: put, get, atomics, fence and flush.
 *
 * Accesses are unordered except by a fence or a flush. Where no lane reaches the memory directly
 * they travel as messages, and the peer must then make progress.
 */

#ifndef UCP_API_UCP_RMA_H
#define UCP_API_UCP_RMA_H

#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

/** Writes to a peer. Completion frees the buffer; only a flush shows that the data has arrived. */
ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);

/** Reads from a peer. On completion the buffer has the data. */
ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param);

typedef enum {
    UCP_ATOMIC_OP_ADD,
    UCP_ATOMIC_OP_SWAP,  /**< Needs a reply buffer. */
    UCP_ATOMIC_OP_CSWAP, /**< If the target equals the operand, store the reply buffer's value. */
    UCP_ATOMIC_OP_AND,
    UCP_ATOMIC_OP_OR,
    UCP_ATOMIC_OP_XOR,
    UCP_ATOMIC_OP_LAST
} ucp_atomic_op_t;

/**
 * Updates one naturally aligned integer at a peer. The datatype must be contiguous, of 4 or 8
 * bytes, and @a count must be 1. The operand in @a buffer is copied during the call.
 *
 * A reply buffer gets the target's former value on completion. Without one, success returns NULL
 * unless a request was demanded, and a flush shows the effect.
 */
ucs_status_ptr_t ucp_atomic_op_nbx(ucp_ep_h ep, ucp_atomic_op_t opcode, const void *buffer,
                                   size_t count, uint64_t remote_addr, ucp_rkey_h rkey,
                                   const ucp_request_param_t *param);

/** On each endpoint, makes earlier puts, gets and atomics take effect before later ones. */
ucs_status_t ucp_worker_fence(ucp_worker_h worker);

/** Completes when the endpoint's earlier puts, gets and atomics are done at both ends. */
ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

/** Flushes every endpoint of a worker. Later operations do not hold it up. */
ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param);

END_C_DECLS

#endif
