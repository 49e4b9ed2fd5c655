/* SPDX-License-Identifier: BSD-3-Clause */

/* Matching the entries of UCX_TLS against transports, and finding their network devices. */
#include <uct/base/component.h>

#include <ucs/log/log.h>
#include <ucs/type/text.h>

#include <stdlib.h>
#include <string.h>

/* Job scripts name these, so they are no mistake, though nothing here answers to them. */
static const char *const foreign_transports[] = {
    "cuda",     "cuda_copy", "cuda_ipc",  "dc",        "dc_mlx5",  "dc_x",      "gdr_copy",
    "gga",      "gga_mlx5",  "ib",        "knem",      "rc",       "rc_gda",    "rc_mlx5",
    "rc_v",     "rc_verbs",  "rc_x",      "rdmacm",    "rocm",     "rocm_copy", "rocm_ipc",
    "rocm_gdr", "sockcm",    "srd",       "ud",        "ud_mlx5",  "ud_v",      "ud_verbs",
    "ud_x",     "ugni",      "ugni_rdma", "ugni_smsg", "ugni_udt", "xpmem",     "ze",
    "ze_copy",  "ze_ipc",    NULL};

/* An entry of UCX_TLS may begin with a backslash, and end with ":aux". */
static bool entry_is(const char *entry, const char *name)
{
    entry += entry[0] == '\\';
    size_t length = strlen(name);
    return strncmp(entry, name, length) == 0 &&
           (entry[length] == '\0' || strcmp(entry + length, ":aux") == 0);
}

static bool entry_is_one_of(const char *entry, const char *const *names)
{
    while (names != NULL && *names != NULL && !entry_is(entry, *names)) {
        names++;
    }
    return names != NULL && *names != NULL;
}

/* A backslash asks for the name itself, and not for what it is an alias of. */
static bool entry_means(const char *entry, const uct_tl_t *tl)
{
    return entry_is(entry, tl->name) || (entry[0] != '\\' && entry_is_one_of(entry, tl->aliases));
}

static bool list_has(const ucs_config_names_array_t *list, const char *name)
{
    for (unsigned i = 0; i < list->count; i++) {
        if (entry_is(list->names[i], name)) {
            return true;
        }
    }
    return false;
}

/* The variant that an entry, or a device's `tl_name`, stands for; or NULL. */
static const uct_tl_variant_t *entry_variant(const char *entry, const uct_tl_t *tl)
{
    for (const uct_tl_variant_t *variant = tl->variants; variant != NULL && variant->name != NULL;
         variant++) {
        if (entry_is(entry, variant->name) || entry_is_one_of(entry, variant->aliases)) {
            return variant;
        }
    }
    return NULL;
}

static bool variant_is_allowed(const ucs_config_allow_list_t *list, const uct_tl_t *tl,
                               const uct_tl_variant_t *variant)
{
    bool allows = list->mode == UCS_CONFIG_ALLOW_LIST_ALLOW;
    bool listed = false;

    for (unsigned i = 0; i < list->array.count; i++) {
        listed |= entry_means(list->array.names[i], tl) ||
                  entry_variant(list->array.names[i], tl) == variant ||
                  (allows && entry_is_one_of(list->array.names[i], tl->parts));
    }
    return listed == allows;
}

bool uctx_tls_allows(const ucs_config_allow_list_t *list, const uct_tl_t *tl)
{
    bool negated = list->mode != UCS_CONFIG_ALLOW_LIST_ALLOW;

    if (tl->variants != NULL) {
        const uct_tl_variant_t *variant = tl->variants;
        while (variant->name != NULL && !variant_is_allowed(list, tl, variant)) {
            variant++;
        }
        return variant->name != NULL;
    }
    for (unsigned i = 0; i < list->array.count; i++) {
        if (entry_means(list->array.names[i], tl)) {
            return !negated;
        }
    }
    for (const char *const *part = tl->parts; part != NULL && *part != NULL; part++) {
        if (list_has(&list->array, *part) != negated) {
            return true;
        }
    }
    return negated && tl->parts == NULL;
}

bool uctx_tls_allows_device(const ucs_config_allow_list_t *list, const uct_tl_t *tl,
                            const uct_tl_resource_desc_t *device)
{
    const uct_tl_variant_t *variant = entry_variant(device->tl_name, tl);

    return variant == NULL || variant_is_allowed(list, tl, variant);
}

static bool entry_is_known(const char *entry)
{
    for (const uct_component_t *const *component = uctx_components(); *component; component++) {
        const uct_tl_t *tl = &(*component)->tl;
        if (entry_means(entry, tl) || entry_is_one_of(entry, tl->parts) ||
            entry_variant(entry, tl) != NULL) {
            return true;
        }
    }

    bool foreign = entry_is_one_of(entry, foreign_transports);
    if (foreign) {
        ucs_diag("UCX_TLS names '%s', which is not available", entry);
    }
    return foreign;
}

bool uctx_tls_unknown(const ucs_config_allow_list_t *list, char *text, size_t size)
{
    unsigned count = 0;

    text[0] = '\0';
    for (unsigned i = 0; i < list->array.count; i++) {
        if (!entry_is_known(list->array.names[i])) {
            ucs_text_append(text, size, "%s'%s'", count++ > 0 ? ", " : "UCX_TLS: ignoring ",
                            list->array.names[i]);
        }
    }
    if (count == 0) {
        return false;
    }

    ucs_text_append(text, size, ", which %s; accepted are ",
                    count > 1 ? "are no transports" : "is no transport");
    for (const uct_component_t *const *component = uctx_components(); *component; component++) {
        ucs_text_append(text, size, "%s, ", (*component)->tl.name);
    }
    ucs_text_append(text, size, "all, and UCX's names");
    return true;
}

bool uctx_devices_have(const uct_tl_resource_desc_t *devices, unsigned count, const char *name)
{
    for (unsigned i = 0; i < count; i++) {
        if (ucs_text_equal_in_any_case(devices[i].dev_name, name)) {
            return true;
        }
    }
    return false;
}

/* Looking up names is no occasion to warn of any device. */
static const ucs_config_allow_list_t no_devices = {.mode = UCS_CONFIG_ALLOW_LIST_ALLOW};

bool uctx_net_device_exists(const char *name)
{
    bool found = false;

    for (const uct_component_t *const *component = uctx_components(); *component; component++) {
        uct_tl_resource_desc_t *devices;
        unsigned count;
        if (!found && (*component)->tl.device_type == UCT_DEVICE_TYPE_NET &&
            uctx_component_devices(*component, &no_devices, &devices, &count) == UCS_OK) {
            found = uctx_devices_have(devices, count, name);
            free(devices);
        }
    }
    return found;
}

const char *uctx_tls_net_devices(const ucs_config_allow_list_t *list, char *text, size_t size)
{
    text[0] = '\0';
    for (const uct_component_t *const *component = uctx_components(); *component; component++) {
        uct_tl_resource_desc_t *devices;
        unsigned count;
        if ((*component)->tl.device_type != UCT_DEVICE_TYPE_NET ||
            !uctx_tls_allows(list, &(*component)->tl) ||
            uctx_component_devices(*component, &no_devices, &devices, &count) != UCS_OK) {
            continue;
        }

        for (unsigned i = 0; i < count; i++) {
            if (!uctx_devices_have(devices, i, devices[i].dev_name)) {
                ucs_text_append(text, size, "%s%s", text[0] != '\0' ? ", " : "",
                                devices[i].dev_name);
            }
        }
        free(devices);
    }
    return text[0] != '\0' ? text : "none";
}
