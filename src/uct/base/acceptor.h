/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An acceptor: a listening socket whose incoming connections have to identify themselves with a
 * hello. Unidentified connections are limited in number and in time, so that port scanners and
 * monitors hold no resources for long. An honest caller therefore sends its hello with the
 * connection (ucs_socket_connect()), and calls again if it was too late.
 *
 * When descriptors run out, the acceptor closes unidentified connections, and then raises the soft
 * limit. After that, callers wait in the kernel's backlog for a descriptor to come free. If none
 * has after UCT_ACCEPTOR_RETRIES tries, it logs an error and refuses them.
 */
#ifndef UCT_BASE_ACCEPTOR_H
#define UCT_BASE_ACCEPTOR_H

#include <uct/base/worker.h>

BEGIN_C_DECLS

enum {
    UCT_ACCEPTOR_MAX_UNIDENTIFIED = 128,
    UCT_ACCEPTOR_TIMEOUT_SECONDS = 10,
    UCT_ACCEPTOR_RETRIES = 100,
    UCT_ACCEPTOR_BACKLOG = 1 << 16 /* for listen(); net.core.somaxconn is the real limit */
};

typedef struct uct_acceptor uct_acceptor_t;

/*
 * Examines an accepted, non-blocking socket, at first and whenever more input arrives. It should
 * consume nothing until the whole hello is there (MSG_PEEK). UCS_OK: it has taken the socket over.
 * UCS_INPROGRESS: wait for more bytes. An error: the acceptor closes the socket. It must not close
 * the acceptor.
 */
typedef ucs_status_t (*uct_acceptor_identify_t)(uct_acceptor_t *acceptor, int fd);

struct uct_acceptor {
    uct_base_worker_t *worker;
    uct_watch_t listener;
    uct_acceptor_identify_t identify;
    ucs_list_t unidentified; /* oldest first */
    unsigned unidentified_count;
    int spare_fd; /* closed when descriptors run out, to accept and close a connection */
    uct_timer_t retry_timer;
    unsigned retries; /* since there last was a descriptor */
    bool refusal_logged;

    /* The owner may change these after opening. */
    unsigned max_unidentified;
    bool never_refuses;          /* callers wait for a descriptor for any length of time */
    void (*say_refused)(int fd); /* may be NULL */
};

/* Takes over a listening, non-blocking socket, even on failure. Logs its errors. */
ucs_status_t uctx_acceptor_open(uct_acceptor_t *acceptor, uct_base_worker_t *worker, int fd,
                                uct_acceptor_identify_t identify);

void uctx_acceptor_close(uct_acceptor_t *acceptor);

/* Accepts now all connections whose hello has arrived, as later progress would. */
void uct_acceptor_accept_all(uct_acceptor_t *acceptor);

END_C_DECLS

#endif
