/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Reading a process's place from sysfs. The files are described in the kernel's Documentation/ABI:
 * sysfs-devices-system-cpu and sysfs-devices-node.
 */
#include <ucs/sys/place.h>

#include <ucs/type/text.h>

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

enum {
    PLACE_TEXT_MAX = 4096, /* a list of every other CPU has no ranges */
    PLACE_MAX_ID = 999999999,
    PLACE_MAX_CACHES = 8
};

static bool read_line(const char *folder, const char *entry, const char *name, char *text)
{
    char path[PATH_MAX];

    return snprintf(path, sizeof(path), "%s/%s/%s", folder, entry, name) < PATH_MAX &&
           ucs_text_from_file(path, "", text, PLACE_TEXT_MAX);
}

/* The file lists a domain's CPUs, as in "0-3,8". Its id is one more than the first of them. */
static uint32_t read_domain(const char *folder, const char *entry, const char *name,
                            const cpu_set_t *cpus)
{
    char text[PLACE_TEXT_MAX];
    const char *list = text;
    cpu_set_t outside = *cpus;
    uint32_t id = 0;

    if (!read_line(folder, entry, name, text)) {
        return 0;
    }
    do {
        uint64_t first, last;
        if (!ucs_text_take_range(&list, &first, &last) || last > PLACE_MAX_ID) {
            return 0;
        }
        for (uint64_t cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++) {
            CPU_CLR(cpu, &outside);
        }
        id = id != 0 ? id : (uint32_t)first + 1;
    } while (ucs_text_take_char(&list, ','));
    return *list == '\0' && CPU_COUNT(&outside) == 0 ? id : 0;
}

/* A CPU's folder has a link to that of its node. */
static uint32_t read_numa_node(const char *folder, const cpu_set_t *cpus)
{
    DIR *entries = opendir(folder);
    uint32_t id = 0;

    if (entries == NULL) {
        return 0;
    }
    for (const struct dirent *entry; id == 0 && (entry = readdir(entries)) != NULL;) {
        if (strncmp(entry->d_name, "node", strlen("node")) == 0) {
            id = read_domain(folder, entry->d_name, "cpulist", cpus);
        }
    }
    closedir(entries);
    return id;
}

static uint32_t read_last_cache(const char *folder, const cpu_set_t *cpus)
{
    char last[sizeof("cache/index0")] = "";
    uint64_t highest = 0;

    for (unsigned index = 0; index < PLACE_MAX_CACHES; index++) {
        char entry[sizeof(last)];
        char text[PLACE_TEXT_MAX];
        const char *rest = text;
        uint64_t level;

        snprintf(entry, sizeof(entry), "cache/index%u", index);
        if (!read_line(folder, entry, "level", text) || !ucs_text_take_number(&rest, &level)) {
            break;
        }
        if (level > highest) {
            highest = level;
            memcpy(last, entry, sizeof(last));
        }
    }
    return highest != 0 ? read_domain(folder, last, "shared_cpu_list", cpus) : 0;
}

ucs_place_t ucs_place_read(const char *root, const cpu_set_t *cpus)
{
    char folder[PATH_MAX];
    unsigned cpu = 0;

    while (cpu < CPU_SETSIZE && !CPU_ISSET(cpu, cpus)) {
        cpu++;
    }
    snprintf(folder, sizeof(folder), "%s/sys/devices/system/cpu/cpu%u", root, cpu);
    return (ucs_place_t){{
        [UCS_PLACE_SOCKET] = read_domain(folder, "topology", "core_siblings_list", cpus),
        [UCS_PLACE_NUMA_NODE] = read_numa_node(folder, cpus),
        [UCS_PLACE_CACHE] = read_last_cache(folder, cpus),
    }};
}

bool ucs_place_parse(const char *text, ucs_place_t *place_p)
{
    ucs_place_t place = {{0}};
    unsigned level = 0;

    do {
        uint64_t id;
        if (level == UCS_PLACE_LEVELS || !ucs_text_take_number(&text, &id) || id > PLACE_MAX_ID) {
            return false;
        }
        place.ids[level++] = (uint32_t)id + 1;
    } while (ucs_text_take_char(&text, '.'));
    if (*text != '\0') {
        return false;
    }
    *place_p = place;
    return true;
}
