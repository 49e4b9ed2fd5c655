/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Modules: transports that need a library which a node may lack. A module is the file
 * libuct_NAME.so in libuct's own folder. It carries a private copy of what it calls in src/uct/base
 * and libucs_core, exports `uct_module` alone, and is never unloaded.
 */
#ifndef UCT_BASE_MODULE_H
#define UCT_BASE_MODULE_H

#include <uct/base/component.h>

BEGIN_C_DECLS

#define UCT_CUDA_LIBRARY "libcuda.so.1"

typedef struct {
    const char *version; /* PACKAGE_VERSION; the interfaces in this folder are not stable */
    const uct_component_t *const *components;        /* ends with NULL */
    const struct uct_group_provider *group_provider; /* a module has this or components */
} uct_module_t;

/* Each module defines this. */
extern const uct_module_t uct_module;

/* A program that links libuct's code statically sets this before its first call. */
extern const char *uct_module_folder;

/* Before the first call of uctx_components(): load even the modules for absent hardware. */
void uctx_modules_load_all(void);

/* NULL, with no warning, if the module was not built or a library that it needs is missing. */
const uct_module_t *uct_module_load(const char *name);

/* Whether the process has loaded this library. */
bool uct_library_is_loaded(const char *soname);

/* Whether the library is loaded, or the loader could find it. Loads nothing. */
bool uct_library_is_present(const char *soname);

END_C_DECLS

#endif
