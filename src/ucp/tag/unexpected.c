/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The queue of messages that wait for a receive (match.h). A message has no mask of its own, so it
 * may be in several indexes. Each index catches up with the queue only when it is searched.
 */
#include <ucp/tag/match.h>

#include <malloc.h>
#include <stdlib.h>

enum {
    UNEXPECTED_MAX_INDEXES = 8,
    UNEXPECTED_FLOOD = 8 * UCS_MIB,
    UNEXPECTED_DRAINED = UCS_MIB
};

/* A flood that returns sooner than this finds its memory still there. */
static const double unexpected_trim_seconds = 0.1;

_Static_assert(sizeof(ucp_unexpected_entry_t) <= ucs_field_sizeof(ucp_desc_t, state), "it fits");

typedef struct ucp_unexpected_node {
    ucp_match_node_t match;
    ucp_desc_t *desc;
    struct ucp_unexpected_node *next;
} unexpected_node_t;

/* Takes the message out of `index`, or out of all if that is NULL. */
static void unexpected_unindex(ucp_desc_t *desc, const ucp_match_index_t *index)
{
    for (unexpected_node_t **place = &ucp_unexpected_entry(desc)->nodes; *place != NULL;) {
        unexpected_node_t *node = *place;
        if (index != NULL && node->match.index != index) {
            place = &node->next;
            continue;
        }
        if (node->match.index->last == &desc->link) {
            node->match.index->last = desc->link.prev;
        }
        ucp_match_index_remove(&node->match);
        *place = node->next;
        free(node);
    }
}

static void unexpected_drop_oldest_index(ucp_unexpected_t *unexpected)
{
    ucp_match_index_t *index = ucs_list_first(&unexpected->indexes, ucp_match_index_t, link);

    while (index->last != &unexpected->messages) {
        unexpected_unindex(ucs_container_of(index->last, ucp_desc_t, link), index);
    }
    ucp_match_index_free(index);
    unexpected->index_count--;
}

static void unexpected_drop_indexes(ucp_unexpected_t *unexpected)
{
    while (unexpected->index_count > 0) {
        unexpected_drop_oldest_index(unexpected);
    }
}

/* free() alone keeps the pages of any memory that lies below some still in use. */
static void unexpected_trim(uct_timer_t *timer)
{
    ucp_unexpected_t *unexpected = ucs_container_of(timer, ucp_unexpected_t, trim_timer);

    if (!unexpected->flooded) {
        unexpected_drop_indexes(unexpected);
#ifdef __GLIBC__
        malloc_trim(0);
#endif
    }
}

void ucp_unexpected_init(ucp_unexpected_t *unexpected, uct_base_worker_t *uct)
{
    unexpected->uct = uct;
    ucs_list_init(&unexpected->messages);
    ucs_list_init(&unexpected->indexes);
    uct_timer_init(&unexpected->trim_timer, unexpected_trim);
}

void ucp_unexpected_cleanup(ucp_unexpected_t *unexpected)
{
    uct_timer_stop(&unexpected->trim_timer);
    unexpected_drop_indexes(unexpected);
    ucs_list_for_each_safe (link, &unexpected->messages) {
        ucp_desc_free(ucs_container_of(link, ucp_desc_t, link));
    }
}

void ucp_unexpected_add(ucp_unexpected_t *unexpected, ucp_desc_t *desc, ucp_tag_t tag)
{
    *ucp_unexpected_entry(desc) = (ucp_unexpected_entry_t){.tag = tag};
    ucs_list_append(&unexpected->messages, &desc->link);
    unexpected->count++;
    unexpected->bytes += ucp_desc_size(desc);
    unexpected->peak_count = ucs_max(unexpected->peak_count, unexpected->count);
    unexpected->peak_bytes = ucs_max(unexpected->peak_bytes, unexpected->bytes);
    unexpected->flooded |= unexpected->bytes > UNEXPECTED_FLOOD;
}

void ucp_unexpected_remove(ucp_unexpected_t *unexpected, ucp_desc_t *desc)
{
    unexpected_unindex(desc, NULL);
    ucs_list_remove(&desc->link);
    unexpected->count--;
    unexpected->bytes -= ucp_desc_size(desc);
    if (ucs_unlikely(unexpected->flooded) && unexpected->bytes < UNEXPECTED_DRAINED) {
        unexpected->flooded = false;
        uctx_timer_start(unexpected->uct, &unexpected->trim_timer, unexpected_trim_seconds);
    }
}

/* NULL if there is no memory. */
static ucp_match_index_t *unexpected_get_index(ucp_unexpected_t *unexpected, ucp_tag_t mask)
{
    ucp_match_index_t *index = ucp_match_index_find(&unexpected->indexes, mask);

    if (index != NULL) {
        ucs_list_remove(&index->link);
        ucs_list_append(&unexpected->indexes, &index->link);
        return index;
    }

    if (unexpected->index_count == UNEXPECTED_MAX_INDEXES) {
        unexpected_drop_oldest_index(unexpected);
    }
    index = ucp_match_index_new(&unexpected->indexes, mask);
    if (index != NULL) {
        index->last = &unexpected->messages;
        unexpected->index_count++;
    }
    return index;
}

/* Adds the message that follows index->last. False if there is no memory. */
static bool unexpected_index(ucp_match_index_t *index, ucp_desc_t *desc)
{
    unexpected_node_t *node = malloc(sizeof(*node));
    if (node == NULL) {
        return false;
    }

    node->desc = desc;
    node->next = ucp_unexpected_entry(desc)->nodes;
    ucp_unexpected_entry(desc)->nodes = node;
    ucp_match_index_add(index, &node->match, ucp_unexpected_entry(desc)->tag);
    index->last = &desc->link;
    return true;
}

/* Looks among the messages that the index has, and then adds those that it passes after them. */
static ucp_desc_t *unexpected_search_deep(ucp_unexpected_t *unexpected, ucp_tag_t tag,
                                          ucp_tag_t mask)
{
    ucp_match_index_t *index = unexpected_get_index(unexpected, mask);
    ucp_match_node_t *node = index != NULL ? ucp_match_index_oldest(index, tag) : NULL;
    if (node != NULL) {
        return ucs_container_of(node, unexpected_node_t, match)->desc;
    }

    ucs_list_t *link = index != NULL ? index->last->next : unexpected->messages.next;
    for (; link != &unexpected->messages; link = link->next) {
        ucp_desc_t *desc = ucs_container_of(link, ucp_desc_t, link);
        if (ucp_tag_matches(ucp_unexpected_entry(desc)->tag, tag, mask)) {
            return desc;
        }
        if (index != NULL && !unexpected_index(index, desc)) {
            index = NULL;
        }
    }
    return NULL;
}

ucp_desc_t *ucp_unexpected_search(ucp_unexpected_t *unexpected, ucp_tag_t tag, ucp_tag_t mask)
{
    unsigned passed = 0;

    ucs_list_for_each (link, &unexpected->messages) {
        ucp_desc_t *desc = ucs_container_of(link, ucp_desc_t, link);
        if (ucp_tag_matches(ucp_unexpected_entry(desc)->tag, tag, mask)) {
            return desc;
        }
        if (++passed == UCP_MATCH_PLAIN_DEPTH) {
            return unexpected_search_deep(unexpected, tag, mask);
        }
    }
    return NULL;
}
