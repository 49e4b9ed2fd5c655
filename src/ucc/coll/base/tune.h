/* SPDX-License-Identifier: BSD-3-Clause */

/* UCC_TL_UCP_TUNE: the user's rules for choosing algorithms. */
#ifndef UCC_COLL_BASE_TUNE_H
#define UCC_COLL_BASE_TUNE_H

#include <ucc/coll/base/coll.h>

BEGIN_C_DECLS

/* Gives memory for free(), or NULL if no rule counts. It warns once of what it ignores. */
ucc_status_t ucc_tune_parse(const ucc_kind_info_t *registry, const char *text, ucc_tune_t **tune_p);

/* The algorithm that a rule forces on the collective, or NULL. */
const ucc_alg_t *ucc_tune_forced(const ucc_task_t *task, const ucc_coll_t *coll);

/* ucc_tune_choose() for a context that has rules. */
ucc_status_t ucc_tune_apply(const ucc_task_t *task, const ucc_coll_t *coll, unsigned *alg_p);

/*
 * The algorithm of the last rule that applies and can be followed, or else the best one.
 * UCC_ERR_NOT_SUPPORTED if that rule declines the collective.
 */
static inline ucc_status_t ucc_tune_choose(const ucc_task_t *task, const ucc_coll_t *coll,
                                           unsigned *alg_p)
{
    if (ucs_unlikely(task->context->tune != NULL)) {
        return ucc_tune_apply(task, coll, alg_p);
    }
    *alg_p = ucc_coll_choose(task, coll);
    return UCC_OK;
}

END_C_DECLS

#endif
