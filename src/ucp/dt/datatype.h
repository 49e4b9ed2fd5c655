/* SPDX-License-Identifier: BSD-3-Clause */

/* Datatypes. A generic or a strided one is its class, in the low bits of an object's address. */
#ifndef UCP_DT_DATATYPE_H
#define UCP_DT_DATATYPE_H

#include <ucp/api/ucp.h>

typedef struct {
    ucp_generic_dt_ops_t ops;
    void *context;
    ucs_status_t pack_error; /* of a type of UCP's own, which logs why it has packed nothing */
} ucp_generic_dt_t;

/* It is read only while data is opened. */
typedef struct {
    size_t length;
    size_t stride;
} UCS_V_ALIGNED(8) ucp_strided_dt_t;

static inline unsigned ucp_dt_class(ucp_datatype_t datatype)
{
    return datatype & UCP_DATATYPE_CLASS_MASK;
}

static inline void *ucp_dt_object(ucp_datatype_t datatype)
{
    return (void *)(uintptr_t)(datatype - ucp_dt_class(datatype));
}

/* The packed length of `count` elements of any datatype but a generic one. Logs its errors. */
ucs_status_t ucp_dt_measure(ucp_datatype_t datatype, const void *buffer, size_t count,
                            size_t *length_p);

#endif
