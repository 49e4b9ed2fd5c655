/* SPDX-License-Identifier: BSD-3-Clause */

/* Libraries. */
#include <ucc/core/context.h>

#include <ucs/type/text.h>

#include <stdlib.h>
#include <string.h>
#include <strings.h>

void ucc_get_version(unsigned *major_version, unsigned *minor_version, unsigned *release_number)
{
    *major_version = UCC_API_MAJOR;
    *minor_version = UCC_API_MINOR;
    *release_number = 0;
}

const char *ucc_get_version_string(void)
{
    return UCC_VERSION_STRING;
}

static bool is_listed(const char *name, size_t length, const char *const *names)
{
    while (*names != NULL && (strlen(*names) != length || strncasecmp(*names, name, length) != 0)) {
        names++;
    }
    return *names != NULL;
}

/* A list that starts with ^ asks for nothing. */
static void warn_of_components(const char *setting, const char *list, const char *const *present)
{
    char absent[256] = "";

    for (const char *name = *list == '^' ? "" : list; *name != '\0';) {
        size_t length = strcspn(name, ", ");
        if (length != 0 && !is_listed(name, length, present)) {
            ucs_text_append(absent, sizeof(absent), "%s%.*s", *absent != '\0' ? "," : "",
                            (int)length, name);
        }
        name += length + (name[length] != '\0');
    }
    if (*absent != '\0') {
        ucs_setting_warn("%s: ignoring '%s', which Laneway does not have", setting, absent);
    }
}

ucc_status_t ucc_init_version(unsigned api_major_version, unsigned api_minor_version,
                              const ucc_lib_params_t *params, const ucc_lib_config_h config,
                              ucc_lib_h *lib_p)
{
    if (params == NULL || lib_p == NULL) {
        return ucc_invalid("ucc_init needs parameters and a place for the result");
    }
    if (api_major_version != UCC_API_MAJOR) {
        ucs_warn("the program was built for UCC %u.%u, and this library implements %s",
                 api_major_version, api_minor_version, UCC_VERSION_STRING);
    }

    ucc_thread_mode_t mode =
        params->mask & UCC_LIB_PARAM_FIELD_THREAD_MODE ? params->thread_mode : UCC_THREAD_SINGLE;
    if ((unsigned)mode > UCC_THREAD_MULTIPLE) {
        return ucc_invalid("ucc_init: %d is no thread mode", (int)mode);
    }

    ucc_lib_t *lib = malloc(sizeof(*lib));
    if (lib == NULL) {
        return ucc_no_memory("a library");
    }

    lib->thread_mode = mode;
    lib->sync_type =
        params->mask & UCC_LIB_PARAM_FIELD_SYNC_TYPE ? params->sync_type : UCC_NO_SYNC_COLLECTIVES;
    ucc_status_t status = config != NULL ? ucc_lib_config_clone(config, &lib->config)
                                         : ucc_lib_config_read(NULL, NULL, &lib->config);
    if (status != UCC_OK) {
        free(lib);
        return status;
    }

    const ucc_lib_settings_t *settings = lib->config->settings;
    warn_of_components("UCC_CLS", settings->collective_layers,
                       (const char *const[]){"all", "basic", "hier", NULL});
    warn_of_components("UCC_TLS", settings->team_layers,
                       (const char *const[]){"all", "self", "shm", "ucp", NULL});
    *lib_p = lib;
    return UCC_OK;
}

ucc_status_t ucc_finalize(ucc_lib_h lib)
{
    if (lib == NULL) {
        return ucc_invalid("%s needs a library", __func__);
    }
    ucc_lib_config_release(lib->config);
    free(lib);
    return UCC_OK;
}

ucc_status_t ucc_lib_get_attr(ucc_lib_h lib, ucc_lib_attr_t *attr)
{
    if (lib == NULL || attr == NULL) {
        return ucc_invalid("%s needs a library and attributes", __func__);
    }
    if (attr->mask & UCC_LIB_ATTR_FIELD_THREAD_MODE) {
        attr->thread_mode = lib->thread_mode;
    }
    if (attr->mask & UCC_LIB_ATTR_FIELD_COLL_TYPES) {
        attr->coll_types = UCC_MASK(UCC_COLL_KINDS);
    }
    if (attr->mask & UCC_LIB_ATTR_FIELD_REDUCTION_TYPES) {
        attr->reduction_types = UCC_MASK(UCC_OP_LAST);
    }
    if (attr->mask & UCC_LIB_ATTR_FIELD_SYNC_TYPE) {
        attr->sync_type = lib->sync_type;
    }
    return UCC_OK;
}
