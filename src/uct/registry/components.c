/* SPDX-License-Identifier: BSD-3-Clause */

/* The list of components: those that are built in, then those of the modules that load. */
#include <uct/base/device.h>
#include <uct/base/module.h>

#include <pthread.h>
#include <unistd.h>

extern const uct_component_t uct_self_component;
extern const uct_component_t uct_shm_component;
extern const uct_component_t uct_cma_component;
extern const uct_component_t uct_tcp_component;

static const uct_component_t *components[UCT_MAX_COMPONENTS + 1] = {
    &uct_self_component,
    &uct_shm_component,
    &uct_cma_component,
    &uct_tcp_component,
};

static bool load_all;

void uctx_modules_load_all(void)
{
    load_all = true;
}

static void registry_add_module(const char *name)
{
    const uct_module_t *module = uct_module_load(name);
    unsigned added = 0;

    for (unsigned i = 0; module != NULL && i < UCT_MAX_COMPONENTS; i++) {
        if (components[i] == NULL && module->components[added] != NULL) {
            components[i] = module->components[added++];
            if (components[i]->device_ops != NULL) {
                ucs_memtype_set_detector(components[i]->device_ops->describe);
            }
        }
    }
}

/* These checks spare a node without the hardware the cost of loading its module. */
static void registry_add_modules(void)
{
    if (load_all || uct_library_is_present(UCT_CUDA_LIBRARY)) {
        registry_add_module("cuda");
    }
    if (load_all || access("/dev/infiniband", F_OK) == 0) {
        registry_add_module("ib");
    }
}

const uct_component_t *const *uctx_components(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, registry_add_modules);
    return components;
}
