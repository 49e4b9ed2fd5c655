/* SPDX-License-Identifier: BSD-3-Clause */

/* One side of a collective's arguments: its source or its destination. */
#ifndef UCC_CALL_SIDE_H
#define UCC_CALL_SIDE_H

#include <ucc/coll/registry/registry.h>

typedef enum {
    SHAPE_NONE,
    SHAPE_WHOLE,
    SHAPE_BLOCKS, /* equal ones */
    SHAPE_VECTOR, /* blocks with counts and displacements */
    SHAPE_COUNTS  /* blocks with counts, one after the other */
} ucc_shape_t;

/* As the caller gave it, but starting at its lowest block. */
typedef struct {
    void *address;
    size_t count; /* of elements, to the end of the last block */
    size_t element;
    ucc_datatype_t datatype;
    bool packed; /* the datatype is not contiguous, so algorithms get a packed copy */
    bool may_be_on_device;
} ucc_side_t;

/* Logs an error about the collective's arguments, and gives its status. */
#define ucc_coll_refuse(coll, format, ...) \
    ucc_invalid("%s: " format, ucc_registry[(coll)->kind].name, ##__VA_ARGS__)

/* In elements. */
int64_t ucc_side_displacement(const ucc_task_t *task, const ucc_coll_buffer_info_v_t *info,
                              uint32_t rank);

/* Copies the caller's arrays, which may be freed before the collective ends. Counts elements. */
ucc_status_t ucc_side_read_spans(ucc_task_t *task, const ucc_coll_t *coll,
                                 const ucc_coll_buffer_info_v_t *info, bool displaced,
                                 ucc_span_t **spans_p, ucc_side_t *side);

/* Turns those spans into bytes, and gives them to the buffer. */
void ucc_side_scale_spans(ucc_buffer_t *buffer, ucc_span_t *spans, uint32_t count, size_t element);

/* For a type that is neither host memory nor unknown. */
ucc_status_t ucc_side_check_memory(const ucc_task_t *task, const ucc_coll_t *coll, const char *name,
                                   ucc_memory_type_t type);

/* For a datatype that is not contiguous: finds the packed size, which all elements must share. */
ucc_status_t ucc_side_read_packed(const ucc_coll_t *coll, const char *name, ucc_side_t *side);

void ucc_plan_pack(ucc_task_t *task, const ucc_side_t *side, void *packed);
void ucc_plan_unpack(ucc_task_t *task, const ucc_side_t *side, void *packed);

/* Checks `given`, the union of the two kinds of description, and fills in the last two. */
static UCS_F_ALWAYS_INLINE ucc_status_t ucc_side_read(ucc_task_t *task, const ucc_coll_t *coll,
                                                      const char *name, const void *given,
                                                      ucc_shape_t shape, ucc_side_t *side,
                                                      ucc_buffer_t *buffer)
{
    const ucc_coll_buffer_info_t *info = given;
    const ucc_coll_buffer_info_v_t *info_v = given;
    uint32_t ranks = coll->group->size;
    ucc_memory_type_t memory = shape >= SHAPE_VECTOR ? info_v->mem_type : info->mem_type;
    ucc_span_t *spans = NULL;
    ucc_status_t status = UCC_OK;
    size_t length;

    if (shape >= SHAPE_VECTOR) {
        *side = (ucc_side_t){.address = info_v->buffer, .datatype = info_v->datatype};
        status = ucc_side_read_spans(task, coll, info_v, shape == SHAPE_VECTOR, &spans, side);
    } else {
        *side =
            (ucc_side_t){.address = info->buffer, .count = info->count, .datatype = info->datatype};
    }
    side->element = ucc_dt_size(side->datatype);
    if (ucs_unlikely(side->element == 0) && status == UCC_OK) {
        status = ucc_side_read_packed(coll, name, side);
    }
    if (ucs_unlikely(status != UCC_OK)) {
        return status;
    }
    if (ucs_unlikely(memory != UCC_MEMORY_TYPE_HOST && memory != UCC_MEMORY_TYPE_UNKNOWN) &&
        (status = ucc_side_check_memory(task, coll, name, memory)) != UCC_OK) {
        return status;
    }
    side->may_be_on_device = memory != UCC_MEMORY_TYPE_HOST;
    if (ucs_unlikely(__builtin_mul_overflow(side->count, side->element, &length) ||
                     length > PTRDIFF_MAX)) {
        return ucc_coll_refuse(coll, "%s has %zu elements, which no memory can hold", name,
                               side->count);
    }
    /* With counts alone the buffer is this rank's block, which may be empty. */
    if (ucs_unlikely(side->address == NULL) && length != 0 && !side->packed &&
        shape != SHAPE_COUNTS) {
        return ucc_coll_refuse(coll, "%s is NULL, and has %zu elements", name, side->count);
    }

    *buffer = ucc_buffer_whole(side->address, length);
    if (spans != NULL) {
        ucc_side_scale_spans(buffer, spans, ranks, side->element);
    } else if (shape == SHAPE_BLOCKS) {
        buffer->block = side->count / ranks * side->element;
        if (ucs_unlikely(side->count % ranks != 0)) {
            return ucc_coll_refuse(coll, "%s has %zu elements, which %u ranks cannot share equally",
                                   name, side->count, ranks);
        }
    }
    return UCC_OK;
}

#endif
