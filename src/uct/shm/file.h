/* SPDX-License-Identifier: BSD-3-Clause */

/* Opening another process's descriptor, with no help from that process. */
#ifndef UCT_SHM_FILE_H
#define UCT_SHM_FILE_H

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>
#include <stdint.h>

/* Both numbers are reused, so the inode is checked too. */
typedef struct {
    uint64_t inode;
    uint64_t pid_namespace;
    int32_t pid;
    int32_t fd;
} UCS_S_PACKED shm_file_t;

/* Describes a descriptor of this process. */
shm_file_t shm_file_describe(int fd);

/*
 * Looks for a file of this pid namespace in /proc. Returns 0, ESTALE if the descriptor has come to
 * mean another file, or the kernel's errno value.
 */
int shm_file_find(const shm_file_t *file);

/* Opens a file of this pid namespace to read and write. -1, with errno, on failure. */
int shm_file_open(const shm_file_t *file);

/* Whether the file's process has certainly closed it, or ended. */
bool shm_file_is_gone(const shm_file_t *file);

/*
 * Equal in processes that may open each other's files, and 0 in one whose files nobody can open.
 * `own` is any file of this process.
 */
uint32_t shm_file_credentials(const shm_file_t *own);

/* Whether this process has a pid or user namespace that its peers might not share. */
bool shm_file_is_in_container(void);

#endif
