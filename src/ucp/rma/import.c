/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Exporting and importing handles.
 *
 * A handle belongs to a context, which may have no worker. So the context opens interfaces of its
 * own, the bridges, on first need. They carry no messages and need no progress.
 */
#include <ucp/rma/import.h>

#include <ucs/log/log.h>

#include <stdlib.h>

struct ucp_import {
    const uct_component_t *mapper; /* NULL if it is not mapped */
    uct_rkey_bundle_t bundle;
    uct_base_iface_t *bridge; /* NULL if it is mapped */
    uint64_t token;           /* the exporter's */
    uint64_t guard_address;
    uint8_t entry[]; /* the mapper's key, or the address of the exporter's bridge */
};

/* NULL if this transport cannot be one. */
static uct_base_iface_t *import_bridge(ucp_context_h context, unsigned tl, ucs_memory_type_t type)
{
    const ucp_resource_t *resource = &context->resources[tl];
    const uct_component_t *component = resource->component;

    if (resource->absent != NULL || component->tl.chan_ops != NULL ||
        component->tl.lane_ops == NULL || !(component->access_mem_types & UCS_BIT(type)) ||
        (component->md_flags & (UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY))) {
        return NULL;
    }

    pthread_mutex_lock(&ucp_rma_context(context)->bridge_lock);
    uct_base_iface_t *bridge = ucp_bridge(context, tl);
    pthread_mutex_unlock(&ucp_rma_context(context)->bridge_lock);
    return bridge;
}

ucs_status_t ucp_export_pack(const ucp_region_t *region, bool quiet, void **buffer_p,
                             size_t *size_p)
{
    ucp_context_h context = region->context;
    uint8_t room[UCP_MAX_TLS][UCT_RKEY_MAX];
    ucp_key_t key;

    if (region->import != NULL) {
        ucs_error("an imported handle cannot be exported again; pass on the original");
        return UCS_ERR_INVALID_PARAM;
    }

    if (region->mem_type != UCS_MEMORY_TYPE_HOST) {
        ucs_error("%s memory cannot be exported", ucs_memory_type_names[region->mem_type]);
        return UCS_ERR_UNSUPPORTED;
    }

    ucp_region_describe(region, &key, room);
    key.kind = UCP_KEY_HANDLE;
    key.guard_address = (uintptr_t)&region->guard;
    for (unsigned tl = 0; tl < context->tl_count; tl++) {
        const uct_base_iface_t *bridge = import_bridge(context, tl, region->mem_type);
        if (bridge != NULL) {
            ucp_key_add(&key, bridge->component, bridge->address, bridge->attr.iface_addr_len);
        }
    }

    if (key.entry_count == 0 && region->length != 0) {
        ucs_log(quiet ? UCS_LOG_LEVEL_DEBUG : UCS_LOG_LEVEL_ERROR,
                "cannot export the region at %p: UCX_TLS leaves no transport by which another "
                "process could reach it",
                region->local);
        return UCS_ERR_UNSUPPORTED;
    }
    return ucp_key_pack(&key, buffer_p, size_p);
}

static ucp_import_t *import_new(const ucp_key_t *key, const ucp_key_entry_t *entry)
{
    ucp_import_t *import = calloc(1, sizeof(*import) + entry->length);

    if (import != NULL) {
        import->token = key->token;
        import->guard_address = key->guard_address;
        memcpy(import->entry, entry->bytes, entry->length);
    }
    return import;
}

void ucp_import_free(ucp_import_t *import)
{
    if (import != NULL && import->mapper != NULL) {
        import->mapper->md_ops.rkey_release(&import->bundle);
    }
    free(import);
}

static ucs_status_t import_by_mapping(ucp_region_t *region, const ucp_key_t *key, unsigned tl)
{
    const ucp_resource_t *resource = &region->context->resources[tl];
    const uct_component_t *component = resource->component;
    uct_rkey_bundle_t bundle;

    if (resource->absent != NULL || !(component->md_flags & UCT_MD_FLAG_RKEY_PTR) ||
        !ucp_key_attach(key, component, &bundle, &region->local)) {
        return UCS_ERR_UNREACHABLE;
    }

    region->import = import_new(key, ucp_key_find(key, component));
    if (region->import == NULL) {
        component->md_ops.rkey_release(&bundle);
        return UCS_ERR_NO_MEMORY;
    }
    region->import->mapper = component;
    region->import->bundle = bundle;
    return UCS_OK;
}

static ucs_status_t import_by_bridge(ucp_region_t *region, const ucp_key_t *key, unsigned tl)
{
    const uct_component_t *component = region->context->resources[tl].component;
    const ucp_key_entry_t *entry = ucp_key_find(key, component);
    uct_base_iface_t *bridge =
        entry != NULL ? import_bridge(region->context, tl, key->mem_type) : NULL;

    if (bridge == NULL ||
        component->tl.unreachable(bridge->address, entry->bytes, entry->length) != NULL) {
        return UCS_ERR_UNREACHABLE;
    }

    region->import = import_new(key, entry);
    if (region->import == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    region->import->bridge = bridge;
    if (ucp_import_copy(region, &(ucp_span_t){.length = 0}, NULL) != UCS_OK) {
        ucp_import_free(region->import);
        region->import = NULL;
        return UCS_ERR_UNREACHABLE;
    }
    return UCS_OK;
}

ucs_status_t ucp_import_open(ucp_region_t *region, const void *handle)
{
    unsigned tl_count = region->context->tl_count;
    ucp_key_t key;

    const char *fault = ucp_key_unpack(handle, SIZE_MAX, &key);
    if (fault != NULL || key.kind != UCP_KEY_HANDLE) {
        ucs_error("cannot import a memory handle: %s",
                  fault != NULL ? fault : "it was packed without UCP_MEMH_PACK_FLAG_EXPORT");
        return UCS_ERR_INVALID_PARAM;
    }

    region->address = key.address;
    region->length = key.length;
    region->prot &= key.prot;
    region->mem_type = key.mem_type;

    ucs_status_t status = key.length == 0 ? UCS_OK : UCS_ERR_UNREACHABLE;
    for (unsigned tl = 0; tl < tl_count && status == UCS_ERR_UNREACHABLE; tl++) {
        status = import_by_mapping(region, &key, tl);
    }
    for (unsigned tl = 0; tl < tl_count && status == UCS_ERR_UNREACHABLE; tl++) {
        status = import_by_bridge(region, &key, tl);
    }
    region->head.open = region->import != NULL ? ucp_data_open_imported : NULL;
    if (status == UCS_ERR_UNREACHABLE) {
        ucs_error("cannot import a memory handle: its region is unmapped or on another machine, or "
                  "else UCX_TLS or the kernel forbids access to it");
    }
    return status;
}

void ucp_import_describe(const ucp_import_t *import, ucp_key_t *key)
{
    key->kind = UCP_KEY_ALIAS;
    if (import->mapper != NULL) {
        ucp_key_add(key, import->mapper, import->entry, import->mapper->rkey_packed_size);
    }
}

/* Each copy has a lane of its own, so that threads need not take turns. */
ucs_status_t ucp_import_copy(const ucp_region_t *region, const ucp_span_t *span, void *buffer)
{
    const ucp_import_t *import = region->import;
    uint64_t guard = 0;
    uct_access_t check = {.kind = UCT_ACCESS_GET,
                          .buffer = &guard,
                          .length = sizeof(guard),
                          .address = import->guard_address};
    uct_access_t copy = ucp_span_access(region, span, buffer);
    uct_lane_t *lane = NULL;
    ucs_status_t status = uctx_lane_open(import->bridge, import->entry, &lane);

    if (status == UCS_OK && (status = uct_lane_start(lane, &check)) == UCS_OK) {
        status = guard == import->token ? uct_lane_start(lane, &copy) : UCS_ERR_INVALID_ADDR;
    }
    uctx_lane_close(lane);
    return status == UCS_ERR_UNSUPPORTED ? UCS_ERR_UNREACHABLE : status;
}

/* ---- A local buffer in an imported region. Unless that is mapped, it is generic data. ---- */

/* It names the region by token, so an unmap during the operation only makes that fail. */
typedef struct {
    ucp_context_h context;
    ucp_span_t span;
} import_buffer_t;

static ucs_status_t import_report(const ucp_span_t *span, ucs_status_t status)
{
    if (status != UCS_OK) {
        ucs_error("cannot use %zu bytes at %p through an imported handle: %s", span->length,
                  (void *)span->address, ucp_region_explain(status));
    }
    return status;
}

static ucs_status_t import_copy_part(void *state, size_t offset, const void *bytes, size_t length)
{
    const import_buffer_t *buffer = state;
    ucp_span_t part = buffer->span;

    part.address += offset;
    part.length = length;
    return import_report(&part, ucp_region_copy(buffer->context, &part, (void *)bytes));
}

static size_t import_pack(void *state, size_t offset, void *dest, size_t length)
{
    return import_copy_part(state, offset, dest, length) == UCS_OK ? length : 0;
}

ucs_status_t ucp_data_open_imported(ucp_data_t *data, ucp_mem_h region, const void *buffer,
                                    size_t length, ucp_data_direction_t direction)
{
    static const ucp_generic_dt_t type = {
        .ops = {.pack = import_pack, .unpack = import_copy_part, .finish = free},
        .pack_error = UCS_ERR_INVALID_ADDR};
    ucp_span_t span = {region->token.key, (uintptr_t)buffer, length,
                       direction == UCP_DATA_PACK ? UCP_MEM_MAP_PROT_LOCAL_READ
                                                  : UCP_MEM_MAP_PROT_LOCAL_WRITE};

    ucs_status_t status = length != 0 ? ucp_region_check(region, &span) : UCS_OK;
    if (status != UCS_OK || length == 0) {
        return import_report(&span, status);
    }
    if (region->local != NULL) {
        ucp_data_init_contig(data, ucp_region_at(region, span.address), length);
        return UCS_OK;
    }

    import_buffer_t *state = malloc(sizeof(*state));
    if (state == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *state = (import_buffer_t){region->context, span};
    data->kind = UCP_DATATYPE_GENERIC;
    data->length = length;
    data->generic.type = &type;
    data->generic.state = state;
    return UCS_OK;
}
