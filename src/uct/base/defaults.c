/* SPDX-License-Identifier: BSD-3-Clause */

/* The operation table that an interface starts with. */
#include <uct/base/iface.h>

#include <ucs/log/log.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* Each slot gets a function of its own type: calling through a cast is undefined. */
#define UNSUPPORTED(type, name, ...) \
    static type name(__VA_ARGS__)    \
    {                                \
        return UCS_ERR_UNSUPPORTED;  \
    }

UNSUPPORTED(ucs_status_t, no_ep_put_short, uct_ep_h ep, const void *buffer, unsigned length,
            uint64_t remote_addr, uct_rkey_t rkey)
UNSUPPORTED(ssize_t, no_ep_put_bcopy, uct_ep_h ep, uct_pack_callback_t pack_cb, void *arg,
            uint64_t remote_addr, uct_rkey_t rkey)
UNSUPPORTED(ucs_status_t, no_ep_put_zcopy, uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
            uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
UNSUPPORTED(ucs_status_t, no_ep_get_short, uct_ep_h ep, void *buffer, unsigned length,
            uint64_t remote_addr, uct_rkey_t rkey)
UNSUPPORTED(ucs_status_t, no_ep_get_bcopy, uct_ep_h ep, uct_unpack_callback_t unpack_cb, void *arg,
            size_t length, uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
UNSUPPORTED(ucs_status_t, no_ep_get_zcopy, uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
            uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
UNSUPPORTED(ucs_status_t, no_ep_am_short, uct_ep_h ep, uint8_t id, uint64_t header,
            const void *payload, unsigned length)
UNSUPPORTED(ucs_status_t, no_ep_am_short_iov, uct_ep_h ep, uint8_t id, const uct_iov_t *iov,
            size_t iovcnt)
UNSUPPORTED(ssize_t, no_ep_am_bcopy, uct_ep_h ep, uint8_t id, uct_pack_callback_t pack_cb,
            void *arg, unsigned flags)
UNSUPPORTED(ucs_status_t, no_ep_am_zcopy, uct_ep_h ep, uint8_t id, const void *header,
            unsigned header_length, const uct_iov_t *iov, size_t iovcnt, unsigned flags,
            uct_completion_t *comp)
UNSUPPORTED(ucs_status_t, no_ep_atomic_cswap64, uct_ep_h ep, uint64_t compare, uint64_t swap,
            uint64_t remote_addr, uct_rkey_t rkey, uint64_t *result, uct_completion_t *comp)
UNSUPPORTED(ucs_status_t, no_ep_atomic_cswap32, uct_ep_h ep, uint32_t compare, uint32_t swap,
            uint64_t remote_addr, uct_rkey_t rkey, uint32_t *result, uct_completion_t *comp)
UNSUPPORTED(ucs_status_t, no_ep_atomic32_post, uct_ep_h ep, unsigned opcode, uint32_t value,
            uint64_t remote_addr, uct_rkey_t rkey)
UNSUPPORTED(ucs_status_t, no_ep_atomic64_post, uct_ep_h ep, unsigned opcode, uint64_t value,
            uint64_t remote_addr, uct_rkey_t rkey)
UNSUPPORTED(ucs_status_t, no_ep_atomic32_fetch, uct_ep_h ep, unsigned opcode, uint32_t value,
            uint32_t *result, uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
UNSUPPORTED(ucs_status_t, no_ep_atomic64_fetch, uct_ep_h ep, unsigned opcode, uint64_t value,
            uint64_t *result, uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
UNSUPPORTED(ucs_status_t, no_ep_tag_eager_short, uct_ep_h ep, uct_tag_t tag, const void *data,
            size_t length)
UNSUPPORTED(ssize_t, no_ep_tag_eager_bcopy, uct_ep_h ep, uct_tag_t tag, uint64_t imm,
            uct_pack_callback_t pack_cb, void *arg, unsigned flags)
UNSUPPORTED(ucs_status_t, no_ep_tag_eager_zcopy, uct_ep_h ep, uct_tag_t tag, uint64_t imm,
            const uct_iov_t *iov, size_t iovcnt, unsigned flags, uct_completion_t *comp)
UNSUPPORTED(ucs_status_t, no_ep_tag_rndv_cancel, uct_ep_h ep, void *op)
UNSUPPORTED(ucs_status_t, no_ep_tag_rndv_request, uct_ep_h ep, uct_tag_t tag, const void *header,
            unsigned header_length, unsigned flags)
UNSUPPORTED(ucs_status_t, no_iface_tag_recv_zcopy, uct_iface_h iface, uct_tag_t tag,
            uct_tag_t tag_mask, const uct_iov_t *iov, size_t iovcnt, uct_tag_context_t *ctx)
UNSUPPORTED(ucs_status_t, no_iface_tag_recv_cancel, uct_iface_h iface, uct_tag_context_t *ctx,
            int force)
UNSUPPORTED(ucs_status_t, no_ep_check, uct_ep_h ep, unsigned flags, uct_completion_t *comp)
UNSUPPORTED(ucs_status_t, no_ep_create, const uct_ep_params_t *params, uct_ep_h *ep_p)
UNSUPPORTED(ucs_status_t, no_ep_connect, uct_ep_h ep, const uct_ep_connect_params_t *params)
UNSUPPORTED(ucs_status_t, no_ep_disconnect, uct_ep_h ep, unsigned flags)
UNSUPPORTED(ucs_status_t, no_cm_ep_conn_notify, uct_ep_h ep)
UNSUPPORTED(ucs_status_t, no_ep_get_address, uct_ep_h ep, uct_ep_addr_t *addr)
UNSUPPORTED(ucs_status_t, no_ep_connect_to_ep, uct_ep_h ep, const uct_device_addr_t *dev_addr,
            const uct_ep_addr_t *ep_addr)
UNSUPPORTED(ucs_status_t, no_iface_accept, uct_iface_h iface, uct_conn_request_h conn_request)
UNSUPPORTED(ucs_status_t, no_iface_reject, uct_iface_h iface, uct_conn_request_h conn_request)

static ucs_status_ptr_t no_ep_tag_rndv_zcopy(uct_ep_h ep, uct_tag_t tag, const void *header,
                                             unsigned header_length, const uct_iov_t *iov,
                                             size_t iovcnt, unsigned flags, uct_completion_t *comp)
{
    return UCS_STATUS_PTR(UCS_ERR_UNSUPPORTED);
}

/* Nothing ever has to wait. */
static ucs_status_t default_pending_add(uct_ep_h ep, uct_pending_req_t *req, unsigned flags)
{
    return UCS_ERR_BUSY;
}

static void default_pending_purge(uct_ep_h ep, uct_pending_purge_callback_t cb, void *arg)
{
}

/* Only the processor's store buffer can still hold a put, and a later get could pass it there. */
static ucs_status_t default_fence(uct_iface_h iface, unsigned flags)
{
    atomic_thread_fence(memory_order_seq_cst);
    return UCS_OK;
}

static ucs_status_t default_flush(uct_iface_h iface, unsigned flags, uct_completion_t *comp)
{
    return default_fence(iface, flags);
}

static ucs_status_t default_ep_fence(uct_ep_h ep, unsigned flags)
{
    return default_fence(ep->iface, flags);
}

static ucs_status_t default_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp)
{
    return default_fence(ep->iface, flags);
}

ucs_status_t uct_ep_check_params(const uct_ep_params_t *params)
{
    const uct_base_iface_t *iface = uct_base_iface(params->iface);
    const uct_tl_t *tl = &iface->component->tl;

    if (!(params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR) || params->iface_addr == NULL) {
        ucs_error("%s: an endpoint needs UCT_EP_PARAM_FIELD_IFACE_ADDR", tl->name);
        return UCS_ERR_INVALID_PARAM;
    }

    size_t length = (params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR_LENGTH)
                        ? params->iface_addr_length
                        : UCT_ADDRESS_MAX;
    const char *reason = tl->unreachable(iface->address, params->iface_addr, length);
    if (reason != NULL) {
        ucs_diag("%s: cannot create an endpoint: %s", tl->name, reason);
        return UCS_ERR_UNREACHABLE;
    }
    return UCS_OK;
}

static void default_ep_destroy(uct_ep_h ep)
{
    free(ep);
}

/* Whoever opened the interface drives its worker. */
static void default_progress_switch(uct_iface_h iface, unsigned flags)
{
}

static unsigned default_progress(uct_iface_h iface)
{
    uint64_t now;
    return uct_base_worker_progress(uct_base_iface(iface)->worker, &now);
}

static ucs_status_t default_event_fd_get(uct_iface_h iface, int *fd_p)
{
    *fd_p = uct_base_iface(iface)->worker->epoll_fd;
    return UCS_OK;
}

static ucs_status_t default_event_arm(uct_iface_h iface, unsigned events)
{
    return uctx_worker_arm(uct_base_iface(iface)->worker);
}

static void default_close(uct_iface_h iface)
{
    uctx_iface_close(uct_base_iface(iface));
}

static ucs_status_t default_query(uct_iface_h iface, uct_iface_attr_t *attr)
{
    *attr = uct_base_iface(iface)->attr;
    return UCS_OK;
}

/* It has no bytes. */
static ucs_status_t default_get_device_address(uct_iface_h iface, uct_device_addr_t *addr)
{
    return UCS_OK;
}

static ucs_status_t default_get_address(uct_iface_h iface, uct_iface_addr_t *addr)
{
    memcpy(addr, uct_base_iface(iface)->address, uct_base_iface(iface)->attr.iface_addr_len);
    return UCS_OK;
}

static int default_is_reachable(uct_iface_h tl_iface, const uct_device_addr_t *dev_addr,
                                const uct_iface_addr_t *iface_addr)
{
    const uct_base_iface_t *iface = uct_base_iface(tl_iface);

    return iface_addr != NULL &&
           iface->component->tl.unreachable(iface->address, iface_addr, UCT_ADDRESS_MAX) == NULL;
}

const uct_iface_ops_t uct_iface_default_ops = {
    .ep_put_short = no_ep_put_short,
    .ep_put_bcopy = no_ep_put_bcopy,
    .ep_put_zcopy = no_ep_put_zcopy,
    .ep_get_short = no_ep_get_short,
    .ep_get_bcopy = no_ep_get_bcopy,
    .ep_get_zcopy = no_ep_get_zcopy,
    .ep_am_short = no_ep_am_short,
    .ep_am_short_iov = no_ep_am_short_iov,
    .ep_am_bcopy = no_ep_am_bcopy,
    .ep_am_zcopy = no_ep_am_zcopy,
    .ep_atomic_cswap64 = no_ep_atomic_cswap64,
    .ep_atomic_cswap32 = no_ep_atomic_cswap32,
    .ep_atomic32_post = no_ep_atomic32_post,
    .ep_atomic64_post = no_ep_atomic64_post,
    .ep_atomic32_fetch = no_ep_atomic32_fetch,
    .ep_atomic64_fetch = no_ep_atomic64_fetch,
    .ep_tag_eager_short = no_ep_tag_eager_short,
    .ep_tag_eager_bcopy = no_ep_tag_eager_bcopy,
    .ep_tag_eager_zcopy = no_ep_tag_eager_zcopy,
    .ep_tag_rndv_zcopy = no_ep_tag_rndv_zcopy,
    .ep_tag_rndv_cancel = no_ep_tag_rndv_cancel,
    .ep_tag_rndv_request = no_ep_tag_rndv_request,
    .iface_tag_recv_zcopy = no_iface_tag_recv_zcopy,
    .iface_tag_recv_cancel = no_iface_tag_recv_cancel,
    .ep_pending_add = default_pending_add,
    .ep_pending_purge = default_pending_purge,
    .ep_flush = default_ep_flush,
    .ep_fence = default_ep_fence,
    .ep_check = no_ep_check,
    .ep_create = no_ep_create,
    .ep_connect = no_ep_connect,
    .ep_disconnect = no_ep_disconnect,
    .cm_ep_conn_notify = no_cm_ep_conn_notify,
    .ep_destroy = default_ep_destroy,
    .ep_get_address = no_ep_get_address,
    .ep_connect_to_ep = no_ep_connect_to_ep,
    .iface_accept = no_iface_accept,
    .iface_reject = no_iface_reject,
    .iface_flush = default_flush,
    .iface_fence = default_fence,
    .iface_progress_enable = default_progress_switch,
    .iface_progress_disable = default_progress_switch,
    .iface_progress = default_progress,
    .iface_event_fd_get = default_event_fd_get,
    .iface_event_arm = default_event_arm,
    .iface_close = default_close,
    .iface_query = default_query,
    .iface_get_device_address = default_get_device_address,
    .iface_get_address = default_get_address,
    .iface_is_reachable = default_is_reachable,
};
