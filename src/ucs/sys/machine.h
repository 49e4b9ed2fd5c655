/* SPDX-License-Identifier: BSD-3-Clause */

/* Facts about the machine and the process. None of these calls fails. */
#ifndef UCS_SYS_MACHINE_H
#define UCS_SYS_MACHINE_H

#include <ucs/sys/compiler_def.h>
#include <ucs/type/status.h>

#include <stddef.h>
#include <stdint.h>

BEGIN_C_DECLS

#define UCS_CACHE_LINE 64

/*
 * Equal in processes that share a kernel and a "net" or "pid" namespace, as far as is known. Those
 * of one kernel are near each other.
 */
uint64_t ucs_machine_namespace_id(const char *kind);

size_t ucs_machine_page_size(void);

/* Unpredictable, and never zero. */
uint64_t ucs_machine_random(void);

/* The status that stands for an errno value. */
ucs_status_t ucs_status_from_errno(int error);

/* Describes an errno value and, for an exhausted resource, names the limit to raise. */
const char *ucs_errno_advice(int error);

END_C_DECLS

#endif
