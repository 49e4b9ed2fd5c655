/* SPDX-License-Identifier: BSD-3-Clause */

/* A UCP context and its worker, standing for one process of a job. */
#ifndef TOOLS_INFO_RANK_H
#define TOOLS_INFO_RANK_H

#include <ucp/api/ucp.h>

#include <stdbool.h>

typedef struct {
    ucp_context_h context;
    ucp_worker_h worker;
} info_rank_t;

/* A setting, without "UCX_". It is left alone if the value is NULL. */
typedef struct {
    const char *name;
    const char *value;
} info_override_t;

/* The overrides end with a NULL name. After a failure too, the rank is for info_rank_close(). */
ucs_status_t info_rank_open(info_rank_t *rank, const ucp_params_t *params,
                            const info_override_t *overrides, bool with_worker);

void info_rank_close(info_rank_t *rank);

/* The two may be the same. */
ucs_status_t info_rank_connect(const info_rank_t *from, const info_rank_t *to, bool peer_errors,
                               ucp_ep_h *ep_p);

#endif
