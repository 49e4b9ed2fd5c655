/* SPDX-License-Identifier: BSD-3-Clause */

/* Finding and loading modules, and looking for the libraries that they need. */
#include <uct/base/module.h>

#include <ucs/log/log.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

const char *uct_module_folder;

/* The loader's record of the library, or the program, that holds this code. */
static struct link_map *own_object(void)
{
    struct link_map *object = NULL;
    Dl_info info;

    dladdr1(&uct_module_folder, &info, (void **)&object, RTLD_DL_LINKMAP);
    return object;
}

static bool module_path(const char *name, char *path)
{
    struct link_map *object = own_object();
    const char *folder = uct_module_folder;
    char origin[PATH_MAX];

    /* The origin is absolute even if the library was found by a relative path. */
    if (folder == NULL && object != NULL && object->l_name[0] != '\0' &&
        dlinfo(object, RTLD_DI_ORIGIN, origin) == 0) {
        folder = origin;
    }
    return folder != NULL && snprintf(path, PATH_MAX, "%s/libuct_%s.so", folder, name) < PATH_MAX;
}

const uct_module_t *uct_module_load(const char *name)
{
    char path[PATH_MAX];
    if (!module_path(name, path)) {
        return NULL;
    }

    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (handle == NULL) {
        ucs_debug("the %s module is not used: %s", name, dlerror());
        return NULL;
    }

    const uct_module_t *module = dlsym(handle, "uct_module");
    if (module == NULL || strcmp(module->version, PACKAGE_VERSION) != 0) {
        ucs_warn("ignoring %s, which is no module of Laneway " PACKAGE_VERSION, path);
        module = NULL;
    }
    dlclose(handle);
    return module;
}

bool uct_library_is_loaded(const char *soname)
{
    void *handle = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);

    return handle != NULL && dlclose(handle) == 0;
}

static bool search_path_has(const char *soname)
{
    struct link_map *object = own_object();
    Dl_serinfo size;
    if (object == NULL || dlinfo(object, RTLD_DI_SERINFOSIZE, &size) != 0) {
        return false;
    }

    Dl_serinfo *search = malloc(size.dls_size);
    if (search == NULL) {
        return false;
    }

    *search = size;
    bool found = false;
    unsigned count = dlinfo(object, RTLD_DI_SERINFO, search) == 0 ? search->dls_cnt : 0;
    for (const Dl_serpath *entry = search->dls_serpath; !found && count > 0; entry++, count--) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "%s/%s", entry->dls_name, soname);
        found = access(path, R_OK) == 0;
    }
    free(search);
    return found;
}

/* Every format of ld.so.cache holds the names as plain strings. */
static bool loader_cache_has(const char *soname)
{
    int fd = open("/etc/ld.so.cache", O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return false;
    }

    struct stat file;
    void *cache = fstat(fd, &file) == 0 ? mmap(NULL, file.st_size, PROT_READ, MAP_PRIVATE, fd, 0)
                                        : MAP_FAILED;
    close(fd);
    if (cache == MAP_FAILED) {
        return false;
    }

    bool found = memmem(cache, file.st_size, soname, strlen(soname) + 1) != NULL;
    munmap(cache, file.st_size);
    return found;
}

bool uct_library_is_present(const char *soname)
{
    return loader_cache_has(soname) || search_path_has(soname) || uct_library_is_loaded(soname);
}
