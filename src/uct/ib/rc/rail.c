/* SPDX-License-Identifier: BSD-3-Clause */

/* A rail's completion queues, its shared receive queue and its buffers. */
#include <uct/ib/rc/rail.h>

#include <uct/ib/rc/refusal.h>

#include <ucs/log/log.h>

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

enum {
    RAIL_SEND_CQ_SIZE = 16383, /* providers add one, and round up to a power of two */
    RAIL_FIRST_CHUNK = 16,
    RAIL_MAX_DOUBLINGS = 5,
    RAIL_INLINE_STEP = 16
};

/* All buffers are in use. Past the shared ones, it grows by the least chunk. */
static bool rail_grow(uct_rc_rail_t *rail)
{
    size_t doubled = (size_t)RAIL_FIRST_CHUNK << ucs_min(rail->chunk_count, RAIL_MAX_DOUBLINGS);
    size_t room = rail->shared_buffers - ucs_min(rail->shared_buffers, rail->buffers_in_use);
    size_t count = ucs_max(ucs_min(doubled, room), RAIL_FIRST_CHUNK);
    struct ibv_mr **chunks = realloc(rail->chunks, (rail->chunk_count + 1) * sizeof(void *));
    if (chunks == NULL) {
        return false;
    }

    rail->chunks = chunks;
    struct ibv_mr *chunk =
        uct_ib_port_allocate(rail->port, count * sizeof(uct_rc_buffer_t), IBV_ACCESS_LOCAL_WRITE);
    if (chunk == NULL) {
        return false;
    }

    chunks[rail->chunk_count++] = chunk;
    rail->buffers_in_use += count;
    while (count-- > 0) {
        uct_rc_buffer_t *buffer = (uct_rc_buffer_t *)chunk->addr + count;
        buffer->lkey = chunk->lkey;
        uct_rc_buffer_put(rail, buffer);
    }
    return true;
}

/* The pool grows, so that peers which stall cannot hold all of it. */
uct_rc_buffer_t *uct_rc_buffer_get(uct_rc_rail_t *rail)
{
    if (ucs_unlikely(rail->buffers == NULL) && (rail->cannot_grow || !rail_grow(rail))) {
        rail->cannot_grow = true;
        return NULL;
    }

    uct_rc_buffer_t *buffer = rail->buffers;
    rail->buffers = buffer->next;
    rail->buffers_in_use++;
    return buffer;
}

const char *uct_rc_rail_read_events(uct_rc_rail_t *rail)
{
    struct ibv_cq *cq;
    void *context;

    while (ibv_get_cq_event(rail->channel, &cq, &context) == 0) {
        (cq == rail->recv_cq.verbs ? &rail->recv_cq : &rail->send_cq)->event_count++;
        ibv_ack_cq_events(cq, 1);
    }
    if (errno == EAGAIN || errno == EINTR) {
        return NULL;
    }
    uctx_watch_remove(rail->worker, &rail->watch);
    return "the adapter's completion channel has failed";
}

const char *uct_rc_rail_arm(uct_rc_rail_t *rail)
{
    if (rail->watch.fd < 0) {
        return NULL;
    }

    /* First, because the mlx5 path's request has to carry the number of events so far. */
    const char *fault = uct_rc_rail_read_events(rail);
    if (fault == NULL &&
        (rail->path->arm(&rail->recv_cq) != 0 || rail->path->arm(&rail->send_cq) != 0)) {
        fault = "the adapter refuses to report completions";
    }
    return fault;
}

struct ibv_qp *uct_rc_rail_create_qp(const uct_rc_rail_t *rail, void *context,
                                     struct ibv_qp_cap *cap)
{
    struct ibv_qp_init_attr attr = {
        .qp_context = context,
        .send_cq = rail->send_cq.verbs,
        .recv_cq = rail->recv_cq.verbs,
        .srq = rail->srq,
        .cap = {.max_send_wr =
                    ucs_min(rail->config->tx_queue_len, rail->port->device_attr.max_qp_wr),
                .max_send_sge = 1,
                .max_inline_data = rail->max_inline},
        .qp_type = IBV_QPT_RC};

    /* bnxt_re refuses a size that is beyond its limits without setting errno. */
    errno = 0;
    struct ibv_qp *qp = ibv_create_qp(rail->qp_domain, &attr);
    if (qp == NULL && errno == 0) {
        errno = EINVAL;
    }
    *cap = attr.cap;
    return qp;
}

/* No attribute tells how much may be inline, so the only way to know is to ask for it. */
static int rail_find_max_inline(uct_rc_rail_t *rail)
{
    struct ibv_qp_cap cap;
    struct ibv_qp *qp;

    rail->max_inline = rail->config->max_inline;
    while ((qp = uct_rc_rail_create_qp(rail, NULL, &cap)) == NULL && errno == EINVAL &&
           rail->max_inline > 0) {
        rail->max_inline = (rail->max_inline - 1) / RAIL_INLINE_STEP * RAIL_INLINE_STEP;
    }
    if (qp == NULL) {
        return errno;
    }

    /* hfi1 agrees to any size, and grants none. */
    rail->max_inline = ucs_min(rail->max_inline, cap.max_inline_data);

    /* A full send queue must hold a signalled entry, whatever the size of its entries. */
    size_t depth = ucs_min(cap.max_send_wr, rail->config->tx_queue_len);
    rail->signal_every = ucs_min(UCT_RC_SIGNAL_EVERY, ucs_max(depth / 4, 1));
    return ibv_destroy_qp(qp);
}

static bool rail_open_channel(uct_rc_rail_t *rail, unsigned (*on_event)(uct_watch_t *, uint32_t))
{
    rail->channel = ibv_create_comp_channel(rail->port->context);
    return rail->channel != NULL && fcntl(rail->channel->fd, F_SETFL, O_NONBLOCK) == 0 &&
           uctx_watch_add(rail->worker, &rail->watch, rail->channel->fd, EPOLLIN, on_event) ==
               UCS_OK;
}

static bool rail_open_cq(uct_rc_rail_t *rail, uct_rc_cq_t *cq, size_t size)
{
    cq->verbs = ibv_create_cq(rail->port->context, (int)size, rail->cm, rail->channel, 0);
    return cq->verbs != NULL;
}

/* Returns what the adapter has refused, with errno set; or NULL. */
static const char *rail_open_queues(uct_rc_rail_t *rail,
                                    unsigned (*on_event)(uct_watch_t *, uint32_t))
{
    const struct ibv_device_attr *limits = &rail->port->device_attr;
    size_t send_size = ucs_min(RAIL_SEND_CQ_SIZE, limits->max_cqe);

    rail->slot_count =
        ucs_min(rail->config->rx_queue_len, ucs_min(limits->max_srq_wr, limits->max_cqe));
    /*
     * An error completes every entry in progress, signalled or not. The budget counts an entry only
     * once a signalled one follows, so half of the completion queue is kept for the unsignalled
     * entries at the ends of the send queues.
     */
    rail->budget = send_size / 2;
    if (on_event != NULL && !rail_open_channel(rail, on_event)) {
        return "a completion channel";
    }
    if (!rail_open_cq(rail, &rail->recv_cq, rail->slot_count) ||
        !rail_open_cq(rail, &rail->send_cq, send_size)) {
        return "a completion queue";
    }

    struct ibv_srq_init_attr srq = {.srq_context = rail->cm,
                                    .attr = {.max_wr = rail->slot_count, .max_sge = 1}};
    rail->srq = ibv_create_srq(rail->port->pd, &srq);
    return rail->srq == NULL ? "a shared receive queue" : NULL;
}

static bool rail_open_buffers(uct_rc_rail_t *rail)
{
    unsigned remote = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;

    rail->slots = uct_ib_port_allocate(rail->port, (size_t)rail->slot_count * UCT_RC_PACKET_MAX,
                                       IBV_ACCESS_LOCAL_WRITE);
    return rail->slots != NULL &&
           (rail->flags = uct_ib_port_allocate(rail->port, UCT_RC_FLAG_COUNT + sizeof(uint64_t),
                                               remote)) != NULL &&
           rail_grow(rail);
}

bool uct_rc_rail_open(uct_rc_rail_t *rail, const uct_rc_path_t *path, size_t op_size,
                      unsigned (*on_event)(uct_watch_t *, uint32_t))
{
    rail->path = path;
    rail->qp_domain = rail->port->pd;
    rail->watch.fd = -1;
    ucs_hash_init(&rail->qps);
    ucs_pool_init(&rail->op_pool, &(ucs_pool_params_t){.body_size = op_size});

    const char *refused = rail_open_queues(rail, on_event);
    int error = refused == NULL ? rail_find_max_inline(rail) : 0;
    if (error != 0) {
        uct_rc_log_refusal(rail->port, error, UCT_RC_WITHOUT_RAIL);
    } else if (refused != NULL || !rail_open_buffers(rail)) {
        uct_ib_port_warn_refusal(rail->port, "rc", refused != NULL ? refused : "its buffers",
                                 errno);
    } else {
        return true;
    }
    uct_rc_rail_close(rail);
    return false;
}

void uct_rc_rail_close(uct_rc_rail_t *rail)
{
    assert(rail->op_count == 0 && rail->message_qp_count == 0);
    uctx_watch_remove(rail->worker, &rail->watch);
    rail->path->close(rail);
    if ((rail->srq != NULL && ibv_destroy_srq(rail->srq) != 0) ||
        (rail->recv_cq.verbs != NULL && ibv_destroy_cq(rail->recv_cq.verbs) != 0) ||
        (rail->send_cq.verbs != NULL && ibv_destroy_cq(rail->send_cq.verbs) != 0) ||
        (rail->channel != NULL && ibv_destroy_comp_channel(rail->channel) != 0)) {
        ucs_diag("ib: %s does not release its queues", rail->port->name);
    }

    uct_ib_port_free(rail->slots);
    uct_ib_port_free(rail->flags);
    while (rail->chunk_count > 0) {
        uct_ib_port_free(rail->chunks[--rail->chunk_count]);
    }
    free(rail->chunks);
    ucs_pool_cleanup(&rail->op_pool);
    ucs_hash_cleanup(&rail->qps);
}
