/* SPDX-License-Identifier: BSD-3-Clause */

/* Giving a process's network devices their indexes (ucs/sys/topo/base/topo.h). */
#ifndef UCS_SYS_DEVICES_H
#define UCS_SYS_DEVICES_H

#include <ucs/sys/topo/base/topo.h>

BEGIN_C_DECLS

/*
 * The index of the hardware behind FOLDER/NAME, such as /sys/class/net/eth0. It keeps the first
 * name that it is asked for under. A virtual device has UCS_SYS_DEVICE_ID_UNKNOWN.
 */
ucs_sys_device_t ucs_topo_device_index(const char *folder, const char *name);

END_C_DECLS

#endif
