/* SPDX-License-Identifier: BSD-3-Clause */

/* Steps that copy between any types of memory, and wait for that. */
#include <ucc/device/staging.h>

typedef struct {
    ucc_step_t super;
    const ucc_op_t *op;
} await_step_t;

static ucc_status_t run_copy(ucc_task_t *task, ucc_step_t *super)
{
    ucc_copy_step_t *step = ucs_derived_of(super, ucc_copy_step_t);
    ucp_request_param_t param = ucc_op_param(&step->op);

    param.memory_type = UCS_MEMORY_TYPE_UNKNOWN;
    return ucc_op_track(
        task, &step->op, &task->team->members[task->team->all.rank],
        ucpx_mem_copy_vector_nbx(task->context->worker, step->list, step->count, &param));
}

ucc_copy_step_t *ucc_plan_device_copy(ucc_task_t *task, size_t count)
{
    ucc_copy_step_t *step =
        ucc_plan_step(task, sizeof(*step) + count * sizeof(ucpx_copy_t), run_copy);

    if (step != NULL) {
        step->count = count;
    }
    return step;
}

static ucc_status_t run_await(ucc_task_t *task, ucc_step_t *super)
{
    const ucc_op_t *op = ucs_derived_of(super, await_step_t)->op;

    return op == NULL || ucc_op_is_complete(op) ? UCC_OK : UCC_INPROGRESS;
}

ucc_step_t *ucc_plan_await_copy(ucc_task_t *task, const ucc_copy_step_t *copy)
{
    await_step_t *step = ucc_plan_step(task, sizeof(*step), run_await);

    if (step != NULL) {
        step->op = copy != NULL ? &copy->op : NULL;
    }
    return (ucc_step_t *)step;
}
