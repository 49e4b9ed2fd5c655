/* SPDX-License-Identifier: BSD-3-Clause */

/* Which settings apply on this machine: where their files are, and which sections match. */
#include <ucs/parser/parser.h>
#include <ucs/type/text.h>

#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

static const struct {
    const char *name;
    const char *path;
    const char *key;
} FACTS[] = {{"CPU vendor", "/proc/cpuinfo", "vendor_id"},
             {"CPU model", "/proc/cpuinfo", "model name"},
             {"Product name", "/sys/class/dmi/id/product_name", ""}};

/* ../etc/ucx from the library or program that holds this code, so that an install can be moved. */
static bool installed_folder(char *path)
{
    struct link_map *object;
    Dl_info info;
    char file[PATH_MAX];

    if (dladdr1(FACTS, &info, (void **)&object, RTLD_DL_LINKMAP) == 0) {
        return false;
    }

    const char *name = *object->l_name != '\0' ? object->l_name : realpath("/proc/self/exe", file);
    const char *slash = name != NULL ? strrchr(name, '/') : NULL;
    return slash != NULL &&
           snprintf(path, PATH_MAX, "%.*s/../etc/ucx", (int)(slash - name), name) < PATH_MAX;
}

bool ucs_config_folder(unsigned index, char *path)
{
    static const char configured[] = LANEWAY_SYSCONFDIR "/ucx";
    const char *folders[UCS_CONFIG_FOLDERS] = {configured, NULL, getenv("HOME"),
                                               getenv("UCX_CONFIG_DIR"), "."};
    const char *folder = folders[index];

    if (index == 1) {
        return installed_folder(path);
    }
    /* A set-user-ID program takes no files from whoever runs it. */
    return (index == 0 || getauxval(AT_SECURE) == 0) && folder != NULL && *folder != '\0' &&
           snprintf(path, PATH_MAX, "%s", folder) < PATH_MAX;
}

ucs_config_fact_t ucs_config_fact(unsigned index)
{
    static const char *const vendors[][2] = {{"AuthenticAMD", "AMD"}, {"GenuineIntel", "Intel"}};
    ucs_config_fact_t fact = {NULL, "unknown"};

    if (index < ucs_static_array_size(FACTS)) {
        fact.name = FACTS[index].name;
        ucs_text_from_file(FACTS[index].path, FACTS[index].key, fact.value, sizeof(fact.value));
    }
    for (size_t i = 0; i < ucs_static_array_size(vendors); ++i) {
        if (strcmp(fact.value, vendors[i][0]) == 0) {
            snprintf(fact.value, sizeof(fact.value), "%s", vendors[i][1]);
        }
    }
    return fact;
}

bool ucs_config_condition(const char *name, const char *pattern, bool *holds)
{
    for (unsigned i = 0; i < ucs_static_array_size(FACTS); ++i) {
        if (ucs_text_equal_in_any_case(name, FACTS[i].name)) {
            ucs_config_fact_t fact = ucs_config_fact(i);
            *holds = fnmatch(pattern, fact.value, FNM_CASEFOLD) == 0;
            return true;
        }
    }
    return false;
}
