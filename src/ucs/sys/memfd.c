/* SPDX-License-Identifier: BSD-3-Clause */

/* Sealed memfd files. */
#include <ucs/sys/memfd.h>

#include <ucs/sys/limits.h>
#include <ucs/sys/machine.h>

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

ucs_status_t ucs_memfd_create(const char *name, size_t size, int *fd_p)
{
    /* Growing a file past this limit would raise SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur) {
        errno = EFBIG;
        return UCS_ERR_UNSUPPORTED;
    }

    int fd;
    while ((fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0 && ucs_fd_limit_raise()) {
    }
    if (fd < 0) {
        return ucs_status_from_errno(errno);
    }

    if (ftruncate(fd, (off_t)size) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        int error = errno;
        close(fd);
        errno = error;
        return ucs_status_from_errno(error);
    }

    *fd_p = fd;
    return UCS_OK;
}

bool ucs_memfd_is_intact(int fd, size_t size)
{
    struct stat info;
    int seals = fcntl(fd, F_GET_SEALS);

    return seals >= 0 && (seals & F_SEAL_SHRINK) && fstat(fd, &info) == 0 &&
           (size_t)info.st_size == size;
}

void *ucs_memfd_map(int fd, size_t size)
{
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return address != MAP_FAILED ? address : NULL;
}
