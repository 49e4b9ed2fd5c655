/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The worker address. It travels with no length and at any alignment, so it begins with a head that
 * has a check of its own, and nothing past the head is read until that check holds.
 *
 *   head      "Lw", version, length of the name, total length (16 bits), check (16 bits). The head
 *             keeps this layout in every version, so that a mismatch can be told.
 *   origin    the key (128 bits), the two namespaces and the process id (uct/base/address.h)
 *   entries   for each transport: a hash of its name (8 bits), a length, its address's short form
 *   name      less any ":PID" at its end, for which its length has a flag
 *   checksum  32 bits, over all before it
 */
#ifndef UCP_WIREUP_ADDRESS_H
#define UCP_WIREUP_ADDRESS_H

#include <ucp/core/config.h>

#include <uct/base/component.h>

enum {
    /* MPICH reads this many bytes of any address, so every buffer has that size. */
    UCP_ADDRESS_MAX = 4096,
    /* What MPICH can write, in hexadecimal and behind a tag, into a port name of 256 bytes. */
    UCP_ADDRESS_PORT_ROOM = 118
};

typedef struct {
    const uct_tl_t *tl;
    size_t length;
    uint8_t address[UCT_ADDRESS_MAX];
} ucp_address_entry_t;

typedef struct {
    uct_origin_t origin;
    uint64_t worker_id; /* the origin's */
    char worker_name[UCP_ENTITY_NAME_MAX];
    size_t length; /* of the packed form */
    unsigned entry_count;
    ucp_address_entry_t entries[UCP_MAX_TLS]; /* of the transports that this process knows */
} ucp_unpacked_address_t;

/*
 * Ignores `worker_id` and `length`. If a shorter name would make the address fit in `room`, the
 * name's beginning gives way to a '~'. Returns the length, or 0 if that exceeds UCP_ADDRESS_MAX.
 */
size_t ucp_address_pack(ucp_unpacked_address_t *address, size_t room, void *buffer);

/* What names a transport in an address. A test checks that no two have the same. */
uint8_t ucp_address_tag(const char *tl_name);

/* Reads at most `limit` bytes. Returns NULL, or a fault such as "is damaged". */
const char *ucp_address_unpack(const void *buffer, size_t limit, ucp_unpacked_address_t *address);

/* The same, but logs the fault. */
ucs_status_t ucp_address_read(const void *buffer, size_t limit, ucp_unpacked_address_t *address);

/* NULL if the address has no such transport. */
const ucp_address_entry_t *ucp_address_find(const ucp_unpacked_address_t *address,
                                            const uct_tl_t *tl);

#endif
