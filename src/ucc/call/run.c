/* SPDX-License-Identifier: BSD-3-Clause */

/* uccx_collective_run(): a collective from start to end, for a caller with its own progress. */
#include <ucc/api/uccx.h>
#include <ucc/core/task.h>

#include <ucp/api/ucpx.h>

#include <ucs/sys/clock.h>

#include <stdlib.h>

/* For the news of a failure to leave, which may take new connections. */
#define RUN_FAILURE_SECONDS 0.1

typedef struct {
    void (*call)(void *arg);
    void *arg;
} idle_t;

static void run_idle(const idle_t *idle)
{
    if (idle->call != NULL) {
        idle->call(idle->arg);
    }
}

static ucc_status_t run_wait(ucc_coll_req_h request, const ucc_team_t *team, const idle_t *idle)
{
    ucc_status_t status;

    while ((status = ucc_collective_test(request)) == UCC_INPROGRESS) {
        run_idle(idle);
        if (team->crowded && getenv("Y")) {
            sched_yield();
        }
        ucc_context_progress(team->context);
    }
    return status;
}

static bool context_owes_replies(ucc_context_t *context)
{
    ucc_context_lock(context);
    bool owes = ucpx_worker_owes_replies(context->worker);
    ucc_context_unlock(context);
    return owes;
}

/* The caller may not come back for hours, so nothing that others wait for may be left unsent. */
static void run_drain(ucc_context_t *context, double seconds, const idle_t *idle)
{
    double deadline = seconds > 0 ? ucs_clock_seconds() + seconds : 0;

    while (context_owes_replies(context) || (deadline != 0 && ucs_clock_seconds() < deadline)) {
        run_idle(idle);
        ucc_context_progress(context);
    }
}

ucc_status_t uccx_collective_run(const ucc_coll_args_t *args, ucc_team_h team,
                                 void (*idle_call)(void *arg), void *arg)
{
    const idle_t idle = {idle_call, arg};
    ucc_coll_req_h request;

    if (ucs_unlikely(args == NULL || team == NULL || team->setup != NULL ||
                     (args->mask & UCC_COLL_ARGS_FIELD_CB))) {
        return ucc_invalid("%s needs arguments with no callback, and a team that is ready",
                           __func__);
    }

    ucc_context_t *context = team->context;
    ucc_status_t status = ucc_collective_init_and_post((ucc_coll_args_t *)args, &request, team);
    if (ucs_likely(status == UCC_OK)) {
        status = run_wait(request, team, &idle);
        ucc_collective_finalize(request);
    }
    if (ucs_likely(status == UCC_OK || status == UCC_ERR_NOT_SUPPORTED)) {
        run_drain(context, 0, &idle);
        return status;
    }

    /* The others may have posted what this rank has refused. */
    ucc_context_lock(context);
    bool is_news = !team->failure_announced;
    team->failure_announced = true;
    ucc_team_break(team, status);
    ucc_context_unlock(context);
    run_drain(context, is_news ? RUN_FAILURE_SECONDS : 0, &idle);
    return status;
}
