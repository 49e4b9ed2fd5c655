/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An endpoint's side of the exchange in exchange.h. What it waits for is its watch's function:
 *
 *   client  client_on_connect, then client_on_answer
 *   server  server_on_confirm
 *
 * A listener hangs up on a caller that stays silent, and the client's next progress may be hours
 * away. So the request is given to the kernel along with the connect. A client calls again if the
 * listener's host has not acknowledged all of it, and then waits for the handshake if it has to.
 */
#include <ucp/cm/cm.h>
#include <ucp/cm/exchange.h>

#include <ucs/log/log.h>
#include <ucs/sys/limits.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    /* Edge-triggered, since half a message stays unread. */
    CM_INPUT_EVENTS = EPOLLIN | EPOLLRDHUP | EPOLLET,
    /* The other side may take any time to answer, but its host has to show that it is there. */
    CM_KEEPALIVE_SECONDS = 10,
    CM_KEEPALIVE_PROBES = 5,
    CM_MAX_SYN_COUNT = 4,     /* a full backlog is tried afresh, before the SYNs are far apart */
    CM_MAX_PROMPT_CALLS = 4,  /* that are hung up on within a second, though they were not late */
    CM_MAX_CALL_SECONDS = 60, /* that one counts for, however long the client has computed */
    CM_UNCONFIRMED_SHARE = 8  /* the limit on descriptors, divided by this */
};

typedef struct ucp_cm_ep {
    ucp_ep_t *ep;
    uct_watch_t watch; /* the socket, until the exchange ends */
    ucs_sockaddr_t local;
    ucs_sockaddr_t remote;
    ucs_sockaddr_t source; /* what a client binds to; AF_UNSPEC if nothing */
    uint64_t client_id;
    ucs_list_t unconfirmed; /* in the worker's list, or empty */

    /* A client's current call. */
    size_t sent; /* of the request */
    double called_at;
    bool prompt;  /* the request did not wait for a later progress */
    int probe_fd; /* see ucs_socket_probe(); -1 if there is none */
    unsigned prompt_calls;
    double silence; /* the seconds that earlier calls have gone unanswered */
} ucp_cm_ep_t;

static ucp_cm_ep_t **cm_of(const ucp_ep_t *ep)
{
    return UCS_PTR_BYTE_OFFSET(ep, ucp_cm_module.offsets.ep);
}

/* ---- Both sides ---- */

static void cm_end_probe(ucp_cm_ep_t *cm)
{
    if (cm->probe_fd >= 0) {
        close(cm->probe_fd);
        cm->probe_fd = -1;
    }
}

static void cm_hang_up(ucp_cm_ep_t *cm)
{
    if (!ucs_list_is_empty(&cm->unconfirmed)) {
        ucs_list_unlink(&cm->unconfirmed);
        ucp_cm_unconfirmed(cm->ep->worker)->count--;
    }
    cm_end_probe(cm);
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

/* Whether a message has come. If none ever will, it calls `on_error` or fails the endpoint. */
static bool cm_receive(ucp_cm_ep_t *cm, uint32_t events, ucp_cm_message_t *message,
                       void (*on_error)(ucp_cm_ep_t *, int))
{
    ucs_status_t status = ucp_cm_receive(cm->watch.fd, message);

    if (status == UCS_ERR_IO_ERROR) {
        on_error(cm, errno);
    } else if (status == UCS_ERR_INVALID_PARAM) {
        cm_fail(cm, UCS_ERR_UNREACHABLE, "the other side is not Laneway");
    } else if (status == UCS_ERR_UNSUPPORTED) {
        cm_fail(cm, UCS_ERR_UNREACHABLE, "the other side runs another version of Laneway");
    } else if (status == UCS_ERR_CONNECTION_RESET ||
               (status == UCS_INPROGRESS && events != EPOLLIN)) {
        on_error(cm, ECONNRESET);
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

static ucs_status_t client_connect(ucp_cm_ep_t *cm, int wait_ms);

/* A firewall that drops only the listener's port looks like a full backlog, so this has an end. */
static void client_call_again(ucp_cm_ep_t *cm, int wait_ms, bool probes)
{
    double seconds = ucs_clock_seconds() - cm->called_at;

    cm->silence += seconds < CM_MAX_CALL_SECONDS ? seconds : CM_MAX_CALL_SECONDS;
    if (cm->silence >= cm->ep->worker->context->config->settings->cm_backlog_timeout) {
        cm_fail(cm, UCS_ERR_TIMED_OUT,
                "no reply from that port within UCX_CM_BACKLOG_TIMEOUT (does a firewall drop it, "
                "or is a busy listener's backlog full?)");
        return;
    }

    cm_hang_up(cm);
    if (probes) {
        cm->probe_fd = ucs_socket_probe(&cm->remote);
    }

    ucs_status_t status = client_connect(cm, wait_ms);
    if (status != UCS_OK) {
        cm_hang_up(cm);
        ucp_ep_fail(cm->ep, status);
    }
}

/* The connection was made, and has ended before the listener's host had the whole request. */
static void client_on_unheard(ucp_cm_ep_t *cm, int error)
{
    cm->prompt_calls += cm->prompt && ucs_clock_seconds() - cm->called_at < 1;
    if (cm->prompt_calls < CM_MAX_PROMPT_CALLS) {
        client_call_again(cm, ucs_socket_handshake_time(cm->watch.fd), false);
    } else {
        cm_fail_by_errno(cm, error);
    }
}

static void client_on_no_answer(ucp_cm_ep_t *cm, int error)
{
    if (ucs_socket_unacknowledged(cm->watch.fd) > 0) {
        client_on_unheard(cm, error);
    } else {
        cm_fail_by_errno(cm, error);
    }
}

/* If the host answers a probe, it is the listener's backlog that is full. */
static void client_on_connect_error(ucp_cm_ep_t *cm, int error)
{
    if (error == ETIMEDOUT && (cm->probe_fd < 0 || ucs_socket_probe_was_answered(cm->probe_fd))) {
        client_call_again(cm, 0, true);
    } else {
        cm_fail_by_errno(cm, error);
    }
}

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
    } else if (!cm_receive(cm, events, &message, client_on_no_answer)) {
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

static size_t client_pack_request(const ucp_cm_ep_t *cm, ucp_cm_message_t *request)
{
    ucp_cm_head_t head = {.type = UCP_CM_REQUEST,
                          .client_id = cm->client_id,
                          .client_key = cm->ep->key.key,
                          .server_key = cm->ep->remote_key};

    return ucp_cm_pack(request, head, cm->ep->worker);
}

/* Sends what the kernel did not take with the connect. */
static unsigned client_on_connect(uct_watch_t *watch, uint32_t events)
{
    ucp_cm_ep_t *cm = ucs_container_of(watch, ucp_cm_ep_t, watch);
    int error = ucs_socket_error(watch->fd);
    ucp_cm_message_t request;

    if (error != 0 && error != ECONNRESET && error != EPIPE) {
        client_on_connect_error(cm, error);
        return 1;
    }

    ssize_t rest = (ssize_t)(client_pack_request(cm, &request) - cm->sent);
    if (rest > 0 && (events != EPOLLOUT ||
                     send(watch->fd, (char *)&request + cm->sent, rest, MSG_NOSIGNAL) != rest)) {
        client_on_unheard(cm, ECONNRESET);
        return 1;
    }

    cm_end_probe(cm);
    watch->ready = client_on_answer;
    uctx_watch_modify(cm->ep->worker->uct, watch, CM_INPUT_EVENTS);
    return 1;
}

/* Returns only this side's errors. What the network answers goes to the error handler. */
static ucs_status_t client_connect(ucp_cm_ep_t *cm, int wait_ms)
{
    const ucs_sockaddr_t *source = cm->source.any.sa_family != AF_UNSPEC ? &cm->source : NULL;
    ucp_cm_message_t request;
    int fd, syn_count = 0;

    ucs_status_t status = ucp_cm_open_socket(cm->ep->worker, cm->remote.any.sa_family, source, &fd);
    if (status != UCS_OK) {
        return status;
    }

    getsockopt(fd, IPPROTO_TCP, TCP_SYNCNT, &syn_count, &(socklen_t){sizeof(syn_count)});
    ucs_socket_set(fd, IPPROTO_TCP, TCP_SYNCNT,
                   syn_count < CM_MAX_SYN_COUNT ? syn_count : CM_MAX_SYN_COUNT);
    size_t length = client_pack_request(cm, &request);
    ssize_t sent = ucs_socket_connect(fd, &cm->remote, &request, length);
    int error = errno;
    status = cm_watch(cm, fd, EPOLLOUT | EPOLLRDHUP, client_on_connect);
    if (status != UCS_OK) {
        ucs_socket_close(fd);
        return status;
    }

    cm_note_local_address(cm);
    if (sent < 0) {
        cm_fail_by_errno(cm, error);
        return UCS_OK;
    }

    cm->sent = (size_t)sent;
    cm->called_at = ucs_clock_seconds();
    int events = ucs_socket_connect_events(fd, cm->sent < length ? wait_ms : 0);
    cm->prompt = cm->sent == length || events != 0;
    if (events == POLLOUT) {
        client_on_connect(&cm->watch, EPOLLOUT);
    }
    return UCS_OK;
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
    return client_connect(cm, 0);
}

/* ---- The server ---- */

static unsigned server_on_confirm(uct_watch_t *watch, uint32_t events)
{
    ucp_cm_ep_t *cm = ucs_container_of(watch, ucp_cm_ep_t, watch);
    ucp_cm_message_t message;

    if (cm->ep->status != UCS_OK || cm_receive(cm, events, &message, cm_fail_by_errno)) {
        cm_hang_up(cm);
    }
    return 1;
}

/*
 * Slow clients may not take all descriptors, so the oldest loses its socket. It still reads its
 * ACCEPT, and the channel still tells of its death. Only its giving up meanwhile goes unnoticed.
 */
static void server_await_confirm(ucp_cm_ep_t *cm)
{
    ucp_cm_unconfirmed_t *unconfirmed = ucp_cm_unconfirmed(cm->ep->worker);

    if (unconfirmed->count > ucs_fd_limit() / CM_UNCONFIRMED_SHARE) {
        cm_hang_up(ucs_list_first(&unconfirmed->eps, ucp_cm_ep_t, unconfirmed));
    }
    ucs_list_append(&unconfirmed->eps, &cm->unconfirmed);
    unconfirmed->count++;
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
        server_await_confirm(cm);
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
    cm->watch.fd = cm->probe_fd = -1;
    ucs_list_init(&cm->unconfirmed);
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
