/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An endpoint's side of the exchange in exchange.h. What it waits for is its watch's function:
 *
 *   client  client_on_connect, then client_on_answer
 *   server  server_on_confirm
 */
#include <ucp/cm/cm.h>
#include <ucp/cm/exchange.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>

enum {
    /* Edge-triggered, since half a message stays unread. */
    CM_INPUT_EVENTS = EPOLLIN | EPOLLRDHUP | EPOLLET,
    /* The other side may take any time to answer, but its host has to show that it is there. */
    CM_KEEPALIVE_SECONDS = 10,
    CM_KEEPALIVE_PROBES = 5
};

typedef struct ucp_cm_ep {
    ucp_ep_t *ep;
    uct_watch_t watch; /* the socket, until the exchange ends */
    ucs_sockaddr_t local;
    ucs_sockaddr_t remote;
    ucs_sockaddr_t source; /* what a client binds to; AF_UNSPEC if nothing */
    uint64_t client_id;
    bool retried;
} ucp_cm_ep_t;

static ucp_cm_ep_t **cm_of(const ucp_ep_t *ep)
{
    return UCS_PTR_BYTE_OFFSET(ep, ucp_cm_module.offsets.ep);
}

/* ---- Both sides ---- */

static void cm_hang_up(ucp_cm_ep_t *cm)
{
    uctx_watch_close(cm->ep->worker->uct, &cm->watch);
}

static void cm_fail(ucp_cm_ep_t *cm, ucs_status_t status, const char *reason)
{
    ucp_ep_t *ep = cm->ep;
    char text[UCS_SOCKADDR_TEXT_MAX];

    ucs_log(ep->err_handler.cb != NULL ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_ERROR,
            "cannot connect with %s: %s", ucs_sockaddr_format(&cm->remote.any, text), reason);
    cm_hang_up(cm);
    ucp_ep_fail(ep, status);
}

static void cm_fail_by_errno(ucp_cm_ep_t *cm, int error)
{
    switch (error) {
    case ECONNREFUSED:
        cm_fail(cm, UCS_ERR_NOT_CONNECTED, "nothing listens there");
        break;
    case ECONNRESET:
    case EPIPE:
        cm_fail(cm, UCS_ERR_CONNECTION_RESET, "the other side hung up");
        break;
    default:
        cm_fail(cm, error == ETIMEDOUT ? UCS_ERR_TIMED_OUT : UCS_ERR_UNREACHABLE,
                ucs_errno_advice(error));
    }
}

/* Whether a message has come. If none ever will, it fails the endpoint. */
static bool cm_receive(ucp_cm_ep_t *cm, uint32_t events, ucp_cm_message_t *message)
{
    ucs_status_t status = ucp_cm_receive(cm->watch.fd, message);

    if (status == UCS_ERR_IO_ERROR) {
        cm_fail_by_errno(cm, errno);
    } else if (status == UCS_ERR_INVALID_PARAM) {
        cm_fail(cm, UCS_ERR_UNREACHABLE, "the other side is not Laneway");
    } else if (status == UCS_ERR_UNSUPPORTED) {
        cm_fail(cm, UCS_ERR_UNREACHABLE, "the other side runs another version of Laneway");
    } else if (status == UCS_ERR_CONNECTION_RESET ||
               (status == UCS_INPROGRESS && events != EPOLLIN)) {
        cm_fail_by_errno(cm, ECONNRESET);
    }
    return status == UCS_OK;
}

/* Takes over the socket, if it succeeds. */
static ucs_status_t cm_watch(ucp_cm_ep_t *cm, int fd, uint32_t events,
                             unsigned (*ready)(uct_watch_t *, uint32_t))
{
    ucs_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    ucs_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, CM_KEEPALIVE_SECONDS);
    ucs_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL, CM_KEEPALIVE_SECONDS);
    ucs_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, CM_KEEPALIVE_PROBES);
    return uctx_watch_add(cm->ep->worker->uct, &cm->watch, fd, events, ready);
}

static void cm_note_local_address(ucp_cm_ep_t *cm)
{
    socklen_t length = sizeof(cm->local);
    getsockname(cm->watch.fd, &cm->local.any, &length);
}

/* The greeting opens the channel, so that a side that only listens learns of its peer's death. */
static void cm_attach(ucp_cm_ep_t *cm, ucp_peer_t *peer)
{
    ucp_peer_greet(peer);
    ucp_ep_attach(cm->ep, peer);
}

/* ---- The client ---- */

static void client_on_accept(ucp_cm_ep_t *cm, const ucp_cm_message_t *message)
{
    ucp_peer_t *peer;
    ucs_status_t status =
        ucp_peer_get(cm->ep->worker, message->address, message->head.address_length, &peer);

    if (status != UCS_OK) {
        cm_hang_up(cm);
        ucp_ep_fail(cm->ep, status);
        return;
    }

    /* A server that has hung up since has told of its close through the channel, or is dead. */
    ucp_cm_send(cm->watch.fd, (ucp_cm_head_t){.type = UCP_CM_CONFIRM}, NULL);
    cm_hang_up(cm);
    cm_attach(cm, peer);
}

static unsigned client_on_answer(uct_watch_t *watch, uint32_t events)
{
    ucp_cm_ep_t *cm = ucs_container_of(watch, ucp_cm_ep_t, watch);
    ucp_cm_message_t message;

    if (cm->ep->status != UCS_OK) {
        cm_hang_up(cm); /* the server's close has overtaken its answer */
    } else if (!cm_receive(cm, events, &message)) {
        return 1;
    } else if (message.head.type == UCP_CM_ACCEPT) {
        client_on_accept(cm, &message);
    } else if (message.head.type == UCP_CM_REJECTED) {
        cm_fail(cm, UCS_ERR_REJECTED, "the listener rejected the request");
    } else {
        cm_fail(cm, UCS_ERR_UNREACHABLE,
                "the listener could not make an endpoint to this worker, and has logged why");
    }
    return 1;
}

/* Does nothing while the socket is still connecting. */
static void client_request(ucp_cm_ep_t *cm)
{
    ucp_ep_t *ep = cm->ep;
    ucp_cm_head_t head = {.type = UCP_CM_REQUEST,
                          .client_id = cm->client_id,
                          .client_key = ep->key.key,
                          .server_key = ep->remote_key};

    if (ucp_cm_send(cm->watch.fd, head, ep->worker)) {
        cm->watch.ready = client_on_answer;
        uctx_watch_modify(ep->worker->uct, &cm->watch, CM_INPUT_EVENTS);
    } else if (errno != EAGAIN) {
        cm_fail_by_errno(cm, errno);
    }
}

static unsigned client_on_connect(uct_watch_t *watch, uint32_t events);

/* Returns only this side's errors. What the network answers goes to the error handler. */
static ucs_status_t client_connect(ucp_cm_ep_t *cm)
{
    const struct sockaddr *remote = &cm->remote.any;
    const ucs_sockaddr_t *source = cm->source.any.sa_family != AF_UNSPEC ? &cm->source : NULL;
    int fd;

    ucs_status_t status = ucp_cm_open_socket(cm->ep->worker, remote->sa_family, source, &fd);
    if (status != UCS_OK) {
        return status;
    }

    int error = connect(fd, remote, ucs_sockaddr_length(remote)) == 0 ? 0 : errno;
    status = cm_watch(cm, fd, EPOLLOUT | EPOLLRDHUP, client_on_connect);
    if (status != UCS_OK) {
        ucs_socket_close(fd);
        return status;
    }

    cm_note_local_address(cm);
    if (error == 0 || error == EINPROGRESS) {
        client_request(cm);
    } else {
        cm_fail_by_errno(cm, error);
    }
    return UCS_OK;
}

static unsigned client_on_connect(uct_watch_t *watch, uint32_t events)
{
    ucp_cm_ep_t *cm = ucs_container_of(watch, ucp_cm_ep_t, watch);

    if ((events & (EPOLLRDHUP | EPOLLERR)) != EPOLLRDHUP || cm->retried) {
        client_request(cm);
        return 1;
    }

    /* Progress came late, and the listener has given up on the silent connection. */
    cm->retried = true;
    cm_hang_up(cm);
    ucs_status_t status = client_connect(cm);
    if (status != UCS_OK) {
        ucp_ep_fail(cm->ep, status);
    }
    return 1;
}

static ucs_status_t client_start(ucp_cm_ep_t *cm, const ucp_ep_params_t *params)
{
    ucs_status_t status =
        ucp_cm_read_sockaddr(&params->sockaddr, "the endpoint's sockaddr", &cm->remote);

    bool bound = params->field_mask & UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR;
    if (status == UCS_OK && bound) {
        status = ucp_cm_read_sockaddr(&params->local_sockaddr, "the endpoint's local_sockaddr",
                                      &cm->source);
    }
    if (status != UCS_OK) {
        return status;
    }
    if (bound && cm->source.any.sa_family != cm->remote.any.sa_family) {
        ucs_error("the endpoint's sockaddr and local_sockaddr are of different families");
        return UCS_ERR_INVALID_PARAM;
    }

    if ((params->field_mask & UCP_EP_PARAM_FIELD_FLAGS) &&
        (params->flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID)) {
        cm->client_id = cm->ep->worker->client_id;
    }
    ucp_ep_set_keys(cm->ep, ucs_machine_random(), ucs_machine_random());
    return client_connect(cm);
}

/* ---- The server ---- */

static unsigned server_on_confirm(uct_watch_t *watch, uint32_t events)
{
    ucp_cm_ep_t *cm = ucs_container_of(watch, ucp_cm_ep_t, watch);
    ucp_cm_message_t message;

    if (cm->ep->status != UCS_OK || cm_receive(cm, events, &message)) {
        cm_hang_up(cm);
    }
    return 1;
}

/* Takes over the request's socket, if it succeeds. */
static ucs_status_t server_start(ucp_cm_ep_t *cm, ucp_conn_request_t *request)
{
    const ucp_cm_head_t *head = &request->message.head;
    ucp_worker_t *worker = cm->ep->worker;
    ucp_peer_t *peer;

    if (ucp_ep_find(worker, head->server_key) != NULL) {
        ucs_error("a connection request names an endpoint that exists already");
        return UCS_ERR_ALREADY_EXISTS;
    }

    ucs_status_t status =
        ucp_peer_get(worker, request->message.address, head->address_length, &peer);
    if (status == UCS_OK) {
        status = cm_watch(cm, request->fd, CM_INPUT_EVENTS, server_on_confirm);
    }
    if (status != UCS_OK) {
        return status;
    }

    request->fd = -1;
    cm->remote = request->client;
    cm_note_local_address(cm);
    ucp_ep_set_keys(cm->ep, head->server_key, head->client_key);
    if (ucp_cm_send(cm->watch.fd, (ucp_cm_head_t){.type = UCP_CM_ACCEPT}, worker)) {
        cm_attach(cm, peer);
    } else {
        cm_fail_by_errno(cm, errno);
    }
    return UCS_OK;
}

/* ---- Endpoints ---- */

/* `request` is NULL for a client. */
static ucs_status_t cm_ep_new(ucp_worker_t *worker, const ucp_ep_params_t *params,
                              ucp_conn_request_t *request, ucp_ep_t **ep_p)
{
    ucp_ep_t *ep;
    ucs_status_t status = ucp_ep_new(worker, params, &ep);
    if (status != UCS_OK) {
        return status;
    }

    ucp_cm_ep_t *cm = *cm_of(ep) = calloc(1, sizeof(*cm));
    if (cm == NULL) {
        ucp_ep_free(ep);
        return UCS_ERR_NO_MEMORY;
    }

    cm->ep = ep;
    cm->watch.fd = -1;
    status = request != NULL ? server_start(cm, request) : client_start(cm, params);
    if (status != UCS_OK) {
        ucp_ep_free(ep);
        return status;
    }

    ep->tells_close = true;
    *ep_p = ep;
    return UCS_OK;
}

ucs_status_t ucp_cm_ep_create(ucp_worker_t *worker, const ucp_ep_params_t *params, ucp_ep_t **ep_p)
{
    if (!(params->field_mask & UCP_EP_PARAM_FIELD_CONN_REQUEST)) {
        return cm_ep_new(worker, params, NULL, ep_p);
    }

    ucp_conn_request_t *request = params->conn_request;
    if (request == NULL) {
        ucs_error("the endpoint's conn_request is NULL");
        return UCS_ERR_INVALID_PARAM;
    }

    ucs_status_t status = cm_ep_new(worker, params, request, ep_p);
    if (status != UCS_OK) {
        ucp_cm_send(request->fd, (ucp_cm_head_t){.type = UCP_CM_UNREACHABLE}, NULL);
    }
    ucp_conn_request_free(request);
    return status;
}

ucs_status_t ucp_cm_ep_query(const ucp_ep_t *ep, ucp_ep_attr_t *attr)
{
    const ucp_cm_ep_t *cm = *cm_of(ep);

    if (cm == NULL) {
        return UCS_ERR_NOT_CONNECTED;
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR) {
        ucp_cm_write_sockaddr(&cm->local, &attr->local_sockaddr);
    }
    if (attr->field_mask & UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR) {
        ucp_cm_write_sockaddr(&cm->remote, &attr->remote_sockaddr);
    }
    return UCS_OK;
}

void ucp_cm_ep_cleanup(ucp_ep_t *ep)
{
    if (*cm_of(ep) != NULL) {
        cm_hang_up(*cm_of(ep));
        free(*cm_of(ep));
    }
}
