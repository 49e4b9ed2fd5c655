/* SPDX-License-Identifier: BSD-3-Clause */

/* The library's version and build, and the machine. */
#include "info.h"
#include "modules.h"
#include "output.h"

#include <ucc/api/ucc.h>
#include <ucs/config/config.h>
#include <ucs/sys/profile.h>
#include <ucs/type/text.h>

#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

/* Scripts look for the first three rows, so they are worded as UCX's are. */
void info_print_version(void)
{
    Dl_info library;

    info_begin("version");
    info_row("Library version", "%s", ucp_get_version_string());
    /* The text lies in the library, while a function's address may be this program's stub. */
    if (dladdr(ucp_get_version_string(), &library) != 0) {
        info_row("Library path", "%s", library.dli_fname);
    }
    info_row("API headers version", "%d.%d.0", UCP_API_MAJOR, UCP_API_MINOR);
    info_row("UCC version", "%s", ucc_get_version_string());
    info_row("Implementation", "%s", PACKAGE_STRING);
    info_end();
}

static void print_settings_folders(void)
{
    info_capture_t capture;
    FILE *stream = info_capture_begin(&capture);

    for (unsigned i = 0; i < UCS_CONFIG_FOLDERS; i++) {
        char folder[PATH_MAX];
        if (ucs_config_folder(i, folder)) {
            fprintf(stream, "%s%s", i > 0 ? ":" : "", folder);
        }
    }

    char *text = info_capture_end(&capture);
    info_row("Settings folders", "%s", text);
    free(text);
}

static void print_modules(void)
{
    char names[256];

    info_list_modules(names, sizeof(names));
    info_row("Modules", "%s", *names != '\0' ? names : "none");
}

void info_print_build(void)
{
    info_begin("build");
    info_row("Compiler version", "%s", __VERSION__);
    print_modules();
    print_settings_folders();
#ifdef NDEBUG
    info_row("Assertions", "no");
#else
    info_row("Assertions", "yes");
#endif
#ifdef HAVE_VALGRIND_MEMCHECK_H
    info_row("Valgrind annotations", "yes");
#else
    info_row("Valgrind annotations", "no");
#endif
    info_end();
}

static void print_from_file(const char *label, const char *path, const char *key)
{
    char value[128];

    if (ucs_text_from_file(path, key, value, sizeof(value))) {
        info_row(label, "%s", value);
    }
}

static void print_size(const char *label, size_t size)
{
    char text[32];

    info_row(label, "%s", ucs_config_format_size(size, text, sizeof(text)));
}

/* What the system does not report has no row. */
static void print_topology(const ucs_topology_t *topology)
{
    static const char *const caches[UCS_CACHE_LEVELS] = {"L1 data cache", "L2 cache", "L3 cache"};
    double quota = ucs_profile_cpu_quota();

    for (unsigned i = 0; i < UCS_CACHE_LEVELS; i++) {
        if (topology->caches[i] != 0) {
            print_size(caches[i], topology->caches[i]);
        }
    }
    if (topology->numa_nodes != 0) {
        info_number("NUMA nodes", topology->numa_nodes, NULL);
    }
    if (quota > 0) {
        info_row("CPU quota", "%g CPUs", quota);
    } else {
        info_row("CPU quota", "none");
    }
}

static void print_profile(const ucs_profile_t *profile)
{
    info_row("Profile", "%s (%s)", profile->name, profile->measured ? "measured" : "not measured");
    print_size("Usable cache", profile->cache_size);
    info_number("Copy bandwidth", profile->copy_bandwidth / 1e6, "MB/s");
    info_number("Shared memory bandwidth", profile->ring_bandwidth / 1e6, "MB/s");
    info_number("CMA bandwidth", profile->kernel_bandwidth / 1e6, "MB/s");
    info_number("CMA overhead", profile->kernel_overhead * 1e9, "ns");
    info_row("Vector copies", "%s", profile->copies_by_vectors ? "yes" : "no");
    print_size("Longest memcpy", profile->copy_piece != 0 ? profile->copy_piece : SIZE_MAX);
    print_size("Streaming to far cores from", profile->stream_from);
    info_row("Plain writes", "%s", profile->writes_plainly ? "yes" : "no");
    print_size("Reuse delay", profile->reuse_after);
}

void info_print_system(void)
{
    struct utsname kernel;
    ucs_config_fact_t fact;
    cpu_set_t cpus;

    info_begin("system");
    if (uname(&kernel) == 0) {
        info_row("Kernel", "%s %s %s", kernel.sysname, kernel.release, kernel.machine);
    }
    for (unsigned i = 0; (fact = ucs_config_fact(i)).name != NULL; i++) {
        info_row(fact.name, "%s", fact.value);
    }
    info_number("Online CPUs", (double)sysconf(_SC_NPROCESSORS_ONLN), NULL);
    if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0) {
        info_number("Usable CPUs", CPU_COUNT(&cpus), NULL);
    }
    print_from_file("NUMA nodes online", "/sys/devices/system/node/online", "");
    print_from_file("Memory", "/proc/meminfo", "MemTotal");
    info_number("Page size", (double)sysconf(_SC_PAGESIZE), NULL);
    print_topology(&ucs_profile()->topology);
    print_profile(ucs_profile());
    info_end();
}
