/* SPDX-License-Identifier: BSD-3-Clause */
/* Sizes as text, spelled as in settings. */

#ifndef UCS_SYS_STRING_H
#define UCS_SYS_STRING_H

#include <ucs/sys/compiler_def.h>
#include <ucs/type/status.h>

#include <stdio.h>
#include <string.h>

BEGIN_C_DECLS

#define UCS_NUMERIC_INF_STR "inf"
#define UCS_VALUE_AUTO_STR  "auto"
#define UCS_MEMUNITS_INF    ((size_t)-1)
#define UCS_MEMUNITS_AUTO   ((size_t)-2)

/**
 * Reads a size such as "100", "8K", "2mb", "inf" or "auto" into the size_t at @a dest. One that is
 * negative or overflows is "inf". Text that is no size gives UCS_ERR_INVALID_PARAM.
 */
ucs_status_t ucs_str_to_memunits(const char *buf, void *dest);

/** Writes a size in the largest unit that divides it, and returns @a buf. */
char *ucs_memunits_to_str(size_t value, char *buf, size_t max);

END_C_DECLS

#endif
