/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Two processes use each of UCP's ways to move data, into memory that was never written.
 *
 *   ucp [overread]     With the argument, one branches on a byte that no message has filled, and
 *                      sends a byte from past the end of a buffer.
 */
#include "buffers.h"

#include <ucp/api/ucp.h>

#include <poll.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static const ucp_request_param_t plain;
static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h ep;
static int other;
static bool leads, overreads;
static void *arrived;

static void finish(void *request)
{
    ucs_status_t status = UCS_PTR_STATUS(request);

    if (UCS_PTR_IS_PTR(request)) {
        while ((status = ucp_request_check_status(request)) == UCS_INPROGRESS) {
            ucp_worker_progress(worker);
        }
        ucp_request_free(request);
    }
    CHECK(status == UCS_OK);
}

/* Also a barrier. The answer lasts until the next call. */
static void *exchange(const void *data, size_t length)
{
    static uint64_t answer[512];

    CHECK(write(other, data, length) == (ssize_t)length);
    while (poll(&(struct pollfd){.fd = other, .events = POLLIN}, 1, 0) == 0) {
        ucp_worker_progress(worker);
    }
    CHECK(read(other, answer, sizeof(answer)) > 0);
    return answer;
}

static ucs_status_t on_message(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    arrived = data;
    return UCS_INPROGRESS;
}

static void send_each_way(size_t length)
{
    char *data = patterned(length, 1);

    finish(ucp_tag_send_nbx(ep, data, length, 1, &plain));
    finish(ucp_tag_send_sync_nbx(ep, data, length, 1, &plain));
    finish(ucp_am_send_nbx(ep, 0, "header", 6, data, length, &plain));
    finish(ucp_stream_send_nbx(ep, data, length, &plain));
    free(data);
}

static void receive_each_way(size_t length)
{
    ucp_request_param_t all = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                               .flags = UCP_STREAM_RECV_FLAG_WAITALL};
    char *data[4] = {fresh(length + 1), fresh(length), fresh(length), fresh(length)};
    ucp_dt_iov_t halves[] = {{data[1], length / 2}, {data[1] + length / 2, length / 2}};
    size_t got;

    finish(ucp_tag_recv_nbx(worker, data[0], length + 1, 1, UINT64_MAX, &plain));
    if (overreads && length == 4 * MIB && data[0][length] == 1) {
        puts("one");
    }
    finish(ucp_tag_recv_nbx(worker, halves, 2, 1, UINT64_MAX,
                            &(ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE,
                                                   .datatype = ucp_dt_make_iov()}));
    while (arrived == NULL) {
        ucp_worker_progress(worker);
    }
    finish(ucp_am_recv_data_nbx(worker, arrived, data[2], length, &plain));
    arrived = NULL;
    finish(ucp_stream_recv_nbx(ep, data[3], length, &got, &all));
    for (int i = 0; i < COUNT(data); i++) {
        verify_and_free(data[i], length, 1);
    }
}

/* A struct's padding is never written, and is sent all the same. */
static void send_padding(size_t length)
{
    char *data = fresh(length);

    finish(leads ? ucp_tag_send_nbx(ep, data, length, 2, &plain)
                 : ucp_tag_recv_nbx(worker, data, length, 2, UINT64_MAX, &plain));
    free(data);
}

static void access_window(size_t length, uint64_t address, ucp_rkey_h rkey)
{
    char *data = patterned(length, 2), *back = fresh(length), *former = fresh(8);

    finish(ucp_put_nbx(ep, back, length, address, rkey, &plain));
    finish(ucp_ep_flush_nbx(ep, &plain));
    finish(ucp_put_nbx(ep, data, length, address, rkey, &plain));
    finish(ucp_ep_flush_nbx(ep, &plain));
    finish(ucp_get_nbx(ep, back, length, address, rkey, &plain));
    CHECK(ucp_atomic_fadd64(ep, 0, address, rkey, (uint64_t *)former) == UCS_OK);
    verify_and_free(back, length, 2);
    verify_and_free(former, 8, 2);
    free(data);
}

static void one_sided(size_t length)
{
    char *window = fresh(length);
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = window,
                                   .length = length};
    ucp_mem_h memh;
    ucp_rkey_h rkey;
    size_t size;
    void *key;

    CHECK(ucp_mem_map(context, &params, &memh) == UCS_OK);
    CHECK(ucp_rkey_pack(context, memh, &key, &size) == UCS_OK);
    CHECK(ucp_ep_rkey_unpack(ep, exchange(key, size), &rkey) == UCS_OK);
    uint64_t address = *(uint64_t *)exchange(&window, sizeof(window));

    /* In turn, so that each target is making progress and can help. */
    for (int turn = 0; turn < 2; turn++) {
        if (turn == leads) {
            access_window(length, address, rkey);
        }
        exchange("", 1);
    }
    ucp_rkey_destroy(rkey);
    ucp_rkey_buffer_release(key);
    ucp_mem_unmap(context, memh);
    verify_and_free(window, length, 2);
}

static void start(void)
{
    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_STREAM |
                                       UCP_FEATURE_RMA | UCP_FEATURE_AMO64};
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB,
                                      .flags = UCP_AM_FLAG_PERSISTENT_DATA,
                                      .cb = on_message};
    ucp_address_t *address;
    size_t length;

    CHECK(ucp_init(&params, NULL, &context) == UCS_OK);
    CHECK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker) == UCS_OK);
    CHECK(ucp_worker_set_am_recv_handler(worker, &handler) == UCS_OK);
    CHECK(ucp_worker_get_address(worker, &address, &length) == UCS_OK);

    ucp_ep_params_t to = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                          .address = exchange(address, length)};
    CHECK(ucp_ep_create(worker, &to, &ep) == UCS_OK);
    ucp_worker_release_address(worker, address);
}

int main(int argc, char **argv)
{
    int pair[2], status = 0;

    CHECK(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0);
    overreads = argc > 1;
    leads = fork() != 0;
    other = pair[leads];
    close(pair[!leads]);

    start();
    for (int i = 0; i < COUNT(lengths); i++) {
        (leads ? receive_each_way : send_each_way)(lengths[i]);
        send_padding(lengths[i]);
        one_sided(lengths[i]);
    }
    if (overreads && leads) {
        finish(ucp_tag_send_nbx(ep, fresh(5999), 6000, 3, &plain));
    }
    finish(ucp_ep_close_nbx(ep, &plain));
    exchange("", 1);
    ucp_worker_destroy(worker);
    ucp_cleanup(context);
    CHECK(!leads || (wait(&status) > 0 && status == 0));
    return 0;
}
