/* SPDX-License-Identifier: BSD-3-Clause */

/* Mapping, holding and withdrawing regions (region.h). */
#include <ucc/mem/region.h>

#include <ucc/mem/keyring.h>

#include <ucp/api/ucpx.h>

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* The descriptor is left for the caller to fill in. */
static ucc_region_t *region_new(ucc_context_t *context, ucc_region_kind_t kind, size_t key_size)
{
    ucc_mem_context_t *mem = context->mem;
    ucc_region_t *region = malloc(sizeof(*region) + sizeof(ucc_region_desc_t) + key_size);
    if (region == NULL) {
        ucs_error("no memory to describe a mapped region");
        return NULL;
    }

    *region = (ucc_region_t){
        .context = context, .kind = kind, .refs = 1, .desc = (ucc_region_desc_t *)(region + 1)};
    ucs_hash_insert(&mem->by_id, &region->by_id, ++mem->last_id);
    ucs_list_append(kind <= UCC_REGION_MAPPED ? mem->own.next : &mem->foreign, &region->link);
    return region;
}

static ucc_status_t region_adopt(ucc_context_t *context, ucc_region_kind_t kind, ucp_mem_h memh,
                                 ucc_region_t **region_p)
{
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
    size_t key_size;
    void *key;

    ucs_status_t status = ucp_memh_pack(memh, &(ucp_memh_pack_params_t){0}, &key, &key_size);
    if (status != UCS_OK) {
        return ucc_status_from_ucs(status);
    }

    ucc_region_t *region = region_new(context, kind, key_size);
    if (region != NULL) {
        ucp_mem_query(memh, &attr);
        region->memh = memh;
        *region->desc = (ucc_region_desc_t){context->self->info.id, region->by_id.key,
                                            (uintptr_t)attr.address, attr.length, key_size};
        memcpy(region->desc + 1, key, key_size);
        context->mem->counters.regions_mapped++;
        *region_p = region;
    }
    ucp_memh_buffer_release(key, &(ucp_memh_buffer_release_params_t){0});
    return region != NULL ? UCC_OK : UCC_ERR_NO_MEMORY;
}

static ucc_status_t region_open(ucc_context_t *context, ucc_region_kind_t kind,
                                const ucp_mem_map_params_t *params, ucc_region_t **region_p)
{
    ucp_mem_h memh;

    if ((params->field_mask & UCP_MEM_MAP_PARAM_FIELD_ADDRESS) &&
        ucpx_mem_type(context->ucp, params->address) != UCS_MEMORY_TYPE_HOST) {
        ucs_error("cannot map the device memory at %p; collectives take it with no handle",
                  params->address);
        return UCC_ERR_NOT_SUPPORTED;
    }

    ucs_status_t mapped = ucp_mem_map(context->ucp, params, &memh);
    if (mapped != UCS_OK) {
        return ucc_status_from_ucs(mapped);
    }

    ucc_status_t status = region_adopt(context, kind, memh, region_p);
    if (status != UCC_OK) {
        ucp_mem_unmap(context->ucp, memh);
    }
    return status;
}

/* An adapter cannot pin a constant buffer for writing. */
static ucc_status_t region_map(ucc_context_t *context, ucc_region_kind_t kind,
                               const ucc_mem_map_t *range, bool written, ucc_region_t **region_p)
{
    ucp_mem_map_params_t params = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      (written ? 0 : UCP_MEM_MAP_PARAM_FIELD_PROT),
        .address = range->address,
        .length = range->len,
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_REMOTE_READ};

    if (range->address == NULL && range->len != 0) {
        return ucc_invalid("cannot map %zu bytes: the segment's address is NULL", range->len);
    }

    ucc_status_t status = region_open(context, kind, &params, region_p);
    if (status == UCC_OK) {
        (*region_p)->read_only = !written;
    }
    return status;
}

ucc_status_t ucc_region_map(ucc_context_t *context, const ucc_mem_map_t *range,
                            ucc_region_t **region_p)
{
    return region_map(context, UCC_REGION_MAPPED, range, true, region_p);
}

ucc_status_t ucc_region_attach(ucc_context_t *context, const void *exported,
                               ucc_region_t **region_p)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_EXPORTED_MEMH_BUFFER,
                                   .exported_memh_buffer = exported};

    return region_open(context, UCC_REGION_ATTACHED, &params, region_p);
}

ucc_status_t ucc_region_import(ucc_context_t *context, const ucc_region_desc_t *desc,
                               ucc_region_t **region_p)
{
    ucc_region_t *region = region_new(context, UCC_REGION_IMPORTED, desc->key_size);
    if (region == NULL) {
        return UCC_ERR_NO_MEMORY;
    }

    memcpy(region->desc, desc, ucc_region_desc_size(desc));
    *region_p = region;
    return UCC_OK;
}

ucc_region_t *ucc_region_find(const ucc_context_t *context, uint64_t id)
{
    ucs_hash_node_t *node = ucs_hash_find(&context->mem->by_id, id);

    return node != NULL ? ucs_container_of(node, ucc_region_t, by_id) : NULL;
}

bool ucc_region_is_mapped(const ucc_context_t *context, const ucc_mem_map_t *range)
{
    ucs_list_for_each (link, &context->mem->own) {
        const ucc_region_t *region = ucs_container_of(link, ucc_region_t, link);
        if (region->kind == UCC_REGION_MAPPED &&
            ucc_region_desc_covers(region->desc, (uintptr_t)range->address, range->len)) {
            return true;
        }
    }
    return false;
}

/* The application keeps what it has mapped itself valid, but may free other buffers at any time. */
static bool region_is_stale(const ucc_region_t *region)
{
    return region->kind == UCC_REGION_CACHED && !ucpx_mem_is_current(region->memh);
}

/* Drops what is stale, and the least recently used beyond `keep`. */
static void region_trim_cache(ucc_mem_context_t *mem, size_t keep)
{
    size_t kept = 0;

    ucs_list_for_each_safe (link, &mem->own) {
        ucc_region_t *region = ucs_container_of(link, ucc_region_t, link);
        if (region->kind == UCC_REGION_CACHED && (region_is_stale(region) || ++kept > keep)) {
            ucc_region_withdraw(region);
        }
    }
}

ucc_status_t ucc_region_acquire(ucc_context_t *context, const ucc_mem_map_t *range, bool written,
                                ucc_region_t **region_p)
{
    ucc_mem_context_t *mem = context->mem;

    ucs_list_for_each (link, &mem->own) {
        ucc_region_t *region = ucs_container_of(link, ucc_region_t, link);
        if (ucc_region_desc_covers(region->desc, (uintptr_t)range->address, range->len) &&
            !(written && region->read_only) && !region_is_stale(region)) {
            ucs_list_remove(link);
            ucs_list_append(mem->own.next, link);
            mem->counters.regions_reused++;
            *region_p = ucc_region_hold(region);
            return UCC_OK;
        }
    }

    ucc_status_t status = region_map(context, UCC_REGION_CACHED, range, written, region_p);
    if (status == UCC_OK) {
        /* Hold it first: trimming drops a region that cannot be watched, after this one use. */
        ucc_region_hold(*region_p);
        region_trim_cache(mem, context->settings->map_cache);
    }
    return status;
}

void ucc_region_release(ucc_region_t *region)
{
    assert(region == NULL || region->refs > 0);
    if (region == NULL || --region->refs != 0) {
        return;
    }

    ucc_context_t *context = region->context;
    assert(region->withdrawn);
    ucc_keyrings_forget(context, region->by_id.key);
    if (region->memh != NULL) {
        ucp_mem_unmap(context->ucp, region->memh);
        context->mem->counters.regions_unmapped++;
    }
    free(region);
}

void ucc_region_withdraw(ucc_region_t *region)
{
    assert(!region->withdrawn);
    region->withdrawn = true;
    ucs_hash_remove(&region->context->mem->by_id, &region->by_id, NULL);
    ucs_list_remove(&region->link);
    ucc_region_release(region);
}
