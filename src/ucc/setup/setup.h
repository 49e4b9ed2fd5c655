/* SPDX-License-Identifier: BSD-3-Clause */

/* Between the files that create and destroy contexts and teams. */
#ifndef UCC_SETUP_SETUP_H
#define UCC_SETUP_SETUP_H

#include <ucc/core/module.h>

BEGIN_C_DECLS

/* Ends with NULL. */
extern const ucc_module_t *const ucc_modules[];

/* A team with no members yet, or NULL. */
ucc_team_t *ucc_team_new(ucc_context_t *context);

/* Nothing of it may be running. */
void ucc_team_free(ucc_team_t *team);

/* Finds the team's groups. `peers` has its contexts, by rank. */
ucc_status_t ucc_team_set_members(ucc_team_t *team, ucc_peer_t *const *peers, uint32_t size,
                                  uint32_t rank);

void ucc_team_setup_free(ucc_team_t *team);

END_C_DECLS

#endif
