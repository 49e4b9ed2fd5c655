/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Parsing sysfs, procfs and cgroupfs. The formats are in the kernel's Documentation folder:
 * ABI/testing/sysfs-devices-system-cpu, admin-guide/cgroup-v2.rst, scheduler/sched-bwc.rst, and
 * for mountinfo, proc(5).
 */
#include <ucs/sys/topology.h>

#include <ucs/sys/math.h>
#include <ucs/type/text.h>

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    TOPOLOGY_TEXT_MAX = 256,
    TOPOLOGY_MAX_CACHES = 8,
    TOPOLOGY_MAX_CPUS = 8192,
    TOPOLOGY_LIST_MAX = 4096,
    TOPOLOGY_MAX_NODES = 1 << 16
};

/* The first line of a file, in TOPOLOGY_TEXT_MAX bytes. */
static bool read_line(const char *folder, const char *name, char *text)
{
    char path[PATH_MAX];

    return snprintf(path, sizeof(path), "%s/%s", folder, name) < PATH_MAX &&
           ucs_text_from_file(path, "", text, TOPOLOGY_TEXT_MAX);
}

/* 0 unless the file holds a number followed by `unit`. */
static uint64_t read_number(const char *folder, const char *name, const char *unit)
{
    char text[TOPOLOGY_TEXT_MAX];
    const char *rest = text;
    uint64_t number;

    return read_line(folder, name, text) && ucs_text_take_number(&rest, &number) &&
                   strcmp(rest, unit) == 0
               ? number
               : 0;
}

/* Arm firmware often gives a cache's level and type, but not its size. */
static void read_caches(const char *root, unsigned cpu, size_t *caches)
{
    for (unsigned index = 0; index < TOPOLOGY_MAX_CACHES; index++) {
        char folder[PATH_MAX];
        char type[TOPOLOGY_TEXT_MAX];

        snprintf(folder, sizeof(folder), "%s/sys/devices/system/cpu/cpu%u/cache/index%u", root, cpu,
                 index);
        if (!read_line(folder, "type", type)) {
            return;
        }
        if (strcmp(type, "Data") != 0 && strcmp(type, "Unified") != 0) {
            continue;
        }

        uint64_t level = read_number(folder, "level", "");
        if (level >= 1 && level <= UCS_CACHE_LEVELS) {
            caches[level - 1] = read_number(folder, "size", "K") * UCS_KIB;
        }
    }
}

static unsigned count_nodes(const char *list)
{
    unsigned count = 0;

    do {
        uint64_t first, last;
        if (!ucs_text_take_range(&list, &first, &last) || last >= TOPOLOGY_MAX_NODES) {
            return 0;
        }
        count += last - first + 1;
    } while (ucs_text_take_char(&list, ','));
    return *list == '\0' ? count : 0;
}

bool ucs_topology_netif_is_far(const char *root, const char *name)
{
    cpu_set_t allowed[TOPOLOGY_MAX_CPUS / CPU_SETSIZE];
    char path[PATH_MAX], text[TOPOLOGY_LIST_MAX];
    const char *list = text;

    /* "eth0:1" is a second address of eth0. */
    snprintf(path, sizeof(path), "%s/sys/class/net/%.*s/device/local_cpulist", root,
             (int)strcspn(name, ":"), name);
    if (!ucs_text_from_file(path, "", text, sizeof(text)) ||
        sched_getaffinity(0, sizeof(allowed), allowed) != 0) {
        return false;
    }

    do {
        uint64_t first, last;
        if (!ucs_text_take_range(&list, &first, &last)) {
            return false;
        }
        for (uint64_t cpu = first; cpu <= last && cpu < TOPOLOGY_MAX_CPUS; cpu++) {
            if (CPU_ISSET_S(cpu, sizeof(allowed), allowed)) {
                return false;
            }
        }
    } while (ucs_text_take_char(&list, ','));
    return *list == '\0';
}

ucs_topology_t ucs_topology_read(const char *root, unsigned cpu)
{
    ucs_topology_t topology = {0};
    char text[TOPOLOGY_TEXT_MAX];

    read_caches(root, cpu, topology.caches);
    if (read_line(root, "sys/devices/system/node/online", text)) {
        topology.numa_nodes = count_nodes(text);
    }
    return topology;
}

/* This process's group in the hierarchy that has the cpu controller. */
typedef struct {
    bool is_v1;
    char path[PATH_MAX];
} cgroup_t;

static FILE *open_proc(const char *root, const char *name)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/proc/self/%s", root, name);
    return fopen(path, "re");
}

/* Splits the comma-separated list in place. */
static bool lists_cpu(char *list)
{
    while (list != NULL) {
        if (strcmp(strsep(&list, ",\n"), "cpu") == 0) {
            return true;
        }
    }
    return false;
}

/* Lines are "ID:CONTROLLERS:PATH", and v2's has no controllers. A v1 line for cpu overrides it. */
static bool cgroup_find(const char *root, cgroup_t *group)
{
    FILE *file = open_proc(root, "cgroup");
    if (file == NULL) {
        return false;
    }

    char *line = NULL;
    size_t size = 0;
    *group = (cgroup_t){0};
    while (!group->is_v1 && getline(&line, &size, file) > 0) {
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (path != NULL && (*controllers == '\0' || lists_cpu(controllers))) {
            group->is_v1 = *controllers != '\0';
            snprintf(group->path, sizeof(group->path), "%s", strsep(&path, "\n"));
        }
    }
    free(line);
    fclose(file);

    /* "/.." leads out of the cgroup namespace, to a group that is not visible. */
    return group->path[0] == '/' && strncmp(group->path, "/..", 3) != 0;
}

/* mountinfo writes a space or a backslash in a path as a backslash and three octal digits. */
static const char *unescape(char *text)
{
    char *out = text;

    for (const char *in = text; *in != '\0'; out++) {
        if (in[0] == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 4;
        } else {
            *out = *in++;
        }
    }
    *out = '\0';
    return text;
}

/* Skips `count` fields that end with a space, and takes the next. NULL if there are too few. */
static char *take_field(char **text, unsigned count)
{
    while (count-- > 0) {
        strsep(text, " ");
    }
    return strsep(text, " ");
}

/*
 * If this line of mountinfo is a mount that shows the group, returns the group's path below the
 * mount point. A line is "ID PARENT DEVICE SUBTREE POINT OPTIONS... - TYPE SOURCE OPTIONS". A
 * container without a cgroup namespace has only its own subtree mounted.
 */
static const char *cgroup_below_mount(const cgroup_t *group, char *line, const char **point_p)
{
    char *subtree = take_field(&line, 3);
    char *point = take_field(&line, 0);
    char *tail = line != NULL ? strstr(line, " - ") : NULL;
    const char *type = take_field(&tail, 2);

    if (type == NULL || strcmp(type, group->is_v1 ? "cgroup" : "cgroup2") != 0 ||
        (group->is_v1 && !lists_cpu(take_field(&tail, 1)))) {
        return NULL;
    }

    size_t length = strcmp(unescape(subtree), "/") == 0 ? 0 : strlen(subtree);
    if (strncmp(group->path, subtree, length) != 0 ||
        (group->path[length] != '/' && group->path[length] != '\0')) {
        return NULL;
    }

    *point_p = unescape(point);
    return group->path + length;
}

/* No limit is "-1" in v1's cpu.cfs_quota_us, and "max PERIOD" in v2's cpu.max. */
static double cgroup_own_quota(const char *folder, bool is_v1)
{
    char text[TOPOLOGY_TEXT_MAX];
    const char *rest = text;
    uint64_t quota;
    uint64_t period;

    if (is_v1) {
        quota = read_number(folder, "cpu.cfs_quota_us", "");
        period = read_number(folder, "cpu.cfs_period_us", "");
    } else if (!read_line(folder, "cpu.max", text) || !ucs_text_take_number(&rest, &quota) ||
               !ucs_text_take_char(&rest, ' ') || !ucs_text_take_number(&rest, &period) ||
               *rest != '\0') {
        return 0;
    }
    return period != 0 ? (double)quota / (double)period : 0;
}

/* Walks from the group up to the mount point. */
static double cgroup_lowest_quota(const char *root, const char *point, const char *below,
                                  bool is_v1)
{
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof(folder), "%s%s%s", root, point, below) >= PATH_MAX) {
        return 0;
    }

    char *path = folder + strlen(root) + strlen(point);
    double lowest = 0;
    for (char *end = path + strlen(path); end != NULL; end = strrchr(path, '/')) {
        *end = '\0';
        double quota = cgroup_own_quota(folder, is_v1);
        if (quota > 0 && (lowest == 0 || quota < lowest)) {
            lowest = quota;
        }
    }
    return lowest;
}

double ucs_topology_cpu_quota(const char *root)
{
    cgroup_t group;
    FILE *mounts = cgroup_find(root, &group) ? open_proc(root, "mountinfo") : NULL;
    if (mounts == NULL) {
        return 0;
    }

    char *line = NULL;
    size_t size = 0;
    double quota = 0;
    while (quota == 0 && getline(&line, &size, mounts) > 0) {
        const char *point;
        const char *below = cgroup_below_mount(&group, line, &point);
        if (below != NULL) {
            quota = cgroup_lowest_quota(root, point, below, group.is_v1);
        }
    }
    free(line);
    fclose(mounts);
    return quota;
}
