/* SPDX-License-Identifier: BSD-3-Clause */
/* The index of a device within its host. */

#ifndef UCS_SYS_TOPO_BASE_TOPO_H
#define UCS_SYS_TOPO_BASE_TOPO_H

#include <ucs/sys/compiler_def.h>

BEGIN_C_DECLS

typedef uint8_t ucs_sys_device_t;

#define UCS_SYS_DEVICE_ID_MAX     UINT8_MAX
#define UCS_SYS_DEVICE_ID_UNKNOWN UINT8_MAX

/** How many indexes are in use. A network adapter gets one when a transport first lists it. */
unsigned ucs_topo_num_devices(void);

/** A name such as "mlx5_0"; or "<unknown>" for that index, and "<invalid>" for one not in use. */
const char *ucs_topo_sys_device_get_name(ucs_sys_device_t sys_dev);

END_C_DECLS

#endif
