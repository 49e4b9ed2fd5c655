/* SPDX-License-Identifier: BSD-3-Clause */
/* Clocks, test data, processes and namespaces for the scenarios. Nothing here calls UCP. */
#include "scenario.h"

#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>

double seconds_on(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

double now(void)
{
    return seconds_on(CLOCK_MONOTONIC);
}

void *zeros(size_t length)
{
    void *buffer = calloc(1, length + 1);
    NEEDS(buffer != NULL);
    return buffer;
}

void *patterned(size_t length, uint64_t seed)
{
    return pattern_fill(zeros(length), length, seed);
}

void verify(const void *buffer, size_t length, uint64_t seed)
{
    size_t offset = pattern_mismatch(buffer, length, seed);
    CHECK(offset == length, "wrong data at byte %zu of %zu", offset, length);
}

int entries_in(const char *directory)
{
    int count = -2; /* "." and ".." */
    DIR *listing = opendir(directory);
    SYSTEM(listing != NULL);
    while (readdir(listing) != NULL) {
        count++;
    }
    closedir(listing);
    return count;
}

int open_descriptors(void)
{
    return entries_in("/proc/self/fd");
}

int mappings_of(const char *name)
{
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    NEEDS(maps != NULL);
    while (fgets(line, sizeof(line), maps) != NULL) {
        count += strstr(line, name) != NULL;
    }
    fclose(maps);
    return count;
}

long memory_kib(const char *field)
{
    char line[200];
    FILE *rollup = fopen("/proc/self/smaps_rollup", "r");
    NEEDS(rollup != NULL);
    do {
        NEEDS(fgets(line, sizeof(line), rollup) != NULL);
    } while (strncmp(line, field, strlen(field)) != 0);
    fclose(rollup);
    return strtol(line + strlen(field), NULL, 10);
}

void capture(int fd)
{
    int memory = memfd_create("capture", 0);
    SYSTEM(memory >= 0 && dup2(memory, fd) == fd);
    close(memory);
}

const char *captured(int fd)
{
    static char text[4096];
    ssize_t length = pread(fd, text, sizeof(text) - 1, 0);
    SYSTEM(length >= 0);
    text[length] = '\0';
    return text;
}

pid_t spawn(void)
{
    pid_t pid = fork();
    NEEDS(pid >= 0);
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    }
    return pid;
}

void kill_rank(int rank)
{
    pid_t pid = rank == me ? getpid() : board->pids[rank];
    board->doomed[rank] = true;
    if (pid > 0) {
        kill(pid, SIGKILL);
    }
}

bool is_gone(int rank)
{
    return board->doomed[rank] && board->pids[rank] == 0;
}

void private_mounts(int flags)
{
    NEEDS(unshare(CLONE_NEWNS | flags) == 0);
    NEEDS(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
}

void private_pids(void)
{
    private_mounts(CLONE_NEWPID);
    if (spawn() != 0) {
        int status;
        SYSTEM(wait(&status) > 0);
        CHECK(!WIFSIGNALED(status), "crashed (%s)", strsignal(WTERMSIG(status)));
        _exit(WEXITSTATUS(status));
    }
    NEEDS(mount("proc", "/proc", "proc", 0, NULL) == 0);
}
