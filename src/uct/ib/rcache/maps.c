/* SPDX-License-Identifier: BSD-3-Clause */

/* From Linux 6.11 the file answers for one address. Before that, all its lines have to be read. */
#include <uct/ib/rcache/maps.h>

#include <ucs/sys/math.h>

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

/* The argument of the kernel's PROCMAP_QUERY, which older headers lack. */
typedef struct {
    uint64_t size;
    uint64_t flags;
    uint64_t address;
    uint64_t start;
    uint64_t end;
    uint64_t unused[5];
    uint32_t name_size;
    uint32_t build_id_size;
    uint64_t name;
    uint64_t build_id;
} maps_query_t;

#define MAPS_QUERY _IOWR('f', 17, maps_query_t)

typedef struct {
    uct_span_t span;
    bool has_segment;
} maps_found_t;

static void maps_add(maps_found_t *found, uintptr_t start, uintptr_t end, bool is_segment)
{
    found->span = (uct_span_t){ucs_min(found->span.start, start), ucs_max(found->span.end, end)};
    found->has_segment |= is_segment;
}

static bool maps_query(int fd, uct_span_t wanted, maps_found_t *found)
{
    char name[PATH_MAX];

    for (uintptr_t address = wanted.start; address < wanted.end;) {
        maps_query_t query = {.size = sizeof(query),
                              .address = address,
                              .name_size = sizeof(name),
                              .name = (uintptr_t)name};
        memset(name, 0, sizeof("/SYSV"));
        if (ioctl(fd, MAPS_QUERY, &query) != 0 || query.end <= address) {
            return false;
        }
        maps_add(found, query.start, query.end, strncmp(name, "/SYSV", strlen("/SYSV")) == 0);
        address = query.end;
    }
    return true;
}

static void maps_parse(FILE *maps, uct_span_t wanted, maps_found_t *found)
{
    char *line = NULL;
    size_t size = 0;

    for (uintptr_t end = 0; end < wanted.end && getline(&line, &size, maps) > 0;) {
        char *dash;
        uintptr_t start = strtoull(line, &dash, 16);
        end = strtoull(dash + 1, NULL, 16);
        if (wanted.start < end && start < wanted.end) {
            maps_add(found, start, end, strstr(line, " /SYSV") != NULL);
        }
    }
    free(line);
}

bool uct_maps_widen(uct_span_t *span)
{
    maps_found_t found = {.span = *span};
    FILE *maps = fopen("/proc/self/maps", "re");

    if (maps != NULL) {
        if (!maps_query(fileno(maps), *span, &found)) {
            maps_parse(maps, *span, &found);
        }
        fclose(maps);
    }
    *span = found.span;
    return !found.has_segment;
}
