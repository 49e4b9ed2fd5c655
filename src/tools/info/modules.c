/* SPDX-License-Identifier: BSD-3-Clause */

/* The modules that were built lie beside the libraries. */
#include "modules.h"

#include <ucp/api/ucp.h>
#include <ucs/type/text.h>

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <string.h>

void info_list_modules(char *names, size_t size)
{
    Dl_info library;
    char pattern[PATH_MAX] = "";
    glob_t found;

    *names = '\0';
    if (dladdr(ucp_get_version_string(), &library) != 0) {
        snprintf(pattern, sizeof(pattern), "%.*slibuct_*.so",
                 (int)(basename(library.dli_fname) - library.dli_fname), library.dli_fname);
    }
    if (glob(pattern, 0, NULL, &found) == 0) {
        for (size_t i = 0; i < found.gl_pathc; i++) {
            ucs_text_append(names, size, "%s%s", i > 0 ? " " : "", basename(found.gl_pathv[i]));
        }
        globfree(&found);
    }
}
