/* SPDX-License-Identifier: BSD-3-Clause */

/* The cache of address handles. */
#include <uct/ib/rc/handles.h>

#include <ucs/log/log.h>
#include <ucs/sys/clock.h>
#include <ucs/sys/math.h>

#include <errno.h>
#include <stdlib.h>

/* A host that is down gets only a part of a helper's time: so many times as long passes between. */
static const double handles_pause_factor = 3;
static const double handles_least_pause = 0.01;

static void handle_free(uct_rc_handle_t *handle)
{
    if (handle != NULL && handle->verbs != NULL && ibv_destroy_ah(handle->verbs) != 0) {
        ucs_debug("ib: %s does not release an address handle", handle->handles->port->name);
    }
    free(handle);
}

/* Takes one out of the cache, if that is over its limit or `is_forced`. */
static uct_rc_handle_t *handles_evict(uct_rc_handles_t *handles, bool is_forced)
{
    size_t limit = ucs_min(UCT_RC_MAX_HANDLES, ucs_max(handles->port->device_attr.max_ah / 2, 1));

    if (!is_forced && handles->by_address.count <= limit) {
        return NULL;
    }
    ucs_list_for_each (link, &handles->all) {
        uct_rc_handle_t *handle = ucs_container_of(link, uct_rc_handle_t, link);
        if (!handle->is_pending && handle->sends == 0) {
            ucs_list_remove(link);
            ucs_hash_remove(&handles->by_address, &handle->by_address, NULL);
            return handle;
        }
    }
    return NULL;
}

static void handle_make(uct_rc_job_t *job)
{
    uct_rc_handle_t *handle = ucs_container_of(job, uct_rc_handle_t, job);
    uct_rc_handles_t *handles = handle->handles;
    struct ibv_ah_attr route = uct_ib_route_to(handles->route, &handle->address);
    uct_rc_handle_t *evicted = handles_evict(handles, handle->lacked_room);

    pthread_mutex_unlock(handles->helpers->lock);
    handle_free(evicted);
    double start = ucs_clock_seconds();
    struct ibv_ah *verbs = ibv_create_ah(handles->port->pd, &route);
    bool lacked_room = verbs == NULL && (errno == ENOMEM || errno == ENOSPC);
    if (verbs == NULL) {
        ucs_debug("ib: %s has no route to a peer: %m", handles->port->name);
    }
    double now = ucs_clock_seconds();
    pthread_mutex_lock(handles->helpers->lock);

    handle->verbs = verbs;
    handle->lacked_room = lacked_room;
    handle->retry_at = now + handles_least_pause + handles_pause_factor * (now - start);
    handle->is_pending = false;
    handles->on_ready(handles, &handle->waiters);
}

uct_rc_handle_t *uct_rc_handles_get(uct_rc_handles_t *handles, const uct_ib_address_t *address)
{
    uint64_t key = ucs_hash_bytes(address, sizeof(*address));
    ucs_hash_node_t *node = ucs_hash_find(&handles->by_address, key);
    uct_rc_handle_t *handle;

    if (ucs_likely(node != NULL)) {
        handle = ucs_container_of(node, uct_rc_handle_t, by_address);
        ucs_list_remove(&handle->link);
    } else if ((handle = malloc(sizeof(*handle))) != NULL) {
        *handle =
            (uct_rc_handle_t){.handles = handles, .job.run = handle_make, .address = *address};
        ucs_list_init(&handle->waiters);
        ucs_hash_insert(&handles->by_address, &handle->by_address, key);
    } else {
        return NULL;
    }

    ucs_list_append(&handles->all, &handle->link);
    if (ucs_unlikely(handle->verbs == NULL) && !handle->is_pending &&
        ucs_clock_seconds() >= handle->retry_at) {
        handle->is_pending = true;
        uct_rc_helpers_submit(handles->helpers, &handle->job);
    }
    return handle;
}

void uct_rc_handles_init(uct_rc_handles_t *handles)
{
    ucs_hash_init(&handles->by_address);
    ucs_list_init(&handles->all);
}

void uct_rc_handles_cleanup(uct_rc_handles_t *handles)
{
    while (!ucs_list_is_empty(&handles->all)) {
        handle_free(ucs_container_of(ucs_list_pop(&handles->all), uct_rc_handle_t, link));
    }
    ucs_hash_cleanup(&handles->by_address);
}
