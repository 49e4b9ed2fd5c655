/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Sending active messages. One is a channel's message with the same id, whose header and body
 * together are the payload.
 *
 * A send first tries to write straight into the transport's memory. Failing that it is posted, but
 * only on a channel that is ready, so that a queue holds at most one message, as the channel's
 * copy.
 */
#include <uct/public/public.h>

#include <uct/base/iov.h>

#include <ucs/log/log.h>

#include <stdlib.h>

typedef struct {
    const void *header;
    size_t header_length;
    const uct_iov_t *iov;
    size_t iovcnt;
    size_t length; /* of all together */
} am_parts_t;

static size_t am_pack_parts(void *dest, void *arg)
{
    const am_parts_t *parts = arg;

    ucs_copy(dest, parts->header, parts->header_length);
    uct_iov_gather(UCS_PTR_BYTE_OFFSET(dest, parts->header_length), parts->iov, parts->iovcnt);
    return parts->length;
}

static UCS_F_NOINLINE ucs_status_t am_refuse(uint8_t id, size_t length, size_t limit)
{
    if (id >= UCT_AM_ID_MAX) {
        ucs_error("active-message id %u is not below %lu", id, UCT_AM_ID_MAX);
    } else {
        ucs_error("an active message of %zu bytes is past this call's limit of %zu", length, limit);
    }
    return UCS_ERR_INVALID_PARAM;
}

static inline ucs_status_t am_admit(uct_am_ep_t *ep, uint8_t id, size_t length, size_t limit)
{
    if (ucs_unlikely(id >= UCT_AM_ID_MAX || length > limit)) {
        return am_refuse(id, length, limit);
    }
    return uct_am_ep_admit(ep);
}

/* The channel must be ready. */
static void am_post(uct_chan_t *chan, uct_msg_t *msg)
{
    if (uct_chan_post(chan, msg) == UCS_INPROGRESS) {
        ((uct_am_peer_t *)chan->owner)->queued++;
        uctx_chan_detach(chan, msg);
    }
}

static UCS_F_NOINLINE ssize_t am_pack_and_post(uct_chan_t *chan, uint8_t id,
                                               uct_pack_callback_t pack, void *arg)
{
    uint64_t buffer[UCT_AM_MAX_LENGTH / sizeof(uint64_t)];

    if (!uct_chan_is_ready(chan)) {
        return UCS_ERR_NO_RESOURCE;
    }

    size_t length = pack(buffer, arg);
    uct_msg_t whole = {.id = id, .header = buffer, .header_length = (uint16_t)length};
    uct_msg_t in_pieces = {.id = id, .body = buffer, .length = length};

    /* A header arrives in one piece, which saves the receiver a copy. */
    am_post(chan, length <= UCT_CHAN_MAX_HEADER ? &whole : &in_pieces);
    return (ssize_t)length;
}

static inline ssize_t am_send_packed(uct_chan_t *chan, uint8_t id, uct_pack_callback_t pack,
                                     void *arg, size_t limit)
{
    ssize_t length = uct_chan_send_packed(chan, &(uct_msg_t){.id = id, .length = limit}, pack, arg);
    return ucs_likely(length >= 0) ? length : am_pack_and_post(chan, id, pack, arg);
}

static ucs_status_t am_send_parts(uct_chan_t *chan, uint8_t id, am_parts_t *parts)
{
    ssize_t length = am_send_packed(chan, id, am_pack_parts, parts, parts->length);
    return length >= 0 ? UCS_OK : (ucs_status_t)length;
}

static UCS_F_NOINLINE ucs_status_t am_short_packed(uct_am_ep_t *ep, uint8_t id, uint64_t header,
                                                   const void *payload, unsigned length)
{
    uct_iov_t iov = {.buffer = (void *)payload, .length = length, .count = 1};
    am_parts_t parts = {&header, sizeof(header), &iov, 1, sizeof(header) + length};

    ucs_status_t status = am_admit(ep, id, parts.length, UCT_AM_MAX_COPY);
    return status == UCS_OK ? am_send_parts(ep->chan, id, &parts) : status;
}

static ucs_status_t am_short(uct_ep_h tl_ep, uint8_t id, uint64_t header, const void *payload,
                             unsigned length)
{
    uct_am_ep_t *ep = uct_am_ep(tl_ep);

    if (ucs_likely(id < UCT_AM_ID_MAX && length < ep->short_limit && ep->chan != NULL &&
                   ucs_list_is_empty(&ep->pending) &&
                   uct_chan_send_short(ep->chan, id, header, payload, length) == UCS_OK)) {
        return UCS_OK;
    }
    return am_short_packed(ep, id, header, payload, length);
}

static ucs_status_t am_short_iov(uct_ep_h tl_ep, uint8_t id, const uct_iov_t *iov, size_t iovcnt)
{
    uct_am_ep_t *ep = uct_am_ep(tl_ep);
    am_parts_t parts = {NULL, 0, iov, iovcnt, uct_iov_length(iov, iovcnt)};

    ucs_status_t status = am_admit(ep, id, parts.length, UCT_AM_MAX_COPY);
    return status == UCS_OK ? am_send_parts(ep->chan, id, &parts) : status;
}

static ssize_t am_bcopy(uct_ep_h tl_ep, uint8_t id, uct_pack_callback_t pack_cb, void *arg,
                        unsigned flags)
{
    uct_am_ep_t *ep = uct_am_ep(tl_ep);

    ucs_status_t status = am_admit(ep, id, 0, 0);
    return status == UCS_OK ? am_send_packed(ep->chan, id, pack_cb, arg, UCT_AM_MAX_COPY) : status;
}

static ucs_status_t am_post_parts(uct_chan_t *chan, uint8_t id, const am_parts_t *parts)
{
    uct_msg_t msg = {.id = id,
                     .header = parts->header,
                     .header_length = (uint16_t)parts->header_length,
                     .body = parts->iov->buffer,
                     .length = parts->length - parts->header_length};
    void *gathered = NULL;

    if (!uct_chan_is_ready(chan)) {
        return UCS_ERR_NO_RESOURCE;
    }
    if (parts->iovcnt > 1 || parts->iov->count > 1) {
        msg.body = gathered = malloc(msg.length);
        if (gathered == NULL) {
            return UCS_ERR_NO_MEMORY;
        }
        uct_iov_gather(gathered, parts->iov, parts->iovcnt);
    }

    am_post(chan, &msg);
    free(gathered);
    return UCS_OK;
}

static ucs_status_t am_zcopy(uct_ep_h tl_ep, uint8_t id, const void *header, unsigned header_length,
                             const uct_iov_t *iov, size_t iovcnt, unsigned flags,
                             uct_completion_t *comp)
{
    uct_am_ep_t *ep = uct_am_ep(tl_ep);
    size_t length = ucs_min(uct_iov_length(iov, iovcnt), SIZE_MAX - header_length);
    size_t limit = uct_base_iface(tl_ep->iface)->attr.cap.am.max_zcopy;
    am_parts_t parts = {header, header_length, iov, iovcnt, header_length + length};

    if (header_length > UCT_CHAN_MAX_HEADER) {
        return am_refuse(id, header_length, UCT_CHAN_MAX_HEADER);
    }

    ucs_status_t status = am_admit(ep, id, parts.length, limit);
    if (status == UCS_OK) {
        status = parts.length <= UCT_AM_MAX_COPY ? am_send_parts(ep->chan, id, &parts)
                                                 : am_post_parts(ep->chan, id, &parts);
    }
    return status == UCS_OK ? uct_am_ep_await(ep, comp) : status;
}

void uct_am_send_install(uct_base_iface_t *iface)
{
    uct_iface_attr_t *attr = &iface->attr;

    iface->super.ops.ep_am_short = am_short;
    iface->super.ops.ep_am_short_iov = am_short_iov;
    iface->super.ops.ep_am_bcopy = am_bcopy;
    iface->super.ops.ep_am_zcopy = am_zcopy;
    attr->cap.flags |= UCT_IFACE_FLAG_AM_SHORT | UCT_IFACE_FLAG_AM_BCOPY | UCT_IFACE_FLAG_AM_ZCOPY |
                       UCT_IFACE_FLAG_ERRHANDLE_AM_ID;
    attr->cap.am.max_short = UCT_AM_MAX_COPY;
    /* Open MPI sizes its fragments by max_zcopy even where it sends them by bcopy. */
    attr->cap.am.max_bcopy = attr->cap.am.max_zcopy =
        iface->component->tl.chan_ops->send_packed != NULL ? UCT_AM_MAX_COPY : UCT_AM_MAX_LENGTH;
    attr->cap.am.max_hdr = UCT_CHAN_MAX_HEADER;
    attr->cap.am.max_iov = UCT_MAX_IOV;
    attr->cap.am.opt_zcopy_align = attr->cap.am.align_mtu = 1;
}
