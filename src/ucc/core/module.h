/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Parts of the library that keep state in a context or a team. Each has a line in setup/modules.c,
 * and a pointer of its own in those objects, which starts as NULL. Any member may be NULL.
 */
#ifndef UCC_CORE_MODULE_H
#define UCC_CORE_MODULE_H

#include <ucc/core/task.h>

BEGIN_C_DECLS

typedef struct {
    /* The worker and context->world exist. It may block in params->oob, if that is given. */
    ucc_status_t (*context_init)(ucc_context_t *context, const ucc_context_params_t *params);
    /* Before the worker ends. It runs even if context_init failed, or was not reached. */
    void (*context_cleanup)(ucc_context_t *context);
    void (*print_counters)(const ucc_context_t *context);
    /*
     * Plans this module's part of the set-up of task->team, whose groups are known by now. The
     * steps may run collectives of messages, and an error in them fails the team.
     */
    void (*team_setup)(ucc_task_t *task);
    /* Before the team's endpoints close. It runs even if team_setup did not. */
    void (*team_cleanup)(ucc_team_t *team);
} ucc_module_t;

END_C_DECLS

#endif
