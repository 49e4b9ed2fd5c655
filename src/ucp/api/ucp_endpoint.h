/* SPDX-License-Identifier: BSD-3-Clause */
/* Endpoints: connecting, closing, failure and queries. */

#ifndef UCP_API_UCP_ENDPOINT_H
#define UCP_API_UCP_ENDPOINT_H

#include <ucp/api/ucp_request.h>

#include <stdio.h>

BEGIN_C_DECLS

/** In every mode, a dead peer fails each of its outstanding operations once. */
typedef enum {
    UCP_ERR_HANDLING_MODE_NONE,    /**< The caller does not expect peers to fail. */
    UCP_ERR_HANDLING_MODE_PEER,    /**< The caller handles a peer's failure. */
    UCP_ERR_HANDLING_MODE_FAILOVER /**< Move to another lane; not offered. */
} ucp_err_handling_mode_t;

/** Learns that @a ep has failed. All that remains is to close it. */
typedef void (*ucp_err_handler_cb_t)(void *arg, ucp_ep_h ep, ucs_status_t status);

typedef struct ucp_err_handler {
    ucp_err_handler_cb_t cb;
    void *arg; /**< Gives way to the endpoint's user_data, if that is set with it or later. */
} ucp_err_handler_t;

enum ucp_ep_params_flags_field {
    UCP_EP_PARAMS_FLAGS_CLIENT_SERVER = UCS_BIT(0), /**< Connect to a listener. */
    UCP_EP_PARAMS_FLAGS_NO_LOOPBACK = UCS_BIT(1),   /**< To its own worker: pair with another ep. */
    UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID = UCS_BIT(2) /**< Tell the listener the worker's id. */
};

enum ucp_ep_params_field {
    UCP_EP_PARAM_FIELD_REMOTE_ADDRESS = UCS_BIT(0),
    UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE = UCS_BIT(1),
    UCP_EP_PARAM_FIELD_ERR_HANDLER = UCS_BIT(2),
    UCP_EP_PARAM_FIELD_USER_DATA = UCS_BIT(3),
    UCP_EP_PARAM_FIELD_SOCK_ADDR = UCS_BIT(4),
    UCP_EP_PARAM_FIELD_FLAGS = UCS_BIT(5),
    UCP_EP_PARAM_FIELD_CONN_REQUEST = UCS_BIT(6),
    UCP_EP_PARAM_FIELD_NAME = UCS_BIT(7),
    UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR = UCS_BIT(8)
};

/** Name the peer by one of @a address, @a sockaddr and @a conn_request. */
struct ucp_ep_params {
    uint64_t field_mask;
    const ucp_address_t *address; /**< A worker's, at any alignment. */
    ucp_err_handling_mode_t err_mode;
    ucp_err_handler_t err_handler;
    void *user_data;                 /**< For the error handler, queries and stream polls. */
    unsigned flags;                  /**< ucp_ep_params_flags_field bits. */
    ucs_sock_addr_t sockaddr;        /**< A listener's. */
    ucp_conn_request_h conn_request; /**< Accepts and consumes this request. */
    const char *name;                /**< For messages. */
    ucs_sock_addr_t local_sockaddr;  /**< Where to connect to the listener from. */
};

/**
 * Creates an endpoint that can be used at once. The peer need not create one in return. Addresses
 * and the name may be freed when the call returns.
 * @return UCS_ERR_UNREACHABLE if no transport leads to the peer.
 */
ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t *params, ucp_ep_h *ep_p);

typedef enum {
    UCP_EP_CLOSE_FLAG_FORCE = UCS_BIT(0) /**< Cancel outstanding operations. */
} ucp_ep_close_flags_t;

/**
 * Closes an endpoint, which must not be used again. Unless forced, it delivers what is queued
 * first. It ends even if the peer has stopped making progress or has gone.
 */
ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param);

/**
 * One device of a lane; the first carries the messages. A connection may gain devices as it is
 * used. The names last as long as the worker.
 */
typedef struct {
    const char *transport_name;
    const char *device_name;
} ucp_transport_entry_t;

typedef struct {
    ucp_transport_entry_t *entries; /**< The caller's array. */
    unsigned num_entries;           /**< Its capacity going in; the number filled coming out. */
    size_t entry_size;              /**< Set to sizeof(ucp_transport_entry_t). */
} ucp_transports_t;

enum ucp_ep_attr_field {
    UCP_EP_ATTR_FIELD_NAME = UCS_BIT(0),
    UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR = UCS_BIT(1),
    UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR = UCS_BIT(2),
    UCP_EP_ATTR_FIELD_TRANSPORTS = UCS_BIT(3),
    UCP_EP_ATTR_FIELD_USER_DATA = UCS_BIT(4)
};

/** Only an endpoint made through a listener has socket addresses. */
typedef struct ucp_ep_attr {
    uint64_t field_mask;
    char name[UCP_ENTITY_NAME_MAX];
    struct sockaddr_storage local_sockaddr;
    struct sockaddr_storage remote_sockaddr;
    ucp_transports_t transports;
    void *user_data;
} ucp_ep_attr_t;

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t *attr);

/** Prints the lanes and protocols, and why each other transport was passed over. */
void ucp_ep_print_info(ucp_ep_h ep, FILE *stream);

typedef enum ucp_ep_perf_param_field {
    UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE = UCS_BIT(0)
} ucp_ep_perf_param_field_t;

typedef struct {
    uint64_t field_mask;
    size_t message_size;
} ucp_ep_evaluate_perf_param_t;

typedef enum ucp_ep_perf_attr_field {
    UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME = UCS_BIT(0)
} ucp_ep_perf_attr_field_t;

typedef struct {
    uint64_t field_mask;
    double estimated_time; /**< In seconds. */
} ucp_ep_evaluate_perf_attr_t;

/** Estimates a message's time from the cost model; nothing is sent. */
ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h ep, const ucp_ep_evaluate_perf_param_t *param,
                                  ucp_ep_evaluate_perf_attr_t *attr);

END_C_DECLS

#endif
