/* SPDX-License-Identifier: BSD-3-Clause */

/* Reading sysfs and the launcher's environment. */
#include <uct/ib/base/node.h>

#include <ucs/sys/math.h>
#include <ucs/type/text.h>

#include <ctype.h>
#include <glob.h>
#include <limits.h>
#include <numa.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    NODE_TEXT_MAX = 256,
    NODE_USUAL_TRAFFIC_CLASS = 106, /* DSCP 26, and able to take ECN marks */
    NODE_MAX_CPUS = 8192
};

static bool node_read(const char *folder, const char *name, const char *key, char *text)
{
    char path[PATH_MAX];

    return snprintf(path, sizeof(path), "%s/%s", folder, name) < PATH_MAX &&
           ucs_text_from_file(path, key, text, NODE_TEXT_MAX);
}

/* -1 unless there is one. */
static int node_read_number(const char *folder, const char *name, const char *key)
{
    char text[NODE_TEXT_MAX];
    const char *rest = text;
    uint64_t number;

    return node_read(folder, name, key, text) && ucs_text_take_number(&rest, &number) &&
                   number <= INT_MAX
               ? (int)number
               : -1;
}

/* The folder `below` the port's device, followed by the port's number if `numbered`. */
static void node_folder(char *folder, const char *root, const char *port, const char *below,
                        bool numbered)
{
    int length = (int)strcspn(port, ":");

    snprintf(folder, PATH_MAX, "%s/sys/class/infiniband/%.*s/%s/%s", root, length, port, below,
             numbered && port[length] != '\0' ? port + length + 1 : "");
}

static unsigned node_count_folders(const char *path)
{
    unsigned count = 0;

    for (; *path != '\0'; path++) {
        count += *path == '/';
    }
    return count;
}

/* A real path runs .../pciDOMAIN:BUS/ROOT_PORT/..., with a folder for each bridge on the way. */
static unsigned node_pci_links(const char *first, const char *second)
{
    char a[PATH_MAX];
    char b[PATH_MAX];
    size_t shared = 0;

    if (realpath(first, a) == NULL || realpath(second, b) == NULL) {
        return UCT_IB_BEYOND_SWITCH;
    }
    for (size_t i = 0; a[i] != '\0' && a[i] == b[i]; i++) {
        shared = a[i] == '/' ? i : shared;
    }

    unsigned links = node_count_folders(a + shared) + node_count_folders(b + shared);
    a[shared] = '\0';
    const char *last = strrchr(a, '/');
    return last != NULL && strchr(last, ':') != NULL && strchr(last, '.') != NULL
               ? links
               : UCT_IB_BEYOND_SWITCH;
}

unsigned uct_ib_node_distance(const char *root, const char *port, const char *gpu, int numa_node)
{
    char adapter[PATH_MAX];
    char folder[PATH_MAX];

    node_folder(adapter, root, port, "device", false);
    if (gpu != NULL) {
        snprintf(folder, sizeof(folder), "%s/sys/bus/pci/devices/%s", root, gpu);
        /* The driver writes a bus id in capitals, and the kernel does not. */
        for (char *letter = strrchr(folder, '/'); *letter != '\0'; letter++) {
            *letter = (char)tolower((unsigned char)*letter);
        }

        unsigned links = node_pci_links(adapter, folder);
        if (links < UCT_IB_BEYOND_SWITCH) {
            return links;
        }
        int of_gpu = node_read_number(folder, "numa_node", "");
        numa_node = of_gpu >= 0 ? of_gpu : numa_node;
    }

    int node = numa_node >= 0 ? node_read_number(adapter, "numa_node", "") : -1;
    return UCT_IB_BEYOND_SWITCH +
           (node >= 0 && node != numa_node ? ucs_max(numa_distance(numa_node, node), 1) : 0);
}

static bool node_link_is_down(const char *root, const char *name)
{
    char folder[PATH_MAX];
    char text[NODE_TEXT_MAX];

    snprintf(folder, sizeof(folder), "%s/sys/class/net/%s/bonding_slave", root, name);
    return node_read(folder, "mii_status", "", text) && strcmp(text, "up") != 0;
}

/* GID 0 belongs to the bond itself, whatever VLANs are on top of that. */
unsigned uct_ib_node_links(const char *root, const char *port)
{
    char folder[PATH_MAX];
    char text[NODE_TEXT_MAX];
    unsigned count = 0;

    node_folder(folder, root, port, "ports", true);
    if (!node_read(folder, "gid_attrs/ndevs/0", "", text)) {
        return 1;
    }

    snprintf(folder, sizeof(folder), "%s/sys/class/net/%s/bonding", root, text);
    if (node_read(folder, "mode", "active-backup", text) ||
        !node_read(folder, "slaves", "", text)) {
        return 1;
    }
    for (char *rest = text, *name; (name = strsep(&rest, " ")) != NULL;) {
        count += *name != '\0' && !node_link_is_down(root, name);
    }
    return ucs_max(count, 1);
}

/* NVIDIA's own driver has this file, and the kernel's does not. */
uint8_t uct_ib_node_traffic_class(const char *root, const char *port)
{
    char folder[PATH_MAX];

    node_folder(folder, root, port, "tc", true);
    int global = node_read_number(folder, "traffic_class", "Global tclass=");
    return global >= 0 && global <= UINT8_MAX ? (uint8_t)global : NODE_USUAL_TRAFFIC_CLASS;
}

bool uct_ib_node_find_active(const char *root, const ucs_config_allow_list_t *wanted, char *port,
                             size_t size)
{
    char pattern[PATH_MAX];
    char text[NODE_TEXT_MAX];
    glob_t folders = {0};
    bool found = false;

    snprintf(pattern, sizeof(pattern), "%s/sys/class/infiniband/*/ports/*", root);
    size_t count = glob(pattern, 0, NULL, &folders) == 0 ? folders.gl_pathc : 0;
    for (size_t i = 0; i < count && !found; i++) {
        const char *name = folders.gl_pathv[i] + strlen(root) + strlen("/sys/class/infiniband/");
        snprintf(port, size, "%.*s:%s", (int)strcspn(name, "/"), name, strrchr(name, '/') + 1);
        found = ucs_config_allows(wanted, port) &&
                node_read(folders.gl_pathv[i], "state", "", text) && strstr(text, "ACTIVE") != NULL;
    }
    globfree(&folders);
    return found;
}

/* One launcher may run inside another, so the innermost come first in `names`. */
static bool node_ask_launcher(const char *const *names, uint64_t *number_p)
{
    for (; *names != NULL; names++) {
        const char *text = getenv(*names);
        if (text != NULL && ucs_text_take_number(&text, number_p)) {
            return true;
        }
    }
    return false;
}

size_t uct_ib_node_job_ranks(void)
{
    static const char *const names[] = {"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE",
                                        "SLURM_STEP_NUM_TASKS", NULL};
    uint64_t ranks;

    return node_ask_launcher(names, &ranks) ? ranks : 0;
}

/* Slurm lists the counts of all nodes, as in "2,4(x3)". Returns the largest. */
static size_t node_ask_slurm(void)
{
    const char *text = getenv("SLURM_STEP_TASKS_PER_NODE");
    uint64_t most = 0;

    for (uint64_t count; text != NULL && ucs_text_take_number(&text, &count);) {
        most = ucs_max(most, count);
        text += strcspn(text, ",");
        ucs_text_take_char(&text, ',');
    }
    return most;
}

size_t uct_ib_node_ranks(void)
{
    static const char *const names[] = {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE",
                                        "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE", NULL};
    uint64_t ranks;

    return node_ask_launcher(names, &ranks) ? ranks : node_ask_slurm();
}

unsigned uct_ib_node_turn(void)
{
    static const char *const names[] = {"LOCAL_RANK",      "OMPI_COMM_WORLD_LOCAL_RANK",
                                        "MPI_LOCALRANKID", "PALS_LOCAL_RANKID",
                                        "SLURM_LOCALID",   NULL};
    cpu_set_t allowed[NODE_MAX_CPUS / CPU_SETSIZE];
    unsigned cpu = 0;
    uint64_t rank;

    if (node_ask_launcher(names, &rank)) {
        return (unsigned)rank;
    }
    if (sched_getaffinity(0, sizeof(allowed), allowed) == 0) {
        while (cpu < NODE_MAX_CPUS && !CPU_ISSET_S(cpu, sizeof(allowed), allowed)) {
            cpu++;
        }
    }
    return cpu;
}

/* AMD's from Zen on, and Intel's Sapphire, Emerald and Granite Rapids, and Sierra Forest. */
bool uct_ib_node_wants_relaxed_ordering(ucs_cpu_id_t cpu)
{
    if (cpu.vendor == UCS_CPU_VENDOR_AMD) {
        return cpu.family >= 0x17;
    }
    return cpu.vendor == UCS_CPU_VENDOR_INTEL && cpu.family == 6 &&
           (cpu.model == 0x8f || cpu.model == 0xcf || (cpu.model >= 0xad && cpu.model <= 0xaf));
}
