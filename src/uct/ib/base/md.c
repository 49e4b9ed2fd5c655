/* SPDX-License-Identifier: BSD-3-Clause */

/* Choosing a domain's ports, and registering memory with them. */
#include <uct/ib/base/md.h>

#include <uct/ib/base/pin.h>

#include <ucs/log/log.h>
#include <ucs/sys/math.h>

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static uct_ib_md_t *md_of(uct_md_h md)
{
    return ucs_derived_of(md, uct_ib_md_t);
}

static unsigned md_verbs_access(unsigned flags, bool atomics)
{
    unsigned access =
        (flags & UCT_MD_MEM_ACCESS_REMOTE_GET ? IBV_ACCESS_REMOTE_READ : 0) |
        (flags & UCT_MD_MEM_ACCESS_REMOTE_PUT ? IBV_ACCESS_REMOTE_WRITE : 0) |
        (flags & UCT_MD_MEM_ACCESS_REMOTE_ATOMIC && atomics ? IBV_ACCESS_REMOTE_ATOMIC : 0);

    /* Verbs grant no remote write without the local one. */
    if ((flags & UCT_MD_MEM_ACCESS_LOCAL_WRITE) || (access & ~IBV_ACCESS_REMOTE_READ)) {
        access |= IBV_ACCESS_LOCAL_WRITE;
    }
    return access;
}

static void md_deregister(void *arg, uct_rcache_region_t *region)
{
    uct_ib_mem_t *mem = ucs_container_of(region, uct_ib_mem_t, region);

    for (unsigned slot = 0; slot < UCT_IB_MAX_RAILS; slot++) {
        int error = mem->mrs[slot] != NULL ? ibv_dereg_mr(mem->mrs[slot]) : 0;
        if (error != 0) {
            ucs_warn("ib: cannot deregister %zu bytes at %p: %s", mem->length, mem->address,
                     strerror(error));
        }
        mem->mrs[slot] = NULL;
    }
}

/* On failure, errno tells why. */
static ucs_status_t md_register(void *arg, uct_rcache_region_t *region, void *address,
                                size_t length)
{
    const uct_ib_md_t *md = arg;
    uct_ib_mem_t *mem = ucs_container_of(region, uct_ib_mem_t, region);

    mem->address = address;
    mem->length = length;
    for (unsigned slot = 0; slot < md->port_count && length > 0; slot++) {
        struct ibv_pd *pd = md->ports[slot].pd;
        unsigned access = md_verbs_access(region->access, slot == 0 && md->super.device_atomics);
        mem->mrs[slot] = md->gpu_direct ? uct_ib_register_any(pd, address, length, access)
                                        : ibv_reg_mr(pd, address, length, access);
        if (mem->mrs[slot] == NULL) {
            int error = errno;
            md_deregister(arg, region);
            errno = error;
            return error == ENOMEM || error == EPERM ? UCS_ERR_NO_MEMORY : UCS_ERR_IO_ERROR;
        }
    }
    return UCS_OK;
}

ucs_status_t uct_ib_mem_reg(uct_md_h base, void *address, size_t length, unsigned flags,
                            uct_mem_h *memh_p)
{
    uct_ib_md_t *md = md_of(base);
    uct_ib_mem_t *mem = calloc(1, sizeof(*mem));
    if (mem == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    mem->region.access = flags;
    ucs_status_t status = md_register(md, &mem->region, address, length);
    if (status == UCS_ERR_NO_MEMORY && uct_rcache_trim(&md->cache)) {
        status = md_register(md, &mem->region, address, length);
    }
    if (status == UCS_OK) {
        *memh_p = mem;
        return UCS_OK;
    }

    if (flags & UCT_MD_MEM_FLAG_HIDE_ERRORS) {
        uct_ib_port_log_refusal(&md->ports[0], "the application's memory", errno);
    } else {
        ucs_error("ib: cannot register %zu bytes at %p: %m%s", length, address,
                  status == UCS_ERR_NO_MEMORY ? " (see ulimit -l)" : "");
    }
    free(mem);
    return status;
}

void uct_ib_mem_dereg(uct_md_h md, uct_mem_h memh)
{
    uct_ib_mem_t *mem = memh;

    md_deregister(md, &mem->region);
    uct_rcache_forget(&mem->region);
    free(mem);
}

/* No unmap event tells of a GPU's memory being freed, so that is never cached. */
ucs_status_t uct_ib_mem_borrow(uct_md_h base, void *address, size_t length, ucs_memory_type_t type,
                               unsigned flags, uct_mem_h *memh_p)
{
    uct_ib_md_t *md = md_of(base);
    uct_rcache_region_t *region;
    ucs_status_t status;

    if (type != UCS_MEMORY_TYPE_HOST) {
        status =
            md->gpu_direct && (base->component->reg_mem_types & UCS_BIT(type))
                ? uct_ib_mem_reg(base, address, length, flags | UCT_MD_MEM_FLAG_HIDE_ERRORS, memh_p)
                : UCS_ERR_UNSUPPORTED;
        if (status == UCS_OK) {
            ((uct_ib_mem_t *)*memh_p)->on_device = true;
        }
        return status;
    }

    status = uct_rcache_get(&md->cache, address, length, flags, &region);
    if (status == UCS_OK) {
        *memh_p = region;
    } else {
        uct_ib_port_log_refusal(&md->ports[0], "the application's memory",
                                status == UCS_ERR_NO_MEMORY ? ENOMEM : EFAULT);
    }
    return status;
}

void uct_ib_mem_return(uct_md_h md, uct_mem_h memh)
{
    uct_ib_mem_t *mem = memh;

    if (mem->on_device) {
        uct_ib_mem_dereg(md, memh);
    } else {
        uct_rcache_put(&md_of(md)->cache, &mem->region);
    }
}

bool uct_ib_mem_is_current(uct_md_h md, uct_mem_h memh)
{
    uct_ib_mem_t *mem = memh;
    return uct_rcache_is_current(&md_of(md)->cache, &mem->region, mem->address, mem->length);
}

void uct_ib_mkey_pack(uct_md_h md, uct_mem_h memh, void *buffer)
{
    const uct_ib_mem_t *mem = memh;
    uct_ib_key_t key;

    for (unsigned slot = 0; slot < UCT_IB_MAX_RAILS; slot++) {
        key.words[slot] = mem->mrs[slot] != NULL ? mem->mrs[slot]->rkey : 0;
    }
    memcpy(buffer, &key, sizeof(key));
}

ucs_status_t uct_ib_rkey_unpack(const void *buffer, uct_rkey_bundle_t *bundle)
{
    void *key = malloc(sizeof(uct_ib_key_t));
    if (key == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    memcpy(key, buffer, sizeof(uct_ib_key_t));
    *bundle = (uct_rkey_bundle_t){.rkey = (uintptr_t)key, .handle = key};
    return UCS_OK;
}

void uct_ib_rkey_release(const uct_rkey_bundle_t *bundle)
{
    free(bundle->handle);
}

/* Takes, in the order given, the ports that are on the first one's kind of network. */
static ucs_status_t md_open_ports(uct_ib_md_t *md, const uct_md_spec_t *spec, bool only_routable)
{
    const uct_ib_config_t *config = spec->config;
    unsigned limit = ucs_min(config->max_rails, UCT_IB_MAX_RAILS);
    unsigned network = 0;

    for (unsigned i = 0; i < spec->device_count && md->port_count < limit; i++) {
        const char *name = spec->devices[i].dev_name;
        uct_ib_port_t *port = &md->ports[md->port_count];
        uct_ib_route_t route;
        if ((i > 0 && strcmp(name, spec->devices[i - 1].dev_name) == 0) ||
            !uct_ib_port_open(port, name)) {
            continue;
        }

        ucs_status_t status = uct_ib_route_choose(port, &config->route, &route);
        if (status == UCS_OK && (network == 0 || network == route.address.network) &&
            (!only_routable || uct_ib_address_is_routable(&route.address))) {
            network = route.address.network;
            md->port_count++;
            continue;
        }
        uct_ib_port_close(port);
        if (status == UCS_ERR_INVALID_PARAM) {
            return status;
        }
    }
    return md->port_count > 0 ? UCS_OK : UCS_ERR_UNSUPPORTED;
}

ucs_status_t uct_ib_md_open(const uct_md_spec_t *spec, uct_md_h *md_p)
{
    const uct_ib_config_t *config = spec->config;
    uct_ib_md_t *md = malloc(sizeof(*md));
    if (md == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    ucs_log_start();
    *md = (uct_ib_md_t){.gpu_direct = config->gpu_direct != UCT_IB_NO,
                        .lock = PTHREAD_MUTEX_INITIALIZER};
    ucs_list_init(&md->threads);
    uct_rcache_init(&md->cache,
                    &(uct_rcache_params_t){.region_size = sizeof(uct_ib_mem_t),
                                           .reg = md_register,
                                           .dereg = md_deregister,
                                           .arg = md,
                                           .max_regions = config->rcache_enable != UCT_IB_NO
                                                              ? config->rcache_max_regions
                                                              : 0,
                                           .max_size = config->rcache_max_size});

    /* Ports with only a link-local address are the last resort. */
    ucs_status_t status = md_open_ports(md, spec, true);
    if (status == UCS_ERR_UNSUPPORTED) {
        status = md_open_ports(md, spec, false);
    }
    if (status != UCS_OK) {
        uct_ib_md_close(&md->super);
        return status;
    }

    enum ibv_atomic_cap atomics = md->ports[0].device_attr.atomic_cap;
    md->super.device_atomics =
        atomics != IBV_ATOMIC_NONE && config->atomic_mode != UCT_IB_ATOMIC_MODE_CPU;
    md->super.coherent_atomics = atomics == IBV_ATOMIC_GLOB;
    *md_p = &md->super;
    return UCS_OK;
}

void uct_ib_md_close(uct_md_h base)
{
    uct_ib_md_t *md = md_of(base);

    uct_rcache_cleanup(&md->cache);
    for (unsigned slot = 0; slot < md->port_count; slot++) {
        uct_ib_port_close(&md->ports[slot]);
    }
    pthread_mutex_destroy(&md->lock);
    free(md);
}
