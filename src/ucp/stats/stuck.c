/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A request carries no time, which would cost every operation a look at the clock. Instead a sweep
 * over all that wait counts up a field of their flags, and reports each as its count runs out.
 */
#include <ucp/stats/stats.h>

#include <ucs/log/log.h>

#include <inttypes.h>

enum {
    STUCK_SWEEPS = 4, /* in the time that the setting gives */
    STUCK_MAX_REPORTS = 8,
    STUCK_TEXT_MAX = 256
};

static const double stuck_least_age = 4e-3;

typedef struct {
    ucp_worker_t *worker;
    double age;
    size_t found;
} stuck_sweep_t;

static const char *stuck_operation(const ucp_request_t *request)
{
    static const char *const names[UCP_MSG_COUNT] = {[UCP_MSG_TAG_EAGER] = "a send",
                                                     [UCP_MSG_TAG_SYNC] = "a send",
                                                     [UCP_MSG_TAG_RTS] = "a send",
                                                     [UCP_MSG_RNDV_DATA] = "a send",
                                                     [UCP_MSG_AM] = "an active message",
                                                     [UCP_MSG_STREAM] = "a stream send",
                                                     [UCP_MSG_PUT] = "a put",
                                                     [UCP_MSG_GET] = "a get",
                                                     [UCP_MSG_ATOMIC] = "an atomic"};

    if (request->kind != UCP_REQUEST_SEND) {
        return "a receive";
    }
    return request->send.msg.id < UCP_MSG_COUNT && names[request->send.msg.id] != NULL
               ? names[request->send.msg.id]
               : "a flush or a close";
}

static void stuck_explain_at_peer(const ucp_request_t *request, char *text)
{
    const char *name = request->peer->name;
    bool tagged = request->kind == UCP_REQUEST_SEND && (request->send.msg.id == UCP_MSG_TAG_SYNC ||
                                                        request->send.msg.id == UCP_MSG_TAG_RTS);

    if (request->flags & UCP_REQUEST_QUEUED) {
        snprintf(text, STUCK_TEXT_MAX,
                 "worker %s to accept the connection, or to read and so make room", name);
    } else if (tagged) {
        snprintf(text, STUCK_TEXT_MAX, "worker %s to receive tag %#" PRIx64, name,
                 request->send.header[0]);
    } else if (request->kind != UCP_REQUEST_SEND) {
        snprintf(text, STUCK_TEXT_MAX, "worker %s to send the data from byte %zu on", name,
                 request->data.offset);
    } else {
        snprintf(text, STUCK_TEXT_MAX, "worker %s to answer", name);
    }
}

static void stuck_explain_held(const ucp_request_t *request, char *text)
{
    snprintf(text, STUCK_TEXT_MAX, "the listener to accept endpoint %s", request->ep->name);
}

static void stuck_explain_posted(const ucp_request_t *request, char *text)
{
    request->posted->describe(request, text, STUCK_TEXT_MAX);
}

static void stuck_sweep_list(stuck_sweep_t *sweep, const ucs_list_t *requests,
                             void (*explain)(const ucp_request_t *request, char *text))
{
    ucs_list_for_each (link, requests) {
        ucp_request_t *request = ucs_container_of(link, ucp_request_t, link);
        unsigned sweeps = request->flags / UCP_REQUEST_SWEEP;
        if (sweeps <= STUCK_SWEEPS) {
            request->flags += UCP_REQUEST_SWEEP;
        }
        if (sweeps == STUCK_SWEEPS && ++sweep->found <= STUCK_MAX_REPORTS) {
            char text[STUCK_TEXT_MAX];
            explain(request, text);
            ucs_log(UCS_LOG_LEVEL_PRINT, "worker %s: %s of %zu bytes has waited over %g s for %s",
                    sweep->worker->name, stuck_operation(request),
                    ucp_data_original(&request->data)->length, sweep->age, text);
        }
    }
}

static void stuck_sweep_posted(const ucs_list_t *requests, void *sweep)
{
    stuck_sweep_list(sweep, requests, stuck_explain_posted);
}

static void stuck_sweep(uct_timer_t *timer)
{
    ucp_stats_t *stats = ucs_container_of(timer, ucp_stats_t, stuck_timer);
    ucp_worker_t *worker = stats->worker;
    stuck_sweep_t sweep = {worker, worker->context->config->settings->stuck_after, 0};

    /* Receives that are posted in advance may wait for ever, so they come last. */
    ucs_list_for_each (link, &worker->peers) {
        stuck_sweep_list(&sweep, &ucs_container_of(link, ucp_peer_t, link)->requests,
                         stuck_explain_at_peer);
    }
    ucs_list_for_each (link, &worker->eps) {
        stuck_sweep_list(&sweep, &ucs_container_of(link, ucp_ep_t, worker_link)->held,
                         stuck_explain_held);
    }
    ucp_for_each_module (module, worker->context, list_posted) {
        (*module)->list_posted(worker, stuck_sweep_posted, &sweep);
    }

    if (sweep.found > STUCK_MAX_REPORTS) {
        ucs_log(UCS_LOG_LEVEL_PRINT, "worker %s: %zu more requests have waited as long",
                worker->name, sweep.found - STUCK_MAX_REPORTS);
    }
    ucp_stuck_watch(stats);
}

void ucp_stuck_watch(ucp_stats_t *stats)
{
    double age = ucp_worker_settings(stats->worker)->stuck_after;

    uct_timer_init(&stats->stuck_timer, stuck_sweep);
    if (age < (double)INT32_MAX) {
        uctx_timer_start(stats->worker->uct, &stats->stuck_timer,
                         age > stuck_least_age ? age / STUCK_SWEEPS
                                               : stuck_least_age / STUCK_SWEEPS);
    }
}
