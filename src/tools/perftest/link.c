/* SPDX-License-Identifier: BSD-3-Clause */

/* Connecting, accepting and forking. */

#include "link.h"
#include "error.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    CONNECT_TRIES = 60,
    CONNECT_PAUSE_US = 50000
};

static struct addrinfo *resolve(const char *host, unsigned port, bool ipv6)
{
    struct addrinfo hints = {.ai_family = ipv6 ? AF_INET6 : AF_INET,
                             .ai_socktype = SOCK_STREAM,
                             .ai_flags = AI_PASSIVE | AI_NUMERICSERV};
    char service[16];
    snprintf(service, sizeof(service), "%u", port);

    struct addrinfo *list = NULL;
    int error = getaddrinfo(host, service, &hints, &list);
    if (error != 0) {
        perf_fail("cannot find an %s address for %s: %s", ipv6 ? "IPv6 (-6)" : "IPv4",
                  host == NULL ? "this host" : host, gai_strerror(error));
    }
    return list;
}

static int open_socket(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        perf_fail("cannot open a socket: %s", strerror(errno));
    }
    /* This bounds connect() as well, and accepted sockets inherit it. */
    struct timeval limit = {.tv_sec = PERF_SILENCE_SECONDS};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
    return fd;
}

perf_link_t perf_link_connect(const char *server, unsigned port, bool ipv6)
{
    struct addrinfo *list = resolve(server, port, ipv6);
    int error = ECONNREFUSED;

    /* Scripts start both sides together, so the server may not be listening yet. */
    for (int try = 0; try < CONNECT_TRIES && error == ECONNREFUSED; try++) {
        for (const struct addrinfo *address = list; address != NULL; address = address->ai_next) {
            int fd = open_socket(address);
            if (connect(fd, address->ai_addr, address->ai_addrlen) == 0) {
                freeaddrinfo(list);
                return (perf_link_t){.fd = fd, .is_client = true};
            }
            error = errno == EINPROGRESS ? ETIMEDOUT : errno;
            close(fd);
        }
        usleep(CONNECT_PAUSE_US);
    }
    perf_fail("cannot connect to %s port %u: %s; start ucx_perftest there first", server, port,
              strerror(error));
}

perf_link_t perf_link_accept(unsigned port, bool ipv6)
{
    struct addrinfo *address = resolve(NULL, port, ipv6);
    int listener = open_socket(address);
    int on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    if (bind(listener, address->ai_addr, address->ai_addrlen) != 0 || listen(listener, 1) != 0) {
        perf_fail("cannot listen on port %u: %s; choose another with -p", port, strerror(errno));
    }
    freeaddrinfo(address);
    puts("Waiting for connection...");

    struct sockaddr_storage client;
    socklen_t length = sizeof(client);
    int fd =
        TEMP_FAILURE_RETRY(accept4(listener, (struct sockaddr *)&client, &length, SOCK_CLOEXEC));
    if (fd < 0) {
        perf_fail("cannot accept a client: %s", strerror(errno));
    }
    close(listener);

    char host[NI_MAXHOST] = "?";
    char service[NI_MAXSERV] = "?";
    getnameinfo((struct sockaddr *)&client, length, host, sizeof(host), service, sizeof(service),
                NI_NUMERICHOST | NI_NUMERICSERV);
    printf("Accepted connection from %s:%s\n", host, service);
    return (perf_link_t){.fd = fd};
}

perf_link_t perf_link_fork(void)
{
    int ends[2];
    pid_t child;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0 || (child = fork()) < 0) {
        perf_fail("--local: cannot start the server: %s", strerror(errno));
    }

    bool is_client = child != 0;
    close(ends[!is_client]);
    if (!is_client) {
        /* The client repeats its message. */
        perf_fail_silently();
    }
    return (perf_link_t){.fd = ends[is_client], .is_client = is_client, .child = child};
}
