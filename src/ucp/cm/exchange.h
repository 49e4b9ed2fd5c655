/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The exchange by which a client and a listener learn each other's worker address. It runs over a
 * TCP socket that closes afterwards; data then flows as between any two workers.
 *
 *   client  REQUEST   its address, its id, and the keys of both endpoints
 *   server  ACCEPT    its address; or else one of the refusals, which ends the exchange
 *   client  CONFIRM   from now on it tells of its close through the channel
 *
 * The client picks both keys, so that both are known before it posts its first operation. A socket
 * that closes in the middle fails the endpoint at the other end.
 */
#ifndef UCP_CM_EXCHANGE_H
#define UCP_CM_EXCHANGE_H

#include <ucp/core/ep.h>
#include <ucp/wireup/wireup.h>

#include <ucs/sys/socket.h>

typedef enum {
    UCP_CM_REQUEST = 1,
    UCP_CM_ACCEPT,
    UCP_CM_CONFIRM,
    UCP_CM_REJECTED,    /* by the application */
    UCP_CM_UNREACHABLE, /* the server could not make its endpoint */
    UCP_CM_WRONG_VERSION
} ucp_cm_type_t;

/* This layout is the same in every version, so that a mismatch can be told. */
typedef struct {
    char magic[4];
    uint8_t version; /* UCP_WIRE_VERSION */
    uint8_t type;
    uint16_t address_length;
    uint64_t client_id;
    uint64_t client_key;
    uint64_t server_key;
} ucp_cm_head_t;

typedef struct {
    ucp_cm_head_t head;
    char address[UCP_ADDRESS_MAX];
} ucp_cm_message_t;

/* A client that waits for an answer. */
typedef struct ucp_conn_request {
    uct_task_t announce;
    struct ucp_listener *listener; /* until it is announced */
    ucs_list_t link; /* in its listener's callers, and then in the worker's conn_requests */
    ucp_worker_t *worker;
    int fd;
    ucs_sockaddr_t client;
    ucp_cm_message_t message;
} ucp_conn_request_t;

/* Fills in the magic, the version and the address of `worker`, if not NULL. Returns the length. */
size_t ucp_cm_pack(ucp_cm_message_t *message, ucp_cm_head_t head, const ucp_worker_t *worker);

/* Packs and sends a message. False, with errno set, if it did not go whole. */
bool ucp_cm_send(int fd, ucp_cm_head_t head, const ucp_worker_t *worker);

/*
 * Reads a message if all of it is there, and otherwise nothing: UCS_INPROGRESS. The errors are
 * UCS_ERR_CONNECTION_RESET, UCS_ERR_INVALID_PARAM for foreign bytes, UCS_ERR_UNSUPPORTED for
 * another version, and UCS_ERR_IO_ERROR with errno set.
 */
ucs_status_t ucp_cm_receive(int fd, ucp_cm_message_t *message);

/* Checks and copies an address that the application gave as `what`. Logs its errors. */
ucs_status_t ucp_cm_read_sockaddr(const ucs_sock_addr_t *given, const char *what,
                                  ucs_sockaddr_t *address);

void ucp_cm_write_sockaddr(const ucs_sockaddr_t *address, struct sockaddr_storage *storage);

/*
 * Opens a socket, and binds it to `local` unless that is NULL. UCS_ERR_BUSY if the address is
 * taken. Logs its errors.
 */
ucs_status_t ucp_cm_open_socket(const ucp_worker_t *worker, int family, const ucs_sockaddr_t *local,
                                int *fd_p);

/* The worker's endpoints that wait for a CONFIRM, oldest first. */
typedef struct {
    ucs_list_t eps;
    unsigned count;
} ucp_cm_unconfirmed_t;

ucp_cm_unconfirmed_t *ucp_cm_unconfirmed(const ucp_worker_t *worker);

/* Frees a request that the application holds, and closes its socket unless that is -1. */
void ucp_conn_request_free(ucp_conn_request_t *request);

#endif
