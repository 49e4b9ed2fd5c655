/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Keeping sockets from forked children. A peer learns of this process's death when the socket
 * closes, and CLOEXEC does nothing about a child that never calls exec.
 */
#ifndef UCS_SYS_FORK_H
#define UCS_SYS_FORK_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

enum {
    UCS_FORK_MAX_FDS = 1 << 16 /* higher descriptors are inherited as usual */
};

/*
 * A child of fork() gets an unconnected socket in this one's place. Closing it needs no further
 * call. Returns `fd`, which may be -1.
 */
int ucs_fork_withhold(int fd);

/*
 * The same for a device whose objects last as long as its file. The child also gets blank memory in
 * place of all that the process has mapped of that device, since a mapping holds the file open.
 */
void ucs_fork_withhold_device(int fd);

END_C_DECLS

#endif
