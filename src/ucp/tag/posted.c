/* SPDX-License-Identifier: BSD-3-Clause */

/* The queue of receives that wait for a message (match.h). */
#include <ucp/tag/match.h>

_Static_assert(sizeof(ucp_posted_entry_t) <= UCP_REQUEST_STATE_MAX, "a request holds its entry");

void ucp_posted_init(ucp_posted_t *posted)
{
    ucs_list_init(&posted->plain);
    ucs_list_init(&posted->hashed);
    ucs_list_init(&posted->indexes);
}

void ucp_posted_remove(ucp_request_t *request)
{
    ucp_match_index_t *index = ucp_posted_entry(request)->match.index;

    request->flags &= ~(uint32_t)UCP_REQUEST_POSTED;
    ucs_list_remove(&request->link);
    if (index != NULL) {
        ucp_match_index_remove(&ucp_posted_entry(request)->match);
        if (index->table.count == 0) {
            ucp_match_index_free(index);
        }
    }
}

void ucp_posted_cleanup(ucp_posted_t *posted)
{
    ucs_list_splice(&posted->hashed, &posted->plain);
    while (!ucs_list_is_empty(&posted->hashed)) {
        ucp_request_t *request = ucs_list_first(&posted->hashed, ucp_request_t, link);
        ucp_posted_remove(request);
        ucp_data_close(&request->data);
        /* The others count as never freed. */
        if (request->flags & UCP_REQUEST_RELEASED) {
            ucp_request_put(request);
        }
    }
}

static ucp_request_t *posted_search_hashed(ucp_posted_t *posted, ucp_tag_t tag)
{
    ucp_request_t *oldest = NULL;

    ucs_list_for_each (link, &posted->indexes) {
        ucp_match_node_t *node =
            ucp_match_index_oldest(ucs_container_of(link, ucp_match_index_t, link), tag);
        if (node != NULL) {
            ucp_request_t *request =
                ucp_request_of_state(ucs_container_of(node, ucp_posted_entry_t, match));
            if (oldest == NULL ||
                ucp_posted_entry(request)->order < ucp_posted_entry(oldest)->order) {
                oldest = request;
            }
        }
    }
    return oldest;
}

/* Moves the oldest plain receive to the indexes. False if there is no memory. */
static bool posted_hash(ucp_posted_t *posted, ucp_request_t *request)
{
    ucp_match_index_t *index =
        ucp_match_index_find(&posted->indexes, ucp_posted_entry(request)->mask);

    if (index == NULL &&
        (index = ucp_match_index_new(&posted->indexes, ucp_posted_entry(request)->mask)) == NULL) {
        return false;
    }
    ucp_posted_entry(request)->order = ++posted->last_order;
    ucp_match_index_add(index, &ucp_posted_entry(request)->match, ucp_posted_entry(request)->tag);
    ucs_list_remove(&request->link);
    ucs_list_append(&posted->hashed, &request->link);
    return true;
}

/* A deep search hashes the receives that it has passed, so no later one passes them again. */
static ucp_request_t *posted_search_plain(ucp_posted_t *posted, ucp_tag_t tag)
{
    ucp_request_t *found = NULL;
    size_t passed = 0;

    ucs_list_for_each (link, &posted->plain) {
        ucp_request_t *request = ucs_container_of(link, ucp_request_t, link);
        if (ucp_tag_matches(ucp_posted_entry(request)->tag, tag, ucp_posted_entry(request)->mask)) {
            found = request;
            break;
        }
        passed++;
    }

    if (passed >= UCP_MATCH_PLAIN_DEPTH) {
        while (passed-- > 0 &&
               posted_hash(posted, ucs_list_first(&posted->plain, ucp_request_t, link))) {
        }
    }
    return found;
}

ucp_request_t *ucp_posted_search(ucp_posted_t *posted, ucp_tag_t tag)
{
    ucp_request_t *request = posted_search_hashed(posted, tag);

    if (request == NULL) {
        request = posted_search_plain(posted, tag);
    }
    if (request != NULL) {
        ucp_posted_remove(request);
    }
    return request;
}
