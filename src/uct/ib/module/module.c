/* SPDX-License-Identifier: BSD-3-Clause */

/* The ib component, which libuct_ib.so offers: the domain, the rc transport and its paths. */
#include <uct/base/module.h>
#include <uct/ib/mlx5/path.h>
#include <uct/ib/rc/address.h>
#include <uct/ib/rc/check.h>
#include <uct/ib/rc/iface.h>
#include <uct/ib/rc/lane.h>
#include <uct/ib/verbs/path.h>

#include <infiniband/mlx5dv.h>
#include <stdlib.h>

static const char *const *ib_paths_of(const uct_ib_port_t *port)
{
    static const char *const names[] = {"rc_mlx5", "rc_verbs", UCT_RC_UD_NAME, NULL};

    if (!uct_rc_port_is_usable(port)) {
        return &names[2];
    }
    return mlx5dv_is_supported(port->context->device) ? &names[0] : &names[1];
}

static ucs_status_t ib_query_devices(const ucs_config_allow_list_t *wanted,
                                     uct_tl_resource_desc_t **devices_p, unsigned *count_p)
{
    return uct_ib_ports_list(ib_paths_of, wanted, devices_p, count_p);
}

/* With only datagrams, no atomic goes through the adapter. */
static ucs_status_t ib_md_open_for(const uct_md_spec_t *spec, uct_md_h *md_p)
{
    ucs_status_t status = uct_ib_md_open(spec, md_p);
    bool reliable = false;

    for (unsigned i = 0; i < spec->device_count; i++) {
        reliable |= strcmp(spec->devices[i].tl_name, UCT_RC_UD_NAME) != 0;
    }
    if (status == UCS_OK && !reliable) {
        (*md_p)->device_atomics = false;
    }
    return status;
}

static ucs_status_t ib_md_open(const uct_md_spec_t *spec, uct_md_h *md_p)
{
    uct_tl_resource_desc_t *devices = NULL;
    unsigned count = 0;
    void *config = NULL;

    if (spec->config != NULL) {
        return ib_md_open_for(spec, md_p);
    }

    ucs_status_t status = ucs_config_read(&uct_ib_config_table, NULL, NULL, &config);
    if (status == UCS_OK &&
        (status = ib_query_devices(&uct_all_devices, &devices, &count)) == UCS_OK) {
        status = ib_md_open_for(&(uct_md_spec_t){config, devices, count}, md_p);
    }
    free(devices);
    ucs_config_release(config);
    return status == UCS_ERR_UNSUPPORTED ? UCS_ERR_NO_DEVICE : status;
}

static ucs_status_t ib_iface_open(uct_base_iface_t *iface, const uct_iface_spec_t *spec)
{
    return uct_rc_iface_open(iface, spec, &uct_rc_mlx5_path, &uct_rc_verbs_path);
}

static const uct_tl_variant_t ib_variants[] = {
    {"rc_verbs", (const char *const[]){"rc_v", NULL}},
    {"rc_mlx5", (const char *const[]){"rc_x", NULL}},
    {UCT_RC_UD_NAME, (const char *const[]){"ud", "ud_v", "ud_mlx5", "ud_x", NULL}},
    {NULL}};

static const uct_component_t ib_component = {
    .name = "ib",
    .config = &uct_ib_config_table,
    .md_flags = UCT_MD_FLAG_REG | UCT_MD_FLAG_NEED_MEMH | UCT_MD_FLAG_NEED_RKEY,
    .access_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST),
    .reg_mem_types = UCS_BIT(UCS_MEMORY_TYPE_HOST) | UCS_BIT(UCS_MEMORY_TYPE_CUDA),
    .rkey_packed_size = sizeof(uct_ib_key_t),
    .md_ops = {.open = ib_md_open,
               .close = uct_ib_md_close,
               .mem_reg = uct_ib_mem_reg,
               .mem_dereg = uct_ib_mem_dereg,
               .mem_borrow = uct_ib_mem_borrow,
               .mem_return = uct_ib_mem_return,
               .mem_is_current = uct_ib_mem_is_current,
               .mkey_pack = uct_ib_mkey_pack,
               .rkey_unpack = uct_ib_rkey_unpack,
               .rkey_release = uct_ib_rkey_release},
    .tl = {.name = "rc",
           .aliases = (const char *const[]){"ib", NULL},
           .parts = (const char *const[]){"dc", "dc_mlx5", "dc_x", NULL},
           .variants = ib_variants,
           .iface_size = sizeof(uct_rc_iface_t),
           .query_devices = ib_query_devices,
           .device_type = UCT_DEVICE_TYPE_NET,
           .open = ib_iface_open,
           .close = uct_rc_iface_close,
           .unreachable = uct_rc_unreachable,
           .code_address = uct_rc_code_address,
           .print_counters = uct_rc_print_counters,
           .chan_ops = &uct_rc_chan_ops,
           .lane_ops = &uct_rc_lane_ops},
};

const uct_module_t uct_module = {.version = PACKAGE_VERSION,
                                 .components =
                                     (const uct_component_t *const[]){&ib_component, NULL}};
