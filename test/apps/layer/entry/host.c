/* SPDX-License-Identifier: BSD-3-Clause */
/* usage: host MODULE...
 *
 * Has no MPI of its own. It loads modules that do, privately, and runs the main() of each. */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int status = argc < 2;

    for (int i = 1; i < argc && status == 0; i++) {
        void *module = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
        int (*run)(int, char **) = module != NULL ? dlsym(module, "main") : NULL;
        if (run == NULL) {
            fprintf(stderr, "error: %s\n", dlerror());
            return 1;
        }
        status = run(1, (char *[]){argv[i], NULL});
    }
    return status;
}
