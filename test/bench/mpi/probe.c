/* SPDX-License-Identifier: BSD-3-Clause */
#include "probe.h"

#include <err.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum {
    BATCHES = 5,
    ROUND_TRIPS = 100
};

/* The file must be new or empty when the job starts. */
static atomic_long *map_counter(const char *path)
{
    int fd = open(path, O_RDWR | O_CREAT, 0600);
    if (fd < 0 || ftruncate(fd, sizeof(atomic_long)) != 0) {
        err(1, "BENCH_PROBE=%s", path);
    }
    void *counter = mmap(NULL, sizeof(atomic_long), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (counter == MAP_FAILED) {
        err(1, "cannot map %s", path);
    }
    close(fd);
    return counter;
}

static double nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* A hypervisor moves virtual cores at any time, which changes this distance, and every timing with
 * it, severalfold. The ranks pass a counter to and fro, with no library between them. */
double core_distance(int rank)
{
    static atomic_long *counter;
    static long trips;

    const char *path = getenv("BENCH_PROBE");
    if (path == NULL || rank > 1) {
        return 0;
    }
    if (counter == NULL) {
        counter = map_counter(path);
    }

    /* The median leaves out the wait for the other rank to arrive, and an interrupt. */
    double batches[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = nanoseconds();
        for (int i = 0; i < ROUND_TRIPS; i++) {
            long my_turn = 2 * trips++ + rank;
            while (atomic_load(counter) != my_turn) {
            }
            atomic_store(counter, my_turn + 1);
        }
        batches[batch] = (nanoseconds() - start) / (2 * ROUND_TRIPS);
    }
    qsort(batches, BATCHES, sizeof(*batches), ascending);
    return batches[BATCHES / 2];
}

void print_loaded_libraries(FILE *stream)
{
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    if (maps == NULL) {
        err(1, "/proc/self/maps");
    }
    while (fgets(line, sizeof(line), maps) != NULL) {
        if (strstr(line, " r-xp ") != NULL &&
            (strstr(line, "/libucp.so") != NULL || strstr(line, "/libucc.so") != NULL)) {
            fprintf(stream, "loaded %s", strchr(line, '/'));
        }
    }
    fclose(maps);
}
