/* SPDX-License-Identifier: BSD-3-Clause */

/* The context's table of regions, and checked access to them. */
#include <ucp/rma/region.h>

#include <ucp/rma/import.h>

#include <ucs/log/log.h>
#include <ucs/sys/machine.h>

#include <stdlib.h>
#include <sys/mman.h>

void ucp_regions_init(ucp_context_t *context)
{
    ucp_rma_context_t *rma = ucp_rma_context(context);
    pthread_rwlockattr_t attr;

    /* By default, a steady stream of accesses would keep an unmap waiting for ever. */
    pthread_rwlockattr_init(&attr);
    pthread_rwlockattr_setkind_np(&attr, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&rma->lock, &attr);
    pthread_rwlockattr_destroy(&attr);

    ucs_hash_init(&rma->by_token);
    ucs_list_init(&rma->regions);
    pthread_mutex_init(&rma->bridge_lock, NULL);
}

void ucp_regions_cleanup(ucp_context_t *context)
{
    ucp_rma_context_t *rma = ucp_rma_context(context);

    if (rma->by_token.count != 0) {
        ucs_diag("context %s: unmapping %zu regions that were left", context->name,
                 rma->by_token.count);
    }
    ucs_list_for_each_safe (link, &rma->regions) {
        ucp_region_withdraw(ucs_container_of(link, ucp_region_t, link));
    }
    uctx_lane_close(rma->device_lane);
    for (unsigned tl = 0; tl < UCP_MAX_TLS; tl++) {
        if (rma->bridges[tl] != NULL) {
            uctx_iface_close(rma->bridges[tl]);
        }
    }
    if (rma->bridge_worker != NULL) {
        uct_worker_destroy(rma->bridge_worker);
    }
    ucs_hash_cleanup(&rma->by_token);
    pthread_mutex_destroy(&rma->bridge_lock);
    pthread_rwlock_destroy(&rma->lock);
}

uct_base_iface_t *ucp_bridge(ucp_context_t *context, unsigned tl)
{
    const ucp_resource_t *resource = &context->resources[tl];
    ucp_rma_context_t *rma = ucp_rma_context(context);

    if (rma->bridges[tl] == NULL &&
        (rma->bridge_worker != NULL ||
         uct_worker_create(NULL, UCS_THREAD_MODE_SINGLE, &rma->bridge_worker) == UCS_OK)) {
        uct_iface_spec_t spec = {.worker = uct_base_worker(rma->bridge_worker),
                                 .config = context->config->tl[tl],
                                 .devices = resource->devices,
                                 .device_count = resource->device_count,
                                 .id = ucs_machine_random()};
        uctx_iface_open(resource->component, &spec, &rma->bridges[tl]);
    }
    return rma->bridges[tl];
}

void ucp_region_publish(ucp_region_t *region)
{
    ucp_rma_context_t *rma = ucp_rma_context(region->context);

    region->refs = 1;
    region->sink_guard.lock = &rma->lock;
    pthread_rwlock_wrlock(&rma->lock);
    do {
        region->guard = ucs_machine_random();
    } while (ucs_hash_insert(&rma->by_token, &region->token, region->guard) != NULL);
    ucs_list_append(&rma->regions, &region->link);
    pthread_rwlock_unlock(&rma->lock);
}

/* Calling it again does nothing. */
static void region_free_memory(ucp_region_t *region)
{
    const ucp_resource_t *resources = region->context->resources;

    for (unsigned tl = 0; tl < UCP_MAX_TLS; tl++) {
        if ((region->domains & UCS_BIT(tl)) && tl != region->allocator) {
            resources[tl].component->md_ops.mem_dereg(resources[tl].md, region->memhs[tl]);
        }
    }
    if (region->allocator != UCP_NO_TL) {
        const ucp_resource_t *owner = &resources[region->allocator];
        owner->component->md_ops.mem_free(owner->md, region->memhs[region->allocator]);
    }
    if (region->anonymous_length != 0) {
        munmap(region->local, region->anonymous_length);
    }

    region->domains = 0;
    region->allocator = UCP_NO_TL;
    region->anonymous_length = 0;
}

void ucp_region_free(ucp_region_t *region)
{
    region_free_memory(region);
    ucp_import_free(region->import);
    free(region);
}

void ucp_region_release(ucp_region_t *region)
{
    if (__atomic_sub_fetch(&region->refs, 1, __ATOMIC_ACQ_REL) == 0) {
        ucp_region_free(region);
    }
}

void ucp_region_withdraw(ucp_region_t *region)
{
    ucp_rma_context_t *rma = ucp_rma_context(region->context);

    pthread_rwlock_wrlock(&rma->lock);
    ucs_hash_remove(&rma->by_token, &region->token, NULL);
    ucs_list_remove(&region->link);
    region->guard = 0;
    __atomic_store_n(&region->sink_guard.revoked, true, __ATOMIC_RELAXED);
    pthread_rwlock_unlock(&rma->lock);

    region_free_memory(region);
    ucp_region_release(region);
}

ucs_status_t ucp_region_check(const ucp_region_t *region, const ucp_span_t *span)
{
    if (!ucs_range_fits(span->address - region->address, span->length, region->length)) {
        return UCS_ERR_INVALID_ADDR;
    }
    return (span->needs & ~region->prot) == 0 ? UCS_OK : UCS_ERR_REJECTED;
}

const char *ucp_region_explain(ucs_status_t status)
{
    switch (status) {
    case UCS_ERR_INVALID_ADDR:
        return "it lies outside its region, or the region is unmapped";
    case UCS_ERR_REJECTED:
        return "the `prot` that the region was mapped with forbids it";
    case UCS_ERR_UNSUPPORTED:
        return "an atomic on an imported region needs memory from UCP_MEM_MAP_ALLOCATE";
    default:
        return ucs_status_string(status);
    }
}

ucs_status_t ucp_region_lock(ucp_context_h context, const ucp_span_t *span, ucp_region_t **region_p)
{
    ucs_status_t status = UCS_ERR_INVALID_ADDR;

    pthread_rwlock_rdlock(&ucp_rma_context(context)->lock);
    ucs_hash_node_t *node = ucs_hash_find(&ucp_rma_context(context)->by_token, span->token);
    if (ucs_likely(node != NULL)) {
        *region_p = ucs_container_of(node, ucp_region_t, token);
        status = ucp_region_check(*region_p, span);
    }
    if (ucs_unlikely(status != UCS_OK)) {
        pthread_rwlock_unlock(&ucp_rma_context(context)->lock);
    }
    return status;
}

uct_access_t ucp_span_access(const ucp_region_t *region, const ucp_span_t *span, void *buffer)
{
    return (uct_access_t){.kind = span->needs & UCP_RMA_ANY_WRITE ? UCT_ACCESS_PUT : UCT_ACCESS_GET,
                          .buffer = buffer,
                          .length = span->length,
                          .address = span->address,
                          .mem_type = region->mem_type,
                          .remote_completion = true};
}

ucs_status_t ucp_region_copy(ucp_context_h context, const ucp_span_t *span, void *buffer)
{
    ucp_region_t *region;
    ucs_status_t status = ucp_region_lock(context, span, &region);
    if (status != UCS_OK) {
        return status;
    }

    if (ucs_unlikely(region->local == NULL)) {
        status = region->import != NULL ? ucp_import_copy(region, span, buffer)
                                        : ucp_device_copy(region, span, buffer);
    } else if (span->needs & UCP_RMA_ANY_WRITE) {
        ucp_rma_copy(ucp_region_at(region, span->address), buffer, span->length);
    } else {
        ucp_rma_copy(buffer, ucp_region_at(region, span->address), span->length);
    }
    ucp_region_unlock(region);
    return status;
}

ucs_status_t ucp_region_atomic(ucp_context_h context, const ucp_span_t *span, ucs_atomic_op_t op,
                               uint64_t compare, uint64_t *value)
{
    ucp_region_t *region;
    ucs_status_t status = ucp_region_lock(context, span, &region);
    if (status != UCS_OK) {
        return status;
    }

    if (ucs_unlikely(region->local == NULL)) {
        status = region->import != NULL ? UCS_ERR_UNSUPPORTED
                                        : ucp_device_atomic(region, span, op, compare, value);
    } else {
        *value = ucs_atomic_apply(op, ucp_region_at(region, span->address), span->length, *value,
                                  compare);
    }
    ucp_region_unlock(region);
    return status;
}

unsigned ucp_region_atomics_tl(const ucp_region_t *region)
{
    for (unsigned domains = region->domains; domains != 0; domains &= domains - 1) {
        const struct uct_md *md = region->context->resources[__builtin_ctz(domains)].md;
        if (md->device_atomics && !md->coherent_atomics && (region->prot & UCP_RMA_WRITE) &&
            region->mem_type == UCS_MEMORY_TYPE_HOST) {
            return (unsigned)__builtin_ctz(domains);
        }
    }
    return UCP_NO_TL;
}

void ucp_region_describe(const ucp_region_t *region, ucp_key_t *key,
                         uint8_t room[UCP_MAX_TLS][UCT_RKEY_MAX])
{
    unsigned atomics_tl = ucp_region_atomics_tl(region);

    *key = (ucp_key_t){.token = region->token.key,
                       .prot = (region->prot & ~UCP_RMA_LANE_ATOMICS) |
                               (atomics_tl != UCP_NO_TL ? UCP_RMA_LANE_ATOMICS : 0),
                       .mem_type = region->mem_type,
                       .address = region->address,
                       .length = region->length};

    /* The entry of the lane for atomics comes first. */
    for (unsigned i = 0; i < UCP_MAX_TLS; i++) {
        unsigned tl = (atomics_tl != UCP_NO_TL ? atomics_tl + i : i) % UCP_MAX_TLS;
        const ucp_resource_t *resource = &region->context->resources[tl];
        const uct_component_t *component = resource->component;

        if ((region->domains & UCS_BIT(tl)) && (component->md_flags & UCT_MD_FLAG_NEED_RKEY)) {
            component->md_ops.mkey_pack(resource->md, region->memhs[tl], room[tl]);
            ucp_key_add(key, component, room[tl], component->rkey_packed_size);
        }
    }

    if (region->import != NULL) {
        ucp_import_describe(region->import, key);
    } else if (key->entry_count != 0 || region->mem_type != UCS_MEMORY_TYPE_HOST) {
        key->kind = UCP_KEY_RANGED;
    }
}
