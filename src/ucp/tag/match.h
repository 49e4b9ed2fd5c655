/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Tag matching: the receives that wait for a message, and the messages that wait for a receive.
 *
 * Both queues are plain lists while a match is found among their first few entries, which is all
 * that most programs ever need. Past that, entries are hashed by mask, each at most once a mask,
 * so a search takes constant time however deep the queue, and still finds the oldest match.
 */
#ifndef UCP_TAG_MATCH_H
#define UCP_TAG_MATCH_H

#include <ucp/core/body.h>

/* Entries hashed by their tag under one mask. Equal keys queue up, oldest first. */
typedef struct {
    ucs_list_t link; /* in its queue's indexes */
    ucp_tag_t mask;
    ucs_hash_t table;
    ucs_list_t *last; /* of unexpected messages: the newest that the index has */
} ucp_match_index_t;

typedef struct {
    ucs_hash_node_t node; /* in the table while this is the oldest of its key */
    ucs_list_t equals;    /* a ring, with no head */
    ucp_match_index_t *index;
} ucp_match_node_t;

typedef struct {
    ucp_tag_t tag;
    ucp_tag_t mask;
    uint64_t order;         /* set when it is hashed */
    ucp_match_node_t match; /* its index is NULL until then */
} ucp_posted_entry_t;

typedef struct {
    ucs_list_t plain;  /* requests; all are newer than the hashed ones */
    ucs_list_t hashed; /* requests */
    ucs_list_t indexes;
    uint64_t last_order;
} ucp_posted_t;

typedef struct {
    ucp_tag_t tag;
    struct ucp_unexpected_node *nodes; /* one for each index that has it */
} ucp_unexpected_entry_t;

typedef struct {
    ucs_list_t messages; /* descriptors, oldest first */
    ucs_list_t indexes;  /* the least recently used first */
    unsigned index_count;
    size_t count;
    size_t bytes;
    size_t peak_count;
    size_t peak_bytes;
    bool flooded; /* since memory was last given back */
    uct_timer_t trim_timer;
    uct_base_worker_t *uct;
} ucp_unexpected_t;

enum {
    UCP_MATCH_PLAIN_DEPTH = 8
};

static inline ucp_posted_entry_t *ucp_posted_entry(const ucp_request_t *request)
{
    return (ucp_posted_entry_t *)request->state;
}

static inline ucp_unexpected_entry_t *ucp_unexpected_entry(const ucp_desc_t *desc)
{
    return (ucp_unexpected_entry_t *)desc->state;
}

static inline bool ucp_tag_matches(ucp_tag_t a, ucp_tag_t b, ucp_tag_t mask)
{
    return ((a ^ b) & mask) == 0;
}

/* Finds the index for `mask`, or NULL. */
ucp_match_index_t *ucp_match_index_find(ucs_list_t *indexes, ucp_tag_t mask);

/* Appends an empty index to `indexes`. NULL if there is no memory. */
ucp_match_index_t *ucp_match_index_new(ucs_list_t *indexes, ucp_tag_t mask);

void ucp_match_index_free(ucp_match_index_t *index);

void ucp_match_index_add(ucp_match_index_t *index, ucp_match_node_t *node, ucp_tag_t tag);

void ucp_match_index_remove(ucp_match_node_t *node);

/* The oldest entry that matches, or NULL. */
static inline ucp_match_node_t *ucp_match_index_oldest(ucp_match_index_t *index, ucp_tag_t tag)
{
    ucs_hash_node_t *node = ucs_hash_find(&index->table, tag & index->mask);
    return node != NULL ? ucs_container_of(node, ucp_match_node_t, node) : NULL;
}

void ucp_posted_init(ucp_posted_t *posted);

/* Gives the receives back to the pool, with no callback. */
void ucp_posted_cleanup(ucp_posted_t *posted);

/* Removes and returns the oldest receive that matches, or NULL. */
ucp_request_t *ucp_posted_search(ucp_posted_t *posted, ucp_tag_t tag);

void ucp_posted_remove(ucp_request_t *request);

void ucp_unexpected_init(ucp_unexpected_t *unexpected, uct_base_worker_t *uct);

void ucp_unexpected_cleanup(ucp_unexpected_t *unexpected);

void ucp_unexpected_add(ucp_unexpected_t *unexpected, ucp_desc_t *desc, ucp_tag_t tag);

/* The oldest message that matches, which stays in the queue; or NULL. */
ucp_desc_t *ucp_unexpected_search(ucp_unexpected_t *unexpected, ucp_tag_t tag, ucp_tag_t mask);

void ucp_unexpected_remove(ucp_unexpected_t *unexpected, ucp_desc_t *desc);

#endif
