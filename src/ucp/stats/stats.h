/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Reports on a worker. Its counters go to UCX_STATS_DEST when it is destroyed or the process exits,
 * and requests that have waited for longer than UCX_WARN_STUCK_AFTER are logged.
 */
#ifndef UCP_STATS_STATS_H
#define UCP_STATS_STATS_H

#include <ucp/core/request.h>

#include <sys/types.h>

typedef struct {
    ucp_worker_t *worker;
    int fd;          /* of UCX_STATS_DEST, or -1 */
    pid_t pid;       /* a forked child writes nothing */
    ucs_list_t link; /* among those that the process's exit has to write */
    uct_timer_t stuck_timer;
} ucp_stats_t;

extern ucp_module_t ucp_stats_module;

void ucp_counters_print(ucp_worker_t *worker, FILE *stream);

/* Starts the timer, unless the setting is "inf". */
void ucp_stuck_watch(ucp_stats_t *stats);

#endif
