/* SPDX-License-Identifier: BSD-3-Clause */

/* Closing sockets in a forked child. There is no lock here, so any thread may fork at any time. */
#include <ucs/sys/fork.h>

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* By descriptor. The inode detects a descriptor that was closed and then reused. */
static _Atomic uint32_t fork_inodes[UCS_FORK_MAX_FDS];
static atomic_int fork_fd_end;

/* 0 unless it is a socket. The kernel numbers those with 32 bits. */
static uint32_t fork_inode_of(int fd)
{
    struct stat info;
    return fstat(fd, &info) == 0 && S_ISSOCK(info.st_mode) ? (uint32_t)info.st_ino : 0;
}

/* The numbers stay taken, since the child's copies of the workers still name them. */
static void fork_drop_sockets(void)
{
    int placeholder = -1;

    for (int fd = 0; fd < fork_fd_end; fd++) {
        if (fork_inodes[fd] == 0 || fork_inodes[fd] != fork_inode_of(fd)) {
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
        fork_inodes[fd] = fork_inode_of(fd);
        int end = fork_fd_end;
        while (end <= fd && !atomic_compare_exchange_weak(&fork_fd_end, &end, fd + 1)) {
        }
    }
    return fd;
}
