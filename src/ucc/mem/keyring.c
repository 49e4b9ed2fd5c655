/* SPDX-License-Identifier: BSD-3-Clause */

/* A team's keys to the regions of its members (keyring.h). */
#include <ucc/mem/keyring.h>

#include <stdlib.h>

ucc_keyring_t *ucc_keyring_new(ucc_mem_context_t *mem, size_t segment_count)
{
    ucc_keyring_t *ring = calloc(1, sizeof(*ring) + segment_count * sizeof(ucc_region_t *));
    if (ring == NULL) {
        ucs_error("no memory for a team's keys");
        return NULL;
    }

    ring->mem = mem;
    ucs_hash_init(&ring->by_id);
    ucs_list_init(&ring->keys);
    ucs_list_init(&ring->retired);
    ucs_list_append(&mem->keyrings, &ring->link);
    return ring;
}

static void keyring_release_rkey(ucc_keyring_t *ring, ucc_key_t *key)
{
    if (key->rkey != NULL) {
        ucp_rkey_destroy(key->rkey);
        ring->mem->counters.keys_held--;
    }
}

void ucc_keyring_free(ucc_keyring_t *ring)
{
    ucs_list_for_each_safe (link, &ring->keys) {
        ucc_key_t *key = ucs_container_of(link, ucc_key_t, link);
        keyring_release_rkey(ring, key);
        free(key);
    }
    while (ucc_keyring_take_retired(ring) != 0) {
    }
    ucs_list_remove(&ring->link);
    ucs_hash_cleanup(&ring->by_id);
    free(ring);
}

ucc_key_t *ucc_keyring_find(const ucc_keyring_t *ring, uint64_t id)
{
    ucs_hash_node_t *node = ucs_hash_find(&ring->by_id, id);

    return node != NULL ? ucs_container_of(node, ucc_key_t, by_id) : NULL;
}

ucc_status_t ucc_keyring_add(ucc_keyring_t *ring, uint64_t id, const ucc_region_desc_t *desc,
                             ucc_member_t *member, ucc_key_t **key_p)
{
    ucc_key_t *key = ucc_keyring_find(ring, id);

    if (key == NULL) {
        key = malloc(sizeof(*key));
        if (key == NULL) {
            return ucc_no_memory("a key");
        }
        *key = (ucc_key_t){.desc = *desc};
        ucs_hash_insert(&ring->by_id, &key->by_id, id);
        ucs_list_append(&ring->keys, &key->link);
    }

    *key_p = key;
    if (member == NULL || key->rkey != NULL) {
        return UCC_OK;
    }

    ucc_status_t status = ucc_member_connect(member);
    if (status == UCC_OK) {
        status = ucc_status_from_ucs(ucp_ep_rkey_unpack(member->ep, desc + 1, &key->rkey));
    }
    ring->mem->counters.keys_held += status == UCC_OK;
    return status;
}

void ucc_keyring_drop(ucc_keyring_t *ring, uint64_t id)
{
    ucc_key_t *key = ucc_keyring_find(ring, id);
    if (key == NULL) {
        return;
    }

    keyring_release_rkey(ring, key);
    ucs_hash_remove(&ring->by_id, &key->by_id, NULL);
    ucs_list_remove(&key->link);
    if (key->shared) {
        ucs_list_append(&ring->retired, &key->link);
    } else {
        free(key);
    }
}

uint64_t ucc_keyring_take_retired(ucc_keyring_t *ring)
{
    if (ucs_list_is_empty(&ring->retired)) {
        return 0;
    }

    ucc_key_t *key = ucs_container_of(ucs_list_pop(&ring->retired), ucc_key_t, link);
    uint64_t id = key->desc.id;
    free(key);
    return id;
}

void ucc_keyrings_forget(ucc_context_t *context, uint64_t id)
{
    ucs_list_for_each (link, &context->mem->keyrings) {
        ucc_keyring_drop(ucs_container_of(link, ucc_keyring_t, link), id);
    }
}
