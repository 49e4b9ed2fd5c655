/* SPDX-License-Identifier: BSD-3-Clause */
/* Control over the signal handlers that UCX_HANDLE_ERRORS asks for. */

#ifndef UCS_DEBUG_DEBUG_H
#define UCS_DEBUG_DEBUG_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

/** Leaves this signal to the program for good, with the action that it had before. */
void ucs_debug_disable_signal(int signum);

END_C_DECLS

#endif
