/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The worker address. It travels with no length and at any alignment, so it begins with a head that
 * has a check of its own, and nothing past the head is read until that check holds.
 *
 *   head      "Lw", version, number of transports, total length (16 bits), check (16 bits)
 *   worker    id (64 bits), name (a length byte and text)
 *   entries   for each transport: name (as above), length (16 bits), the interface's address
 *   checksum  32 bits, over all before it
 */
#ifndef UCP_WIREUP_ADDRESS_H
#define UCP_WIREUP_ADDRESS_H

#include <ucp/core/config.h>

#include <uct/api/uct.h>

/* MPICH reads this many bytes of an address whatever its length, so every buffer has that size. */
enum {
    UCP_ADDRESS_MAX = 4096
};

typedef struct {
    char tl_name[UCT_TL_NAME_MAX];
    const void *address; /* points into the packed bytes */
    size_t length;
} ucp_address_entry_t;

typedef struct {
    uint64_t worker_id;
    char worker_name[UCP_ENTITY_NAME_MAX];
    size_t length; /* of the packed form */
    unsigned entry_count;
    ucp_address_entry_t entries[UCP_MAX_TLS];
} ucp_unpacked_address_t;

/* Ignores `length`. Returns the packed length, or 0 if that would exceed UCP_ADDRESS_MAX. */
size_t ucp_address_pack(const ucp_unpacked_address_t *address, void *buffer);

/* Reads at most `limit` bytes. Returns NULL, or a fault such as "is damaged". */
const char *ucp_address_unpack(const void *buffer, size_t limit, ucp_unpacked_address_t *address);

/* The same, but logs the fault. */
ucs_status_t ucp_address_read(const void *buffer, size_t limit, ucp_unpacked_address_t *address);

/* NULL if the address has no such transport. */
const ucp_address_entry_t *ucp_address_find(const ucp_unpacked_address_t *address,
                                            const char *tl_name);

#endif
