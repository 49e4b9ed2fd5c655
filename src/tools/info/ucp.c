/* SPDX-License-Identifier: BSD-3-Clause */

/* UCP's objects. The library does the printing. */
#include "info.h"
#include "output.h"
#include "rank.h"

#include <stdlib.h>

/* The list of devices for one kind, as an override: empty, unless that kind is wanted. */
static const char *devices_of(info_devices_t kind, info_devices_t wanted)
{
    return wanted == INFO_DEVICES_ALL || wanted == kind ? NULL : "";
}

static bool open_rank(info_rank_t *rank, const info_ucp_t *request, info_devices_t devices,
                      bool with_worker)
{
    const info_override_t overrides[] = {{"SHM_DEVICES", devices_of(INFO_DEVICES_SHM, devices)},
                                         {"NET_DEVICES", devices_of(INFO_DEVICES_NET, devices)},
                                         {"SELF_DEVICES", devices_of(INFO_DEVICES_SELF, devices)},
                                         {NULL}};

    return info_check(info_rank_open(rank, &request->params, overrides, with_worker), "start UCP");
}

static void print_captured(const char *report, info_capture_t *capture)
{
    char *text = info_capture_end(capture);

    if (info_json) {
        info_begin(report);
        info_row("text", "%s", text);
        info_end();
    } else {
        fputs(text, stdout);
    }
    free(text);
}

static bool print_endpoint_to(const info_rank_t *rank, const info_rank_t *peer, bool peer_errors)
{
    ucp_ep_h ep;
    bool ok = info_check(info_rank_connect(rank, peer, peer_errors, &ep), "create an endpoint");

    if (ok) {
        info_capture_t capture;
        ucp_ep_print_info(ep, info_capture_begin(&capture));
        print_captured("endpoint", &capture);
        ucp_ep_destroy(ep);
    }
    return ok;
}

/* A second worker stands for another process; one with only a network, for another node. */
static bool print_endpoint(const info_ucp_t *request, const info_rank_t *rank)
{
    if (request->peer == INFO_PEER_SELF) {
        return print_endpoint_to(rank, rank, request->peer_errors);
    }

    info_rank_t peer;
    bool ok =
        open_rank(&peer, request,
                  request->peer == INFO_PEER_INTER ? INFO_DEVICES_NET : request->devices, true) &&
        print_endpoint_to(rank, &peer, request->peer_errors);
    info_rank_close(&peer);
    return ok;
}

bool info_print_ucp(const info_ucp_t *request)
{
    info_capture_t capture;
    info_rank_t rank;
    bool ok = open_rank(&rank, request, request->devices, request->worker || request->endpoint);

    if (ok && request->memory != NULL) {
        ucp_mem_print_info(request->memory, rank.context, info_capture_begin(&capture));
        print_captured("memory", &capture);
    }
    if (ok && request->context) {
        ucp_context_print_info(rank.context, info_capture_begin(&capture));
        print_captured("context", &capture);
    }
    if (ok && request->worker) {
        ucp_worker_print_info(rank.worker, info_capture_begin(&capture));
        print_captured("worker", &capture);
    }
    ok = ok && (!request->endpoint || print_endpoint(request, &rank));
    info_rank_close(&rank);
    return ok;
}
