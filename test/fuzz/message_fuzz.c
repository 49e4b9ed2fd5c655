/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * UCP's message handlers. A worker has one operation of each kind under way with a peer, and the
 * input is what that peer sends. The channel is tcp's, so the peer is trusted with no memory, but
 * its sending is replaced and nothing reaches a socket.
 */
#include "fuzz.h"

#include <ucp/am/am.h>
#include <ucp/core/ep.h>
#include <ucp/rma/region.h>
#include <ucp/rma/wire.h>
#include <ucp/tag/tag.h>

#include <stdlib.h>

enum {
    MAX_STEPS = 16,
    MAX_OPERATIONS = 64,
    SMALL = 16,
    LARGE = 300, /* takes the rendezvous */
    TAG_COUNT = 3
};

/* A step is this byte, an id, a header and a body. */
enum {
    STEP_SPLIT = 1 << 0,  /* the body comes in two pieces */
    STEP_LIE = 1 << 1,    /* a length follows, and later steps bring only more of the body */
    STEP_STALL = 1 << 2,  /* the worker cannot send */
    STEP_RECEIVE = 1 << 3 /* the application takes what has been kept */
};

typedef struct {
    void *request;
    void *buffer;
    unsigned completions;
} operation_t;

static ucp_context_h context;
static ucp_worker_h peer_worker, worker;
static ucp_mem_h region;
static void *packed_key;
static ucp_ep_h ep;
static operation_t operations[MAX_OPERATIONS];
static unsigned operation_count;
static bool stalled;

/* ---- The channel ---- */

static void consume(const uct_msg_t *msg)
{
    fuzz_touch(msg->header, msg->header_length);
    fuzz_touch(msg->body, msg->length);
}

static ucs_status_t post(uct_chan_t *chan, uct_msg_t *msg)
{
    if (stalled || !ucs_list_is_empty(&chan->queue)) {
        ucs_list_append(&chan->queue, &msg->link);
        return UCS_INPROGRESS;
    }
    consume(msg);
    return UCS_OK;
}

static bool ready(uct_chan_t *chan)
{
    return !stalled;
}

static ucs_status_t send_short(uct_chan_t *chan, uint8_t id, uint64_t header, const void *body,
                               size_t length)
{
    return UCS_ERR_NO_RESOURCE;
}

static void take_over(uct_chan_t *chan)
{
    static uct_chan_ops_t ops;

    ops = *chan->ops;
    ops.post = post;
    ops.ready = ready;
    chan->ops = &ops;
    chan->send_short = send_short;
}

/* ---- The application ---- */

static void on_sent(void *request, ucs_status_t status, void *user_data)
{
    operation_t *operation = user_data;

    operation->completions++;
    free(operation->buffer);
}

static void on_tag(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info, void *arg)
{
    on_sent(request, status, arg);
}

static void on_data(void *request, ucs_status_t status, size_t length, void *user_data)
{
    on_sent(request, status, user_data);
}

/* The buffer is freed on completion, so any later use of it is seen. */
static operation_t *begin(size_t length, ucp_request_param_t *param)
{
    operation_t *operation = &operations[operation_count++];

    *operation = (operation_t){.buffer = calloc(1, length)};
    *param = (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                   UCP_OP_ATTR_FIELD_USER_DATA |
                                                   UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                   .cb.send = on_sent,
                                   .user_data = operation};
    return operation;
}

static void begun(operation_t *operation, ucs_status_ptr_t result)
{
    if (UCS_PTR_IS_PTR(result)) {
        operation->request = result;
    } else {
        on_sent(NULL, UCS_PTR_STATUS(result), operation);
    }
}

static void receive_tag(ucp_tag_t tag, ucp_tag_t mask, size_t length)
{
    ucp_request_param_t param;
    operation_t *op = begin(length, &param);

    param.cb.recv = on_tag;
    begun(op, ucp_tag_recv_nbx(worker, op->buffer, length, tag, mask, &param));
}

static void receive_stream(void)
{
    ucp_request_param_t param;
    operation_t *op = begin(SMALL, &param);
    size_t length;

    param.cb.recv_stream = on_data;
    begun(op, ucp_stream_recv_nbx(ep, op->buffer, SMALL, &length, &param));
}

static ucs_status_t on_am(void *arg, const void *header, size_t header_length, void *data,
                          size_t length, const ucp_am_recv_param_t *info)
{
    ucp_request_param_t param;

    fuzz_touch(header, header_length);
    if (!(info->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        fuzz_touch(data, length);
        return UCS_OK;
    }
    if (length > LARGE) {
        return UCS_OK;
    }

    operation_t *op = begin(LARGE, &param);
    param.cb.recv_am = on_data;
    begun(op, ucp_am_recv_data_nbx(worker, data, op->buffer, LARGE, &param));
    return UCS_INPROGRESS;
}

static void start_sends(ucp_rkey_h rkey)
{
    ucp_request_param_t param;
    operation_t *op = begin(LARGE, &param);
    begun(op, ucp_tag_send_nbx(ep, op->buffer, LARGE, 0, &param));
    op = begin(SMALL, &param);
    begun(op, ucp_tag_send_sync_nbx(ep, op->buffer, SMALL, 0, &param));
    op = begin(SMALL, &param);
    begun(op, ucp_put_nbx(ep, op->buffer, SMALL, region->address, rkey, &param));
    op = begin(SMALL, &param);
    begun(op, ucp_get_nbx(ep, op->buffer, SMALL, region->address, rkey, &param));

    op = begin(sizeof(uint32_t), &param);
    param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER;
    param.datatype = ucp_dt_make_contig(sizeof(uint32_t));
    param.reply_buffer = op->buffer;
    begun(op,
          ucp_atomic_op_nbx(ep, UCP_ATOMIC_OP_ADD, op->buffer, 1, region->address, rkey, &param));
    op = begin(1, &param);
    begun(op, ucp_ep_flush_nbx(ep, &param));
}

static void start_receives(void)
{
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB, .cb = on_am};

    fuzz_must(ucp_worker_set_am_recv_handler(worker, &handler));
    for (ucp_tag_t tag = 0; tag < TAG_COUNT; tag++) {
        receive_tag(tag, UINT64_MAX, tag == 0 ? LARGE : SMALL);
    }
    receive_stream();
}

static void finish(void)
{
    ucp_peer_reject(ep->peer, "enough");
    fuzz_settle(worker);
    for (unsigned i = 0; i < operation_count; i++) {
        if (operations[i].completions == 0) {
            ucp_request_cancel(worker, operations[i].request);
        }
    }
    fuzz_settle(worker);
    for (unsigned i = 0; i < operation_count; i++) {
        fuzz_require(operations[i].completions == 1, "each operation completes once");
        if (operations[i].request != NULL) {
            ucp_request_free(operations[i].request);
        }
    }
}

/* ---- The peer ---- */

static void add_to_word(char *header, size_t length, size_t index, uint64_t amount)
{
    uint64_t word;

    if (length >= (index + 1) * sizeof(word)) {
        memcpy(&word, header + index * sizeof(word), sizeof(word));
        word += amount;
        memcpy(header + index * sizeof(word), &word, sizeof(word));
    }
}

/* Values that are random in each process are counted from the right one, so that inputs replay. */
static void resolve(uint8_t id, char *header, size_t length)
{
    if (id == UCP_MSG_PUT || id == UCP_MSG_GET || id == UCP_MSG_ATOMIC) {
        add_to_word(header, length, 0, region->token.key);
        add_to_word(header, length, 1, region->address);
    } else if (id == UCP_MSG_STREAM || id == UCP_MSG_EP_CLOSED) {
        add_to_word(header, length, 0, ep->key.key);
    } else if (id == UCP_MSG_AM && length > sizeof(uint32_t) &&
               (header[sizeof(uint32_t)] & UCP_AM_WIRE_REPLY)) {
        add_to_word(header, length, 1, ep->key.key);
    }
}

static void deliver(uct_chan_t *chan, uint8_t step, fuzz_input_t *input)
{
    uint8_t id = fuzz_take_byte(input) % UCT_CHAN_ID_COUNT;
    fuzz_input_t header = fuzz_take_piece(input), body = fuzz_take_piece(input);
    uint32_t more = 0;

    if (step & STEP_LIE) {
        fuzz_take(input, &more, sizeof(more));
    }
    if (chan->sink.remaining == 0) {
        size_t first = step & STEP_SPLIT ? body.length / 2 : body.length;
        size_t header_length = ucs_min(header.length, UCT_CHAN_MAX_HEADER);
        char *own_header = fuzz_copy(header.next, header_length);
        char *own_body = fuzz_copy(body.next, first);

        resolve(id, own_header, header_length);
        uct_chan_deliver(chan, &(uct_arrival_t){own_header, header_length, own_body, first,
                                                body.length + more, id});
        free(own_body);
        free(own_header);
        body = (fuzz_input_t){body.next + first, body.length - first};
    }
    if (chan->status == UCS_OK && chan->sink.remaining > 0 && body.length > 0) {
        uctx_chan_receive(chan, body.next, ucs_min(body.length, chan->sink.remaining));
    }
}

/* A channel calls back only inside progress. */
static struct {
    uct_task_t task;
    fuzz_input_t *input;
    uint8_t step;
} next;

static unsigned run_step(uct_task_t *task)
{
    uct_chan_t *chan = ep->peer->chan;

    stalled = next.step & STEP_STALL;
    while (!stalled && chan->status == UCS_OK && !ucs_list_is_empty(&chan->queue)) {
        consume(uct_chan_first(chan));
        uct_chan_sent(chan);
    }
    if (chan->status == UCS_OK) {
        deliver(chan, next.step, next.input);
    }
    return 1;
}

void fuzz_one(fuzz_input_t *input)
{
    ucp_rkey_h rkey;

    stalled = false;
    operation_count = 0;
    worker = fuzz_worker(context);
    ep = fuzz_ep(worker, peer_worker);
    take_over(ep->peer->chan);
    fuzz_must(ucp_ep_rkey_unpack(ep, packed_key, &rkey));
    start_receives();
    start_sends(rkey);
    fuzz_settle(worker);

    next.input = input;
    for (int i = 0; i < MAX_STEPS && input->length > 0 && ucp_peer_status(ep->peer) == UCS_OK;
         i++) {
        next.step = fuzz_take_byte(input);
        uct_task_schedule(worker->uct, &next.task);
        ucp_worker_progress(worker);
        if (next.step & STEP_RECEIVE) {
            receive_tag(0, 0, LARGE);
            receive_stream();
        }
        ucp_worker_progress(worker);
    }

    finish();
    ucp_rkey_destroy(rkey);
    ucp_worker_destroy(worker);
}

/* ---- Seeds ---- */

static void add_step(uint8_t id, const void *header, size_t header_length, size_t length)
{
    static const char body[LARGE];

    fuzz_seed_add_byte(STEP_SPLIT | STEP_RECEIVE);
    fuzz_seed_add_byte(id);
    fuzz_seed_add_piece(header, header_length);
    fuzz_seed_add_piece(body, length);
}

static void add_seed(uint8_t id, const void *header, size_t header_length, size_t length)
{
    add_step(id, header, header_length, length);
    fuzz_seed_end();
}

/* The worker numbers what it waits for from 1. */
static void add_answers(uint64_t id)
{
    struct {
        ucp_am_header_t header;
        ucp_rndv_rts_t rts;
    } UCS_S_PACKED am = {{0, UCP_AM_WIRE_RTS}, {.length = LARGE}}, tag = {{0, 0}, am.rts};

    add_step(UCP_MSG_AM_REFUSED, &(ucp_am_refusal_t){id, UCS_ERR_REJECTED},
             sizeof(ucp_am_refusal_t), 0);
    add_seed(UCP_MSG_TAG_ACK, &id, sizeof(id), 0);
    add_seed(UCP_MSG_RNDV_ACK, &id, sizeof(id), 0);
    add_seed(UCP_MSG_RNDV_RTR, &(ucp_rndv_rtr_t){id, 1, 0, LARGE}, sizeof(ucp_rndv_rtr_t), 0);
    add_seed(UCP_MSG_RNDV_CTS, &(ucp_rndv_cts_t){id, 1, 0, LARGE}, sizeof(ucp_rndv_cts_t), 0);
    add_seed(UCP_MSG_RNDV_PIPELINE, &(ucp_rndv_cts_t){id, 1, 0, LARGE}, sizeof(ucp_rndv_cts_t), 0);
    add_seed(UCP_MSG_RNDV_COOP, &(ucp_rndv_coop_t){.sender_id = id}, sizeof(ucp_rndv_coop_t), 0);
    add_seed(UCP_MSG_RMA_REPLY, &(ucp_rma_reply_t){.id = id}, sizeof(ucp_rma_reply_t), 0);
    add_seed(UCP_MSG_RMA_REPLY, &(ucp_rma_reply_t){.id = id}, sizeof(ucp_rma_reply_t), SMALL);
    add_step(UCP_MSG_TAG_RTS, &tag, sizeof(tag), 0);
    add_seed(UCP_MSG_RNDV_DATA, &id, sizeof(id), LARGE);
    add_step(UCP_MSG_AM, &am, sizeof(am), 0);
    add_seed(UCP_MSG_RNDV_ABORT, &id, sizeof(id), 0);
}

static void add_seeds(void)
{
    static const uint64_t zeros[8];
    char address[UCP_ADDRESS_MAX];

    for (unsigned id = 0; id < UCP_MSG_COUNT; id++) {
        add_seed(id, zeros, sizeof(uint64_t), SMALL);
        add_seed(id, zeros, 2 * sizeof(uint64_t), SMALL);
    }
    for (uint64_t id = 1; id < 8; id++) {
        add_answers(id);
    }
    add_seed(UCP_MSG_HELLO, address, ucp_worker_pack_address(peer_worker, false, address), 0);
    add_seed(UCP_MSG_RMA_REFUSED, zeros, sizeof(ucp_rma_refusal_t), 0);
    add_step(UCP_MSG_GET, &(ucp_rma_get_t){.id = 1, .length = SMALL}, sizeof(ucp_rma_get_t), 0);
    add_seed(UCP_MSG_ATOMIC, &(ucp_rma_atomic_t){.id = 2, .size = 8}, sizeof(ucp_rma_atomic_t), 0);
}

void fuzz_setup(void)
{
    ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                 UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                   .address = calloc(1, LARGE),
                                   .length = LARGE};
    size_t length;

    context = fuzz_context("tcp");
    peer_worker = fuzz_worker(context);
    fuzz_must(ucp_mem_map(context, &params, &region));
    fuzz_must(ucp_memh_pack(region, &(ucp_memh_pack_params_t){0}, &packed_key, &length));
    uct_task_init(&next.task, run_step);
    add_seeds();
}
