/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Packed keys and exported handles. They travel with no length and at any alignment, so each part
 * is checked before the next one is read.
 *
 *   head      one byte: READ, WRITE, EXTENDED, and a 5-bit CRC of those and of the token
 *   token     64 bits. The key of plain memory ends here.
 *   extension the total length and its complement, then the region
 *   entries   for each domain: a hash of its name (32 bits), a length (16 bits), and its bytes
 *   checksum  32 bits, over all before it
 */
#ifndef UCP_RMA_KEY_H
#define UCP_RMA_KEY_H

#include <ucp/core/context.h>

enum {
    UCP_KEY_PLAIN_SIZE = 9,
    /*
     * In `prot`: only the lane of the first entry may apply atomics of 8 bytes, since its atomics
     * are not atomic with the CPU's. A peer that lacks that lane sends a message, which the target
     * hands to the lane itself.
     */
    UCP_RMA_LANE_ATOMICS = 1 << 7
};

typedef enum {
    UCP_KEY_PLAIN,  /* only the token and the remote permissions are set */
    UCP_KEY_RANGED, /* its entries are the keys of domains */
    UCP_KEY_ALIAS,  /* of an imported region: its addresses are not its owner's */
    UCP_KEY_HANDLE, /* exported; an entry is a domain's key, or else an interface's address */
    UCP_KEY_KIND_COUNT
} ucp_key_kind_t;

typedef struct {
    uint32_t domain;
    uint16_t length;
    const void *bytes; /* after unpacking, it points into the packed form */
} ucp_key_entry_t;

typedef struct {
    ucp_key_kind_t kind;
    uint64_t token;
    unsigned prot; /* UCP_MEM_MAP_PROT_* */
    ucs_memory_type_t mem_type;
    uint64_t address;
    uint64_t length;
    uint64_t guard_address; /* of a handle: where its exporter keeps the token until the unmap */
    unsigned entry_count;
    ucp_key_entry_t entries[UCP_MAX_TLS];
} ucp_key_t;

/* Packs into a malloc'ed buffer. */
ucs_status_t ucp_key_pack(const ucp_key_t *key, void **buffer_p, size_t *size_p);

/* Reads at most `limit` bytes. Returns NULL, or what is wrong with them. */
const char *ucp_key_unpack(const void *buffer, size_t limit, ucp_key_t *key);

void ucp_key_add(ucp_key_t *key, const uct_component_t *component, const void *bytes,
                 size_t length);

/* NULL if the key has no entry of this domain. */
const ucp_key_entry_t *ucp_key_find(const ucp_key_t *key, const uct_component_t *component);

/*
 * Has the domain unpack its entry, and returns whether it did. If the domain maps memory,
 * `*local_p` is where key->address is in this process; if not, it is NULL.
 */
bool ucp_key_attach(const ucp_key_t *key, const uct_component_t *component,
                    uct_rkey_bundle_t *bundle, char **local_p);

#endif
