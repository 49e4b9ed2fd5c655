/* SPDX-License-Identifier: BSD-3-Clause */

/* From a caller's arguments to a collective, and from its result back to the caller's buffer. */
#ifndef UCC_CALL_ARGS_H
#define UCC_CALL_ARGS_H

#include <ucc/coll/coll.h>

BEGIN_C_DECLS

/* The source or the destination, as the caller gave it. */
typedef struct {
    void *address;
    size_t count; /* of elements, to the end of the last block */
    size_t element;
    ucc_datatype_t datatype;
    bool packed; /* the datatype is not contiguous, so algorithms get a packed copy */
    bool may_be_on_device;
} ucc_side_t;

typedef struct {
    ucc_coll_t coll;
    bool empty;                     /* every rank knows that there is nothing to move */
    ucc_side_t result;              /* `packed` is false if this rank has none */
    ucc_buffer_t staged;            /* the packed copy of that */
    struct ucc_device_call *device; /* NULL unless device memory may be involved */
    bool only_chunks; /* this rank will not run the algorithm on the whole; see device.h */
} ucc_call_t;

/* Checks task->args, and plans what has to come before the algorithm. It logs its errors. */
ucc_status_t ucc_call_begin(ucc_task_t *task, ucc_call_t *call);

/* Plans what has to come after. */
void ucc_call_end(ucc_task_t *task, const ucc_call_t *call);

/* ---- Datatypes that are not contiguous ---- */

/* Finds the packed size of an element. All must have the same. */
ucc_status_t ucc_side_measure(ucc_side_t *side);

void ucc_plan_pack(ucc_task_t *task, const ucc_side_t *side, void *packed);
void ucc_plan_unpack(ucc_task_t *task, const ucc_side_t *side, void *packed);

END_C_DECLS

#endif
