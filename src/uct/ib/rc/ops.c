/* SPDX-License-Identifier: BSD-3-Clause */

/* The channel's operations, and the task that serves it. */
#include <uct/ib/rc/ops.h>

#include <uct/ib/rc/abort.h>
#include <uct/ib/rc/access.h>
#include <uct/ib/rc/close.h>
#include <uct/ib/rc/lane.h>
#include <uct/ib/rc/recv.h>
#include <uct/ib/rc/send.h>

#include <inttypes.h>
#include <stdlib.h>

static unsigned chan_serve_receipts(uct_rc_conn_t *conn)
{
    unsigned count = 0;

    for (; !ucs_list_is_empty(&conn->receipts) && uct_rc_conn_has_arrived(conn, conn->receipts_at);
         count++) {
        uct_receipt_t *receipt =
            ucs_container_of(ucs_list_pop(&conn->receipts), uct_receipt_t, link);
        receipt->done(receipt);
    }
    return count;
}

/* Those that were started before it was known that the connection gets no queue pairs for them. */
static unsigned chan_refuse_accesses(uct_rc_chan_t *chan)
{
    unsigned count = 0;

    for (; !ucs_list_is_empty(&chan->accesses); count++) {
        uct_access_t *access = ucs_list_first(&chan->accesses, uct_access_t, link);
        uct_rc_access_remove(chan, access);
        access->done(access, access->kind == UCT_ACCESS_FLUSH ? UCS_OK : UCS_ERR_UNSUPPORTED);
    }
    return count;
}

static unsigned chan_serve(uct_task_t *task)
{
    uct_rc_chan_t *chan = ucs_container_of(task, uct_rc_chan_t, serving);
    unsigned count = 0;

    if (!uct_rc_chan_is_open(chan)) {
        return 0;
    }

    if (chan->conn->accessible || (!ucs_list_is_empty(&chan->accesses) && uct_rc_chan_ask(chan))) {
        count = uct_rc_access_serve(chan);
    } else if (chan->conn->inaccessible) {
        count = chan_refuse_accesses(chan);
    }
    /* The consumer may be waiting for an access before it resumes the channel. */
    if (ucs_unlikely(chan->end_held) && !ucs_list_is_empty(&chan->accesses)) {
        uct_rc_access_fail_all(chan, chan->conn->failure);
        count++;
    }
    count += uct_rc_send_queued(chan);
    return count + chan_serve_receipts(chan->conn);
}

static void chan_init(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    uct_task_init(&chan->serving, chan_serve);
    ucs_list_init(&chan->waiting);
    ucs_list_init(&chan->accesses);
    ucs_list_init(&chan->lanes);
    chan->cursor = &chan->accesses;
}

static ucs_status_t chan_set_address(uct_chan_t *base, const void *address)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);
    size_t length = uct_rc_address_length(((const uct_rc_address_t *)address)->port_count);

    if (chan->conn != NULL || chan->address != NULL) {
        return UCS_OK;
    }
    if ((chan->address = malloc(length)) == NULL) {
        return UCS_ERR_NO_MEMORY;
    }
    memcpy(chan->address, address, length);
    return UCS_OK;
}

/* An adapter repeats what is lost by itself, but a flow needs this process for that. */
static bool chan_is_safe(uct_chan_t *base)
{
    uct_rc_conn_t *conn = uct_rc_chan(base)->conn;

    return conn == NULL || conn->way == UCT_RC_BY_QP || uct_rc_conn_has_arrived(conn, UINT64_MAX);
}

static uint64_t chan_flow_end(uct_rc_conn_t *conn)
{
    pthread_mutex_lock(&conn->cm->lock);
    uint64_t end = conn->flow != NULL ? conn->flow->end : 0;
    pthread_mutex_unlock(&conn->cm->lock);
    return end;
}

static void chan_await_receipt(uct_chan_t *base, uct_receipt_t *receipt)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);
    uct_rc_conn_t *conn = chan->conn;

    conn->receipts_at = chan_flow_end(conn);
    ucs_list_append(&conn->receipts, &receipt->link);
    uct_rc_conn_refresh(conn);
    uct_rc_chan_wake(chan);
}

static unsigned chan_list_devices(uct_chan_t *base, const uct_tl_resource_desc_t *opened,
                                  uct_chan_device_t *list)
{
    const uct_rc_chan_t *chan = uct_rc_chan(base);
    const uct_rc_conn_t *conn = chan->conn;
    const uct_rc_iface_t *iface = uct_rc_iface_of(chan);
    uct_rc_pair_t pairs[UCT_RC_MAX_QPS];
    if (conn == NULL && chan->address == NULL) {
        return 0;
    }

    bool is_open = conn != NULL && conn->way != UCT_RC_NO_WAY;
    bool by_datagram = is_open ? conn->way == UCT_RC_BY_DATAGRAM : iface->cm.quota.eager_peers == 0;
    uct_rc_address_t peer = conn != NULL ? conn->peer : uct_rc_address_read(chan->address);
    unsigned count = uct_rc_conn_pairs(&iface->cm, &peer, is_open ? conn->choice : 0, pairs);

    count = by_datagram ? 1 : count;
    for (unsigned i = 0; i < count; i++) {
        const uct_rc_rail_t *rail = &iface->rails[pairs[i].local];
        list[i] =
            (uct_chan_device_t){by_datagram ? UCT_RC_UD_NAME : rail->path->name, rail->port->name};
    }
    return count;
}

static void chan_cleanup(uct_chan_t *base)
{
    uct_rc_chan_t *chan = uct_rc_chan(base);

    uct_rc_lanes_unbind(chan);
    uct_rc_access_fail_all(chan, base->status);
    uct_rc_recv_cleanup(chan);
    if (chan->conn != NULL) {
        while (!ucs_list_is_empty(&chan->conn->receipts)) {
            ucs_list_pop(&chan->conn->receipts);
        }
        if (base->linger == UCT_CHAN_LINGER_FULLY) {
            chan->conn->owed_until = chan_flow_end(chan->conn);
        }
        uct_rc_conn_close(chan->conn);
    }
    uct_task_cancel(&chan->serving);
    ucs_list_unlink(&chan->waiting);
    free(chan->address);
}

const uct_chan_ops_t uct_rc_chan_ops = {
    .chan_size = sizeof(uct_rc_chan_t),
    .init = chan_init,
    .set_address = chan_set_address,
    .post = uct_rc_send_post,
    .ready = uct_rc_send_is_ready,
    .resume = uct_rc_recv_resume,
    .is_safe = chan_is_safe,
    .await_receipt = chan_await_receipt,
    .list_devices = chan_list_devices,
    .cleanup = chan_cleanup,
};

void uct_rc_print_counters(uct_base_iface_t *base, FILE *stream)
{
    uct_rc_iface_t *iface = ucs_derived_of(base, uct_rc_iface_t);
    uct_rc_cm_t *cm = &iface->cm;

    pthread_mutex_lock(&cm->lock);
    uct_flow_params_t flows = cm->flows;
    size_t qp_count = cm->qp_count;
    pthread_mutex_unlock(&cm->lock);

    if (flows.counters.sent != 0) {
        fprintf(stream,
                "# ud: %" PRIu64 " datagrams, %" PRIu64 " of them sent again; %" PRIu64
                " duplicates received\n",
                flows.counters.sent, flows.counters.resent, flows.counters.duplicates);
    }
    if (qp_count != 0 || iface->changeovers != 0) {
        fprintf(stream, "# rc: %zu queue pairs of at most %zu; %" PRIu64 " peers changed from ud\n",
                qp_count, cm->quota.max_qps, iface->changeovers);
    }
}
