/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * The settings that lead Intel MPI to UCP, through mlx, a provider that only its own libfabric has.
 * A rank makes them, since only it knows its MPI and sees all that the user has set.
 */
#include <mpi/abi.h>

#include <ucs/config/config.h>
#include <ucs/sys/compiler_def.h>

#include <stdlib.h>
#include <strings.h>

static bool uses_other_libfabric(void)
{
    static const char *const off[] = {"0", "no", "off", "disable"};
    const char *internal = getenv("I_MPI_OFI_LIBRARY_INTERNAL") ?: "";

    for (size_t i = 0; i < ucs_static_array_size(off); i++) {
        if (strcasecmp(internal, off[i]) == 0) {
            return true;
        }
    }
    return getenv("I_MPI_OFI_LIBRARY") != NULL;
}

/*
 * With no devices named, the provider withdraws where it finds no adapter. It copies the names into
 * the environment's UCX_NET_DEVICES, which outranks ucx.conf, so they have to be that file's.
 */
static void name_devices(void)
{
    static const ucs_config_field_t fields[] = {
        {.name = "NET_DEVICES", .default_value = "all", .type = UCS_CONFIG_TYPE_STRING}, {NULL}};
    static const ucs_config_table_t table = {"Intel MPI", fields, sizeof(char *)};
    void *values;

    if (ucs_config_read(&table, NULL, NULL, &values) == UCS_OK) {
        setenv("FI_MLX_DEVICES", *(char **)values, 0);
        ucs_config_release(values);
    }
}

void mpi_intel_prepare(bool for_session)
{
    if (uses_other_libfabric()) {
        return;
    }

    /* FI_PROVIDER would choose for every user of libfabric, and the two must not disagree. */
    const char *provider = getenv("I_MPI_OFI_PROVIDER") ?: getenv("FI_PROVIDER");
    if (provider == NULL) {
        setenv("I_MPI_OFI_PROVIDER", "mlx", 0);
    } else if (strcasecmp(provider, "mlx") != 0) {
        return;
    }

    name_devices();
    /* Intel MPI would set a UCX_TLS without tcp, refuse to spawn, and use its own shared memory. */
    setenv("FI_MLX_TLS", "auto", 0);
    setenv("I_MPI_SPAWN", "on", 0);
    setenv("I_MPI_FABRICS", "ofi", 0);
}
