/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A request carries no time, which would cost every operation a look at the clock. Instead a sweep
 * over all that wait counts up a field of their flags, and reports each as its count runs out.
 */
#include <ucp/stats/stuck.h>

#include <ucp/proto/land.h>

#include <ucs/log/log.h>
#include <ucs/type/text.h>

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
                                                     [UCP_MSG_TAG_OFFER] = "a send",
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
                                                        request->send.msg.id == UCP_MSG_TAG_OFFER);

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

static void stuck_explain_posted(const ucp_request_t *request, char *text)
{
    const ucp_unexpected_t *unexpected = &request->worker->unexpected;

    snprintf(text, STUCK_TEXT_MAX, "a message with tag %#" PRIx64 " under mask %#" PRIx64,
             request->posted.tag, request->posted.mask);
    if (unexpected->count > 0) {
        ucs_text_append(
            text, STUCK_TEXT_MAX, "; %zu others have arrived, the oldest with tag %#" PRIx64,
            unexpected->count, ucs_list_first(&unexpected->messages, ucp_desc_t, link)->tag.tag);
    }
}

static void stuck_explain_stream(const ucp_request_t *request, char *text)
{
    snprintf(text, STUCK_TEXT_MAX, "data on the stream of endpoint %s", request->stream.ep->name);
}

static void stuck_explain_held(const ucp_request_t *request, char *text)
{
    snprintf(text, STUCK_TEXT_MAX, "the listener to accept endpoint %s", request->ep->name);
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
                    sweep->worker->name, stuck_operation(request), request->data.length, sweep->age,
                    text);
        }
    }
}

static void stuck_sweep(uct_timer_t *timer)
{
    ucp_worker_t *worker = ucs_container_of(timer, ucp_worker_t, stuck_timer);
    stuck_sweep_t sweep = {worker, worker->context->config->settings->stuck_after, 0};

    /* Receives that are posted in advance may wait for ever, so they come last. */
    ucs_list_for_each (link, &worker->peers) {
        stuck_sweep_list(&sweep, &ucs_container_of(link, ucp_peer_t, link)->requests,
                         stuck_explain_at_peer);
    }
    ucs_list_for_each (link, &worker->eps) {
        const ucp_ep_t *ep = ucs_container_of(link, ucp_ep_t, worker_link);
        stuck_sweep_list(&sweep, &ep->held, stuck_explain_held);
        stuck_sweep_list(&sweep, &ep->stream.receives, stuck_explain_stream);
    }
    stuck_sweep_list(&sweep, &worker->posted.hashed, stuck_explain_posted);
    stuck_sweep_list(&sweep, &worker->posted.plain, stuck_explain_posted);

    if (sweep.found > STUCK_MAX_REPORTS) {
        ucs_log(UCS_LOG_LEVEL_PRINT, "worker %s: %zu more requests have waited as long",
                worker->name, sweep.found - STUCK_MAX_REPORTS);
    }
    ucp_stuck_watch(worker);
}

void ucp_stuck_watch(ucp_worker_t *worker)
{
    double age = worker->context->config->settings->stuck_after;

    uct_timer_init(&worker->stuck_timer, stuck_sweep);
    if (age < (double)INT32_MAX) {
        uctx_timer_start(worker->uct, &worker->stuck_timer,
                         age > stuck_least_age ? age / STUCK_SWEEPS
                                               : stuck_least_age / STUCK_SWEEPS);
    }
}
