/* SPDX-License-Identifier: BSD-3-Clause */

/* The hash table's insertion, removal and growth. */
#include <ucs/datastruct/hash.h>

#include <assert.h>
#include <stdlib.h>

void ucs_hash_init(ucs_hash_t *hash)
{
    *hash = (ucs_hash_t){.buckets = &hash->only_bucket};
}

void ucs_hash_cleanup(ucs_hash_t *hash)
{
    if (hash->buckets != &hash->only_bucket) {
        free(hash->buckets);
    }
}

static void hash_grow(ucs_hash_t *hash)
{
    size_t size = (hash->mask + 1) * 8;
    ucs_hash_node_t **buckets = calloc(size, sizeof(ucs_hash_node_t *));
    if (buckets == NULL) {
        return;
    }

    size_t moved UCS_V_UNUSED = 0;
    for (size_t i = 0; i <= hash->mask; i++) {
        for (ucs_hash_node_t *node = hash->buckets[i], *next; node != NULL; node = next) {
            ucs_hash_node_t **bucket = &buckets[ucs_hash_mix(node->key) & (size - 1)];
            next = node->next;
            node->next = *bucket;
            *bucket = node;
            moved++;
        }
    }
    assert(moved == hash->count);
    ucs_hash_cleanup(hash);
    hash->buckets = buckets;
    hash->mask = size - 1;
}

ucs_hash_node_t *ucs_hash_insert(ucs_hash_t *hash, ucs_hash_node_t *node, uint64_t key)
{
    assert(hash->mask != 0 || hash->buckets == &hash->only_bucket); /* the table has not moved */

    ucs_hash_node_t **place = ucs_hash_locate(hash, key);
    if (*place != NULL) {
        return *place;
    }

    *node = (ucs_hash_node_t){.key = key};
    *place = node;
    if (++hash->count > hash->mask + 1) {
        hash_grow(hash);
    }
    return NULL;
}

void ucs_hash_remove(ucs_hash_t *hash, ucs_hash_node_t *node, ucs_hash_node_t *successor)
{
    ucs_hash_node_t **place = ucs_hash_locate(hash, node->key);
    if (*place != node) {
        return;
    }

    assert(hash->count > 0 && successor != node);
    if (successor != NULL) {
        *successor = *node;
        *place = successor;
    } else {
        *place = node->next;
        hash->count--;
    }
}
