/* SPDX-License-Identifier: BSD-3-Clause */

/* The transport modules of this installation, whether or not this machine can use them. */
#ifndef TOOLS_INFO_MODULES_H
#define TOOLS_INFO_MODULES_H

#include <stddef.h>

/* The names of their files, with spaces between them. */
void info_list_modules(char *names, size_t size);

#endif
