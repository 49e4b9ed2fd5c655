/* SPDX-License-Identifier: BSD-3-Clause */

/* Listeners, and the connection requests that they give to the application. */
#include <ucp/cm/cm.h>
#include <ucp/cm/exchange.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>
#include <uct/base/acceptor.h>

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct ucp_listener {
    ucp_worker_t *worker;
    ucs_list_t link;
    uct_acceptor_t acceptor;
    ucs_sockaddr_t address;
    /* Their tasks run the handlers, since those may destroy the listener and so its acceptor. */
    ucs_list_t arrivals;
    ucp_listener_conn_handler_t conn_handler; /* exactly one of the two is set */
    ucp_listener_accept_handler_t accept_handler;
} ucp_listener_t;

typedef struct {
    ucs_list_t listeners;
    ucs_list_t conn_requests; /* that the application holds */
    /* Guards conn_requests, since another thread's worker may accept one. */
    pthread_mutex_t lock;
    ucp_cm_unconfirmed_t unconfirmed;
} cm_worker_t;

static cm_worker_t *cm_worker(const ucp_worker_t *worker)
{
    return UCS_PTR_BYTE_OFFSET(worker, ucp_cm_module.offsets.worker);
}

ucp_cm_unconfirmed_t *ucp_cm_unconfirmed(const ucp_worker_t *worker)
{
    return &cm_worker(worker)->unconfirmed;
}

/* ---- Connection requests ---- */

void ucp_conn_request_free(ucp_conn_request_t *request)
{
    cm_worker_t *cm = cm_worker(request->worker);

    uct_task_cancel(&request->announce);
    pthread_mutex_lock(&cm->lock);
    ucs_list_remove(&request->link);
    pthread_mutex_unlock(&cm->lock);
    if (request->fd >= 0) {
        close(request->fd);
    }
    free(request);
}

static void conn_request_reject(ucp_conn_request_t *request)
{
    ucp_cm_send(request->fd, (ucp_cm_head_t){.type = UCP_CM_REJECTED}, NULL);
    ucp_conn_request_free(request);
}

static void conn_requests_reject(ucs_list_t *requests)
{
    ucs_list_for_each_safe (link, requests) {
        conn_request_reject(ucs_container_of(link, ucp_conn_request_t, link));
    }
}

ucs_status_t ucp_listener_reject(ucp_listener_h listener, ucp_conn_request_h conn_request)
{
    conn_request_reject(conn_request);
    return UCS_OK;
}

ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t *attr)
{
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR) {
        ucp_cm_write_sockaddr(&conn_request->client, &attr->client_address);
    }
    if (attr->field_mask & UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID) {
        attr->client_id = conn_request->message.head.client_id;
    }
    return UCS_OK;
}

/* ---- Incoming connections ---- */

static unsigned listener_announce(uct_task_t *task)
{
    ucp_conn_request_t *request = ucs_container_of(task, ucp_conn_request_t, announce);
    ucp_listener_t *listener = request->listener;
    ucp_worker_t *worker = listener->worker;

    if (ucp_worker_postpones(worker, task)) {
        return 0;
    }
    ucs_list_remove(&request->link);
    pthread_mutex_lock(&cm_worker(worker)->lock);
    ucs_list_append(&cm_worker(worker)->conn_requests, &request->link);
    pthread_mutex_unlock(&cm_worker(worker)->lock);

    if (listener->conn_handler.cb != NULL) {
        listener->conn_handler.cb(request, listener->conn_handler.arg);
        return 1;
    }

    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                              .conn_request = request};
    ucp_ep_t *ep;
    if (ucp_cm_ep_create(worker, &params, &ep) == UCS_OK) {
        listener->accept_handler.cb(ep, listener->accept_handler.arg);
    }
    return 1;
}

static ucs_status_t listener_read_request(int fd, ucp_cm_message_t *message)
{
    ucs_status_t status = ucp_cm_receive(fd, message);
    if (status == UCS_ERR_UNSUPPORTED) {
        ucp_cm_send(fd, (ucp_cm_head_t){.type = UCP_CM_WRONG_VERSION}, NULL);
    }
    if (status != UCS_OK) {
        return status;
    }

    ucp_unpacked_address_t address;
    bool valid =
        message->head.type == UCP_CM_REQUEST &&
        ucp_address_unpack(message->address, message->head.address_length, &address) == NULL;
    return valid ? UCS_OK : UCS_ERR_INVALID_PARAM;
}

static ucs_status_t listener_identify(uct_acceptor_t *acceptor, int fd)
{
    ucp_listener_t *listener = ucs_container_of(acceptor, ucp_listener_t, acceptor);
    ucp_conn_request_t *request = calloc(1, sizeof(*request));
    if (request == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    socklen_t length = sizeof(request->client);
    ucs_status_t status = getpeername(fd, &request->client.any, &length) == 0
                              ? listener_read_request(fd, &request->message)
                              : UCS_ERR_CONNECTION_RESET;
    if (status != UCS_OK) {
        free(request);
        return status;
    }

    request->worker = listener->worker;
    request->fd = fd;
    ucs_list_append(&listener->arrivals, &request->link);
    request->listener = listener;
    uct_task_init(&request->announce, listener_announce);
    uct_task_schedule(listener->worker->uct, &request->announce);
    return UCS_OK;
}

/* ---- Listeners ---- */

static ucs_status_t listener_read_params(ucp_listener_t *listener,
                                         const ucp_listener_params_t *params)
{
    if (params->field_mask & UCP_LISTENER_PARAM_FIELD_CONN_HANDLER) {
        listener->conn_handler = params->conn_handler;
    }
    if (params->field_mask & UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER) {
        listener->accept_handler = params->accept_handler;
    }

    if (!(params->field_mask & UCP_LISTENER_PARAM_FIELD_SOCK_ADDR) ||
        (listener->conn_handler.cb == NULL) == (listener->accept_handler.cb == NULL)) {
        ucs_error("ucp_listener_create() needs sockaddr, and one of conn_handler and "
                  "accept_handler");
        return UCS_ERR_INVALID_PARAM;
    }
    return ucp_cm_read_sockaddr(&params->sockaddr, "the listener's sockaddr", &listener->address);
}

static ucs_status_t listener_open(ucp_listener_t *listener)
{
    ucp_worker_t *worker = listener->worker;
    ucs_sockaddr_t *address = &listener->address;
    socklen_t length = sizeof(*address);
    int fd;

    ucs_status_t status = ucp_cm_open_socket(worker, address->any.sa_family, address, &fd);
    if (status != UCS_OK) {
        return status;
    }

    if (listen(fd, UCT_ACCEPTOR_BACKLOG) != 0 || getsockname(fd, &address->any, &length) != 0) {
        int error = errno;
        char text[UCS_SOCKADDR_TEXT_MAX];
        ucs_error("cannot listen on %s: %s", ucs_sockaddr_format(&address->any, text),
                  ucs_errno_advice(error));
        close(fd);
        return error == EADDRINUSE ? UCS_ERR_BUSY : ucs_status_from_errno(error);
    }

    ucp_worker_lock(worker);
    status = uctx_acceptor_open(&listener->acceptor, worker->uct, fd, listener_identify);
    if (status == UCS_OK) {
        listener->acceptor.never_refuses = true;
        ucs_list_append(&cm_worker(worker)->listeners, &listener->link);
    }
    ucp_worker_unlock(worker);
    return status;
}

ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t *params,
                                 ucp_listener_h *listener_p)
{
    ucp_listener_t *listener = calloc(1, sizeof(*listener));
    if (listener == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    listener->worker = worker;
    ucs_list_init(&listener->arrivals);

    ucs_status_t status = listener_read_params(listener, params);
    if (status == UCS_OK) {
        status = listener_open(listener);
    }
    if (status != UCS_OK) {
        free(listener);
        return status;
    }

    *listener_p = listener;
    return UCS_OK;
}

static void listener_free(ucp_listener_t *listener)
{
    uctx_acceptor_close(&listener->acceptor);
    conn_requests_reject(&listener->arrivals);
    ucs_list_remove(&listener->link);
    free(listener);
}

void ucp_listener_destroy(ucp_listener_h listener)
{
    ucp_worker_t *worker = listener->worker;

    ucp_worker_lock(worker);
    listener_free(listener);
    ucp_worker_unlock(worker);
}

ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t *attr)
{
    if (attr->field_mask & UCP_LISTENER_ATTR_FIELD_SOCKADDR) {
        ucp_cm_write_sockaddr(&listener->address, &attr->sockaddr);
    }
    return UCS_OK;
}

static ucs_status_t cm_worker_init(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    ucs_list_init(&cm_worker(worker)->listeners);
    ucs_list_init(&cm_worker(worker)->conn_requests);
    ucs_list_init(&cm_worker(worker)->unconfirmed.eps);
    pthread_mutex_init(&cm_worker(worker)->lock, NULL);
    return UCS_OK;
}

static void cm_worker_stop(ucp_worker_t *worker)
{
    ucs_list_for_each_safe (link, &cm_worker(worker)->listeners) {
        listener_free(ucs_container_of(link, ucp_listener_t, link));
    }
    conn_requests_reject(&cm_worker(worker)->conn_requests);
    pthread_mutex_destroy(&cm_worker(worker)->lock);
}

ucp_module_t ucp_cm_module = {
    .sizes = {.worker = sizeof(cm_worker_t), .ep = sizeof(void *)},
    .worker_init = cm_worker_init,
    .worker_stop = cm_worker_stop,
    .ep_cleanup = ucp_cm_ep_cleanup,
};
