/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Active messages, which run a handler at the peer instead of matching a receive.
 *
 * A small message brings its data along (eager). A large one brings a descriptor, and the handler
 * chooses where the data goes (rendezvous).
 */

#ifndef UCP_API_UCP_AM_H
#define UCP_API_UCP_AM_H

#include <ucp/api/ucp_request.h>

BEGIN_C_DECLS

typedef enum {
    UCP_AM_RECV_ATTR_FIELD_REPLY_EP = UCS_BIT(0), /**< reply_ep is set. */
    UCP_AM_RECV_ATTR_FLAG_DATA = UCS_BIT(16),     /**< The handler may keep the data. */
    UCP_AM_RECV_ATTR_FLAG_RNDV = UCS_BIT(17)      /**< The data argument is only a descriptor. */
} ucp_am_recv_attr_t;

struct ucp_am_recv_param {
    uint64_t recv_attr; /**< ucp_am_recv_attr_t bits. */
    ucp_ep_h reply_ep;  /**< Leads back to the sender. */
};

/**
 * Handles a message, during progress. @a header and @a param last only for the call.
 *
 * Returning UCS_OK gives up @a data, and declines a rendezvous unless its fetch was started. An
 * error does the same, and the send of a declined rendezvous ends with it. With the DATA or RNDV
 * flag, UCS_INPROGRESS keeps @a data, to be passed later to ucp_am_recv_data_nbx() or
 * ucp_am_data_release().
 */
typedef ucs_status_t (*ucp_am_recv_callback_t)(void *arg, const void *header, size_t header_length,
                                               void *data, size_t length,
                                               const ucp_am_recv_param_t *param);

enum ucp_am_cb_flags {
    UCP_AM_FLAG_WHOLE_MSG = UCS_BIT(0),      /**< Messages arrive whole with or without this. */
    UCP_AM_FLAG_PERSISTENT_DATA = UCS_BIT(1) /**< Always let the handler keep eager data. */
};

enum ucp_am_handler_param_field {
    UCP_AM_HANDLER_PARAM_FIELD_ID = UCS_BIT(0),
    UCP_AM_HANDLER_PARAM_FIELD_FLAGS = UCS_BIT(1),
    UCP_AM_HANDLER_PARAM_FIELD_CB = UCS_BIT(2),
    UCP_AM_HANDLER_PARAM_FIELD_ARG = UCS_BIT(3)
};

typedef struct ucp_am_handler_param {
    uint64_t field_mask;
    unsigned id;               /**< Required; up to 65535. */
    uint32_t flags;            /**< ucp_am_cb_flags bits. */
    ucp_am_recv_callback_t cb; /**< Required; NULL removes the handler. */
    void *arg;
} ucp_am_handler_param_t;

/** Sets the handler for an id, replacing any earlier one. */
ucs_status_t ucp_worker_set_am_recv_handler(ucp_worker_h worker,
                                            const ucp_am_handler_param_t *param);

enum ucp_send_am_flags {
    UCP_AM_SEND_FLAG_REPLY = UCS_BIT(0),       /**< Give the handler a reply endpoint. */
    UCP_AM_SEND_FLAG_EAGER = UCS_BIT(1),       /**< Eager, whatever the size. */
    UCP_AM_SEND_FLAG_RNDV = UCS_BIT(2),        /**< Rendezvous, whatever the size. */
    UCP_AM_SEND_FLAG_COPY_HEADER = UCS_BIT(3), /**< The header is free on return. */
    UCP_AM_SEND_REPLY = UCP_AM_SEND_FLAG_REPLY /**< The older name. */
};

/**
 * Sends to the peer's handler for @a id. One endpoint's messages are handled in the order sent,
 * across all ids. The header, at most the worker's max_am_header, must last until completion.
 */
ucs_status_ptr_t ucp_am_send_nbx(ucp_ep_h ep, unsigned id, const void *header, size_t header_length,
                                 const void *buffer, size_t count,
                                 const ucp_request_param_t *param);

/**
 * Moves a message's data into @a buffer, and consumes @a data_desc, which a handler was given with
 * the DATA or RNDV flag. For a rendezvous it returns a request, and calls back later.
 * A failure consumes the descriptor too, except for UCS_ERR_NO_RESOURCE.
 */
ucs_status_ptr_t ucp_am_recv_data_nbx(ucp_worker_h worker, void *data_desc, void *buffer,
                                      size_t count, const ucp_request_param_t *param);

/** Gives back what a handler kept. For a rendezvous, this declines the data. */
void ucp_am_data_release(ucp_worker_h worker, void *data);

END_C_DECLS

#endif
