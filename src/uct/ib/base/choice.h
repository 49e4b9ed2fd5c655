/* SPDX-License-Identifier: BSD-3-Clause */

/* Choosing which of a node's ports a process uses. */
#ifndef UCT_IB_BASE_CHOICE_H
#define UCT_IB_BASE_CHOICE_H

#include <uct/ib/base/route.h>

BEGIN_C_DECLS

typedef struct {
    uct_ib_address_t address;
    unsigned ordinal;  /* as in uct_ib_port_t */
    unsigned distance; /* from uct_ib_node_distance() */
    unsigned id;       /* the caller's */
} uct_ib_candidate_t;

/*
 * Moves at most `limit` candidates to the front, the best first, and returns how many. Processes
 * with other values of `turn` take others among equals, or the same in another order if those may
 * be on fabrics that only look alike. Wherever they run, and whatever their turns, all of them get
 * a port on one plane, as far as addresses tell planes apart.
 */
unsigned uct_ib_choose_ports(uct_ib_candidate_t *candidates, unsigned count, unsigned limit,
                             unsigned turn);

END_C_DECLS

#endif
