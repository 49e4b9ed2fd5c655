/* SPDX-License-Identifier: BSD-3-Clause */

/* Test transfers through UCP. */
#include "../output.h"
#include "../rank.h"
#include "doctor.h"

#include <ucp/api/ucpx.h>
#include <ucs/sys/clock.h>

#include <stdlib.h>
#include <string.h>

enum {
    SMALL = 8,
    LARGE = 1 << 20,
    DEADLINE_SECONDS = 10
};

static const ucp_request_param_t plain;
static uint8_t source[LARGE];
static uint8_t sink[LARGE];

/* With a transport, it has that alone; with a network device as well, only that. */
static ucs_status_t open_rank(info_rank_t *rank, const char *transport, const char *device)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    char exactly[64];
    const info_override_t overrides[] = {
        {"TLS", transport != NULL ? exactly : NULL}, {"NET_DEVICES", device}, {NULL}};

    snprintf(exactly, sizeof(exactly), "\\%s", transport != NULL ? transport : "");
    return info_rank_open(rank, &params, overrides, true);
}

bool doctor_is_allowed(const char *transport, const char *device)
{
    static char *resources;
    char wanted[128];

    if (resources == NULL) {
        info_capture_t capture;
        info_rank_t rank;
        FILE *stream = info_capture_begin(&capture);
        if (open_rank(&rank, NULL, NULL) == UCS_OK) {
            ucp_context_print_info(rank.context, stream);
        }
        info_rank_close(&rank);
        resources = info_capture_end(&capture);
        /* Discard what that logged: it covers every transport, and each check logs its own. */
        doctor_explain(UCS_OK);
    }

    snprintf(wanted, sizeof(wanted), "-- %s/%s%s", transport, device != NULL ? device : "",
             device != NULL ? "\n" : "");
    return strstr(resources, wanted) != NULL;
}

/* The ranks may be the same. */
static ucs_status_t await(const info_rank_t *a, const info_rank_t *b, ucs_status_ptr_t request)
{
    double deadline = ucs_clock_seconds() + DEADLINE_SECONDS;
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }
    while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS &&
           ucs_clock_seconds() < deadline) {
        ucp_worker_progress(a->worker);
        ucp_worker_progress(b->worker);
    }
    ucp_request_free(request);
    return status == UCS_INPROGRESS ? UCS_ERR_TIMED_OUT : status;
}

static void prepare_bytes(void)
{
    for (size_t i = 0; i < LARGE; i++) {
        source[i] = (uint8_t)(i % 251 + 1);
    }
    memset(sink, 0, sizeof(sink));
}

static ucs_status_t compare_bytes(ucs_status_t status, size_t length)
{
    return status == UCS_OK && memcmp(source, sink, length) != 0 ? UCS_ERR_IO_ERROR : status;
}

static ucs_status_t send_one(const info_rank_t *from, const info_rank_t *to, ucp_ep_h ep,
                             size_t length)
{
    prepare_bytes();
    ucs_status_ptr_t receive = ucp_tag_recv_nbx(to->worker, sink, length, 0, 0, &plain);
    ucs_status_t status = await(from, to, ucp_tag_send_sync_nbx(ep, source, length, 0, &plain));
    if (status != UCS_OK && UCS_PTR_IS_PTR(receive)) {
        ucp_request_cancel(to->worker, receive);
    }

    ucs_status_t received = await(from, to, receive);
    return compare_bytes(status != UCS_OK ? status : received, length);
}

static ucs_status_t connect_and_send(const info_rank_t *from, const info_rank_t *to)
{
    ucp_ep_h ep;
    ucs_status_t status = info_rank_connect(from, to, false, &ep);

    if (status == UCS_OK) {
        status = send_one(from, to, ep, SMALL);
    }
    return status == UCS_OK ? send_one(from, to, ep, LARGE) : status;
}

ucs_status_t doctor_exchange(const char *transport, const char *device)
{
    info_rank_t from;
    info_rank_t to = {0};

    ucs_status_t status = open_rank(&from, transport, device);
    if (status == UCS_OK && (status = open_rank(&to, transport, device)) == UCS_OK) {
        status = connect_and_send(&from, &to);
    }
    info_rank_close(&from);
    info_rank_close(&to);
    return status;
}

ucs_status_t doctor_round_trip(ucs_memory_type_t type)
{
    info_rank_t rank;
    void *memory;

    prepare_bytes();
    ucs_status_t status = open_rank(&rank, NULL, NULL);
    if (status == UCS_OK && (status = ucpx_mem_use_device(rank.context, type, 0)) == UCS_OK &&
        (status = ucpx_mem_alloc(rank.context, type, LARGE, NULL, &memory)) == UCS_OK) {
        status = await(&rank, &rank, ucpx_mem_copy_nbx(rank.worker, memory, source, LARGE, &plain));
        if (status == UCS_OK) {
            status =
                await(&rank, &rank, ucpx_mem_copy_nbx(rank.worker, sink, memory, LARGE, &plain));
        }
        ucpx_mem_free(rank.context, memory);
    }
    info_rank_close(&rank);
    return compare_bytes(status, LARGE);
}
