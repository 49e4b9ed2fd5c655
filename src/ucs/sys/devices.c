/* SPDX-License-Identifier: BSD-3-Clause */

/* The table of system devices. It only grows, so its names stay valid. */
#include <ucs/sys/devices.h>

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>

/* Two names are one device if their `device` links lead to the same folder of sysfs. */
static struct {
    ino_t folder;
    char name[32];
} devices[UCS_SYS_DEVICE_ID_MAX];
static unsigned count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

ucs_sys_device_t ucs_topo_device_index(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat found;
    unsigned index = 0;

    snprintf(path, sizeof(path), "%s/%s/device", folder, name);
    if (stat(path, &found) != 0) {
        return UCS_SYS_DEVICE_ID_UNKNOWN;
    }

    pthread_mutex_lock(&lock);
    while (index < count && devices[index].folder != found.st_ino) {
        index++;
    }
    if (index == count && count < UCS_SYS_DEVICE_ID_MAX) {
        devices[count++].folder = found.st_ino;
        snprintf(devices[index].name, sizeof(devices[index].name), "%s", name);
    }
    pthread_mutex_unlock(&lock);
    return (ucs_sys_device_t)index; /* UCS_SYS_DEVICE_ID_UNKNOWN, once the table is full */
}

const char *ucs_topo_sys_device_get_name(ucs_sys_device_t sys_dev)
{
    if (sys_dev == UCS_SYS_DEVICE_ID_UNKNOWN) {
        return "<unknown>";
    }
    return sys_dev < ucs_topo_num_devices() ? devices[sys_dev].name : "<invalid>";
}

unsigned ucs_topo_num_devices(void)
{
    pthread_mutex_lock(&lock);
    unsigned known = count;
    pthread_mutex_unlock(&lock);
    return known;
}
