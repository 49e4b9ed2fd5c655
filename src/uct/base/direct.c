/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Put, get and atomics on memory that is mapped in this process. Each is complete when its call
 * returns, and nothing checks that it stays inside its region.
 *
 * Besides the lane, there are the operation table's short, copied and atomic calls. Those take a
 * few instructions each, so going through the lane would slow them down.
 */
#include <uct/base/iov.h>
#include <uct/base/lane.h>

#include <ucs/log/log.h>
#include <ucs/sys/atomic.h>

#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>

static inline void *direct_target(uct_ep_h ep, uint64_t remote_addr, uct_rkey_t rkey)
{
    return (void *)(remote_addr + (rkey & uct_base_iface(ep->iface)->rkey_mask));
}

static ucs_status_t direct_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                     uint64_t remote_addr, uct_rkey_t rkey)
{
    ucs_copy(direct_target(ep, remote_addr, rkey), buffer, length);
    return UCS_OK;
}

static ssize_t direct_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack_cb, void *arg,
                                uint64_t remote_addr, uct_rkey_t rkey)
{
    return (ssize_t)pack_cb(direct_target(ep, remote_addr, rkey), arg);
}

static ucs_status_t direct_get_short(uct_ep_h ep, void *buffer, unsigned length,
                                     uint64_t remote_addr, uct_rkey_t rkey)
{
    ucs_copy(buffer, direct_target(ep, remote_addr, rkey), length);
    return UCS_OK;
}

static ucs_status_t direct_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack_cb, void *arg,
                                     size_t length, uint64_t remote_addr, uct_rkey_t rkey,
                                     uct_completion_t *comp)
{
    unpack_cb(arg, direct_target(ep, remote_addr, rkey), length);
    return UCS_OK;
}

static UCS_F_NOINLINE ucs_status_t direct_refuse_atomic(unsigned opcode, unsigned limit,
                                                        size_t size, uint64_t remote_addr)
{
    if (opcode >= limit) {
        ucs_error("atomic operation %u is not one that this call takes", opcode);
    } else {
        ucs_error("the atomic target %#" PRIx64 " is not aligned to %zu bytes", remote_addr, size);
    }
    return UCS_ERR_INVALID_PARAM;
}

/* `result` may be NULL. The opcode must be below `limit`. */
static UCS_F_ALWAYS_INLINE ucs_status_t direct_atomic(uct_ep_h ep, unsigned opcode, unsigned limit,
                                                      size_t size, uint64_t value, uint64_t compare,
                                                      uint64_t remote_addr, uct_rkey_t rkey,
                                                      void *result)
{
    if (ucs_unlikely(opcode >= limit || remote_addr % size != 0)) {
        return direct_refuse_atomic(opcode, limit, size, remote_addr);
    }

    uint64_t former =
        ucs_atomic_apply(opcode, direct_target(ep, remote_addr, rkey), size, value, compare);
    if (result != NULL && size == sizeof(uint32_t)) {
        *(uint32_t *)result = (uint32_t)former;
    } else if (result != NULL) {
        *(uint64_t *)result = former;
    }
    return UCS_OK;
}

static ucs_status_t direct_post32(uct_ep_h ep, unsigned opcode, uint32_t value,
                                  uint64_t remote_addr, uct_rkey_t rkey)
{
    return direct_atomic(ep, opcode, UCS_ATOMIC_SWAP, sizeof(value), value, 0, remote_addr, rkey,
                         NULL);
}

static ucs_status_t direct_post64(uct_ep_h ep, unsigned opcode, uint64_t value,
                                  uint64_t remote_addr, uct_rkey_t rkey)
{
    return direct_atomic(ep, opcode, UCS_ATOMIC_SWAP, sizeof(value), value, 0, remote_addr, rkey,
                         NULL);
}

static ucs_status_t direct_fetch32(uct_ep_h ep, unsigned opcode, uint32_t value, uint32_t *result,
                                   uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    return direct_atomic(ep, opcode, UCS_ATOMIC_CSWAP, sizeof(value), value, 0, remote_addr, rkey,
                         result);
}

static ucs_status_t direct_fetch64(uct_ep_h ep, unsigned opcode, uint64_t value, uint64_t *result,
                                   uint64_t remote_addr, uct_rkey_t rkey, uct_completion_t *comp)
{
    return direct_atomic(ep, opcode, UCS_ATOMIC_CSWAP, sizeof(value), value, 0, remote_addr, rkey,
                         result);
}

static ucs_status_t direct_cswap32(uct_ep_h ep, uint32_t compare, uint32_t swap,
                                   uint64_t remote_addr, uct_rkey_t rkey, uint32_t *result,
                                   uct_completion_t *comp)
{
    return direct_atomic(ep, UCS_ATOMIC_CSWAP, UCS_ATOMIC_LAST, sizeof(swap), swap, compare,
                         remote_addr, rkey, result);
}

static ucs_status_t direct_cswap64(uct_ep_h ep, uint64_t compare, uint64_t swap,
                                   uint64_t remote_addr, uct_rkey_t rkey, uint64_t *result,
                                   uct_completion_t *comp)
{
    return direct_atomic(ep, UCS_ATOMIC_CSWAP, UCS_ATOMIC_LAST, sizeof(swap), swap, compare,
                         remote_addr, rkey, result);
}

static inline void *direct_lane_target(const uct_lane_t *lane, const uct_access_t *access)
{
    return (void *)(access->address + (access->rkey & lane->iface->rkey_mask));
}

/* Only the processor's store buffer can still hold a put, and a later get could pass it there. */
static void direct_lane_fence(uct_lane_t *lane)
{
    atomic_thread_fence(memory_order_seq_cst);
}

static ucs_status_t direct_lane_start(uct_lane_t *lane, uct_access_t *access)
{
    void *target = direct_lane_target(lane, access);

    switch (access->kind) {
    case UCT_ACCESS_PUT:
        ucs_copy(target, access->buffer, access->length);
        break;
    case UCT_ACCESS_GET:
        ucs_copy(access->buffer, target, access->length);
        break;
    case UCT_ACCESS_ATOMIC:
        access->value =
            ucs_atomic_apply(access->op, target, access->length, access->value, access->compare);
        break;
    case UCT_ACCESS_FLUSH:
        direct_lane_fence(lane);
        break;
    }
    return UCS_OK;
}

static ucs_status_t direct_lane_start_vector(uct_lane_t *lane, uct_access_t *access,
                                             const uct_iov_t *iov, size_t iovcnt)
{
    if (access->kind == UCT_ACCESS_PUT) {
        uct_iov_gather(direct_lane_target(lane, access), iov, iovcnt);
    } else {
        uct_iov_scatter(iov, iovcnt, direct_lane_target(lane, access));
    }
    return UCS_OK;
}

const uct_lane_ops_t uct_direct_lane_ops = {
    .lane_size = sizeof(uct_lane_t),
    .start = direct_lane_start,
    .start_vector = direct_lane_start_vector,
    .fence = direct_lane_fence,
};

static void direct_describe(uct_iface_attr_t *attr)
{
    attr->cap.flags |= UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY |
                       UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_SHORT |
                       UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
                       UCT_IFACE_FLAG_ATOMIC_CPU | UCT_IFACE_FLAG_PUT_AM_ORDER;
    attr->cap.put.max_short = UINT_MAX;
    attr->cap.put.max_bcopy = attr->cap.put.max_zcopy = SIZE_MAX;
    attr->cap.put.opt_zcopy_align = attr->cap.put.align_mtu = 1;
    attr->cap.put.max_iov = UCT_MAX_IOV;
    attr->cap.get = attr->cap.put;
    attr->cap.atomic32.op_flags = UCS_MASK(UCS_ATOMIC_SWAP);
    attr->cap.atomic32.fop_flags = UCS_MASK(UCS_ATOMIC_LAST);
    attr->cap.atomic64 = attr->cap.atomic32;
}

void uct_iface_use_direct_access(uct_base_iface_t *iface, bool has_keys)
{
    uct_iface_ops_t *ops = &iface->super.ops;

    iface->rkey_mask = has_keys ? UINTPTR_MAX : 0;
    ops->ep_put_short = direct_put_short;
    ops->ep_put_bcopy = direct_put_bcopy;
    ops->ep_get_short = direct_get_short;
    ops->ep_get_bcopy = direct_get_bcopy;
    ops->ep_atomic32_post = direct_post32;
    ops->ep_atomic64_post = direct_post64;
    ops->ep_atomic32_fetch = direct_fetch32;
    ops->ep_atomic64_fetch = direct_fetch64;
    ops->ep_atomic_cswap32 = direct_cswap32;
    ops->ep_atomic_cswap64 = direct_cswap64;
    direct_describe(&iface->attr);
}
