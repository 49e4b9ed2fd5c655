/* SPDX-License-Identifier: BSD-3-Clause */

/* Facts about the machine, each with a fallback for containers that hide it. */
#include <ucs/sys/machine.h>

#include <ucs/sys/clock.h>
#include <ucs/type/hash_func.h>

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71 /* since Linux 5.14 */
#endif

/* Equal in all processes on one running kernel. */
static uint64_t kernel_id(void)
{
    char text[256] = "";
    ssize_t length = 0;

    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        length = read(fd, text, sizeof(text) - 1);
        close(fd);
    }
    if (length <= 0) {
        gethostname(text, sizeof(text) - 1);
    }
    return ucs_hash_bytes(text, strlen(text));
}

/* Any socket knows its network namespace. 0 if the kernel does not say. */
static uint64_t net_namespace_cookie(void)
{
    uint64_t cookie = 0;

    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd >= 0) {
        getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &(socklen_t){sizeof(cookie)});
        close(fd);
    }
    return cookie;
}

uint64_t ucs_machine_namespace_id(const char *kind)
{
    char path[64];
    struct stat info;

    snprintf(path, sizeof(path), "/proc/thread-self/ns/%s", kind);
    if (stat(path, &info) != 0) {
        info.st_ino = strcmp(kind, "net") == 0 ? net_namespace_cookie() : 0;
    }
    return kernel_id() + info.st_ino;
}

size_t ucs_machine_page_size(void)
{
    return getauxval(AT_PAGESZ);
}

/* For when seccomp refuses getrandom(): hashes the 16 bytes of AT_RANDOM with a counter. */
static uint64_t random_from_exec_seed(void)
{
    static _Atomic uint64_t calls;
    uint64_t seed[5] = {++calls, ucs_clock_rough_ns(), (uint64_t)getpid()};

    memcpy(&seed[3], (const void *)getauxval(AT_RANDOM), 2 * sizeof(*seed));
    return ucs_hash_bytes(seed, sizeof(seed));
}

uint64_t ucs_machine_random(void)
{
    uint64_t value;

    if (getrandom(&value, sizeof(value), GRND_NONBLOCK) != sizeof(value)) {
        value = random_from_exec_seed();
    }
    return value != 0 ? value : 1;
}

ucs_status_t ucs_status_from_errno(int error)
{
    switch (error) {
    case ENOMEM:
    case ENOBUFS:
    case ENOSPC:
        return UCS_ERR_NO_MEMORY;
    case EMFILE:
    case ENFILE:
        return UCS_ERR_EXCEEDS_LIMIT;
    case ECONNREFUSED:
    case EHOSTUNREACH:
    case ENETUNREACH:
        return UCS_ERR_UNREACHABLE;
    case ECONNRESET:
    case EPIPE:
    case ESRCH:
        return UCS_ERR_CONNECTION_RESET;
    case ETIMEDOUT:
        return UCS_ERR_ENDPOINT_TIMEOUT;
    case EADDRINUSE:
        return UCS_ERR_BUSY;
    case EADDRNOTAVAIL:
    case EFAULT:
        return UCS_ERR_INVALID_ADDR;
    case EPERM:
    case EACCES:
    case ENOSYS:
        return UCS_ERR_UNSUPPORTED;
    default:
        return UCS_ERR_IO_ERROR;
    }
}

const char *ucs_errno_advice(int error)
{
    switch (error) {
    case EMFILE:
        return "too many open files (raise \"ulimit -n\")";
    case ENFILE:
        return "too many open files in the system (raise fs.file-max)";
    case ENOMEM:
        return "out of memory (check \"ulimit -v\" and vm.max_map_count)";
    default:
        return strerror(error);
    }
}
