/* SPDX-License-Identifier: BSD-3-Clause */

/* The three ways in which client and server come to share a socket. */

#ifndef PERFTEST_LINK_H
#define PERFTEST_LINK_H

#include <stdbool.h>
#include <sys/types.h>

enum {
    PERF_SILENCE_SECONDS = 10 /* after which a side takes its partner for dead */
};

typedef struct {
    int fd;
    bool is_client;
    pid_t child; /* the server, if this process started it; else 0 */
} perf_link_t;

perf_link_t perf_link_connect(const char *server, unsigned port, bool ipv6);
perf_link_t perf_link_accept(unsigned port, bool ipv6);

/* Forks a server, on a private socket, and returns in both. */
perf_link_t perf_link_fork(void);

#endif
