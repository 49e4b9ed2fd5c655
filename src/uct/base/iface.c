/* SPDX-License-Identifier: BSD-3-Clause */

/* Opening and closing interfaces. */
#include <uct/base/chan.h>

#include <ucs/sys/machine.h>

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

uct_origin_t uctx_origin_new(void)
{
    return (uct_origin_t){.key = {ucs_machine_random(), ucs_machine_random()},
                          .net_namespace = ucs_machine_namespace_id("net"),
                          .pid_namespace = ucs_machine_namespace_id("pid"),
                          .pid = getpid()};
}

ucs_status_t uctx_iface_open(const uct_component_t *component, const uct_iface_spec_t *spec,
                             uct_base_iface_t **iface_p)
{
    uct_base_iface_t *iface = calloc(1, component->tl.iface_size);
    if (iface == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    iface->super.ops = uct_iface_default_ops;
    iface->component = component;
    iface->name = component->tl.name;
    iface->worker = spec->worker;
    iface->id = spec->id;
    iface->origin = spec->origin != NULL ? *spec->origin : uctx_origin_new();
    iface->consumer = spec->consumer;
    iface->consumer_arg = spec->consumer_arg;
    iface->attr.max_num_eps = SIZE_MAX;
    iface->attr.dev_num_paths = 1;
    ucs_list_init(&iface->chans);
    ucs_hash_init(&iface->chans_by_peer);

    ucs_status_t status = component->tl.open(iface, spec);
    if (status != UCS_OK) {
        free(iface);
        return status;
    }

    *iface_p = iface;
    return UCS_OK;
}

void uctx_iface_close(uct_base_iface_t *iface)
{
    while (!ucs_list_is_empty(&iface->chans)) {
        uct_chan_close(ucs_list_first(&iface->chans, uct_chan_t, link));
    }
    if (iface->component->tl.close != NULL) {
        iface->component->tl.close(iface);
    }
    ucs_hash_cleanup(&iface->chans_by_peer);
    free(iface);
}

ucs_status_t uctx_component_devices(const uct_component_t *component,
                                    const ucs_config_allow_list_t *wanted,
                                    uct_tl_resource_desc_t **devices_p, unsigned *count_p)
{
    if (component->tl.query_devices != NULL) {
        return component->tl.query_devices(wanted, devices_p, count_p);
    }

    uct_tl_resource_desc_t *device = malloc(sizeof(*device));
    if (device == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *device = (uct_tl_resource_desc_t){.dev_name = "memory",
                                       .dev_type = component->tl.device_type,
                                       .sys_device = UCS_SYS_DEVICE_ID_UNKNOWN};
    snprintf(device->tl_name, sizeof(device->tl_name), "%s", component->tl.name);
    *devices_p = device;
    *count_p = 1;
    return UCS_OK;
}
