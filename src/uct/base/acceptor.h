/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A door: a listening socket whose callers have to identify themselves. Until they do they are
 * strangers, limited in number and in time, so that port scanners and monitors cost nothing
 * lasting.
 */
#ifndef UCT_BASE_ACCEPTOR_H
#define UCT_BASE_ACCEPTOR_H

#include <uct/base/worker.h>

BEGIN_C_DECLS

enum {
    UCT_ACCEPTOR_MAX_UNIDENTIFIED = 128,
    UCT_ACCEPTOR_TIMEOUT_SECONDS = 10
};

typedef struct uct_acceptor uct_acceptor_t;

/*
 * Looks at a caller's non-blocking socket, at first and whenever it is readable. It should read
 * nothing until the whole greeting is there (MSG_PEEK). UCS_OK: it has taken the socket over.
 * UCS_INPROGRESS: wait for more bytes. An error: the door closes the socket. It must not close the
 * door.
 */
typedef ucs_status_t (*uct_acceptor_identify_t)(uct_acceptor_t *door, int fd);

struct uct_acceptor {
    uct_base_worker_t *worker;
    uct_watch_t listener;
    uct_acceptor_identify_t identify;
    ucs_list_t strangers; /* oldest first */
    unsigned stranger_count;
    int spare_fd; /* given up to turn a caller away when there is no other descriptor */
    bool complained;
};

/* Takes over a listening, non-blocking socket, even on failure. Logs its errors. */
ucs_status_t uctx_acceptor_open(uct_acceptor_t *door, uct_base_worker_t *worker, int fd,
                                uct_acceptor_identify_t identify);

void uctx_acceptor_close(uct_acceptor_t *door);

/* Lets in, now, all callers whose greeting has arrived. Progress does the same in its own time. */
void uct_acceptor_accept_all(uct_acceptor_t *door);

END_C_DECLS

#endif
