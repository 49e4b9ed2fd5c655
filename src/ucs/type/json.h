/* SPDX-License-Identifier: BSD-3-Clause */

/* Writing JSON. */
#ifndef UCS_TYPE_JSON_H
#define UCS_TYPE_JSON_H

#include <ucs/sys/compiler_def.h>

#include <stdio.h>

BEGIN_C_DECLS

/* Writes a JSON string. Bytes that are not UTF-8 become U+FFFD. */
void ucs_json_string(FILE *stream, const char *text);

/* Writes ,"name":"text" to continue an object. */
void ucs_json_member(FILE *stream, const char *name, const char *text);

END_C_DECLS

#endif
