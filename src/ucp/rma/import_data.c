/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A local buffer in an imported region, for any kind of operation. If the region is mapped here,
 * the buffer only has another address. If not, it becomes a generic datatype that copies.
 */
#include <ucp/rma/import.h>

#include <ucs/log/log.h>

#include <stdlib.h>

/* It names the region by token, so an unmap during the operation only makes that fail. */
typedef struct {
    ucp_context_h context;
    ucp_span_t span;
} import_buffer_t;

static ucs_status_t import_report(const ucp_span_t *span, ucs_status_t status)
{
    if (status != UCS_OK) {
        ucs_error("cannot use %zu bytes at %p through an imported handle: %s", span->length,
                  (void *)span->address, ucp_region_explain(status));
    }
    return status;
}

static ucs_status_t import_copy_part(void *state, size_t offset, const void *bytes, size_t length)
{
    const import_buffer_t *buffer = state;
    ucp_span_t part = buffer->span;

    part.address += offset;
    part.length = length;
    return import_report(&part, ucp_region_copy(buffer->context, &part, (void *)bytes));
}

static size_t import_pack(void *state, size_t offset, void *dest, size_t length)
{
    return import_copy_part(state, offset, dest, length) == UCS_OK ? length : 0;
}

ucs_status_t ucp_data_open_imported(ucp_data_t *data, ucp_mem_h region, const void *buffer,
                                    size_t length, ucp_data_direction_t direction)
{
    static const ucp_generic_dt_t type = {
        .ops = {.pack = import_pack, .unpack = import_copy_part, .finish = free},
        .pack_error = UCS_ERR_INVALID_ADDR};
    ucp_span_t span = {region->token.key, (uintptr_t)buffer, length,
                       direction == UCP_DATA_PACK ? UCP_MEM_MAP_PROT_LOCAL_READ
                                                  : UCP_MEM_MAP_PROT_LOCAL_WRITE};

    ucs_status_t status = length != 0 ? ucp_region_check(region, &span) : UCS_OK;
    if (status != UCS_OK || length == 0) {
        return import_report(&span, status);
    }
    if (region->local != NULL) {
        ucp_data_init_contig(data, ucp_region_at(region, span.address), length);
        return UCS_OK;
    }

    import_buffer_t *state = malloc(sizeof(*state));
    if (state == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *state = (import_buffer_t){region->context, span};
    data->kind = UCP_DATATYPE_GENERIC;
    data->length = length;
    data->generic.type = &type;
    data->generic.state = state;
    return UCS_OK;
}
