/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * An intrusive hash table with unique 64-bit keys. Insertion cannot fail: when there is no memory
 * to grow the table, its chains get longer. A table must not move once it is initialised.
 */
#ifndef UCS_DATASTRUCT_HASH_H
#define UCS_DATASTRUCT_HASH_H

#include <ucs/sys/compiler_def.h>
#include <ucs/type/hash_func.h>

#include <stddef.h>
#include <stdint.h>

BEGIN_C_DECLS

typedef struct ucs_hash_node {
    struct ucs_hash_node *next;
    uint64_t key;
} ucs_hash_node_t;

typedef struct {
    ucs_hash_node_t **buckets;
    size_t mask;
    size_t count;
    ucs_hash_node_t *only_bucket; /* until the first growth */
} ucs_hash_t;

/* The pointer that leads to the node with `key`, or else the NULL that ends its chain. */
static inline ucs_hash_node_t **ucs_hash_locate(const ucs_hash_t *hash, uint64_t key)
{
    ucs_hash_node_t **place = &hash->buckets[ucs_hash_mix(key) & hash->mask];

    while (*place != NULL && (*place)->key != key) {
        place = &(*place)->next;
    }
    return place;
}

static inline ucs_hash_node_t *ucs_hash_find(const ucs_hash_t *hash, uint64_t key)
{
    return *ucs_hash_locate(hash, key);
}

void ucs_hash_init(ucs_hash_t *hash);

/* Frees the table, and does nothing to the nodes. */
void ucs_hash_cleanup(ucs_hash_t *hash);

/* Inserts `node` and returns NULL, or returns the node that already has `key`. */
ucs_hash_node_t *ucs_hash_insert(ucs_hash_t *hash, ucs_hash_node_t *node, uint64_t key);

/* Does nothing if `node` is not in the table. A `successor`, if not NULL, inherits its key. */
void ucs_hash_remove(ucs_hash_t *hash, ucs_hash_node_t *node, ucs_hash_node_t *successor);

END_C_DECLS

#endif
