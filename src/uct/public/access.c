/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The operation table's put, get and atomics, for a transport with keyed access (keyed.h).
 *
 * Each becomes an access on the endpoint's channel, and frees itself when that completes. There is
 * no room for another while ACCESS_MAX_UNDER_WAY are.
 */
#include <uct/public/public.h>

#include <uct/base/keyed.h>

#include <ucs/log/log.h>
#include <ucs/sys/copy.h>

#include <inttypes.h>
#include <stdlib.h>

enum {
    ACCESS_MAX_COPY = 8 * UCS_KIB,
    ACCESS_MAX_UNDER_WAY = 1024
};

typedef struct {
    uct_access_t super;
    uct_adapter_t *adapter;
    uct_completion_t *comp;
    uint64_t *result;
    uct_unpack_callback_t unpack;
    void *unpack_arg;
    char bytes[];
} access_t;

static void access_done(uct_access_t *base, ucs_status_t status)
{
    access_t *access = ucs_derived_of(base, access_t);
    uct_completion_t *comp = access->comp;

    access->adapter->accesses--;
    if (status == UCS_OK && access->result != NULL) {
        *access->result = base->value;
    } else if (status == UCS_OK && access->unpack != NULL) {
        access->unpack(access->unpack_arg, access->bytes, base->length);
    }
    free(access);
    uct_complete(comp, status);
}

/* With `room`, the access has a buffer of its own. */
static ucs_status_t access_new(uct_iface_h iface, const uct_access_t *model, size_t room,
                               uct_completion_t *comp, access_t **access_p)
{
    access_t *access = malloc(sizeof(*access) + room);
    if (access == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *access = (access_t){.super = *model, .adapter = uct_adapter_of(iface), .comp = comp};
    access->super.done = access_done;
    if (room > 0) {
        access->super.buffer = access->bytes;
    }
    *access_p = access;
    return UCS_OK;
}

static ucs_status_t access_admit(uct_ep_h ep, size_t length, size_t limit)
{
    if (length > limit) {
        ucs_error("an access of %zu bytes is past this call's limit of %zu", length, limit);
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_status_t status = uct_am_ep_admit(uct_am_ep(ep));
    return status == UCS_OK && uct_adapter_of(ep->iface)->accesses >= ACCESS_MAX_UNDER_WAY
               ? UCS_ERR_NO_RESOURCE
               : status;
}

static ucs_status_t access_prepare(uct_ep_h ep, uct_access_t model, uct_rkey_t rkey, size_t room,
                                   uct_completion_t *comp, access_t **access_p)
{
    ucs_status_t status = access_admit(ep, room, ACCESS_MAX_COPY);
    if (status != UCS_OK) {
        return status;
    }
    if (rkey == 0 || rkey == UCT_INVALID_RKEY) {
        ucs_error("an access needs a key from uct_rkey_unpack()");
        return UCS_ERR_INVALID_PARAM;
    }

    model.key = *uct_key_of(rkey);
    return access_new(ep->iface, &model, room, comp, access_p);
}

static ucs_status_t access_start_on(uct_chan_t *chan, access_t *access)
{
    access->adapter->accesses++;
    uct_chan_keyed(chan)->start(chan, &access->super);
    return UCS_INPROGRESS;
}

static ucs_status_t access_start(uct_ep_h ep, access_t *access)
{
    return access_start_on(uct_am_ep(ep)->chan, access);
}

static ucs_status_t access_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                     uint64_t address, uct_rkey_t rkey)
{
    uct_access_t model = {.kind = UCT_ACCESS_PUT, .length = length, .address = address};
    uct_chan_t *chan = uct_am_ep(ep)->chan;
    access_t *access;

    if (ucs_likely(chan != NULL && ucs_list_is_empty(&uct_am_ep(ep)->pending) && rkey != 0 &&
                   rkey != UCT_INVALID_RKEY && length <= ACCESS_MAX_COPY &&
                   uct_chan_keyed(chan)->put_now(chan, buffer, length, address, uct_key_of(rkey)) ==
                       UCS_OK)) {
        return UCS_OK;
    }

    ucs_status_t status = access_prepare(ep, model, rkey, length, NULL, &access);
    if (status == UCS_OK) {
        ucs_copy(access->bytes, buffer, length);
        access_start(ep, access);
    }
    return status;
}

static ssize_t access_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack, void *arg, uint64_t address,
                                uct_rkey_t rkey)
{
    uct_access_t model = {.kind = UCT_ACCESS_PUT, .address = address};
    access_t *access;

    ucs_status_t status = access_prepare(ep, model, rkey, ACCESS_MAX_COPY, NULL, &access);
    if (status != UCS_OK) {
        return status;
    }

    size_t length = access->super.length = pack(access->bytes, arg);
    access_start(ep, access);
    return (ssize_t)length;
}

static ucs_status_t access_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack, void *arg,
                                     size_t length, uint64_t address, uct_rkey_t rkey,
                                     uct_completion_t *comp)
{
    uct_access_t model = {.kind = UCT_ACCESS_GET, .length = length, .address = address};
    access_t *access;

    ucs_status_t status = access_prepare(ep, model, rkey, length, comp, &access);
    if (status != UCS_OK) {
        return status;
    }

    access->unpack = unpack;
    access->unpack_arg = arg;
    return access_start(ep, access);
}

static ucs_status_t access_zcopy(uct_ep_h ep, uct_access_kind_t kind, const uct_iov_t *iov,
                                 size_t iovcnt, uint64_t address, uct_rkey_t rkey,
                                 uct_completion_t *comp)
{
    uct_access_t model = {.kind = kind, .address = address};
    access_t *access;

    if (iovcnt > 1 || (iovcnt == 1 && iov->count > 1)) {
        ucs_error("a zero-copy access on this transport takes one block");
        return UCS_ERR_INVALID_PARAM;
    }
    if (iovcnt == 1) {
        model.buffer = iov->buffer;
        model.length = iov->length * iov->count;
        model.memh = iov->memh;
    }

    ucs_status_t status = access_prepare(ep, model, rkey, 0, comp, &access);
    return status == UCS_OK ? access_start(ep, access) : status;
}

static ucs_status_t access_put_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                     uint64_t address, uct_rkey_t rkey, uct_completion_t *comp)
{
    return access_zcopy(ep, UCT_ACCESS_PUT, iov, iovcnt, address, rkey, comp);
}

static ucs_status_t access_get_zcopy(uct_ep_h ep, const uct_iov_t *iov, size_t iovcnt,
                                     uint64_t address, uct_rkey_t rkey, uct_completion_t *comp)
{
    return access_zcopy(ep, UCT_ACCESS_GET, iov, iovcnt, address, rkey, comp);
}

/* The operation must be below `limit`. */
static ucs_status_t access_atomic(uct_ep_h ep, uct_access_t model, unsigned limit, uct_rkey_t rkey,
                                  uint64_t *result, uct_completion_t *comp)
{
    uct_chan_t *chan = uct_am_ep(ep)->chan;
    access_t *access;

    if ((unsigned)model.op >= limit || model.address % sizeof(uint64_t) != 0) {
        ucs_error("this call does not take atomic operation %u at %#" PRIx64, model.op,
                  model.address);
        return UCS_ERR_INVALID_PARAM;
    }
    if (chan == NULL) {
        return uct_am_ep_admit(uct_am_ep(ep));
    }
    if (!uct_chan_keyed(chan)->has_atomics(chan)) {
        return UCS_ERR_UNSUPPORTED;
    }

    model.kind = UCT_ACCESS_ATOMIC;
    ucs_status_t status = access_prepare(ep, model, rkey, 0, comp, &access);
    if (status != UCS_OK) {
        return status;
    }

    access->result = result;
    return access_start(ep, access);
}

static ucs_status_t access_post64(uct_ep_h ep, unsigned opcode, uint64_t value, uint64_t address,
                                  uct_rkey_t rkey)
{
    uct_access_t model = {.op = opcode, .value = value, .address = address};

    ucs_status_t status = access_atomic(ep, model, UCS_ATOMIC_SWAP, rkey, NULL, NULL);
    return status == UCS_INPROGRESS ? UCS_OK : status;
}

static ucs_status_t access_fetch64(uct_ep_h ep, unsigned opcode, uint64_t value, uint64_t *result,
                                   uint64_t address, uct_rkey_t rkey, uct_completion_t *comp)
{
    uct_access_t model = {.op = opcode, .value = value, .address = address};
    return access_atomic(ep, model, UCS_ATOMIC_CSWAP, rkey, result, comp);
}

static ucs_status_t access_cswap64(uct_ep_h ep, uint64_t compare, uint64_t swap, uint64_t address,
                                   uct_rkey_t rkey, uint64_t *result, uct_completion_t *comp)
{
    uct_access_t model = {
        .op = UCS_ATOMIC_CSWAP, .value = swap, .compare = compare, .address = address};
    return access_atomic(ep, model, UCS_ATOMIC_LAST, rkey, result, comp);
}

/* Adds a flush of the channel, if it needs one, to the outcome `so_far` of other flushes. */
static ucs_status_t access_flush(uct_chan_t *chan, uct_completion_t *comp, ucs_status_t so_far)
{
    access_t *access;

    if (UCS_STATUS_IS_ERR(so_far) || uct_chan_keyed(chan)->is_idle(chan)) {
        return so_far;
    }
    /* A program that polls with no completion must not get a new flush to wait for each time. */
    if (comp == NULL && uct_adapter_of(&chan->iface->super)->accesses > 0) {
        return UCS_INPROGRESS;
    }
    if (access_new(&chan->iface->super, &(uct_access_t){.kind = UCT_ACCESS_FLUSH}, 0, comp,
                   &access) != UCS_OK) {
        uct_chan_keyed(chan)->settle(chan);
        return so_far;
    }
    if (comp != NULL && so_far == UCS_INPROGRESS) {
        comp->count++;
    }
    return access_start_on(chan, access);
}

/* The adapter cannot be made to drop one endpoint's accesses, so a cancel lets them finish. */
static ucs_status_t access_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp)
{
    /* First, since the callback of a cancelled flush may destroy the endpoint. */
    uct_chan_t *chan = uct_am_ep(ep)->chan;
    ucs_status_t status = uct_am_ep_flush(ep, flags, comp);

    return chan != NULL ? access_flush(chan, comp, status) : status;
}

static ucs_status_t access_iface_flush(uct_iface_h iface, unsigned flags, uct_completion_t *comp)
{
    ucs_status_t status = uct_am_iface_flush(iface, flags, comp);

    ucs_list_for_each (link, &uct_base_iface(iface)->chans) {
        status = access_flush(ucs_container_of(link, uct_chan_t, link), comp, status);
    }
    return status;
}

static ucs_status_t access_ep_fence(uct_ep_h ep, unsigned flags)
{
    uct_chan_t *chan = uct_am_ep(ep)->chan;

    if (chan != NULL) {
        uct_chan_keyed(chan)->fence(chan);
    }
    return UCS_OK;
}

static ucs_status_t access_iface_fence(uct_iface_h iface, unsigned flags)
{
    ucs_list_for_each (link, &uct_base_iface(iface)->chans) {
        uct_chan_t *chan = ucs_container_of(link, uct_chan_t, link);
        uct_chan_keyed(chan)->fence(chan);
    }
    return UCS_OK;
}

void uct_keyed_access_install(uct_base_iface_t *iface)
{
    uct_iface_ops_t *ops = &iface->super.ops;
    uct_iface_attr_t *attr = &iface->attr;

    ops->ep_put_short = access_put_short;
    ops->ep_put_bcopy = access_put_bcopy;
    ops->ep_put_zcopy = access_put_zcopy;
    ops->ep_get_bcopy = access_get_bcopy;
    ops->ep_get_zcopy = access_get_zcopy;
    ops->ep_flush = access_ep_flush;
    ops->ep_fence = access_ep_fence;
    ops->iface_flush = access_iface_flush;
    ops->iface_fence = access_iface_fence;
    if (attr->cap.flags & UCT_IFACE_FLAG_ATOMIC_DEVICE) {
        ops->ep_atomic64_post = access_post64;
        ops->ep_atomic64_fetch = access_fetch64;
        ops->ep_atomic_cswap64 = access_cswap64;
    }

    attr->cap.flags |=
        UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_GET_BCOPY;
    attr->cap.put.max_short = attr->cap.put.max_bcopy = attr->cap.get.max_bcopy = ACCESS_MAX_COPY;
}
