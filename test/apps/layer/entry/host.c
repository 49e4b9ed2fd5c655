/* SPDX-License-Identifier: BSD-3-Clause */
/* usage: host MODULE
 *
 * Has no MPI of its own. It loads a module that does, privately, and runs the module's main(). */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    void *module = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    int (*run)(int, char **) = module != NULL ? dlsym(module, "main") : NULL;

    if (run == NULL) {
        fprintf(stderr, "error: %s\n", argc == 2 ? dlerror() : "usage: host MODULE");
        return 1;
    }
    return run(argc - 1, argv + 1);
}
