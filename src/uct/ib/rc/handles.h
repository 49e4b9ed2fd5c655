/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A port's address handles: one for each port that it sends datagrams to, which all the workers
 * behind that share. Helpers make them, and the least recently used give way. All but the cleanup
 * needs the helpers' lock.
 */
#ifndef UCT_IB_RC_HANDLES_H
#define UCT_IB_RC_HANDLES_H

#include <uct/ib/base/route.h>
#include <uct/ib/rc/helpers.h>

#include <ucs/datastruct/hash.h>

enum {
    UCT_RC_MAX_HANDLES = 4096
};

typedef struct uct_rc_handles uct_rc_handles_t;

typedef struct {
    struct ibv_ah *verbs; /* NULL until it is made */
    bool is_pending;      /* a helper is to make it */
    bool lacked_room;     /* the adapter had none left, so another has to go first */
    unsigned sends;       /* in progress; it stays while there are any */
    ucs_list_t waiters;   /* for the helper */
    double retry_at;      /* after a failure */
    uct_rc_handles_t *handles;
    uct_rc_job_t job;
    ucs_hash_node_t by_address;
    ucs_list_t link;
    uct_ib_address_t address;
} uct_rc_handle_t;

struct uct_rc_handles {
    const uct_ib_port_t *port;
    const uct_ib_route_t *route;
    uct_rc_helpers_t *helpers;
    /* A handle is no longer pending. It has to take the waiters out of their list. */
    void (*on_ready)(uct_rc_handles_t *handles, ucs_list_t *waiters);
    ucs_hash_t by_address;
    ucs_list_t all; /* the least recently used first */
};

/* The first four members are set. */
void uct_rc_handles_init(uct_rc_handles_t *handles);

/* The helpers have stopped, and no send is in progress. */
void uct_rc_handles_cleanup(uct_rc_handles_t *handles);

/* Finds the handle, or has it made. NULL if there is no memory. */
uct_rc_handle_t *uct_rc_handles_get(uct_rc_handles_t *handles, const uct_ib_address_t *address);

#endif
