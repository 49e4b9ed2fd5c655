/* SPDX-License-Identifier: BSD-3-Clause */

/* A queue pair that is connected to itself tries each form of entry that the transport posts. */
#include <uct/ib/rc/check.h>

#include <uct/ib/rc/qp.h>
#include <uct/ib/rc/refusal.h>

#include <ucs/log/log.h>

#include <sched.h>
#include <string.h>

enum {
    CHECK_TINY = 20, /* arrives inside its completion entry */
    CHECK_LARGE = 1000
};

static const double check_timeout = 5;

static const char *check_find_lack(const uct_ib_port_t *port)
{
    const struct ibv_device_attr *limits = &port->device_attr;

    if (limits->max_srq == 0 || limits->max_srq_wr < 4) {
        return "shared receive queues";
    }
    if (limits->max_qp_rd_atom == 0 || limits->max_qp_init_rd_atom == 0) {
        return "RDMA reads";
    }
    return port->attr.max_msg_sz < UCT_RC_PIECE_MAX ? "large messages" : NULL;
}

bool uct_rc_port_is_usable(const uct_ib_port_t *port)
{
    /* That is EFA's nature, and no fault. */
    if (port->context->device->transport_type != IBV_TRANSPORT_IB) {
        ucs_diag("ib: %s has no reliable connections, and carries only ud", port->name);
        return false;
    }

    const char *lack = check_find_lack(port);
    if (lack != NULL) {
        uct_ib_port_warn(port, "rc is unusable on %s: the adapter has no %s", port->name, lack);
    }
    return lack == NULL;
}

static bool check_await(uct_rc_rail_t *rail, uct_rc_cq_t *cq, const uct_rc_qp_t *qp,
                        uct_rc_event_t *events)
{
    double deadline = ucs_clock_seconds() + check_timeout;
    int count;

    while ((count = rail->path->poll(rail, cq, events)) == 0 && ucs_clock_seconds() < deadline) {
        sched_yield();
    }
    return count == 1 && events->status == IBV_WC_SUCCESS && events->qpn == qp->number;
}

static bool check_post(uct_rc_qp_t *qp, uct_rc_work_t work)
{
    uct_rc_rail_t *rail = qp->rail;
    uct_rc_event_t events[UCT_RC_BATCH];

    work.signaled = true;
    return rail->path->post(qp, &work) == 0 && check_await(rail, &rail->send_cq, qp, events);
}

static bool check_send(uct_rc_qp_t *qp, uct_rc_work_t work, uint32_t length)
{
    uct_rc_rail_t *rail = qp->rail;
    uct_rc_event_t events[UCT_RC_BATCH];

    work.opcode = IBV_WR_SEND;
    work.length = length;
    work.is_inline = length <= rail->max_inline;
    return check_post(qp, work) && check_await(rail, &rail->recv_cq, qp, events) &&
           events->length == length && memcmp(events->data, work.data, length) == 0 &&
           rail->path->recycle(rail, events, 1) == 0;
}

/* Writes over the invalidation flags, reads them back to just after the source, and clears them. */
static bool check_access(uct_rc_qp_t *qp, uct_rc_work_t work)
{
    const struct ibv_mr *flags = qp->rail->flags;
    char *original = work.data;

    work.opcode = IBV_WR_RDMA_WRITE;
    work.length = CHECK_LARGE;
    work.address = (uintptr_t)flags->addr;
    work.rkey = flags->rkey;
    bool good = check_post(qp, work);

    work.opcode = IBV_WR_RDMA_READ;
    work.data = original + CHECK_LARGE;
    good = good && check_post(qp, work) && memcmp(work.data, original, CHECK_LARGE) == 0;
    memset(flags->addr, 0, CHECK_LARGE);
    return good;
}

static const char *check_exchange(uct_rc_qp_t *qp)
{
    uct_rc_rail_t *rail = qp->rail;
    uct_rc_buffer_t *buffer = rail->buffers;
    uct_rc_work_t work = {.data = buffer->bytes, .lkey = buffer->lkey};

    for (size_t i = 0; i < CHECK_LARGE; i++) {
        buffer->bytes[i] = (char)ucs_hash_mix(i + 1);
    }
    if (!check_send(qp, work, CHECK_TINY) || !check_send(qp, work, ucs_max(rail->max_inline, 1)) ||
        !check_send(qp, work, CHECK_LARGE)) {
        return "a message to itself does not arrive as it was sent";
    }
    return check_access(qp, work) ? NULL : "it does not read back what it has written";
}

bool uct_rc_rail_check(uct_rc_rail_t *rail, const char **fault_p)
{
    uct_rc_qp_t qp;
    int error = uct_rc_qp_open(&qp, rail, NULL);

    if (qp.verbs == NULL) {
        uct_rc_log_refusal(rail->port, error, UCT_RC_WITHOUT_RAIL);
        *fault_p = NULL;
        return false;
    }
    *fault_p = error != 0 || uct_rc_qp_connect(&qp, rail->address, qp.number, 0, 0) != 0
                   ? "a queue pair cannot be connected to itself"
                   : check_exchange(&qp);
    uct_rc_qp_close(&qp);
    return *fault_p == NULL;
}
