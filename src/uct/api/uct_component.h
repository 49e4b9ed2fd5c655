/* SPDX-License-Identifier: BSD-3-Clause */
/* Discovery and settings: components list memory domains, and domains list transports. */

#ifndef UCT_API_UCT_COMPONENT_H
#define UCT_API_UCT_COMPONENT_H

#include <ucs/sys/topo/base/topo.h>
#include <uct/api/uct_def.h>

BEGIN_C_DECLS

enum {
    UCT_COMPONENT_FLAG_CM = UCS_BIT(0),      /**< Has a connection manager; never set. */
    UCT_COMPONENT_FLAG_RKEY_PTR = UCS_BIT(1) /**< uct_rkey_ptr() works on its keys. */
};

typedef struct uct_md_resource_desc {
    char md_name[UCT_MD_NAME_MAX];
} uct_md_resource_desc_t;

enum uct_component_attr_field {
    UCT_COMPONENT_ATTR_FIELD_NAME = UCS_BIT(0),
    UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT = UCS_BIT(1),
    UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES = UCS_BIT(2),
    UCT_COMPONENT_ATTR_FIELD_FLAGS = UCS_BIT(3)
};

typedef struct uct_component_attr {
    uint64_t field_mask;
    char name[UCT_COMPONENT_NAME_MAX];
    unsigned md_resource_count;
    uct_md_resource_desc_t *md_resources; /**< The caller's array; query the count first. */
    uint64_t flags;
} uct_component_attr_t;

typedef enum {
    UCT_DEVICE_TYPE_NET,  /**< Reaches other hosts. */
    UCT_DEVICE_TYPE_SHM,  /**< Reaches this host's processes. */
    UCT_DEVICE_TYPE_ACC,  /**< Reaches an accelerator. */
    UCT_DEVICE_TYPE_SELF, /**< Reaches only itself. */
    UCT_DEVICE_TYPE_LAST
} uct_device_type_t;

/** "network", "intra-node", "accelerator" and "loopback", indexed by type. */
extern const char *uct_device_type_names[];

/** A transport and a device on which an interface can be opened. */
typedef struct uct_tl_resource_desc {
    char tl_name[UCT_TL_NAME_MAX];
    char dev_name[UCT_DEVICE_NAME_MAX];
    uct_device_type_t dev_type;
    ucs_sys_device_t sys_device;
} uct_tl_resource_desc_t;

/* A printf format for a resource, and its arguments. */
#define UCT_TL_RESOURCE_DESC_FMT        "%s/%s"
#define UCT_TL_RESOURCE_DESC_ARG(_desc) (_desc)->tl_name, (_desc)->dev_name

/** Lists the components. Give the array to uct_release_component_list(). */
ucs_status_t uct_query_components(uct_component_h **components_p, unsigned *num_components_p);

/** Frees the array. The handles that were in it stay valid. */
void uct_release_component_list(uct_component_h *components);

/** Fills the fields that the mask selects. */
ucs_status_t uct_component_query(uct_component_h component, uct_component_attr_t *attr);

/** Lists a domain's transports. Give the array to uct_release_tl_resource_list(). */
ucs_status_t uct_md_query_tl_resources(uct_md_h md, uct_tl_resource_desc_t **resources_p,
                                       unsigned *num_resources_p);

void uct_release_tl_resource_list(uct_tl_resource_desc_t *resources);

/**
 * Reads the settings for uct_md_open() from the environment; free them with uct_config_release().
 * @param env_prefix  NULL, or a name whose variables, PREFIX_UCX_*, override UCX_*.
 * @param filename    Pass NULL.
 */
ucs_status_t uct_md_config_read(uct_component_h component, const char *env_prefix,
                                const char *filename, uct_md_config_t **config_p);

/** Like uct_md_config_read(), for uct_iface_open() with the transport @a tl_name. */
ucs_status_t uct_md_iface_config_read(uct_md_h md, const char *tl_name, const char *env_prefix,
                                      const char *filename, uct_iface_config_t **config_p);

/** Writes a setting as text into @a max bytes. An unknown name gives UCS_ERR_NO_ELEM. */
ucs_status_t uct_config_get(void *config, const char *name, char *value, size_t max);

/** Changes a setting, named without UCX_. An unknown name gives UCS_ERR_NO_ELEM. */
ucs_status_t uct_config_modify(void *config, const char *name, const char *value);

/** Frees settings of either kind. Objects opened with them are not affected. */
void uct_config_release(void *config);

END_C_DECLS

#endif
