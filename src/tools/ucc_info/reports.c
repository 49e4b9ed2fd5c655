/* SPDX-License-Identifier: BSD-3-Clause */

/* libucc's version, build, components and algorithms. */
#include "reports.h"

#include "../info/modules.h"

#include <ucc/api/uccx.h>
#include <ucs/sys/math.h>

#include <ctype.h>
#include <stdbool.h>
#include <string.h>

typedef struct {
    const char *module; /* how the name of its file starts */
    const char *option; /* of configure */
    const char *macro;
} feature_t;

static const feature_t features[] = {{"libuct_cuda", "cuda", "HAVE_CUDA"},
                                     {"libuct_ib", "verbs", "HAVE_IBVERBS"}};

/* A package may leave out a module that was built, so the installation decides. */
static bool is_installed(const feature_t *feature)
{
    char names[256];

    info_list_modules(names, sizeof(names));
    return strstr(names, feature->module) != NULL;
}

static void print_configure_options(void)
{
    for (size_t i = 0; i < ucs_static_array_size(features); i++) {
        printf("%s--%s-%s", i > 0 ? " " : "", is_installed(&features[i]) ? "with" : "without",
               features[i].option);
    }
}

void report_version(void)
{
    printf("# UCC version=%s revision %s\n", ucc_get_version_string(), UCC_GIT_REVISION);
    fputs("# Configured with: ", stdout);
    print_configure_options();
    printf("\n# Implementation: %s\n", PACKAGE_STRING);
}

static void begin_macro(const char *name)
{
    printf("#define %-25s ", name);
}

/* MPICH's configure compiles this. */
void report_build(void)
{
    unsigned major;
    unsigned minor;
    unsigned release;

    for (size_t i = 0; i < ucs_static_array_size(features); i++) {
        if (is_installed(&features[i])) {
            begin_macro(features[i].macro);
            puts("1");
        }
    }
    begin_macro("HAVE_UCX");
    puts("1");
    begin_macro("LANEWAY_VERSION");
    printf("\"%s\"\n", PACKAGE_VERSION);
    begin_macro("UCC_CONFIGURE_FLAGS");
    putchar('"');
    print_configure_options();
    puts("\"");
    ucc_get_version(&major, &minor, &release);
    begin_macro("VERSION");
    printf("\"%u.%u\"\n", major, minor);
}

/* libucc is all one component, and takes the settings of these two. They have UCC's scores. */
void report_scores(void)
{
    puts("Default CLs scores: basic=10");
    puts("Default TLs scores: ucp=10");
}

static void print_in_order_of_number(ucc_coll_type_t type)
{
    int last = -1;

    for (unsigned i = 0; uccx_algorithm_name(type, i) != NULL; i++) {
        last = uccx_algorithm_number(type, i) > last ? uccx_algorithm_number(type, i) : last;
    }
    for (int number = 0; number <= last; number++) {
        for (unsigned i = 0; uccx_algorithm_name(type, i) != NULL; i++) {
            if (uccx_algorithm_number(type, i) == number) {
                printf("    %d : %16s : %s\n", number, uccx_algorithm_name(type, i),
                       uccx_algorithm_summary(type, i));
            }
        }
    }
}

void report_algorithms(void)
{
    const char *name;

    puts("tl/ucp algorithms:");
    for (unsigned type = 1; (name = uccx_collective_name((ucc_coll_type_t)type)) != NULL;
         type *= 2) {
        printf("  %c%s\n", toupper((unsigned char)*name), name + 1);
        print_in_order_of_number((ucc_coll_type_t)type);
    }
    putchar('\n');
}
