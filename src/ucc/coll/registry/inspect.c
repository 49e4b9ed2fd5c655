/* SPDX-License-Identifier: BSD-3-Clause */

/* The extensions that name algorithms. */
#include <ucc/api/uccx.h>
#include <ucc/coll/registry/registry.h>

const char *uccx_collective_name(ucc_coll_type_t coll_type)
{
    return ucs_is_power_of_two(coll_type) && coll_type < UCC_COLL_TYPE_LAST
               ? ucc_registry[__builtin_ctz(coll_type)].name
               : NULL;
}

const char *uccx_algorithm_name(ucc_coll_type_t coll_type, unsigned index)
{
    if (uccx_collective_name(coll_type) == NULL || index >= UCC_MAX_ALGS) {
        return NULL;
    }

    const ucc_alg_t *alg = ucc_registry[__builtin_ctz(coll_type)].algs[index];
    return alg != NULL ? alg->name : NULL;
}

/* The position of the task's counter in context->posts identifies the algorithm. */
const char *uccx_collective_algorithm(ucc_coll_req_h request)
{
    if (request == NULL) {
        return NULL;
    }

    const ucc_task_t *task = ucs_derived_of(request, ucc_task_t);
    size_t offset = (uintptr_t)task->counter - (uintptr_t)task->context->posts;
    size_t row = sizeof(task->context->posts[0]);
    return ucc_alg_name(offset / row, offset % row / sizeof(*task->counter));
}
