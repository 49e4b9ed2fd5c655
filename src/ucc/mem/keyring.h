/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The keys that a team has unpacked, by the ids of their regions. It also remembers which of this
 * member's regions the others hold keys to, so as to send each key once, and to tell them when they
 * can let one go.
 */
#ifndef UCC_MEM_KEYRING_H
#define UCC_MEM_KEYRING_H

#include <ucc/mem/region.h>

BEGIN_C_DECLS

typedef struct {
    ucs_hash_node_t by_id;
    ucs_list_t link;
    ucc_region_desc_t desc; /* without the key */
    ucp_rkey_h rkey;        /* NULL for an own region, unless it is accessed through UCP */
    bool shared;            /* it is an own region, and every other member holds its key */
} ucc_key_t;

typedef struct ucc_keyring {
    ucs_list_t link; /* in the context */
    ucc_mem_context_t *mem;
    ucs_hash_t by_id;
    ucs_list_t keys;
    ucs_list_t retired;       /* keys that the others hold to regions that are gone */
    ucc_region_t *segments[]; /* those that the team was created with */
} ucc_keyring_t;

/* NULL, with a message, if there is no memory. */
ucc_keyring_t *ucc_keyring_new(ucc_mem_context_t *mem, size_t segment_count);

void ucc_keyring_free(ucc_keyring_t *ring);

ucc_key_t *ucc_keyring_find(const ucc_keyring_t *ring, uint64_t id);

/* Finds or adds the entry `id`. With a `member`, it also unpacks the key that follows `desc`. */
ucc_status_t ucc_keyring_add(ucc_keyring_t *ring, uint64_t id, const ucc_region_desc_t *desc,
                             ucc_member_t *member, ucc_key_t **key_p);

/* Does nothing if there is no such entry. */
void ucc_keyring_drop(ucc_keyring_t *ring, uint64_t id);

/* The id of a retired key, which the caller has to pass on to all others; 0 if there is none. */
uint64_t ucc_keyring_take_retired(ucc_keyring_t *ring);

/* Tells each of the context's teams that one of its regions is gone. */
void ucc_keyrings_forget(ucc_context_t *context, uint64_t id);

END_C_DECLS

#endif
