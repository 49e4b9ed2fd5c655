/* SPDX-License-Identifier: BSD-3-Clause */

/* Checking and shortening addresses, and pairing the ports of two interfaces. */
#ifndef UCT_IB_RC_ADDRESS_H
#define UCT_IB_RC_ADDRESS_H

#include <uct/ib/rc/wire.h>

typedef struct {
    uint8_t local;
    uint8_t remote;
} uct_rc_pair_t;

const char *uct_rc_unreachable(const void *local, const void *remote, size_t length);

/* See uct_tl_t. */
size_t uct_rc_code_address(uct_coder_t *coder, const uct_origin_t *origin, void *bytes);

/* Copies an address that has passed uct_rc_unreachable(). */
uct_rc_address_t uct_rc_address_read(const void *bytes);

/* Returns how many pairs there are. Both sides get the same ones, in the same order. */
unsigned uct_rc_pair_ports(const uct_rc_address_t *local, const uct_rc_address_t *remote,
                           uct_rc_pair_t *pairs);

#endif
