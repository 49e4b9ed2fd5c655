/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Handling active messages. A message that arrives in one piece is shown to its handler where it
 * lies. Any other goes to a descriptor first, which the handler may keep.
 */
#include <ucp/am/turn.h>
#include <ucp/core/body.h>
#include <ucp/proto/rndv.h>

#include <ucs/log/log.h>

#include <stdlib.h>

/* A descriptor's flags. */
enum {
    AM_DESC_IN_HANDLER = 1 << 0, /* so it is freed only when that returns */
    AM_DESC_CONSUMED = 1 << 1
};

enum {
    AM_MAX_ALIGNMENT = UCS_MIB
};

typedef struct {
    ucp_am_header_t wire;
    uint64_t reply_key;
    const char *header;
    size_t header_length;
    const ucp_rndv_rts_t *rts; /* NULL if the data is the body */
} am_message_t;

static ucs_status_t am_worker_init(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    ucp_am_worker_t *am = ucp_am_worker(worker);
    bool aligned = params->field_mask & UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT;

    ucp_am_turns_init(&am->turns);
    am->alignment = aligned && params->am_alignment != 0 ? params->am_alignment : 1;
    if (!ucs_is_power_of_two(am->alignment) || am->alignment > AM_MAX_ALIGNMENT) {
        ucs_error("am_alignment is a power of two up to 1 MiB, and not %zu", am->alignment);
        return UCS_ERR_INVALID_PARAM;
    }
    return UCS_OK;
}

/* Drops what is held of peers that were lost in a muted progress. */
static void am_worker_stop(ucp_worker_t *worker)
{
    ucs_list_for_each_safe (link, &ucp_am_worker(worker)->turns.waiting) {
        ucp_am_deliver_held(ucs_container_of(link, ucp_am_peer_t, link)->peer);
    }
}

static void am_worker_cleanup(ucp_worker_t *worker)
{
    free(ucp_am_worker(worker)->handlers);
}

static ucs_status_t am_make_room(ucp_am_worker_t *am, unsigned id)
{
    if (id < am->handler_count) {
        return UCS_OK;
    }

    size_t count = ucs_max(id + 1, 2 * am->handler_count);
    ucp_am_handler_t *handlers = realloc(am->handlers, count * sizeof(*handlers));
    if (handlers == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    memset(handlers + am->handler_count, 0, (count - am->handler_count) * sizeof(*handlers));
    am->handlers = handlers;
    am->handler_count = count;
    return UCS_OK;
}

static ucs_status_t am_set_handler(ucp_worker_t *worker, unsigned id, ucp_am_handler_t handler)
{
    ucs_status_t status = ucp_context_require(worker->context, UCP_FEATURE_AM, "a handler");

    ucp_worker_lock(worker);
    if (status == UCS_OK && (status = am_make_room(ucp_am_worker(worker), id)) == UCS_OK) {
        ucp_am_worker(worker)->handlers[id] = handler;
        ucp_am_worker(worker)->turns.enabled |= handler.legacy_callback != NULL;
    }
    ucp_worker_unlock(worker);
    return status;
}

ucs_status_t ucp_worker_set_am_handler(ucp_worker_h worker, uint16_t id, ucp_am_callback_t cb,
                                       void *arg, uint32_t flags)
{
    return am_set_handler(worker, id,
                          (ucp_am_handler_t){.legacy_callback = cb, .arg = arg, .flags = flags});
}

ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param)
{
    uint64_t mask = param->field_mask;

    if (!(mask & UCP_AM_HANDLER_PARAM_FIELD_ID) || !(mask & UCP_AM_HANDLER_PARAM_FIELD_CB) ||
        param->id > UCP_AM_MAX_ID) {
        ucs_error("a handler needs a callback, and an id of at most %d", UCP_AM_MAX_ID);
        return UCS_ERR_INVALID_PARAM;
    }

    ucp_am_handler_t handler = {.callback = param->cb,
                                .arg = mask & UCP_AM_HANDLER_PARAM_FIELD_ARG ? param->arg : NULL,
                                .flags =
                                    mask & UCP_AM_HANDLER_PARAM_FIELD_FLAGS ? param->flags : 0};
    return am_set_handler(worker, param->id, handler);
}

/* False if the header is too short for what its flags promise. */
static UCS_F_ALWAYS_INLINE bool am_parse(const char *header, size_t length, am_message_t *message)
{
    *message = (am_message_t){0};
    if (ucs_unlikely(length < sizeof(message->wire))) {
        return false;
    }

    memcpy(&message->wire, header, sizeof(message->wire));
    bool reply = message->wire.flags & UCP_AM_WIRE_REPLY;
    size_t prefix = sizeof(message->wire) + (reply ? sizeof(message->reply_key) : 0);
    size_t suffix = 0;

    if (message->wire.flags & UCP_AM_WIRE_RTS) {
        message->rts = ucp_rndv_find_rts(header, length);
        suffix =
            sizeof(ucp_rndv_rts_t) + (message->rts != NULL ? message->rts->key_length : length);
    }
    if (ucs_unlikely(length < prefix + suffix)) {
        return false;
    }

    if (reply) {
        memcpy(&message->reply_key, header + sizeof(message->wire), sizeof(message->reply_key));
    }
    message->header = header + prefix;
    message->header_length = length - prefix - suffix;
    return true;
}

static UCS_F_ALWAYS_INLINE ucp_am_handler_t am_handler(const ucp_worker_t *worker, uint32_t id)
{
    return ucs_likely(id < ucp_am_worker(worker)->handler_count && !worker->destroying)
               ? ucp_am_worker(worker)->handlers[id]
               : (ucp_am_handler_t){0};
}

static void am_warn_dropped(ucp_peer_t *peer, const am_message_t *message)
{
    ucp_worker_t *worker = peer->worker;

    if (!ucp_am_worker(worker)->warned && !worker->destroying) {
        ucp_am_worker(worker)->warned = true;
        ucs_warn("dropping an active message from worker %s: id %u has no handler%s", peer->name,
                 message->wire.id, message->rts != NULL ? " that takes a rendezvous" : "");
    }
}

/* `attr` has the UCP_AM_RECV_ATTR_FLAG_* that apply. */
static UCS_F_ALWAYS_INLINE ucs_status_t am_call(ucp_peer_t *peer, const am_message_t *message,
                                                void *data, size_t length, uint64_t attr)
{
    ucp_am_handler_t handler = am_handler(peer->worker, message->wire.id);
    ucp_am_recv_param_t param = {.recv_attr = attr};

    if (message->wire.flags & UCP_AM_WIRE_REPLY) {
        param.recv_attr |= UCP_AM_RECV_ATTR_FIELD_REPLY_EP;
        if ((param.reply_ep = ucp_ep_for_reply(peer, message->reply_key)) == NULL) {
            return UCS_OK;
        }
    }

    if (handler.callback != NULL) {
        return handler.callback(handler.arg, message->header, message->header_length, data, length,
                                &param);
    }
    if (handler.legacy_callback != NULL && message->rts == NULL) {
        return handler.legacy_callback(handler.arg, data, length, param.reply_ep,
                                       attr != 0 ? UCP_CB_PARAM_FLAG_DATA : 0);
    }
    am_warn_dropped(peer, message);
    return UCS_OK;
}

/* Only a descriptor with an RTS holds its peer. */
static const ucp_rndv_rts_t *am_desc_rts(const ucp_desc_t *desc)
{
    return desc->peer != NULL ? ucp_rndv_find_rts(desc->header, desc->header_length) : NULL;
}

static void am_desc_consume(ucp_desc_t *desc)
{
    if (desc->flags & AM_DESC_IN_HANDLER) {
        desc->flags |= AM_DESC_CONSUMED;
    } else {
        ucs_list_remove(&desc->link);
        ucp_desc_free(desc);
    }
}

static void am_decline(ucp_peer_t *peer, const ucp_rndv_rts_t *rts, ucs_status_t status)
{
    if (ucp_wire_is_error(status)) {
        ucp_am_refusal_t refusal = {rts->sender_id, status};
        ucp_peer_notify(peer, UCP_MSG_AM_REFUSED, &refusal, sizeof(refusal));
    }
    ucp_rndv_ack(peer, rts->sender_id);
}

/* The sender of an RTS that has not been taken ends with `status`. */
static void am_desc_give_up(ucp_desc_t *desc, ucs_status_t status)
{
    if (am_desc_rts(desc) != NULL && !(desc->flags & AM_DESC_CONSUMED)) {
        am_decline(desc->peer, am_desc_rts(desc), status);
    }
    am_desc_consume(desc);
}

void ucp_am_deliver(ucp_peer_t *peer, ucp_desc_t *desc)
{
    am_message_t message;
    ucs_status_t status = UCS_OK;

    desc->flags = AM_DESC_IN_HANDLER;
    ucs_list_append(&peer->worker->lent, &desc->link);
    if (!am_parse(desc->header, desc->header_length, &message)) {
        ucp_peer_reject(peer, "a damaged active message");
    } else if (message.rts != NULL) {
        desc->peer = ucp_peer_hold(peer);
        status = am_call(peer, &message, ucp_desc_body(desc), message.rts->length,
                         UCP_AM_RECV_ATTR_FLAG_RNDV);
    } else {
        status =
            am_call(peer, &message, ucp_desc_body(desc), desc->length, UCP_AM_RECV_ATTR_FLAG_DATA);
    }

    desc->flags &= (uint8_t)~AM_DESC_IN_HANDLER;
    if (status != UCS_INPROGRESS || (desc->flags & AM_DESC_CONSUMED)) {
        am_desc_give_up(desc, status);
    }
}

static void am_on_received(ucp_peer_t *peer, ucp_desc_t *desc)
{
    if (ucp_am_take_turn(peer)) {
        ucp_am_deliver(peer, desc);
    } else {
        ucp_am_hold(peer, desc);
    }
}

static void am_on_message(void *owner, const uct_arrival_t *arrival)
{
    ucp_peer_t *peer = owner;
    size_t alignment = ucp_am_worker(peer->worker)->alignment;
    am_message_t message;

    if (ucs_unlikely(!am_parse(arrival->header, arrival->header_length, &message))) {
        ucp_peer_reject(peer, "a damaged active message");
    } else if (message.rts == NULL && arrival->available == arrival->length &&
               ((uintptr_t)arrival->body & (alignment - 1)) == 0 &&
               !(am_handler(peer->worker, message.wire.id).flags & UCP_AM_FLAG_PERSISTENT_DATA) &&
               ucp_am_take_turn(peer)) {
        am_call(peer, &message, (void *)arrival->body, arrival->length, 0);
    } else {
        ucp_body_to_desc(peer, arrival, alignment, am_on_received);
    }
}

void ucp_am_data_release(ucp_worker_h worker, void *data)
{
    ucp_worker_lock(worker);
    am_desc_give_up(ucp_desc_of(data), UCS_OK);
    ucp_worker_unlock(worker);
}

static ucs_status_ptr_t am_recv_data(ucp_worker_t *worker, ucp_desc_t *desc, void *buffer,
                                     size_t count, const ucp_request_param_t *param)
{
    const ucp_rndv_rts_t *rts = am_desc_rts(desc);
    ucs_status_t status;

    if (desc->flags & AM_DESC_CONSUMED) {
        ucs_error("the data of this active message has already been received or released");
        return UCS_STATUS_PTR(UCS_ERR_INVALID_PARAM);
    }
    if (rts != NULL && (param->op_attr_mask & UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) {
        return UCS_STATUS_PTR(UCS_ERR_NO_RESOURCE);
    }

    ucp_request_t *request = ucp_request_get_with_data(worker, param, UCP_REQUEST_AM_RECV, buffer,
                                                       count, UCP_DATA_UNPACK, &status);
    if (request == NULL) {
        am_desc_give_up(desc, status);
        return UCS_STATUS_PTR(status);
    }

    if (rts != NULL) {
        ucp_rndv_receive(request, desc->peer, rts);
        am_desc_consume(desc);
        return ucp_request_handle(request);
    }

    request->info.length = desc->length;
    ucp_data_unpack(&request->data, ucp_desc_body(desc), desc->length);
    am_desc_consume(desc);
    if ((param->op_attr_mask & UCP_OP_ATTR_FIELD_RECV_INFO) && param->recv_info.length != NULL) {
        *param->recv_info.length = request->info.length;
    }
    return ucp_request_ended_in_call(request, ucp_request_recv_status(request), param);
}

ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                      size_t count, const ucp_request_param_t *param)
{
    ucp_worker_lock(worker);
    ucs_status_ptr_t result = am_recv_data(worker, ucp_desc_of(data_desc), buffer, count, param);
    ucp_worker_unlock(worker);
    return result;
}

ucp_module_t ucp_am_module = {
    .sizes = {.worker = sizeof(ucp_am_worker_t), .peer = sizeof(ucp_am_peer_t)},
    .handlers = {[UCP_MSG_AM] = am_on_message, [UCP_MSG_AM_REFUSED] = ucp_am_on_refused},
    .worker_init = am_worker_init,
    .worker_stop = am_worker_stop,
    .worker_cleanup = am_worker_cleanup,
    .peer_init = ucp_am_peer_init,
    .peer_drain = ucp_am_deliver_held,
};
