/* SPDX-License-Identifier: BSD-3-Clause */

/* Socket helpers. */
#include <ucs/sys/sock.h>

#include <ucs/sys/fork.h>
#include <ucs/type/text.h>

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

socklen_t ucs_sockaddr_length(const struct sockaddr *address)
{
    switch (address->sa_family) {
    case AF_INET:
        return sizeof(struct sockaddr_in);
    case AF_INET6:
        return sizeof(struct sockaddr_in6);
    default:
        return 0;
    }
}

const char *ucs_sockaddr_format(const struct sockaddr *address, char *text)
{
    char host[INET6_ADDRSTRLEN];
    ucs_sockaddr_t copy = {.any.sa_family = AF_UNSPEC};

    memcpy(&copy, address, ucs_sockaddr_length(address));
    if (copy.any.sa_family == AF_INET) {
        inet_ntop(AF_INET, &copy.v4.sin_addr, host, sizeof(host));
        snprintf(text, UCS_SOCKADDR_TEXT_MAX, "%s:%u", host, ntohs(copy.v4.sin_port));
    } else if (copy.any.sa_family == AF_INET6) {
        inet_ntop(AF_INET6, &copy.v6.sin6_addr, host, sizeof(host));
        snprintf(text, UCS_SOCKADDR_TEXT_MAX, "[%s]:%u", host, ntohs(copy.v6.sin6_port));
    } else {
        snprintf(text, UCS_SOCKADDR_TEXT_MAX, "an address of family %u", address->sa_family);
    }
    return text;
}

int ucs_socket_open(int family)
{
    return ucs_fork_withhold(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

bool ucs_socket_set(int fd, int level, int option, int value)
{
    return setsockopt(fd, level, option, &value, sizeof(value)) == 0;
}

int ucs_socket_error(int fd)
{
    int error;
    socklen_t length = sizeof(error);

    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length) == 0 ? error : errno;
}

void ucs_socket_close(int fd)
{
    int error = errno;

    close(fd);
    errno = error;
}

size_t ucs_netif_megabits(const char *name)
{
    char path[64], text[16];

    /* "eth0:1" is a second address of eth0. */
    snprintf(path, sizeof(path), "/sys/class/net/%.*s/speed", (int)strcspn(name, ":"), name);
    long megabits = ucs_text_from_file(path, "", text, sizeof(text)) ? strtol(text, NULL, 10) : 0;
    return megabits > 0 ? (size_t)megabits : 0;
}
