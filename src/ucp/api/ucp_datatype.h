/* SPDX-License-Identifier: BSD-3-Clause */
/* Datatypes, which say how a buffer and a count turn into a run of bytes. */

#ifndef UCP_API_UCP_DATATYPE_H
#define UCP_API_UCP_DATATYPE_H

#include <ucp/api/ucp_def.h>

BEGIN_C_DECLS

/** A datatype's class is in its low bits. Above them, a contiguous one has its element size. */
enum ucp_dt_type {
    UCP_DATATYPE_CONTIG = 0,
    UCP_DATATYPE_STRIDED = 1, /**< Reserved. */
    UCP_DATATYPE_IOV = 2,
    UCP_DATATYPE_SGL = 4,
    UCP_DATATYPE_GENERIC = 7,

    UCP_DATATYPE_SHIFT = 3,
    UCP_DATATYPE_CLASS_MASK = UCS_MASK(UCP_DATATYPE_SHIFT)
};

/** The buffer is an array of elements of @a _size bytes each. */
#define ucp_dt_make_contig(_size) \
    (UCP_DATATYPE_CONTIG | ((ucp_datatype_t)(_size) << UCP_DATATYPE_SHIFT))

/** The buffer is an array of ucp_dt_iov_t, which must last until completion. */
#define ucp_dt_make_iov() ((ucp_datatype_t)UCP_DATATYPE_IOV)

/** For put and get: the buffer is one ucp_dt_local_sgl_t, and the count is its arrays' length. */
#define ucp_dt_make_sgl() ((ucp_datatype_t)UCP_DATATYPE_SGL)

typedef struct ucp_dt_iov {
    void *buffer;
    size_t length; /**< In bytes; may be 0. */
} ucp_dt_iov_t;

enum ucp_dt_local_sgl_field {
    UCP_DT_LOCAL_SGL_FIELD_BUFFERS = UCS_BIT(0),
    UCP_DT_LOCAL_SGL_FIELD_LENGTHS = UCS_BIT(1),
    UCP_DT_LOCAL_SGL_FIELD_MEMHS = UCS_BIT(2),
    UCP_DT_LOCAL_SGL_FIELD_COUNTS = UCS_BIT(3),
    UCP_DT_LOCAL_SGL_FIELD_STRIDES = UCS_BIT(4)
};

/** The local side of a scatter-gather transfer, as parallel arrays that last until completion. */
typedef struct {
    uint64_t field_mask;
    void *const *buffers;
    const size_t *lengths;
    const ucp_mem_h *memhs;
    const size_t *counts;  /**< Blocks in each entry. */
    const size_t *strides; /**< Bytes from one block to the next. */
} ucp_dt_local_sgl_t;

enum ucp_dt_remote_sgl_field {
    UCP_DT_REMOTE_SGL_FIELD_REMOTE_ADDRS = UCS_BIT(0),
    UCP_DT_REMOTE_SGL_FIELD_LENGTHS = UCS_BIT(1),
    UCP_DT_REMOTE_SGL_FIELD_RKEYS = UCS_BIT(2)
};

/** The peer's side, entry for entry. */
typedef struct {
    uint64_t field_mask;
    const uint64_t *remote_addrs;
    const size_t *lengths;
    const ucp_rkey_h *rkeys;
} ucp_dt_remote_sgl_t;

/** A datatype that the caller packs and unpacks. Offsets count packed bytes. */
typedef struct ucp_generic_dt_ops {
    /** Begins a send, before the sending call returns. The result is the state below. */
    void *(*start_pack)(void *context, const void *buffer, size_t count);

    /** Begins a receive in the same way. */
    void *(*start_unpack)(void *context, void *buffer, size_t count);

    /** The size of the whole buffer when packed. */
    size_t (*packed_size)(void *state);

    /**
     * Writes the next bytes and returns how many, which may be fewer than @a max_length. It may
     * itself send, but must not wait for a send: that may need room which this call holds.
     */
    size_t (*pack)(void *state, size_t offset, void *dest, size_t max_length);

    /** Consumes bytes, in ascending order. An error fails the receive. */
    ucs_status_t (*unpack)(void *state, size_t offset, const void *src, size_t length);

    /** Runs once for each start, however the operation ends. It may destroy the datatype. */
    void (*finish)(void *state);
} ucp_generic_dt_ops_t;

/** Creates a generic datatype from a copy of @a ops. The start functions get @a context. */
ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t *ops, void *context,
                                   ucp_datatype_t *datatype_p);

/** Frees a generic datatype, even after ucp_cleanup(). Other classes are ignored. */
void ucp_dt_destroy(ucp_datatype_t datatype);

enum ucp_datatype_attr_field {
    UCP_DATATYPE_ATTR_FIELD_PACKED_SIZE = UCS_BIT(0),
    UCP_DATATYPE_ATTR_FIELD_BUFFER = UCS_BIT(1),
    UCP_DATATYPE_ATTR_FIELD_COUNT = UCS_BIT(2)
};

typedef struct ucp_datatype_attr {
    uint64_t field_mask;
    size_t packed_size; /**< Output. */
    const void *buffer; /**< Input; needed unless the datatype is contiguous. */
    size_t count;       /**< Input; 1 by default. */
} ucp_datatype_attr_t;

/** Tells how many bytes a buffer of this datatype packs to. */
ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t *attr);

END_C_DECLS

#endif
