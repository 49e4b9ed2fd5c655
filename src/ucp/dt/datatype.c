/* SPDX-License-Identifier: BSD-3-Clause */

/* Creating, measuring and destroying datatypes. */
#include <ucp/dt/data.h>

#include <ucp/api/ucpx.h>

#include <ucs/log/log.h>

#include <stdlib.h>
#include <string.h>

static ucs_status_t datatype_create(const void *object, size_t size, unsigned class,
                                    ucp_datatype_t *datatype_p)
{
    void *copy = malloc(size);
    if (copy == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *datatype_p = (uintptr_t)memcpy(copy, object, size) | class;
    return UCS_OK; /* NOLINT(clang-analyzer-unix.Malloc): the datatype is the pointer */
}

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *datatype_p)
{
    ucp_generic_dt_t type = {.ops = *ops, .context = context};

    return datatype_create(&type, sizeof(type), UCP_DATATYPE_GENERIC, datatype_p);
}

ucs_status_t ucpx_dt_create_strided(size_t length, size_t stride, ucp_datatype_t *datatype_p)
{
    ucp_strided_dt_t type = {length, stride};

    if (length == 0 || stride < length) {
        ucs_error("a strided datatype needs a length above 0 and a stride of at least that, and "
                  "not %zu and %zu",
                  length, stride);
        return UCS_ERR_INVALID_PARAM;
    }
    return datatype_create(&type, sizeof(type), UCP_DATATYPE_STRIDED, datatype_p);
}

void ucp_dt_destroy(ucp_datatype_t datatype)
{
    if (ucp_dt_class(datatype) == UCP_DATATYPE_GENERIC ||
        ucp_dt_class(datatype) == UCP_DATATYPE_STRIDED) {
        free(ucp_dt_object(datatype));
    }
}

ucs_status_t ucp_dt_measure(ucp_datatype_t datatype, const void *buffer, size_t count,
                            size_t *length_p)
{
    const ucp_dt_iov_t *iov = buffer;
    const ucp_strided_dt_t *strided = ucp_dt_object(datatype);
    unsigned class = ucp_dt_class(datatype);
    bool overflows = false;

    *length_p = 0;
    if (class == UCP_DATATYPE_CONTIG) {
        overflows = __builtin_mul_overflow(count, datatype >> UCP_DATATYPE_SHIFT, length_p);
    } else if (class == UCP_DATATYPE_STRIDED && strided != NULL) {
        overflows = __builtin_mul_overflow(count, strided->stride, length_p);
        *length_p = count * strided->length;
    } else if (class == UCP_DATATYPE_IOV) {
        for (size_t i = 0; i < count && !overflows; i++) {
            overflows = __builtin_add_overflow(*length_p, iov[i].length, length_p);
        }
    } else {
        ucs_error(
            "this call takes a contiguous, strided, IOV or generic datatype, and not class %u",
            class);
        return UCS_ERR_INVALID_PARAM;
    }

    if (overflows) {
        ucs_error("the size of a buffer does not fit in 64 bits; check its count and datatype");
    }
    return overflows ? UCS_ERR_INVALID_PARAM : UCS_OK;
}

ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr)
{
    bool has_buffer = attr->field_mask & UCP_DATATYPE_ATTR_FIELD_BUFFER;
    const void *buffer = has_buffer ? attr->buffer : NULL;
    size_t count = attr->field_mask & UCP_DATATYPE_ATTR_FIELD_COUNT ? attr->count : 1;

    if (!(attr->field_mask & UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE)) {
        return UCS_OK;
    }
    if ((!has_buffer && ucp_dt_class(datatype) > UCP_DATATYPE_STRIDED) ||
        (ucp_dt_class(datatype) == UCP_DATATYPE_IOV && buffer == NULL && count != 0)) {
        ucs_error("ucp_dt_query needs a buffer for a datatype that is not contiguous");
        return UCS_ERR_INVALID_PARAM;
    }
    if (ucp_dt_class(datatype) != UCP_DATATYPE_GENERIC) {
        return ucp_dt_measure(datatype, buffer, count, &attr->packed_size);
    }

    const ucp_generic_dt_t *type = ucp_dt_object(datatype);
    void *state = type->ops.start_pack(type->context, buffer, count);
    attr->packed_size = type->ops.packed_size(state);
    type->ops.finish(state);
    return UCS_OK;
}
