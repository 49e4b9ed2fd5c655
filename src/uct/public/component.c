/* SPDX-License-Identifier: BSD-3-Clause */

/* Discovery and settings. A component has one memory domain, and that has one transport. */
#include <uct/public/public.h>

#include <ucs/log/log.h>

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

const char *uct_device_type_names[] = {[UCT_DEVICE_TYPE_NET] = "network",
                                       [UCT_DEVICE_TYPE_SHM] = "intra-node",
                                       [UCT_DEVICE_TYPE_ACC] = "accelerator",
                                       [UCT_DEVICE_TYPE_SELF] = "loopback"};

ucs_status_t uct_query_components(uct_component_h **components_p, unsigned *num_components_p)
{
    const uct_component_t *const *all = uctx_components();
    unsigned count = 0;

    while (all[count] != NULL) {
        count++;
    }

    uct_component_h *components = malloc((count + 1) * sizeof(*components));
    if (components == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    memcpy(components, all, count * sizeof(*components));
    *components_p = components;
    *num_components_p = count;
    return UCS_OK;
}

void uct_release_component_list(uct_component_h *components)
{
    free(components);
}

ucs_status_t uct_component_query(uct_component_h component, uct_component_attr_t *attr)
{
    if (attr->field_mask & UCT_COMPONENT_ATTR_FIELD_NAME) {
        snprintf(attr->name, sizeof(attr->name), "%s", component->name);
    }
    if (attr->field_mask & UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT) {
        attr->md_resource_count = 1;
    }
    if (attr->field_mask & UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES) {
        snprintf(attr->md_resources->md_name, UCT_MD_NAME_MAX, "%s", component->name);
    }
    if (attr->field_mask & UCT_COMPONENT_ATTR_FIELD_FLAGS) {
        attr->flags =
            (component->md_flags & UCT_MD_FLAG_RKEY_PTR) ? UCT_COMPONENT_FLAG_RKEY_PTR : 0;
    }
    return UCS_OK;
}

ucs_status_t uct_md_query_tl_resources(uct_md_h md, uct_tl_resource_desc_t **resources_p,
                                       unsigned *num_resources_p)
{
    return uctx_component_devices(md->component, &uct_all_devices, resources_p, num_resources_p);
}

void uct_release_tl_resource_list(uct_tl_resource_desc_t *resources)
{
    free(resources);
}

static ucs_status_t config_read(const uct_component_t *component, const ucs_config_table_t *table,
                                const char *env_prefix, const char *filename,
                                uct_iface_config_t **config_p)
{
    uct_iface_config_t *config = calloc(1, sizeof(*config));
    if (config == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status =
        table != NULL ? ucs_config_read(table, env_prefix, filename, &config->values) : UCS_OK;
    if (status != UCS_OK) {
        free(config);
        return status;
    }

    config->component = component;
    *config_p = config;
    return UCS_OK;
}

/* No domain has settings of its own. */
ucs_status_t uct_md_config_read(uct_component_h component, const char *env_prefix,
                                const char *filename, uct_md_config_t **config_p)
{
    uct_iface_config_t *config;

    ucs_status_t status = config_read(component, NULL, env_prefix, filename, &config);
    if (status == UCS_OK) {
        *config_p = (uct_md_config_t *)config;
    }
    return status;
}

ucs_status_t uct_md_check_tl_name(uct_md_h md, const char *tl_name)
{
    const uct_component_t *component = md->component;

    for (const uct_tl_variant_t *variant = component->tl.variants;
         tl_name != NULL && variant != NULL && variant->name != NULL; variant++) {
        if (strcmp(tl_name, variant->name) == 0) {
            return UCS_OK;
        }
    }
    if (tl_name == NULL || strcmp(tl_name, component->tl.name) != 0) {
        ucs_error("memory domain %s has no transport \"%s\": its only one is \"%s\"",
                  component->name, tl_name != NULL ? tl_name : "", component->tl.name);
        return UCS_ERR_NO_DEVICE;
    }
    return UCS_OK;
}

ucs_status_t uct_md_iface_config_read(uct_md_h md, const char *tl_name, const char *env_prefix,
                                      const char *filename, uct_iface_config_t **config_p)
{
    ucs_status_t status = uct_md_check_tl_name(md, tl_name);
    if (status != UCS_OK) {
        return status;
    }
    return config_read(md->component, md->component->config, env_prefix, filename, config_p);
}

typedef struct {
    char text[128];
} config_name_t;

/* A setting may be named without its transport: FIFO_SIZE for SHM_FIFO_SIZE. */
static config_name_t config_full_name(const uct_iface_config_t *config, const char *name)
{
    config_name_t full;

    snprintf(full.text, sizeof(full.text), "%s_%s", config->component->tl.name, name);
    for (size_t i = 0; config->component->tl.name[i] != '\0'; i++) {
        full.text[i] = (char)toupper((unsigned char)full.text[i]);
    }
    return full;
}

ucs_status_t uct_config_get(void *config, const char *name, char *value, size_t max)
{
    const uct_iface_config_t *self = config;
    if (self->values == NULL) {
        return UCS_ERR_NO_ELEM;
    }

    config_name_t full = config_full_name(self, name);
    ucs_status_t status = ucs_config_get(self->values, name, value, max);
    return status == UCS_ERR_NO_ELEM ? ucs_config_get(self->values, full.text, value, max) : status;
}

ucs_status_t uct_config_modify(void *config, const char *name, const char *value)
{
    const uct_iface_config_t *self = config;
    if (self->values == NULL) {
        return UCS_ERR_NO_ELEM;
    }

    config_name_t full = config_full_name(self, name);
    ucs_status_t status = ucs_config_set(self->values, name, value);
    return status == UCS_ERR_NO_ELEM ? ucs_config_set(self->values, full.text, value) : status;
}

void uct_config_release(void *config)
{
    uct_iface_config_t *self = config;

    if (self != NULL) {
        ucs_config_release(self->values);
        free(self);
    }
}
