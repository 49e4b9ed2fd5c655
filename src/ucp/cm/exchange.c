/* SPDX-License-Identifier: BSD-3-Clause */

/* The messages and sockets of the exchange. */
#include <ucp/cm/exchange.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <errno.h>

static const char cm_magic[4] = {'L', 'w', 'C', 'm'};

size_t ucp_cm_pack(ucp_cm_message_t *message, ucp_cm_head_t head, const ucp_worker_t *worker)
{
    memcpy(head.magic, cm_magic, sizeof(cm_magic));
    head.version = UCP_WIRE_VERSION;
    head.address_length =
        worker != NULL ? (uint16_t)ucp_worker_pack_address(worker, false, message->address) : 0;
    message->head = head;
    return sizeof(head) + head.address_length;
}

bool ucp_cm_send(int fd, ucp_cm_head_t head, const ucp_worker_t *worker)
{
    ucp_cm_message_t message;
    size_t length = ucp_cm_pack(&message, head, worker);

    /* The socket's buffer is empty and larger than a message, so only lack of memory cuts it. */
    ssize_t sent = send(fd, &message, length, MSG_NOSIGNAL);
    if (sent >= 0 && (size_t)sent < length) {
        errno = ENOBUFS;
    }
    return (size_t)sent == length;
}

ucs_status_t ucp_cm_receive(int fd, ucp_cm_message_t *message)
{
    const ucp_cm_head_t *head = &message->head;

    ssize_t seen = recv(fd, message, sizeof(*message), MSG_PEEK);
    if (seen == 0 || (seen < 0 && errno == ECONNRESET)) {
        return UCS_ERR_CONNECTION_RESET;
    }
    if (seen < 0) {
        return errno == EAGAIN || errno == EINTR ? UCS_INPROGRESS : UCS_ERR_IO_ERROR;
    }

    if (memcmp(head->magic, cm_magic, ucs_min(seen, sizeof(cm_magic))) != 0) {
        return UCS_ERR_INVALID_PARAM;
    }
    if ((size_t)seen < sizeof(*head)) {
        return UCS_INPROGRESS;
    }
    if (head->address_length > UCP_ADDRESS_MAX) {
        return UCS_ERR_INVALID_PARAM;
    }

    ssize_t length = (ssize_t)sizeof(*head) + head->address_length;
    if (seen < length) {
        return UCS_INPROGRESS;
    }
    if (recv(fd, message, length, 0) != length) {
        return UCS_ERR_CONNECTION_RESET;
    }
    return head->version == UCP_WIRE_VERSION ? UCS_OK : UCS_ERR_UNSUPPORTED;
}

ucs_status_t ucp_cm_read_sockaddr(const ucs_sock_addr_t *given, const char *what,
                                  ucs_sockaddr_t *address)
{
    bool has_family = given->addr != NULL && given->addrlen >= sizeof(sa_family_t);
    socklen_t length = has_family ? ucs_sockaddr_length(given->addr) : 0;

    if (length == 0 || given->addrlen < length) {
        ucs_error("%s is not a whole IPv4 or IPv6 socket address", what);
        return UCS_ERR_INVALID_PARAM;
    }

    memset(address, 0, sizeof(*address));
    memcpy(address, given->addr, length);
    return UCS_OK;
}

void ucp_cm_write_sockaddr(const ucs_sockaddr_t *address, struct sockaddr_storage *storage)
{
    memset(storage, 0, sizeof(*storage));
    memcpy(storage, address, ucs_sockaddr_length(&address->any));
}

static ucs_status_t cm_bind(int fd, const ucs_sockaddr_t *local, bool reuse)
{
    if ((!reuse || ucs_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1)) &&
        bind(fd, &local->any, ucs_sockaddr_length(&local->any)) == 0) {
        return UCS_OK;
    }

    int error = errno;
    char text[UCS_SOCKADDR_TEXT_MAX];
    ucs_sockaddr_format(&local->any, text);
    ucs_error("cannot bind to %s: %s%s", text, ucs_errno_advice(error),
              error == EADDRINUSE && !reuse
                  ? " (if its last user has only just gone, set UCX_CM_REUSEADDR=y)"
                  : "");
    return error == EADDRINUSE ? UCS_ERR_BUSY : UCS_ERR_IO_ERROR;
}

ucs_status_t ucp_cm_open_socket(const ucp_worker_t *worker, int family, const ucs_sockaddr_t *local,
                                int *fd_p)
{
    int fd = ucs_socket_open(family);
    if (fd < 0) {
        ucs_error("cannot open a socket: %s", ucs_errno_advice(errno));
        return ucs_status_from_errno(errno);
    }

    bool reuse = worker->context->config->settings->cm_reuseaddr;
    ucs_status_t status = local != NULL ? cm_bind(fd, local, reuse) : UCS_OK;
    if (status != UCS_OK) {
        ucs_socket_close(fd);
        return status;
    }

    *fd_p = fd;
    return UCS_OK;
}
