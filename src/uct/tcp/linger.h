/* SPDX-License-Identifier: BSD-3-Clause */

/* What linger.c and process.c share: waiting until a link's data is safe. */
#ifndef UCT_TCP_LINGER_H
#define UCT_TCP_LINGER_H

#include <uct/tcp/tcp.h>

/* A blocking wait for several links, in rounds. */
typedef struct {
    double started;
    double seconds;
    double before; /* `seconds`, in the last round */
} tcp_wait_t;

/* ---- linger.c ---- */

/* Returns EAGAIN while the connection is open, 0 after the peer's FIN, or else its error. */
int tcp_drop_input(int fd);

/* Returns whether there is anything to wait for. */
bool tcp_linger_begin(tcp_link_t *link, uct_chan_linger_t patience);

/* Returns whether the link has data that is not safe, and that may yet become so. */
bool tcp_linger_check(const tcp_link_t *link);

void tcp_wait_next_round(tcp_wait_t *wait);

/* Returns whether to wait for the link for another round. */
bool tcp_wait_for(const tcp_wait_t *wait, const tcp_link_t *link);

/* ---- process.c ---- */

void tcp_process_remove_link(tcp_link_t *link);

/* Clears `link->chan`, which the exit reads from any thread. */
void tcp_process_detach_link(tcp_link_t *link);

/* Takes over a lingering link whose interface closes. It closes the socket and frees it later. */
void tcp_process_keep_link(tcp_link_t *link);

bool tcp_process_has_peer(const tcp_link_t *link);

#endif
