/* SPDX-License-Identifier: BSD-3-Clause */

/* How far a RoCE address reaches, by the kernel's routes through its network interface. */
#ifndef UCT_IB_BASE_REACH_H
#define UCT_IB_BASE_REACH_H

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>
#include <stdint.h>

BEGIN_C_DECLS

/* The lengths are those of prefixes of the address, in the bits of its own IP version. */
typedef struct {
    uint8_t subnet_bits; /* reached with no router */
    uint8_t plane_bits;  /* reached at all */
    bool is_default;     /* the interface has the main table's default route */
} uct_ib_reach_t;

/* It reads all routing tables. If they name no subnet, that is taken to have 24 or 64 bits. */
uct_ib_reach_t uct_ib_reach_read(const uint8_t gid[16], unsigned ifindex);

/* How many leading bits two GIDs share. Those of IPv4 addresses are counted from the address on. */
unsigned uct_ib_common_bits(const uint8_t a[16], const uint8_t b[16]);

END_C_DECLS

#endif
