/* SPDX-License-Identifier: BSD-3-Clause */

/* Checking and shortening addresses, and pairing the ports of two interfaces. */
#ifndef UCT_IB_RC_ADDRESS_H
#define UCT_IB_RC_ADDRESS_H

#include <uct/ib/rc/wire.h>

enum {
    UCT_RC_MAX_PAIRS = UCT_IB_MAX_RAILS * UCT_IB_MAX_RAILS
};

typedef struct {
    uint8_t local;
    uint8_t remote;
} uct_rc_pair_t;

const char *uct_rc_unreachable(const void *local, const void *remote, size_t length);

/* See uct_tl_t. */
size_t uct_rc_code_address(uct_coder_t *coder, const uct_origin_t *origin, void *bytes);

/* Copies an address that has passed uct_rc_unreachable(). */
uct_rc_address_t uct_rc_address_read(const void *bytes);

/* The rest return how many pairs they have written. Both sides get the same, in the same order. */

/* All pairs that may be connected, at most UCT_RC_MAX_PAIRS, the most promising first. */
unsigned uct_rc_list_pairs(const uct_rc_address_t *local, const uct_rc_address_t *remote,
                           uct_rc_pair_t *pairs);

/*
 * One pair for each access queue pair of a connection, at most UCT_IB_MAX_RAILS: `first`, which is
 * from that list, and those worth striping over beside it. A pair with several paths comes again.
 */
unsigned uct_rc_stripe_pairs(const uct_rc_address_t *local, const uct_rc_address_t *remote,
                             uct_rc_pair_t first, uct_rc_pair_t *pairs);

/* The same for the most promising pair, if there is any. */
unsigned uct_rc_pair_ports(const uct_rc_address_t *local, const uct_rc_address_t *remote,
                           uct_rc_pair_t *pairs);

#endif
