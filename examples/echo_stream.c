/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * A client and a server that know only a socket address, and talk over a stream.
 *
 *   export PKG_CONFIG_PATH=/opt/laneway/lib/pkgconfig LD_LIBRARY_PATH=/opt/laneway/lib
 *   cc echo_stream.c -o echo_stream $(pkg-config --cflags --libs ucx)
 *   ./echo_stream 127.0.0.1 13337 &
 *   ./echo_stream 127.0.0.1 13337 'Hello, world'
 *
 * With no text it is the server, which sends back all that its first client writes. Both sleep
 * while they wait. On one host the bytes travel through shared memory.
 */
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>

static ucp_worker_h worker;

static void expect(ucs_status_t status, ucs_status_t wanted, const char *step)
{
    if (status != wanted) {
        fprintf(stderr, "echo_stream: %s: %s\n", step, ucs_status_string(status));
        exit(EXIT_FAILURE);
    }
}

static void progress_or_sleep(void)
{
    if (ucp_worker_progress(worker) == 0) {
        expect(ucp_worker_wait(worker), UCS_OK, "sleeping");
    }
}

/* Takes what an operation returned. `length` is for receives, and NULL otherwise. */
static ucs_status_t finish(ucs_status_ptr_t result, size_t *length)
{
    ucs_status_t status = UCS_PTR_STATUS(result);

    if (status == UCS_INPROGRESS) {
        while (ucp_request_check_status(result) == UCS_INPROGRESS) {
            progress_or_sleep();
        }
        status = length != NULL ? ucp_stream_recv_request_test(result, length)
                                : ucp_request_check_status(result);
        ucp_request_free(result);
    }
    return status;
}

static ucs_status_t write_bytes(ucp_ep_h ep, const char *bytes, size_t length)
{
    ucp_request_param_t param = {.op_attr_mask = 0};
    return finish(ucp_stream_send_nbx(ep, bytes, length, &param), NULL);
}

/* Ends as soon as there are any bytes. UCP_STREAM_RECV_FLAG_WAITALL would fill the buffer. */
static ucs_status_t read_bytes(ucp_ep_h ep, char *buffer, size_t room, size_t *length)
{
    ucp_request_param_t param = {.op_attr_mask = 0};
    return finish(ucp_stream_recv_nbx(ep, buffer, room, length, &param), length);
}

/* Requests report a failure too, so a handler need only be there, to keep the log quiet. */
static void on_failure(void *arg, ucp_ep_h ep, ucs_status_t status)
{
    (void)arg, (void)ep, (void)status;
}

static ucp_ep_h open_endpoint(ucp_ep_params_t params)
{
    ucp_ep_h ep;

    params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.cb = on_failure;
    expect(ucp_ep_create(worker, &params, &ep), UCS_OK, "creating the endpoint");
    return ep;
}

static void close_endpoint(ucp_ep_h ep, uint32_t flags)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = flags};
    expect(finish(ucp_ep_close_nbx(ep, &param), NULL), UCS_OK, "closing");
}

typedef struct {
    ucp_listener_h listener;
    ucp_ep_h client;
} server_t;

static void on_request(ucp_conn_request_h request, void *arg)
{
    server_t *server = arg;

    if (server->client != NULL) {
        ucp_listener_reject(server->listener, request);
        return;
    }
    server->client = open_endpoint(
        (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request});
}

static void run_server(ucs_sock_addr_t address)
{
    server_t server = {NULL, NULL};
    ucp_listener_params_t params = {
        .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
        .sockaddr = address,
        .conn_handler = {on_request, &server},
    };
    expect(ucp_listener_create(worker, &params, &server.listener), UCS_OK, "listening");
    puts("listening");
    fflush(stdout);
    while (server.client == NULL) {
        progress_or_sleep();
    }

    char buffer[4096];
    size_t length, total = 0;
    ucs_status_t status;
    while ((status = read_bytes(server.client, buffer, sizeof(buffer), &length)) == UCS_OK) {
        expect(write_bytes(server.client, buffer, length), UCS_OK, "writing");
        total += length;
    }

    /* The client's close is the end of the stream. */
    expect(status, UCS_ERR_CONNECTION_RESET, "reading");
    printf("echoed %zu bytes\n", total);
    close_endpoint(server.client, UCP_EP_CLOSE_FLAG_FORCE);
    ucp_listener_destroy(server.listener);
}

static void run_client(ucs_sock_addr_t address, const char *text)
{
    ucp_ep_h server = open_endpoint((ucp_ep_params_t){
        .field_mask = UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
        .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
        .sockaddr = address,
    });

    /* The endpoint can be used at once: the write goes when the server has accepted. */
    expect(write_bytes(server, text, strlen(text)), UCS_OK, "writing");

    char buffer[4096];
    for (size_t length, rest = strlen(text); rest > 0; rest -= length) {
        expect(read_bytes(server, buffer, sizeof(buffer), &length), UCS_OK, "reading");
        fwrite(buffer, 1, length, stdout);
    }
    putchar('\n');
    close_endpoint(server, 0);
}

int main(int argc, char **argv)
{
    if (argc != 3 && argc != 4) {
        fputs("usage: echo_stream HOST PORT [TEXT]\n", stderr);
        return EXIT_FAILURE;
    }

    struct addrinfo *found;
    int error = getaddrinfo(argv[1], argv[2], NULL, &found);
    if (error != 0) {
        fprintf(stderr, "echo_stream: %s port %s: %s\n", argv[1], argv[2], gai_strerror(error));
        return EXIT_FAILURE;
    }

    ucp_context_h context;
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_STREAM | UCP_FEATURE_WAKEUP};
    expect(ucp_init(&params, NULL, &context), UCS_OK, "creating the context");
    expect(ucp_worker_create(context, &(ucp_worker_params_t){.field_mask = 0}, &worker), UCS_OK,
           "creating the worker");

    ucs_sock_addr_t address = {found->ai_addr, found->ai_addrlen};
    if (argc == 3) {
        run_server(address);
    } else {
        run_client(address, argv[3]);
    }

    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    freeaddrinfo(found);
    return EXIT_SUCCESS;
}
