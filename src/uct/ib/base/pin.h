/* SPDX-License-Identifier: BSD-3-Clause */

/* Registering memory, as both the ib and the ud module do it. */
#ifndef UCT_IB_BASE_PIN_H
#define UCT_IB_BASE_PIN_H

#include <uct/base/device.h>

#include <ucs/log/log.h>

#include <errno.h>
#include <infiniband/verbs.h>
#include <unistd.h>

/*
 * Precedes any registration. An older kernel lets a fork take pinned pages away from the parent,
 * unless libibverbs hides them.
 */
static inline void uct_ib_prepare_for_fork(void)
{
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && ibv_fork_init() != 0) {
        ucs_diag(
            "ib: memory was registered before fork() could be made safe; set RDMAV_FORK_SAFE=1");
    }
}

/*
 * For memory that may be a GPU's. A peer-memory driver lets the ordinary call take that, and
 * without one it takes a dmabuf. On failure, errno tells why.
 */
static inline struct ibv_mr *uct_ib_register_any(struct ibv_pd *pd, void *address, size_t length,
                                                 unsigned access)
{
    struct ibv_mr *mr = ibv_reg_mr(pd, address, length, access);
    int error = errno;
    uint64_t offset;
    int fd;

    if (mr == NULL && uct_device_export(address, length, &fd, &offset)) {
        mr = ibv_reg_dmabuf_mr(pd, offset, length, (uintptr_t)address, fd, (int)access);
        error = errno;
        close(fd);
    }
    errno = error;
    return mr;
}

#endif
