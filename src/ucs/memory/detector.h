/* SPDX-License-Identifier: BSD-3-Clause */

/* How the transport that knows device memory lends its detection to ucs_memtype_cache_lookup(). */
#ifndef UCS_MEMORY_DETECTOR_H
#define UCS_MEMORY_DETECTOR_H

#include <ucs/memory/memtype_cache.h>

BEGIN_C_DECLS

/* `info` arrives describing host memory, and is changed if the address is in another kind. */
typedef ucs_status_t (*ucs_memtype_detector_t)(const void *address, ucs_memory_info_t *info);

/* Its code has to stay loaded. */
void ucs_memtype_set_detector(ucs_memtype_detector_t detector);

END_C_DECLS

#endif
