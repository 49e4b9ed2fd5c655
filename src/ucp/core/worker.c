/* SPDX-License-Identifier: BSD-3-Clause */

/* Creating, progressing, describing and destroying workers. */
#include <ucp/api/ucpx.h>
#include <ucp/cm/cm.h>
#include <ucp/dt/memtype.h>
#include <ucp/proto/land.h>
#include <ucp/proto/rndv.h>
#include <ucp/rma/rma.h>
#include <ucp/stats/stuck.h>
#include <ucp/stream/stream.h>

#include <ucs/log/log.h>
#include <ucs/sys/idle.h>
#include <ucs/sys/machine.h>

#include <stdlib.h>
#include <unistd.h>

enum {
    WORKER_DEBUG_STRING_MAX = 128
};

/* How long the end of a worker waits for peers to make room for its last messages. */
static const double worker_drain_seconds = 0.2;

static void worker_set_name(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    char host[256] = "";

    if ((params->field_mask & UCP_WORKER_PARAM_FIELD_NAME) && params->name != NULL) {
        snprintf(worker->name, sizeof(worker->name), "%s", params->name);
        return;
    }
    gethostname(host, sizeof(host) - 1);
    host[strcspn(host, ".")] = '\0';
    snprintf(worker->name, sizeof(worker->name), "%.20s:%d", host, getpid());
}

/* Sets up all that cannot fail, so that ucp_worker_destroy() can follow any later step. */
static void worker_init(ucp_worker_t *worker, ucp_context_t *context,
                        const ucp_worker_params_t *params)
{
    uint64_t mask = params->field_mask;
    double yield_after = context->config->settings->yield_after * 1e9;
    pthread_mutexattr_t recursive;

    worker->context = context;
    worker->id = ucs_machine_random();
    worker->thread_mode =
        mask & UCP_WORKER_PARAM_FIELD_THREAD_MODE ? params->thread_mode : UCS_THREAD_MODE_SINGLE;
    worker->threaded = worker->thread_mode == UCS_THREAD_MODE_MULTI;
    worker->client_id = mask & UCP_WORKER_PARAM_FIELD_CLIENT_ID ? params->client_id : 0;
    worker->ignore_leaks = (mask & UCP_WORKER_PARAM_FIELD_FLAGS) &&
                           (params->flags & UCP_WORKER_FLAG_IGNORE_REQUEST_LEAK);
    worker->yield_after = yield_after < (double)INT64_MAX ? (uint64_t)yield_after : UINT64_MAX;
    worker->wakeup.epoll_fd = worker->wakeup.signal_fd = worker->wakeup.outer_fd = -1;
    worker_set_name(worker, params);

    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&worker->lock, &recursive);
    pthread_mutexattr_destroy(&recursive);

    ucs_list_init(&worker->lent);
    ucs_list_init(&worker->peers);
    ucs_list_init(&worker->eps);
    ucs_list_init(&worker->plans);
    ucs_hash_init(&worker->peers_by_id);
    ucs_hash_init(&worker->eps_by_key);
    ucp_requests_init(worker);
    ucp_notes_init(worker);
    ucp_posted_init(&worker->posted);
    ucp_unexpected_init(&worker->unexpected);
    ucp_rndv_worker_init(worker);
    ucp_rma_worker_init(worker);
    ucp_memtype_worker_init(worker);
    ucp_stream_worker_init(worker);
    ucp_cm_worker_init(worker);
    ucp_counters_init(worker);
    ucp_stuck_watch(worker);
    ucp_mcast_worker_init(worker);
}

static ucs_status_t worker_open_iface(ucp_worker_t *worker, unsigned tl)
{
    const ucp_context_t *context = worker->context;
    const ucp_resource_t *resource = &context->resources[tl];
    ucp_tl_info_t *info = &worker->tls[tl];
    uct_iface_spec_t spec = {.worker = worker->uct,
                             .config = context->config->tl[tl],
                             .devices = resource->devices,
                             .device_count = resource->device_count,
                             .id = worker->id,
                             .sleeps = context->features & UCP_FEATURE_WAKEUP,
                             .consumer = &ucp_peer_consumer,
                             .md = resource->md,
                             .consumer_arg = worker};

    *info = (ucp_tl_info_t){.component = resource->component, .absent = resource->absent};
    if (info->absent == NULL && resource->component->device_ops != NULL) {
        info->absent = "it only stages device memory for the other transports";
    }
    if (info->absent != NULL) {
        return UCS_OK;
    }

    ucs_status_t status = uctx_iface_open(resource->component, &spec, &worker->ifaces[tl]);
    if (status == UCS_ERR_UNSUPPORTED) {
        info->absent = "this machine refuses it (UCX_LOG_LEVEL=diag tells why)";
        return UCS_OK;
    }
    if (status == UCS_OK) {
        info->attr = &worker->ifaces[tl]->attr;
        info->address = worker->ifaces[tl]->address;
        info->max_short = worker->ifaces[tl]->max_short;
    }
    return status;
}

static ucs_status_t worker_open(ucp_worker_t *worker, const ucp_worker_params_t *params)
{
    ucs_status_t status = ucp_am_worker_init(&worker->am, params);

    if (status == UCS_OK) {
        status = ucp_counters_open(worker);
    }
    for (unsigned tl = 0; status == UCS_OK && tl < worker->context->tl_count; tl++) {
        status = worker_open_iface(worker, tl);
    }
    return status == UCS_OK ? ucp_wakeup_init(worker, params) : status;
}

static void worker_free_eps(ucp_worker_t *worker)
{
    while (!ucs_list_is_empty(&worker->eps)) {
        ucp_ep_t *ep = ucs_list_first(&worker->eps, ucp_ep_t, worker_link);
        ucp_ep_abort_requests(ep, UCS_ERR_CANCELED);
        ucp_ep_free(ep);
    }
}

static bool worker_has_queued_messages(const ucp_worker_t *worker)
{
    ucs_list_for_each (link, &worker->peers) {
        if (!ucs_list_is_empty(&ucs_container_of(link, ucp_peer_t, link)->chan->queue)) {
            return true;
        }
    }
    return false;
}

/* Peers may be waiting for acknowledgements that are still queued here. */
static void worker_take_leave(ucp_worker_t *worker)
{
    ucs_list_for_each (link, &worker->peers) {
        ucp_peer_t *peer = ucs_container_of(link, ucp_peer_t, link);
        ucp_peer_abort_requests(peer, NULL, UCS_ERR_CANCELED);
        ucp_peer_say_goodbye(peer);
    }

    double deadline = ucs_clock_seconds() + worker_drain_seconds;
    while (worker_has_queued_messages(worker) && ucs_clock_seconds() < deadline) {
        ucp_worker_progress(worker);
    }
}

void ucp_worker_destroy(ucp_worker_h worker)
{
    worker->destroying = true;
    ucp_counters_close(worker);
    uct_timer_stop(&worker->stuck_timer);
    ucp_mcast_worker_cleanup(worker);
    worker_free_eps(worker);
    ucp_cm_worker_cleanup(worker);
    ucp_posted_cleanup(&worker->posted);
    worker_take_leave(worker);

    /* Transports that carry messages close first, since their peers hold the others' endpoints. */
    for (int carries_messages = 1; carries_messages >= 0; carries_messages--) {
        for (unsigned tl = 0; tl < UCP_MAX_TLS; tl++) {
            uct_base_iface_t *iface = worker->ifaces[tl];
            if (iface != NULL && (iface->component->tl.chan_ops != NULL) == carries_messages) {
                uctx_iface_close(iface);
                worker->ifaces[tl] = NULL;
            }
        }
    }
    worker_free_eps(worker);
    ucp_requests_finish(worker);
    ucp_rma_worker_cleanup(worker);
    ucp_memtype_worker_cleanup(worker);
    ucp_unexpected_cleanup(&worker->unexpected);
    ucs_list_for_each_safe (link, &worker->lent) {
        ucp_desc_free(ucs_container_of(link, ucp_desc_t, link));
    }
    ucs_list_for_each_safe (link, &worker->plans) {
        free(ucs_container_of(link, ucp_plan_t, link));
    }
    ucp_am_worker_cleanup(&worker->am);
    ucp_requests_cleanup(worker);
    ucs_pool_cleanup(&worker->notes);
    ucs_hash_cleanup(&worker->peers_by_id);
    ucs_hash_cleanup(&worker->eps_by_key);
    ucp_wakeup_cleanup(worker);
    uct_worker_destroy(&worker->uct->super);
    pthread_mutex_destroy(&worker->lock);
    free(worker);
}

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t *params,
                               ucp_worker_h *worker_p)
{
    uct_worker_h uct;

    if ((params->field_mask & UCP_WORKER_PARAM_FIELD_THREAD_MODE) &&
        (unsigned)params->thread_mode >= UCS_THREAD_MODE_LAST) {
        ucs_error("ucp_worker_create: %d is no thread mode", (int)params->thread_mode);
        return UCS_ERR_INVALID_PARAM;
    }

    ucp_worker_t *worker = calloc(1, sizeof(*worker));
    ucs_status_t status = worker != NULL ? uct_worker_create(NULL, UCS_THREAD_MODE_SERIALIZED, &uct)
                                         : UCS_ERR_NO_MEMORY;
    if (status != UCS_OK) {
        free(worker);
        return status;
    }

    worker->uct = uct_base_worker(uct);
    worker_init(worker, context, params);
    status = worker_open(worker, params);
    if (status != UCS_OK) {
        ucp_worker_destroy(worker);
        return status;
    }

    *worker_p = worker;
    return UCS_OK;
}

unsigned ucp_worker_progress(ucp_worker_h worker)
{
    uint64_t now = 0;

    ucp_worker_lock(worker);
    if (ucs_unlikely(worker->progressing)) {
        ucp_worker_unlock(worker);
        return 0;
    }

    worker->progressing = true;
    unsigned count = uct_base_worker_progress(worker->uct, &now);
    worker->progressing = false;
    ucp_worker_unlock(worker);

    if (count != 0) {
        ucs_idle_reset();
    } else if (now != 0) {
        ucs_idle_note(now, worker->yield_after);
    }
    return count;
}

int ucpx_worker_owes_replies(ucp_worker_h worker)
{
    ucp_worker_lock(worker);
    bool owes = worker->uct->owed != 0;
    ucp_worker_unlock(worker);
    return owes;
}

size_t ucp_worker_pack_address(const ucp_worker_t *worker, bool net_only, void *buffer)
{
    ucp_unpacked_address_t address = {.worker_id = worker->id};

    memcpy(address.worker_name, worker->name, sizeof(worker->name));
    for (unsigned tl = 0; tl < worker->context->tl_count; tl++) {
        const ucp_tl_info_t *info = &worker->tls[tl];
        if (info->absent == NULL &&
            (!net_only || info->component->tl.device_type == UCT_DEVICE_TYPE_NET)) {
            ucp_address_entry_t *entry = &address.entries[address.entry_count++];
            snprintf(entry->tl_name, sizeof(entry->tl_name), "%s", info->component->tl.name);
            entry->address = info->address;
            entry->length = info->attr->iface_addr_len;
        }
    }
    return ucp_address_pack(&address, buffer);
}

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t *attr)
{
    uint64_t mask = attr->field_mask;

    if (mask & UCP_WORKER_ATTR_FIELD_THREAD_MODE) {
        attr->thread_mode = worker->thread_mode;
    }
    if (mask & UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER) {
        attr->max_am_header = UCP_AM_MAX_USER_HEADER;
    }
    if (mask & UCP_WORKER_ATTR_FIELD_NAME) {
        memcpy(attr->name, worker->name, sizeof(attr->name));
    }
    if (mask & UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING) {
        attr->max_debug_string = WORKER_DEBUG_STRING_MAX;
    }
    if (mask & UCP_WORKER_ATTR_FIELD_ADDRESS) {
        bool net_only = (mask & UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS) &&
                        (attr->address_flags & UCP_WORKER_ADDRESS_FLAG_NET_ONLY);
        attr->address = calloc(1, UCP_ADDRESS_MAX);
        if (attr->address == NULL) {
            return UCS_ERR_NO_MEMORY;
        }
        attr->address_length = ucp_worker_pack_address(worker, net_only, attr->address);
    }
    return UCS_OK;
}

void ucp_worker_release_address(ucp_worker_h worker, ucp_address_t *address)
{
    free(address);
}

ucs_status_t ucp_worker_address_query(ucp_address_t *address, ucp_worker_address_attr_t *attr)
{
    ucp_unpacked_address_t unpacked;
    ucs_status_t status = ucp_address_read(address, UCP_ADDRESS_MAX, &unpacked);

    if (status == UCS_OK && (attr->field_mask & UCP_WORKER_ADDRESS_ATTR_FIELD_UID)) {
        attr->worker_uid = unpacked.worker_id;
    }
    return status;
}

void ucp_worker_print_info(ucp_worker_h worker, FILE *stream)
{
    char address[UCP_ADDRESS_MAX];

    fprintf(stream, "#\n# UCP worker %s\n#\n# thread mode: %s\n# address: %zu bytes\n",
            worker->name, ucs_thread_mode_names[worker->thread_mode],
            ucp_worker_pack_address(worker, false, address));
    for (unsigned tl = 0; tl < worker->context->tl_count; tl++) {
        const ucp_tl_info_t *info = &worker->tls[tl];
        fprintf(stream, "# %s: %s\n", info->component->tl.name,
                info->absent != NULL ? info->absent : "in use");
    }
    ucp_worker_lock(worker);
    ucp_counters_print(worker, stream);
    ucp_worker_unlock(worker);
    fprintf(stream, "#\n");
}
