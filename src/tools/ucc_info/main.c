/* SPDX-License-Identifier: BSD-3-Clause */

/* ucc_info: describes libucc to build scripts and to people. */
#include "../info/info.h"
#include "../info/output.h"
#include "../info/usage.h"
#include "reports.h"

#include <ucc/api/ucc.h>

#include <stdlib.h>
#include <string.h>

static const char usage[] = "usage: ucc_info OPTION...\n"
                            "\n"
                            "  -v, --version   the version\n"
                            "  -b              what was built, as C macros\n"
                            "  -c              every UCC_* setting, and its value\n"
                            "  -f              the same with help, as a settings file\n"
                            "  -a              the same as -c; no setting is hidden\n"
                            "  -s              the components, and their scores\n"
                            "  -A              the algorithms of each collective\n"
                            "  -h, --help      this help\n";

typedef struct {
    bool version;
    bool build;
    bool scores;
    bool algorithms;
    unsigned config; /* ucc_config_print_flags_t */
} options_t;

static void parse_options(int argc, char **argv, options_t *options)
{
    static const struct option words[] = {
        {"version", no_argument, NULL, 'v'}, {"help", no_argument, NULL, 'h'}, {0}};

    for (int option; (option = info_next_option(argc, argv, ":vbcfasAh", words)) != -1;) {
        if (option == 'h') {
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        }
        options->version |= option == 'v';
        options->build |= option == 'b';
        options->scores |= option == 's';
        options->algorithms |= option == 'A';
        options->config |= strchr("cfa", option) != NULL ? UCC_CONFIG_PRINT_CONFIG : 0;
        options->config |= option == 'f' ? UCC_CONFIG_PRINT_HEADER | UCC_CONFIG_PRINT_DOC : 0;
        options->config |= option == 'a' ? UCC_CONFIG_PRINT_HIDDEN : 0;
    }
    if (!options->version && !options->build && !options->scores && !options->algorithms &&
        options->config == 0) {
        info_refuse("choose what to show, such as -v, -c or -A");
    }
}

int main(int argc, char **argv)
{
    options_t options = {0};
    parse_options(argc, argv, &options);

    if (options.version) {
        report_version();
    }
    if (options.build) {
        report_build();
    }
    bool ok = options.config == 0 || info_write_ucc_settings(stdout, options.config, false);
    if (options.scores) {
        report_scores();
    }
    if (options.algorithms) {
        report_algorithms();
    }
    return info_flush() && ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
