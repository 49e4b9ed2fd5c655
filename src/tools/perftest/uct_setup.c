/* SPDX-License-Identifier: BSD-3-Clause */

/* Finds the transport of a UCT test, opens it, and connects it to the partner's. */

#include "error.h"
#include "oob.h"
#include "uct_end.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const char *transport;
    const char *device;
    perf_uct_domain_t *found;
    char seen[512];
} search_t;

static bool search_domain(search_t *search, uct_component_h component, const char *name)
{
    uct_md_config_t *config;
    uct_md_h md;
    perf_check(uct_md_config_read(component, NULL, NULL, &config), "read a domain's settings");
    ucs_status_t status = uct_md_open(component, name, config, &md);
    uct_config_release(config);
    if (status != UCS_OK) {
        return false;
    }

    uct_tl_resource_desc_t *resources;
    unsigned count;
    perf_check(uct_md_query_tl_resources(md, &resources, &count), "list transports");
    bool found = false;
    for (unsigned i = 0; i < count && !found; i++) {
        const uct_tl_resource_desc_t *resource = &resources[i];
        size_t used = strlen(search->seen);
        snprintf(search->seen + used, sizeof(search->seen) - used, " %s/%s", resource->tl_name,
                 resource->dev_name);
        found = strcmp(resource->tl_name, search->transport) == 0 &&
                (search->device == NULL || strcmp(resource->dev_name, search->device) == 0);
        if (found) {
            *search->found =
                (perf_uct_domain_t){.component = component, .md = md, .resource = *resource};
        }
    }
    uct_release_tl_resource_list(resources);
    if (!found) {
        uct_md_close(md);
    }
    return found;
}

static bool search_component(search_t *search, uct_component_h component)
{
    uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
    perf_check(uct_component_query(component, &attr), "count memory domains");
    unsigned count = attr.md_resource_count;
    attr.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attr.md_resources = perf_calloc(count, sizeof(*attr.md_resources));
    perf_check(uct_component_query(component, &attr), "list memory domains");

    bool found = false;
    for (unsigned i = 0; i < count && !found; i++) {
        found = search_domain(search, component, attr.md_resources[i].md_name);
    }
    free(attr.md_resources);
    return found;
}

static bool search_all(search_t *search)
{
    uct_component_h *components;
    unsigned count;
    perf_check(uct_query_components(&components, &count), "list components");

    search->seen[0] = '\0';
    bool found = false;
    for (unsigned i = 0; i < count && !found; i++) {
        found = search_component(search, components[i]);
    }
    uct_release_component_list(components);
    return found;
}

static void *open_domain(const perf_params_t *params)
{
    perf_uct_domain_t *domain = perf_calloc(1, sizeof(*domain));
    search_t search = {.transport = params->transport, .device = params->device, .found = domain};

    bool found = search_all(&search);
    if (!found &&
        (strcmp(search.transport, "posix") == 0 || strcmp(search.transport, "sysv") == 0)) {
        search.transport = "shm";
        found = search_all(&search);
    }
    if (!found) {
        perf_fail("-x, -d: there is no %s/%s; this host has%s", params->transport,
                  params->device == NULL ? "*" : params->device, search.seen);
    }
    perf_check(uct_md_query(domain->md, &domain->md_attr), "query the memory domain");
    return domain;
}

static void close_domain(void *shared)
{
    perf_uct_domain_t *domain = shared;
    uct_md_close(domain->md);
    free(domain);
}

static ucs_status_t on_endpoint_error(void *arg, uct_ep_h ep, ucs_status_t status)
{
    const perf_end_t *end = arg;
    if (!end->closing) {
        perf_check(status, "keep the connection to the partner");
    }
    return UCS_OK;
}

static void open_interface(perf_uct_end_t *end)
{
    const perf_uct_domain_t *domain = end->domain;
    perf_check(ucs_async_context_create(end->super.params->async_mode, &end->async),
               "create the async context of -A");
    perf_check(uct_worker_create(end->async, UCS_THREAD_MODE_SINGLE, &end->worker),
               "create a worker");

    uct_iface_params_t params = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                      UCT_IFACE_PARAM_FIELD_RX_HEADROOM | UCT_IFACE_PARAM_FIELD_ERR_HANDLER |
                      UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG,
        .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {domain->resource.tl_name, domain->resource.dev_name},
        .err_handler = on_endpoint_error,
        .err_handler_arg = end};
    uct_iface_config_t *config;
    perf_check(uct_md_iface_config_read(domain->md, domain->resource.tl_name, NULL, NULL, &config),
               "read the transport's settings");
    perf_check(uct_iface_open(domain->md, end->worker, &params, config, &end->iface),
               "open the interface");
    uct_config_release(config);

    perf_check(uct_iface_query(end->iface, &end->iface_attr), "query the interface");
    uct_iface_progress_enable(end->iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

static bool needs(const perf_uct_end_t *end, uint64_t flags)
{
    return (end->domain->md_attr.cap.flags & flags) != 0;
}

static bool domain_allocates(const perf_uct_end_t *end)
{
    return needs(end, UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY);
}

static void allocate(perf_uct_end_t *end, const perf_shape_t *shape, perf_buffer_t *buffer,
                     uct_allocated_memory_t *memory)
{
    size_t extent = perf_shape_extent(shape);
    if (domain_allocates(end)) {
        unsigned flags = UCT_MD_MEM_ACCESS_ALL |
                         (end->super.params->nonblocking_map ? UCT_MD_MEM_FLAG_NONBLOCK : 0);
        perf_check(uct_iface_mem_alloc(end->iface, extent, flags, "perftest", memory),
                   "allocate a buffer");
    } else if (posix_memalign(&memory->address, sysconf(_SC_PAGESIZE), extent) != 0) {
        perf_fail("cannot allocate a buffer of %zu bytes", extent);
    }
    perf_buffer_init(buffer, shape, memory->address);
}

static void release(const perf_uct_end_t *end, const uct_allocated_memory_t *memory)
{
    if (domain_allocates(end)) {
        uct_iface_mem_free(memory);
    } else {
        free(memory->address);
    }
}

static void describe_pieces(perf_uct_end_t *end)
{
    const perf_params_t *params = end->super.params;
    bool get = params->test->op == PERF_OP_GET;
    const perf_buffer_t *local = get ? &end->super.sink : &end->super.source;
    size_t skip =
        params->test->op == PERF_OP_AM && params->method == PERF_ZCOPY ? params->header_size : 0;

    end->iov = perf_calloc(local->count, sizeof(*end->iov));
    for (size_t i = 0; i < local->count; i++, skip = 0) {
        if (local->pieces[i].iov_len > skip) {
            end->iov[end->iov_count++] =
                (uct_iov_t){.buffer = UCS_PTR_BYTE_OFFSET(local->pieces[i].iov_base, skip),
                            .length = local->pieces[i].iov_len - skip,
                            .memh = get ? end->sink.memh : end->source.memh,
                            .count = 1};
        }
    }
}

/* Sends a local address or key, frees it, and returns the partner's. */
static void *exchange_with_partner(void *mine, size_t length)
{
    perf_message_t remote = perf_oob_exchange(mine, length, (perf_idle_t){0});
    free(mine);
    return remote.data;
}

static void connect_to_endpoint(perf_uct_end_t *end, const uct_device_addr_t *device)
{
    uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = end->iface};
    perf_check(uct_ep_create(&params, &end->ep), "create an endpoint");

    void *address = perf_calloc(end->iface_attr.ep_addr_len, 1);
    perf_check(uct_ep_get_address(end->ep, address), "get the endpoint's address");
    address = exchange_with_partner(address, end->iface_attr.ep_addr_len);
    perf_check(uct_ep_connect_to_ep(end->ep, device, address), "connect to the partner");
    free(address);
}

static void create_endpoint(perf_uct_end_t *end)
{
    const uct_iface_attr_t *attr = &end->iface_attr;
    void *device = perf_calloc(attr->device_addr_len, 1);
    void *iface = perf_calloc(attr->iface_addr_len, 1);
    perf_check(uct_iface_get_device_address(end->iface, device), "get the device's address");
    if (attr->iface_addr_len > 0) {
        perf_check(uct_iface_get_address(end->iface, iface), "get the interface's address");
    }
    device = exchange_with_partner(device, attr->device_addr_len);
    iface = exchange_with_partner(iface, attr->iface_addr_len);

    if (!uct_iface_is_reachable(end->iface, device, iface)) {
        perf_fail("%s/%s cannot reach the partner; choose another transport with -x and -d",
                  end->domain->resource.tl_name, end->domain->resource.dev_name);
    }
    if (attr->cap.flags & UCT_IFACE_FLAG_CONNECT_TO_IFACE) {
        uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE |
                                                UCT_EP_PARAM_FIELD_DEV_ADDR |
                                                UCT_EP_PARAM_FIELD_IFACE_ADDR,
                                  .iface = end->iface,
                                  .dev_addr = device,
                                  .iface_addr = iface};
        perf_check(uct_ep_create(&params, &end->ep), "connect to the partner");
    } else {
        connect_to_endpoint(end, device);
    }
    free(iface);
    free(device);
}

static bool uses_key(const perf_uct_end_t *end)
{
    return perf_op_is_one_sided(end->super.params->test->op) && needs(end, UCT_MD_FLAG_NEED_RKEY);
}

static void exchange_keys(perf_uct_end_t *end)
{
    const perf_uct_domain_t *domain = end->domain;
    bool source = perf_exposed_buffer(&end->super) == &end->super.source;
    void *key = perf_calloc(domain->md_attr.rkey_packed_size, 1);
    perf_check(uct_md_mkey_pack(domain->md, source ? end->source.memh : end->sink.memh, key),
               "pack a key");
    key = exchange_with_partner(key, domain->md_attr.rkey_packed_size);
    perf_check(uct_rkey_unpack(domain->component, key, &end->key), "unpack the partner's key");
    free(key);
}

static void connect_end(perf_end_t *base, void *domain)
{
    perf_uct_end_t *end = ucs_derived_of(base, perf_uct_end_t);
    end->domain = domain;
    open_interface(end);
    perf_uct_check_limits(end);

    allocate(end, &base->params->source, &base->source, &end->source);
    allocate(end, &base->params->sink, &base->sink, &end->sink);
    describe_pieces(end);
    perf_uct_prepare_loops(end);

    create_endpoint(end);
    end->key.rkey = UCT_INVALID_RKEY;
    if (uses_key(end)) {
        exchange_keys(end);
    }
}

static void progress(void *end)
{
    uct_worker_progress(((perf_uct_end_t *)end)->worker);
}

static void describe(perf_end_t *base)
{
    const uct_tl_resource_desc_t *resource =
        &ucs_derived_of(base, perf_uct_end_t)->domain->resource;
    perf_facts_t *facts = &base->facts;

    facts->protocol = perf_method_names[base->params->method];
    snprintf(facts->transport, sizeof(facts->transport), "%s", resource->tl_name);
    snprintf(facts->lanes, sizeof(facts->lanes), "%s/%s", resource->tl_name, resource->dev_name);
}

static void disconnect(perf_end_t *base)
{
    perf_uct_end_t *end = ucs_derived_of(base, perf_uct_end_t);
    if (uses_key(end)) {
        perf_check(uct_rkey_release(end->domain->component, &end->key), "release a key");
    }
    uct_ep_destroy(end->ep);
}

static void destroy(perf_end_t *base)
{
    perf_uct_end_t *end = ucs_derived_of(base, perf_uct_end_t);
    free(end->iov);
    release(end, &end->sink);
    release(end, &end->source);
    uct_iface_close(end->iface);
    uct_worker_destroy(end->worker);
    ucs_async_context_destroy(end->async);
}

const perf_driver_t perf_uct_driver = {.end_size = sizeof(perf_uct_end_t),
                                       .open = open_domain,
                                       .close = close_domain,
                                       .connect = connect_end,
                                       .iterate = perf_uct_iterate,
                                       .drain = perf_uct_drain,
                                       .progress = progress,
                                       .describe = describe,
                                       .disconnect = disconnect,
                                       .destroy = destroy};
