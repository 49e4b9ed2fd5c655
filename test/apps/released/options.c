/* SPDX-License-Identifier: BSD-3-Clause */

/* Preloaded into a tool, this prints the options that its parser takes, whatever its help says. */
#include <dlfcn.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An MPI may start a daemon, which has options of its own. */
__attribute__((constructor)) static void spare_children(void)
{
    unsetenv("LD_PRELOAD");
}

int getopt_long(int argc, char *const *argv, const char *shortopts, const struct option *longopts,
                int *longind)
{
    for (const char *letter = shortopts; *letter != '\0'; letter++) {
        if (strchr("+-:", *letter) == NULL) {
            fprintf(stderr, "takes -%c%s\n", *letter, letter[1] == ':' ? " VALUE" : "");
        }
    }
    for (const struct option *word = longopts; word->name != NULL; word++) {
        fprintf(stderr, "takes --%s%s\n", word->name,
                word->has_arg == required_argument ? " VALUE" : "");
    }

    __typeof__(&getopt_long) real = dlsym(RTLD_NEXT, __func__);
    return real(argc, argv, shortopts, longopts, longind);
}
