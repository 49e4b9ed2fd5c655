/* SPDX-License-Identifier: BSD-3-Clause */

/* The public calls for put and get, with their fast path on mapped memory. */
#include <ucp/rma/access.h>
#include <ucp/rma/polling.h>

ucs_status_ptr_t ucp_rma_transfer(ucp_ep_t *ep, ucp_access_t access, void *buffer, size_t count,
                                  uint64_t address, const ucp_rkey_t *rkey,
                                  const ucp_request_param_t *param)
{
    bool writes = access == UCP_ACCESS_PUT;
    ucs_status_t status;
    ucp_request_t *request =
        ucp_request_get_with_data(ep->worker, param, UCP_REQUEST_SEND, buffer, count,
                                  writes ? UCP_DATA_PACK : UCP_DATA_UNPACK, &status);
    if (request == NULL) {
        return UCS_STATUS_PTR(status);
    }

    ucp_span_t span = {0, address, request->data.length, writes ? UCP_RMA_WRITE : UCP_RMA_READ};
    return ucp_rma_submit(request, ep, rkey, access, span, param);
}

static UCS_F_ALWAYS_INLINE bool transfer_fast(ucp_ep_t *ep, void *buffer, size_t count,
                                              uint64_t address, const ucp_rkey_t *rkey,
                                              const ucp_request_param_t *param, ucp_access_t access)
{
    size_t length;
    char *remote;

    if (ucs_unlikely((param->op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) ||
                     !ucp_param_is_contig(&ep->worker->stager, param, count, &length) ||
                     !ucp_rma_is_mapped(ep, rkey, access, address, length, &remote)) ||
        (access == UCP_ACCESS_GET && ucp_poll_is_due(ep->worker))) {
        return false;
    }

    ucp_tally_add(&ep->counters.mapped, length);
    if (access == UCP_ACCESS_PUT) {
        ucp_rma_copy(remote, buffer, length);
    } else {
        ucp_rma_copy(buffer, remote, length);
    }
    return true;
}

static UCS_F_ALWAYS_INLINE ucs_status_ptr_t transfer_locked(ucp_ep_t *ep, void *buffer,
                                                            size_t count, uint64_t address,
                                                            const ucp_rkey_t *rkey,
                                                            const ucp_request_param_t *param,
                                                            ucp_access_t access)
{
    ucp_worker_t *worker = ep->worker;
    ucs_status_ptr_t result = NULL;

    ucp_worker_lock(worker);
    if (!worker->threaded || !transfer_fast(ep, buffer, count, address, rkey, param, access)) {
        result = ucp_param_datatype(param) == ucp_dt_make_sgl()
                     ? ucp_rma_transfer_list(ep, access, buffer, count, param)
                     : ucp_rma_transfer(ep, access, buffer, count, address, rkey, param);
        if (access == UCP_ACCESS_GET) {
            result = ucp_poll_end(worker, result, param);
        }
    }
    ucp_worker_unlock(worker);
    return result;
}

/* These two have the arguments of the public calls, which thus reach them by a jump. */
static UCS_F_NOINLINE ucs_status_ptr_t transfer_put_slowly(ucp_ep_t *ep, void *buffer, size_t count,
                                                           uint64_t address, const ucp_rkey_t *rkey,
                                                           const ucp_request_param_t *param)
{
    return transfer_locked(ep, buffer, count, address, rkey, param, UCP_ACCESS_PUT);
}

static UCS_F_NOINLINE ucs_status_ptr_t transfer_get_slowly(ucp_ep_t *ep, void *buffer, size_t count,
                                                           uint64_t address, const ucp_rkey_t *rkey,
                                                           const ucp_request_param_t *param)
{
    return transfer_locked(ep, buffer, count, address, rkey, param, UCP_ACCESS_GET);
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    if (ucs_likely(!ep->worker->threaded) &&
        transfer_fast(ep, (void *)buffer, count, remote_addr, rkey, param, UCP_ACCESS_PUT)) {
        return NULL;
    }
    return transfer_put_slowly(ep, (void *)buffer, count, remote_addr, rkey, param);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count, uint64_t remote_addr,
                             ucp_rkey_h rkey, const ucp_request_param_t *param)
{
    if (ucs_likely(!ep->worker->threaded) &&
        transfer_fast(ep, buffer, count, remote_addr, rkey, param, UCP_ACCESS_GET)) {
        return NULL;
    }
    return transfer_get_slowly(ep, buffer, count, remote_addr, rkey, param);
}
