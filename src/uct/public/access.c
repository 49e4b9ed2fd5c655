/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The operation table's put, get, atomics, flush and fence, on the lane of any transport.
 *
 * An access that may complete later is allocated, and frees itself. Where endpoints can queue
 * pending requests, there is no room for another while ACCESS_MAX_IN_PROGRESS are in progress.
 */
#include <uct/public/public.h>

#include <uct/base/iov.h>

#include <ucs/log/log.h>

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    ACCESS_MAX_COPY = 8 * UCS_KIB,
    ACCESS_MAX_IN_PROGRESS = 1024
};

typedef struct {
    uct_access_t super;
    uct_api_lane_t *lane;
    uct_completion_t *comp;
    uint64_t *result;
    uct_unpack_callback_t unpack;
    void *unpack_arg;
    char bytes[];
} access_t;

static bool iface_has_channels(const uct_base_iface_t *iface)
{
    return iface->component->tl.chan_ops != NULL;
}

/* Such a lane is always idle, and so completes everything inline. */
static bool iface_completes_inline(const uct_base_iface_t *iface)
{
    return iface->component->tl.lane_ops->is_idle == NULL;
}

static uct_api_iface_t *access_api(const access_t *access)
{
    return uct_api_iface(&access->lane->lane->iface->super);
}

static ucs_status_t access_take_failure(uct_api_iface_t *api)
{
    ucs_status_t status = api->failure;

    api->failure = UCS_OK;
    return status;
}

/* Hands the result over, and frees the access. */
static void access_finish(access_t *access, ucs_status_t status)
{
    if (status == UCS_OK && access->result != NULL) {
        *access->result = access->super.value;
    } else if (status == UCS_OK && access->unpack != NULL) {
        access->unpack(access->unpack_arg, access->bytes, access->super.length);
    }
    free(access);
}

static void access_done(uct_access_t *base, ucs_status_t status)
{
    access_t *access = ucs_derived_of(base, access_t);
    uct_api_iface_t *api = access_api(access);
    uct_completion_t *comp = access->comp;
    bool is_refused = status == UCS_ERR_UNSUPPORTED && iface_has_channels(api->iface);

    if (is_refused && comp == NULL && api->failure == UCS_OK) {
        ucs_error("an access has failed, since this side or its peer can have no more queue pairs "
                  "(see UCX_RC_MAX_QPS)");
    }
    /* The error handler reports a channel's end. Any other failure, the next flush has to. */
    if (comp == NULL && status != UCS_OK && (is_refused || !iface_has_channels(api->iface))) {
        api->failure = status;
    } else if (comp != NULL && status == UCS_OK && base->kind == UCT_ACCESS_FLUSH) {
        status = access_take_failure(api);
    }

    assert(api->accesses > 0);
    api->accesses--;
    uct_api_lane_put(access->lane);
    access_finish(access, status);
    uct_complete(comp, status);
}

/* With `room`, the access has a buffer of its own. */
static ucs_status_t access_new(uct_api_lane_t *lane, const uct_access_t *model, size_t room,
                               uct_completion_t *comp, access_t **access_p)
{
    access_t *access = malloc(sizeof(*access) + room);
    if (access == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *access = (access_t){.super = *model, .lane = lane, .comp = comp};
    access->super.done = access_done;
    if (room > 0) {
        access->super.buffer = access->bytes;
    }
    *access_p = access;
    return UCS_OK;
}

/* `status` is what the lane has answered to the start. */
static ucs_status_t access_started(access_t *access, ucs_status_t status)
{
    if (status == UCS_INPROGRESS) {
        access_api(access)->accesses++;
        access->lane->users++;
    } else {
        access_finish(access, status);
    }
    return status;
}

static ucs_status_t access_start(access_t *access)
{
    return access_started(access, uct_lane_start(access->lane->lane, &access->super));
}

/* For the calls that have no completion, whose success only says that the access was taken. */
static ucs_status_t access_posted(ucs_status_t status)
{
    return status == UCS_INPROGRESS ? UCS_OK : status;
}

/* UCS_OK if the endpoint may start an access now. It then has a lane. */
static inline ucs_status_t access_admit(uct_ep_h ep, uct_rkey_t rkey, size_t length, size_t limit)
{
    const uct_base_iface_t *iface = uct_base_iface(ep->iface);

    if (ucs_unlikely(length > limit)) {
        ucs_error("an access of %zu bytes is past this call's limit of %zu", length, limit);
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_status_t status = iface_has_channels(iface) ? uct_am_ep_admit(uct_am_ep(ep)) : UCS_OK;
    if (ucs_unlikely(rkey == 0 || rkey == UCT_INVALID_RKEY) && status == UCS_OK &&
        (iface->component->md_flags & UCT_MD_FLAG_NEED_RKEY)) {
        ucs_error("an access needs a key from uct_rkey_unpack()");
        return UCS_ERR_INVALID_PARAM;
    }
    return status;
}

static ucs_status_t access_prepare(uct_ep_h ep, const uct_access_t *model, size_t room,
                                   uct_completion_t *comp, access_t **access_p)
{
    const uct_api_iface_t *api = uct_api_iface(ep->iface);

    ucs_status_t status = access_admit(ep, model->rkey, room, ACCESS_MAX_COPY);
    if (status != UCS_OK) {
        return status;
    }
    if (api->accesses >= ACCESS_MAX_IN_PROGRESS && iface_has_channels(api->iface)) {
        return UCS_ERR_NO_RESOURCE;
    }
    return access_new(uct_api_ep(ep)->lane, model, room, comp, access_p);
}

/* It leaves the atomic's operands and the lane's own fields unset, to keep a short put cheap. */
static inline void access_init_inline(uct_access_t *access, uct_access_kind_t kind,
                                      const void *buffer, size_t length, uint64_t address,
                                      uct_rkey_t rkey)
{
    memset(access, 0, offsetof(uct_access_t, op));
    access->kind = kind;
    access->buffer = (void *)buffer;
    access->length = length;
    access->address = address;
    access->rkey = rkey;
    access->done = NULL;
}

static UCS_F_NOINLINE ucs_status_t access_put_copy(uct_ep_h ep, const void *buffer, size_t length,
                                                   uint64_t address, uct_rkey_t rkey)
{
    uct_access_t model = {
        .kind = UCT_ACCESS_PUT, .length = length, .address = address, .rkey = rkey};
    access_t *access;

    ucs_status_t status = access_prepare(ep, &model, length, NULL, &access);
    if (status != UCS_OK) {
        return status;
    }

    ucs_copy(access->bytes, buffer, length);
    return access_posted(access_start(access));
}

static ucs_status_t access_put_short(uct_ep_h ep, const void *buffer, unsigned length,
                                     uint64_t address, uct_rkey_t rkey)
{
    uct_access_t access;

    ucs_status_t status =
        access_admit(ep, rkey, length, uct_base_iface(ep->iface)->attr.cap.put.max_short);
    if (ucs_unlikely(status != UCS_OK)) {
        return status;
    }

    access_init_inline(&access, UCT_ACCESS_PUT, buffer, length, address, rkey);
    status = uct_lane_start(uct_api_ep(ep)->lane->lane, &access);
    return ucs_likely(status != UCS_ERR_NO_RESOURCE)
               ? status
               : access_put_copy(ep, buffer, length, address, rkey);
}

static ucs_status_t access_get_short(uct_ep_h ep, void *buffer, unsigned length, uint64_t address,
                                     uct_rkey_t rkey)
{
    uct_access_t access;

    access_init_inline(&access, UCT_ACCESS_GET, buffer, length, address, rkey);
    ucs_status_t status =
        access_admit(ep, rkey, length, uct_base_iface(ep->iface)->attr.cap.get.max_short);
    return status == UCS_OK ? uct_lane_start(uct_api_ep(ep)->lane->lane, &access) : status;
}

static ssize_t access_put_bcopy(uct_ep_h ep, uct_pack_callback_t pack, void *arg, uint64_t address,
                                uct_rkey_t rkey)
{
    uct_access_t model = {.kind = UCT_ACCESS_PUT, .address = address, .rkey = rkey};
    access_t *access;

    ucs_status_t status = access_prepare(ep, &model, ACCESS_MAX_COPY, NULL, &access);
    if (status != UCS_OK) {
        return status;
    }

    size_t length = access->super.length = pack(access->bytes, arg);
    status = access_posted(access_start(access));
    return status == UCS_OK ? (ssize_t)length : status;
}

static ucs_status_t access_get_bcopy(uct_ep_h ep, uct_unpack_callback_t unpack, void *arg,
                                     size_t length, uint64_t address, uct_rkey_t rkey,
                                     uct_completion_t *comp)
{
    uct_access_t model = {
        .kind = UCT_ACCESS_GET, .length = length, .address = address, .rkey = rkey};
    access_t *access;

    ucs_status_t status = access_prepare(ep, &model, length, comp, &access);
    if (status != UCS_OK) {
        return status;
    }

    access->unpack = unpack;
    access->unpack_arg = arg;
    return access_start(access);
}

static ucs_status_t access_start_iov(uct_lane_t *lane, uct_access_t *access, const uct_iov_t *iov,
                                     size_t iovcnt)
{
    if (lane->ops->start_vector != NULL) {
        return lane->ops->start_vector(lane, access, iov, iovcnt);
    }
    if (iovcnt > 1 || (iovcnt == 1 && iov->count > 1)) {
        ucs_error("a zero-copy access on this transport takes one block");
        return UCS_ERR_INVALID_PARAM;
    }
    if (iovcnt == 1) {
        access->buffer = iov->buffer;
        access->length = iov->length * iov->count;
        access->memh = iov->memh;
    }
    return uct_lane_start(lane, access);
}

static ucs_status_t access_zcopy(uct_ep_h ep, uct_access_kind_t kind, const uct_iov_t *iov,
                                 size_t iovcnt, uint64_t address, uct_rkey_t rkey,
                                 uct_completion_t *comp)
{
    const uct_api_lane_t *lane = uct_api_ep(ep)->lane;
    ucs_status_t status;

    if (iovcnt > UCT_MAX_IOV) {
        ucs_error("a vector has at most %d entries, and not %zu", UCT_MAX_IOV, iovcnt);
        return UCS_ERR_INVALID_PARAM;
    }
    if (iface_completes_inline(uct_base_iface(ep->iface))) {
        uct_access_t on_stack;
        access_init_inline(&on_stack, kind, NULL, 0, address, rkey);
        status = access_admit(ep, rkey, 0, 0);
        return status == UCS_OK ? access_start_iov(lane->lane, &on_stack, iov, iovcnt) : status;
    }

    uct_access_t model = {.kind = kind, .address = address, .rkey = rkey};
    access_t *access;
    status = access_prepare(ep, &model, 0, comp, &access);
    return status == UCS_OK
               ? access_started(access, access_start_iov(lane->lane, &access->super, iov, iovcnt))
               : status;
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
    const uct_api_lane_t *lane = uct_api_ep(ep)->lane;
    access_t *access;

    if ((unsigned)model.op >= limit || model.address % sizeof(uint64_t) != 0) {
        ucs_error("this call does not take atomic operation %u at %#" PRIx64, model.op,
                  model.address);
        return UCS_ERR_INVALID_PARAM;
    }
    if (lane == NULL) {
        return uct_am_ep_failure(uct_am_ep(ep));
    }
    if (lane->lane->ops->has_atomics != NULL && !lane->lane->ops->has_atomics(lane->lane)) {
        return UCS_ERR_UNSUPPORTED;
    }

    model.kind = UCT_ACCESS_ATOMIC;
    model.length = sizeof(uint64_t);
    model.rkey = rkey;
    ucs_status_t status = access_prepare(ep, &model, 0, comp, &access);
    if (status != UCS_OK) {
        return status;
    }

    access->result = result;
    return access_start(access);
}

static ucs_status_t access_post64(uct_ep_h ep, unsigned opcode, uint64_t value, uint64_t address,
                                  uct_rkey_t rkey)
{
    uct_access_t model = {.op = opcode, .value = value, .address = address};

    return access_posted(access_atomic(ep, model, UCS_ATOMIC_SWAP, rkey, NULL, NULL));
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

/* Adds a flush of the lane, if it needs one, to the outcome `so_far` of other flushes. */
static ucs_status_t access_flush(uct_api_lane_t *lane, uct_completion_t *comp, ucs_status_t so_far)
{
    access_t *access;

    if (UCS_STATUS_IS_ERR(so_far) || uct_lane_is_idle(lane->lane)) {
        return so_far;
    }
    /* A program that polls with no completion must not get a new flush to wait for each time. */
    if (comp == NULL && uct_api_iface(&lane->lane->iface->super)->accesses > 0) {
        return UCS_INPROGRESS;
    }

    ucs_status_t status =
        access_new(lane, &(uct_access_t){.kind = UCT_ACCESS_FLUSH}, 0, comp, &access);
    if (status == UCS_OK) {
        status = access_start(access);
    }
    if (comp == NULL || so_far == UCS_OK) {
        return status == UCS_OK ? so_far : status;
    }

    /* An earlier flush has the completion already, so this one's outcome goes there too. */
    if (status == UCS_INPROGRESS) {
        comp->count++;
    } else {
        uct_completion_update_status(comp, status);
    }
    return UCS_INPROGRESS;
}

/* Adds an earlier access's failure to the outcome of a flush. */
static ucs_status_t access_end_flush(uct_api_iface_t *api, uct_completion_t *comp,
                                     ucs_status_t status)
{
    if (status == UCS_INPROGRESS && comp != NULL) {
        uct_completion_update_status(comp, access_take_failure(api));
    }
    return status == UCS_OK ? access_take_failure(api) : status;
}

/* A cancel lets the accesses finish, since an adapter cannot drop only one endpoint's. */
static ucs_status_t access_ep_flush(uct_ep_h ep, unsigned flags, uct_completion_t *comp)
{
    uct_api_iface_t *api = uct_api_iface(ep->iface);
    uct_api_lane_t *lane = uct_api_ep(ep)->lane;
    if (lane == NULL) {
        return uct_am_ep_flush(ep, flags, comp);
    }

    /* The callback of a cancelled flush may destroy the endpoint. */
    lane->users++;
    ucs_status_t status =
        iface_has_channels(api->iface) ? uct_am_ep_flush(ep, flags, comp) : UCS_OK;
    status = access_flush(lane, comp, status);
    uct_api_lane_put(lane);
    return access_end_flush(api, comp, status);
}

static ucs_status_t access_iface_flush(uct_iface_h iface, unsigned flags, uct_completion_t *comp)
{
    uct_api_iface_t *api = uct_api_iface(iface);
    ucs_status_t status =
        iface_has_channels(api->iface) ? uct_am_iface_flush(iface, flags, comp) : UCS_OK;

    ucs_list_for_each (link, &api->lanes) {
        status = access_flush(ucs_container_of(link, uct_api_lane_t, link), comp, status);
    }
    return access_end_flush(api, comp, status);
}

static void access_fence(const uct_api_lane_t *lane)
{
    if (lane != NULL && lane->lane->ops->fence != NULL) {
        lane->lane->ops->fence(lane->lane);
    }
}

static ucs_status_t access_ep_fence(uct_ep_h ep, unsigned flags)
{
    access_fence(uct_api_ep(ep)->lane);
    return UCS_OK;
}

static ucs_status_t access_iface_fence(uct_iface_h iface, unsigned flags)
{
    ucs_list_for_each (link, &uct_api_iface(iface)->lanes) {
        access_fence(ucs_container_of(link, uct_api_lane_t, link));
    }
    return UCS_OK;
}

/* On a transport with no channels, an endpoint is only its lane. */
static ucs_status_t access_ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    ucs_status_t status = uct_ep_check_params(params);
    if (status != UCS_OK) {
        return status;
    }

    uct_api_ep_t *ep = malloc(sizeof(*ep));
    if (ep == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *ep = (uct_api_ep_t){.super.iface = params->iface};
    if ((status = uct_api_lane_open(ep, params->iface_addr)) != UCS_OK) {
        free(ep);
        return status;
    }
    *ep_p = &ep->super;
    return UCS_OK;
}

static void access_ep_destroy(uct_ep_h ep)
{
    uct_api_lane_release(uct_api_ep(ep));
    free(ep);
}

/* Direct loads and stores bring their own short, copied and atomic calls. */
static void access_install_copies(uct_iface_ops_t *ops, uct_iface_attr_t *attr, uint64_t md_flags)
{
    /* These forms spare the program the registration of its buffer. */
    if (md_flags & UCT_MD_FLAG_NEED_MEMH) {
        attr->cap.flags |=
            UCT_IFACE_FLAG_PUT_SHORT | UCT_IFACE_FLAG_PUT_BCOPY | UCT_IFACE_FLAG_GET_BCOPY;
        attr->cap.put.max_short = attr->cap.put.max_bcopy = attr->cap.get.max_bcopy =
            ACCESS_MAX_COPY;
        ops->ep_put_bcopy = access_put_bcopy;
        ops->ep_get_bcopy = access_get_bcopy;
    }
    if (attr->cap.flags & UCT_IFACE_FLAG_PUT_SHORT) {
        ops->ep_put_short = access_put_short;
    }
    if (attr->cap.flags & UCT_IFACE_FLAG_GET_SHORT) {
        ops->ep_get_short = access_get_short;
    }
    if (attr->cap.atomic64.fop_flags != 0) {
        ops->ep_atomic64_post = access_post64;
        ops->ep_atomic64_fetch = access_fetch64;
        ops->ep_atomic_cswap64 = access_cswap64;
    }
}

void uct_api_access_install(uct_base_iface_t *iface)
{
    uct_iface_ops_t *ops = &iface->super.ops;
    const uct_component_t *component = iface->component;

    if (component->tl.lane_ops == NULL || !(iface->attr.cap.flags & UCT_IFACE_FLAG_PUT_ZCOPY)) {
        return;
    }

    uct_api_iface(&iface->super)->has_lanes = true;
    ops->ep_put_zcopy = access_put_zcopy;
    ops->ep_get_zcopy = access_get_zcopy;
    if (component->tl.lane_ops != &uct_direct_lane_ops) {
        access_install_copies(ops, &iface->attr, component->md_flags);
    }
    if (!iface_has_channels(iface)) {
        ops->ep_create = access_ep_create;
        ops->ep_destroy = access_ep_destroy;
    }
    /* For the others, the one memory fence of the default calls covers all lanes. */
    if (!iface_completes_inline(iface)) {
        ops->ep_flush = access_ep_flush;
        ops->ep_fence = access_ep_fence;
        ops->iface_flush = access_iface_flush;
        ops->iface_fence = access_iface_fence;
    }
}
