/* SPDX-License-Identifier: BSD-3-Clause */

/* The process's limit on descriptors. */
#ifndef UCS_SYS_LIMITS_H
#define UCS_SYS_LIMITS_H

#include <ucs/sys/compiler_def.h>

#include <stdbool.h>

BEGIN_C_DECLS

/* The soft limit, which "ulimit -n" shows. */
unsigned ucs_fd_limit(void);

/*
 * For a call that has just failed, and that the worker cannot do without. If errno is EMFILE,
 * doubles the soft limit, as far as the hard limit allows. Returns whether to try the call again.
 * It leaves errno as it was.
 *
 *   while ((fd = open(...)) < 0 && ucs_fd_limit_raise()) {}
 */
bool ucs_fd_limit_raise(void);

END_C_DECLS

#endif
