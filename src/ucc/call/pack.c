/* SPDX-License-Identifier: BSD-3-Clause */

/* Packing and unpacking datatypes that are not contiguous. */
#include <ucc/call/side.h>

#include <inttypes.h>

typedef struct {
    ucc_step_t super;
    ucc_side_t side;
    char *packed;
} pack_step_t;

ucc_status_t ucc_side_read_packed(const ucc_coll_t *coll, const char *name, ucc_side_t *side)
{
    const ucc_dt_generic_t *generic = ucc_dt_generic(side->datatype);
    if (generic == NULL) {
        return ucc_coll_refuse(coll, "%s has %#" PRIx64 " as its datatype, which is none", name,
                               side->datatype);
    }

    side->packed = true;
    side->element = 0;
    if (side->count == 0) {
        return UCC_OK;
    }

    void *state = generic->ops.start_pack(generic->context, side->address, side->count);
    size_t size = generic->ops.packed_size(state);
    generic->ops.finish(state);
    side->element = size / side->count;
    return size % side->count == 0
               ? UCC_OK
               : ucc_invalid("%zu elements of a datatype pack into %zu bytes; they must be alike",
                             side->count, size);
}

static ucc_status_t run_pack(ucc_task_t *task, ucc_step_t *super)
{
    const pack_step_t *step = ucs_derived_of(super, pack_step_t);
    const ucc_dt_generic_t *generic = ucc_dt_generic(step->side.datatype);
    size_t size = step->side.count * step->side.element;
    void *state = generic->ops.start_pack(generic->context, step->side.address, step->side.count);
    ucc_status_t status = UCC_OK;

    for (size_t done = 0; done < size && status == UCC_OK;) {
        size_t length = generic->ops.pack(state, done, step->packed + done, size - done);
        if (length == 0 || length > size - done) {
            status = ucc_invalid("a datatype has packed %zu bytes where %zu were left", length,
                                 size - done);
        }
        done += length;
    }
    generic->ops.finish(state);
    return status;
}

static ucc_status_t run_unpack(ucc_task_t *task, ucc_step_t *super)
{
    const pack_step_t *step = ucs_derived_of(super, pack_step_t);
    const ucc_dt_generic_t *generic = ucc_dt_generic(step->side.datatype);
    void *state = generic->ops.start_unpack(generic->context, step->side.address, step->side.count);
    ucc_status_t status =
        generic->ops.unpack(state, 0, step->packed, step->side.count * step->side.element);

    generic->ops.finish(state);
    if (status != UCC_OK) {
        ucs_error("a datatype has failed to unpack: %s", ucc_status_string(status));
    }
    return status > UCC_OK ? UCC_ERR_INVALID_PARAM : status;
}

static void plan_packing(ucc_task_t *task, ucc_status_t (*run)(ucc_task_t *, ucc_step_t *),
                         const ucc_side_t *side, void *packed)
{
    pack_step_t *step = side->element != 0 ? ucc_plan_step(task, sizeof(*step), run) : NULL;

    if (step != NULL) {
        step->side = *side;
        step->packed = packed;
    }
}

void ucc_plan_pack(ucc_task_t *task, const ucc_side_t *side, void *packed)
{
    plan_packing(task, run_pack, side, packed);
}

void ucc_plan_unpack(ucc_task_t *task, const ucc_side_t *side, void *packed)
{
    plan_packing(task, run_unpack, side, packed);
}
