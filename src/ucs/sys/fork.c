/* SPDX-License-Identifier: BSD-3-Clause */

/* Closing sockets and devices in a forked child. It has no lock, so any thread may fork. */
#include <ucs/sys/fork.h>

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FORK_MAX_DEVICES = 32
};

/* Of a socket or a device. The kernel numbers each of these with 32 bits. */
typedef struct {
    _Atomic uint32_t inode; /* 0 if there is none */
    _Atomic uint32_t dev;
    _Atomic uint32_t rdev;
} fork_file_t;

/* By descriptor. They detect a descriptor that was closed and then reused. */
static fork_file_t fork_files[UCS_FORK_MAX_FDS];
static atomic_int fork_fd_end;
static _Atomic dev_t fork_devices[FORK_MAX_DEVICES];

/* False unless it is a socket or a device. */
static bool fork_stat(int fd, struct stat *info)
{
    return fstat(fd, info) == 0 && (S_ISSOCK(info->st_mode) || S_ISCHR(info->st_mode));
}

static void fork_remember(int fd)
{
    fork_file_t *file = &fork_files[fd];
    struct stat info;

    if (!fork_stat(fd, &info)) {
        file->inode = 0;
        return;
    }
    file->dev = (uint32_t)info.st_dev;
    file->rdev = (uint32_t)info.st_rdev;
    file->inode = (uint32_t)info.st_ino;
}

static bool fork_is_withheld(int fd)
{
    const fork_file_t *file = &fork_files[fd];
    struct stat info;

    return file->inode != 0 && fork_stat(fd, &info) && file->inode == (uint32_t)info.st_ino &&
           file->dev == (uint32_t)info.st_dev && file->rdev == (uint32_t)info.st_rdev;
}

/* `line` is of /proc/self/maps, and the path is all from its first slash. */
static void fork_blank_mapping(const char *line)
{
    const char *path = strchr(line, '/');
    struct stat info;
    char *rest;

    if (path == NULL || strncmp(path, "/dev/", strlen("/dev/")) != 0 || stat(path, &info) != 0 ||
        !S_ISCHR(info.st_mode)) {
        return;
    }
    for (unsigned i = 0; i < FORK_MAX_DEVICES; i++) {
        if (fork_devices[i] == info.st_rdev) {
            uintptr_t start = strtoul(line, &rest, 16);
            if (mmap((void *)start, strtoul(rest + 1, NULL, 16) - start, PROT_READ | PROT_WRITE,
                     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED) {
                return;
            }
        }
    }
}

/* It uses no stdio, whose locks another thread of the parent may have held. */
static void fork_blank_devices(void)
{
    int fd = fork_devices[0] != 0 ? open("/proc/self/maps", O_RDONLY | O_CLOEXEC) : -1;
    char chunk[4096];
    char line[256];
    size_t used = 0;

    for (ssize_t count; fd >= 0 && (count = read(fd, chunk, sizeof(chunk))) > 0;) {
        for (ssize_t i = 0; i < count; i++) {
            if (chunk[i] == '\n') {
                line[used] = '\0';
                fork_blank_mapping(line);
                used = 0;
            } else if (used < sizeof(line) - 1) {
                line[used++] = chunk[i];
            }
        }
    }
    if (fd >= 0) {
        close(fd);
    }
}

/* The numbers stay taken, since the child's copies of the workers still name them. */
static void fork_drop_sockets(void)
{
    int placeholder = -1;

    fork_blank_devices();
    for (int fd = 0; fd < fork_fd_end; fd++) {
        if (!fork_is_withheld(fd)) {
            continue;
        }
        if (placeholder < 0) {
            placeholder = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        }
        if (placeholder < 0 || dup3(placeholder, fd, O_CLOEXEC) < 0) {
            close(fd);
        }
    }
    if (placeholder >= 0) {
        close(placeholder);
    }
}

static void fork_register(void)
{
    pthread_atfork(NULL, NULL, fork_drop_sockets);
}

int ucs_fork_withhold(int fd)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (fd >= 0 && fd < UCS_FORK_MAX_FDS) {
        pthread_once(&once, fork_register);
        fork_remember(fd);
        int end = fork_fd_end;
        while (end <= fd && !atomic_compare_exchange_weak(&fork_fd_end, &end, fd + 1)) {
        }
    }
    return fd;
}

void ucs_fork_withhold_device(int fd)
{
    struct stat info;

    if (fstat(ucs_fork_withhold(fd), &info) != 0) {
        return;
    }
    for (unsigned i = 0; i < FORK_MAX_DEVICES; i++) {
        dev_t known = 0;
        if (atomic_compare_exchange_strong(&fork_devices[i], &known, info.st_rdev) ||
            known == info.st_rdev) {
            return;
        }
    }
}
