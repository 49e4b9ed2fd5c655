/* SPDX-License-Identifier: BSD-3-Clause */

/* Other processes' descriptors, through /proc and pidfd_getfd(). */
#include <uct/shm/file.h>

#include <ucs/sys/limits.h>
#include <ucs/sys/machine.h>
#include <ucs/type/hash_func.h>

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct {
    char text[48];
} file_path_t;

/* The kernel gives the initial namespaces these fixed inodes. */
static const ino_t file_initial_pid_namespace = 0xeffffffc;
static const ino_t file_initial_user_namespace = 0xeffffffd;

static file_path_t file_path(const shm_file_t *file)
{
    file_path_t path;

    snprintf(path.text, sizeof(path.text), "/proc/%d/fd/%d", file->pid, file->fd);
    return path;
}

static ino_t file_inode_at(const char *path)
{
    struct stat info;
    return stat(path, &info) == 0 ? info.st_ino : 0;
}

/* Opening or closing some other file could have side effects, so this comes first. */
static bool file_matches(const shm_file_t *file, const struct stat *info)
{
    return (S_ISREG(info->st_mode) || S_ISFIFO(info->st_mode)) && info->st_ino == file->inode;
}

shm_file_t shm_file_describe(int fd)
{
    struct stat info = {0};

    fstat(fd, &info);
    return (shm_file_t){info.st_ino, ucs_machine_namespace_id("pid"), getpid(), fd};
}

int shm_file_find(const shm_file_t *file)
{
    file_path_t path = file_path(file);
    struct stat info;

    if (stat(path.text, &info) != 0) {
        return errno;
    }
    return file_matches(file, &info) ? 0 : ESTALE;
}

static int file_open_process(const shm_file_t *file)
{
#ifdef SYS_pidfd_getfd
    return (int)syscall(SYS_pidfd_open, file->pid, 0);
#else
    errno = ENOSYS;
    return -1;
#endif
}

/* Closes `fd` unless it is the file. */
static int file_keep_if_right(const shm_file_t *file, int fd)
{
    struct stat info;

    if (fd >= 0 && (fstat(fd, &info) != 0 || !file_matches(file, &info))) {
        close(fd);
        errno = ESTALE;
        return -1;
    }
    return fd;
}

static int file_open_by_pidfd(const shm_file_t *file)
{
    int process = file_open_process(file);
    int fd = -1;

#ifdef SYS_pidfd_getfd
    if (process >= 0) {
        /* The new descriptor is close-on-exec. */
        fd = (int)syscall(SYS_pidfd_getfd, process, file->fd, 0);
        int error = errno;
        close(process);
        errno = error;
    }
#endif
    return fd;
}

/* /proc comes first: Yama lets a sibling look there, and refuses it pidfd_getfd(). */
static int file_open_once(const shm_file_t *file)
{
    file_path_t path = file_path(file);
    struct stat info;

    if (file->pid == getpid()) {
        bool matches = fstat(file->fd, &info) == 0 && file_matches(file, &info);
        errno = ESTALE;
        return matches ? fcntl(file->fd, F_DUPFD_CLOEXEC, 0) : -1;
    }

    errno = shm_file_find(file);
    int fd = errno == 0 ? open(path.text, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK) : -1;
    if (fd < 0 && errno != ESTALE && errno != EMFILE) {
        fd = file_open_by_pidfd(file);
    }
    return file_keep_if_right(file, fd);
}

int shm_file_open(const shm_file_t *file)
{
    int fd;

    while ((fd = file_open_once(file)) < 0 && ucs_fd_limit_raise()) {
    }
    return fd;
}

bool shm_file_is_gone(const shm_file_t *file)
{
    int error = shm_file_find(file);
    if (error != EACCES && error != EPERM) {
        return error == ESTALE || error == ENOENT || error == ESRCH;
    }

    /* /proc refuses alike for a zombie and for a live process that has changed its credentials. */
    struct pollfd process = {.fd = file_open_process(file), .events = POLLIN};
    if (process.fd < 0) {
        return errno == ESRCH;
    }
    bool ended = poll(&process, 1, 0) == 1;
    close(process.fd);
    return ended;
}

/* These are what ptrace(2) lists under "Ptrace access mode checking". */
uint32_t shm_file_credentials(const shm_file_t *own)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3] = {0};

    if (prctl(PR_GET_DUMPABLE) != 1 || shm_file_find(own) != 0) {
        return 0;
    }

    syscall(SYS_capget, &header, capabilities);
    uint64_t facts[] = {own->pid_namespace,
                        file_inode_at("/proc/self/ns/user"),
                        getuid(),
                        geteuid(),
                        getgid(),
                        getegid(),
                        capabilities[0].permitted,
                        capabilities[1].permitted};
    return (uint32_t)ucs_hash_bytes(facts, sizeof(facts)) | 1;
}

bool shm_file_is_in_container(void)
{
    return file_inode_at("/proc/self/ns/pid") != file_initial_pid_namespace ||
           file_inode_at("/proc/self/ns/user") != file_initial_user_namespace;
}
