/* SPDX-License-Identifier: BSD-3-Clause */

/* Reporting fatal signals, as UCX_HANDLE_ERRORS asks. Without that, no handler is installed. */
#ifndef UCS_DEBUG_CRASH_H
#define UCS_DEBUG_CRASH_H

#include <ucs/debug/debug.h>

BEGIN_C_DECLS

/* Installs and removes handlers to match. The sets are those of ucs_global_config_t. */
void ucs_crash_configure(uint64_t actions, uint64_t signals);

/* If handlers are installed, gives this thread a stack on which its overflow can be reported. */
void ucs_crash_cover_thread(void);

END_C_DECLS

#endif
