/* SPDX-License-Identifier: BSD-3-Clause */

/* One cursor over contiguous, IOV, generic and staged data, seen as a run of packed bytes. */
#ifndef UCP_DT_DATA_H
#define UCP_DT_DATA_H

#include <ucp/dt/memtype.h>

#include <ucs/sys/copy.h>
#include <ucs/sys/math.h>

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

/* A generic or a strided datatype is its class, in the low bits of the address of its object. */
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

typedef enum {
    UCP_DATA_PACK,
    UCP_DATA_UNPACK
} ucp_data_direction_t;

enum {
    /* A kind beside the datatypes' classes: on a device, or strided; see stage.h. */
    UCP_DATA_STAGED = UCP_DATATYPE_GENERIC - 1,
    /* Staged data that has been closed. It has no state. */
    UCP_DATA_UNSTAGED = UCP_DATA_STAGED - 1,
    /* Contiguous bytes that stand in for other data; see ucp_data_flatten(). */
    UCP_DATA_FLAT = 0x80 | UCP_DATATYPE_CONTIG
};

typedef struct ucp_stage ucp_stage_t;

typedef struct {
    char *buffer;        /* the bytes, or the IOV list */
    size_t length;       /* packed */
    size_t offset;       /* packed or unpacked so far */
    uint8_t kind;        /* UCP_DATATYPE_CONTIG, _IOV or _GENERIC, or one of those above */
    ucs_status_t status; /* the first failure to pack or unpack, or the receiver's refusal */
    union {
        struct {
            size_t index;
            size_t offset; /* in that entry */
        } iov;
        struct {
            const ucp_generic_dt_t *type;
            void *state;
        } generic;
        ucp_stage_t *stage;
        struct ucp_flat *flat;
        ucs_memory_type_t unstaged_type;
    };
} ucp_data_t;

/* What a ucp_mem_h begins with. `open` is set if the memory is another process's. */
typedef struct {
    ucs_status_t (*open)(ucp_data_t *data, ucp_mem_h memh, const void *buffer, size_t length,
                         ucp_data_direction_t direction);
} ucp_mem_head_t;

static inline ucp_datatype_t ucp_param_datatype(const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FIELD_DATATYPE ? param->datatype
                                                            : ucp_dt_make_contig(1);
}

static inline ucs_memory_type_t ucp_param_type(const ucp_request_param_t *param)
{
    return param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMORY_TYPE ? param->memory_type
                                                               : UCS_MEMORY_TYPE_UNKNOWN;
}

/* Whether the buffer's address is that of another process, which has exported it. */
static inline bool ucp_param_is_imported(const ucp_request_param_t *param)
{
    return ucs_unlikely((param->op_attr_mask & UCP_OP_ATTR_FIELD_MEMH) && param->memh != NULL &&
                        ((const ucp_mem_head_t *)param->memh)->open != NULL);
}

/* Whether the buffer is in this process's host memory, as far as can be told with no call. */
static UCS_F_ALWAYS_INLINE bool ucp_param_is_host(const ucp_stager_t *stager,
                                                  const ucp_request_param_t *param)
{
    if (ucs_likely(!((param->op_attr_mask | stager->detects) &
                     (UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_MEMH)))) {
        return true;
    }
    if (ucp_param_is_imported(param)) {
        return false;
    }
    return ucp_param_type(param) != UCS_MEMORY_TYPE_UNKNOWN
               ? param->memory_type == UCS_MEMORY_TYPE_HOST
               : !stager->detects || !uct_device_may_exist(stager->watch);
}

/* Whether the parameters describe plain bytes in host memory, and if so how many. */
static UCS_F_ALWAYS_INLINE bool ucp_param_is_contig(const ucp_stager_t *stager,
                                                    const ucp_request_param_t *param, size_t count,
                                                    size_t *length_p)
{
    ucp_datatype_t datatype = ucp_param_datatype(param);

    return ucp_param_is_host(stager, param) && ucp_dt_class(datatype) == UCP_DATATYPE_CONTIG &&
           !__builtin_mul_overflow(count, datatype >> UCP_DATATYPE_SHIFT, length_p);
}

static inline void ucp_data_init_contig(ucp_data_t *data, const void *buffer, size_t length)
{
    data->buffer = (char *)buffer;
    data->length = length;
    data->offset = 0;
    data->kind = UCP_DATATYPE_CONTIG;
    data->status = UCS_OK;
}

static inline bool ucp_data_is_contig(const ucp_data_t *data)
{
    return (data->kind & ~UCP_DATA_FLAT) == UCP_DATATYPE_CONTIG;
}

static inline size_t ucp_data_remaining(const ucp_data_t *data)
{
    return data->length - data->offset;
}

/* The out-of-line parts of the calls below. */
ucs_status_t ucp_data_open_slowly(ucp_data_t *data, ucp_stager_t *stager, const void *buffer,
                                  size_t count, const ucp_request_param_t *param,
                                  ucp_data_direction_t direction);
void ucp_data_unpack_noncontig(ucp_data_t *data, const void *src, size_t length);
void ucp_data_close_state(ucp_data_t *data);
ucs_status_t ucp_data_sync_state(ucp_data_t *data);

/* Logs its errors, and leaves the cursor empty after one. */
static UCS_F_ALWAYS_INLINE ucs_status_t ucp_data_open(ucp_data_t *data, ucp_stager_t *stager,
                                                      const void *buffer, size_t count,
                                                      const ucp_request_param_t *param,
                                                      ucp_data_direction_t direction)
{
    size_t length;

    if (ucs_likely(ucp_param_is_contig(stager, param, count, &length))) {
        ucp_data_init_contig(data, buffer, length);
        return UCS_OK;
    }
    return ucp_data_open_slowly(data, stager, buffer, count, param, direction);
}

static inline bool ucp_data_has_state(const ucp_data_t *data)
{
    return ucs_unlikely(data->kind >= UCP_DATA_STAGED);
}

/*
 * Makes the next `length` bytes, or all that are left, contiguous in host memory. Offsets stay as
 * they are, and the data ends there until it is unflattened. What is to be packed is packed now; a
 * generic datatype that does not fit whole may stop short. Returns data->status, and logs errors.
 */
ucs_status_t ucp_data_flatten(ucp_data_t *data, size_t length, ucp_data_direction_t direction);

/* The same for packing `preferred` bytes, or up to `most` if the next element is longer. */
ucs_status_t ucp_data_flatten_piece(ucp_data_t *data, size_t preferred, size_t most);

/* Unpacks flat data up to the cursor, in one call of a generic datatype. Ignores other data. */
void ucp_data_unflatten(ucp_data_t *data);

/* Unflattens, and waits until all that has been unpacked is in its place. Returns data->status. */
static inline ucs_status_t ucp_data_sync(ucp_data_t *data)
{
    return ucp_data_has_state(data) ? ucp_data_sync_state(data) : data->status;
}

/* Finishes the state of generic, staged or flat data. Closing again does nothing. */
static inline void ucp_data_close(ucp_data_t *data)
{
    if (ucp_data_has_state(data)) {
        ucp_data_close_state(data);
    }
}

/*
 * Packs up to `room` bytes and returns how many. A generic datatype may stop short, at the end of
 * an element. If it packs nothing at all, data->status says so.
 */
size_t ucp_data_pack(ucp_data_t *data, void *dest, size_t room);

/* The same, but 0 is no error if the next element may be longer than `room`. */
size_t ucp_data_try_pack(ucp_data_t *data, void *dest, size_t room);

/* Packs all that is left. Returns data->status. */
ucs_status_t ucp_data_pack_all(ucp_data_t *data, char *dest);

/* What flat data stands in for, or else the data itself. */
const ucp_data_t *ucp_data_original(const ucp_data_t *data);

/* It holds after the close too. */
ucs_memory_type_t ucp_data_type(const ucp_data_t *data);

/* Steps over the next unbroken run of data that is not generic, of at most `limit` bytes. */
size_t ucp_data_next_run(ucp_data_t *data, size_t limit, char **run_p);

/* Unpacks what fits, in one call of a generic datatype, and drops the rest. */
static UCS_F_ALWAYS_INLINE void ucp_data_unpack(ucp_data_t *data, const void *src, size_t length)
{
    length = ucs_min(length, ucp_data_remaining(data));
    if (ucs_likely(ucp_data_is_contig(data))) {
        ucs_copy(UCS_PTR_BYTE_OFFSET(data->buffer, data->offset), src, length);
        data->offset += length;
    } else {
        ucp_data_unpack_noncontig(data, src, length);
    }
}

#endif
