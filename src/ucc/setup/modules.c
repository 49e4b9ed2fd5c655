/* SPDX-License-Identifier: BSD-3-Clause */

/* The modules, in the order in which they are set up. */
#include <ucc/coll/mcast/mcast.h>
#include <ucc/coll/shm/segment.h>
#include <ucc/device/device.h>
#include <ucc/mem/region.h>
#include <ucc/setup/setup.h>

const ucc_module_t *const ucc_modules[] = {
    &ucc_segment_module, &ucc_mem_module, &ucc_mcast_module, &ucc_device_module, NULL,
};
