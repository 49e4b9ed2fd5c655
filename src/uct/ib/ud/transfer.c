/* SPDX-License-Identifier: BSD-3-Clause */

/* Sending and receiving. A link that breaks loses all its datagrams, which its user tolerates. */
#include <uct/ib/ud/ud.h>

#include <ucs/log/log.h>
#include <ucs/sys/clock.h>
#include <ucs/sys/math.h>

#include <errno.h>
#include <string.h>

static const double ud_send_patience = 1.0;

static void ud_break(ud_link_t *link, const char *what, const char *why)
{
    if (!link->broken) {
        link->broken = true;
        ucs_diag("ud: multicast on %s has stopped: %s: %s", link->super.device, what, why);
    }
}

/* The last send of each batch is signalled, and stands for those before it. */
static void ud_poll_sends(ud_link_t *link)
{
    struct ibv_wc completions[UD_BATCH];
    int count = ibv_poll_cq(link->send_cq, UD_BATCH, completions);

    if (count < 0) {
        ud_break(link, "sending", "cannot poll");
    }
    for (int i = 0; i < count; i++) {
        if (completions[i].status != IBV_WC_SUCCESS) {
            ud_break(link, "sending", ibv_wc_status_str(completions[i].status));
        }
        link->sends_done = completions[i].wr_id;
    }
}

static int ud_describe_send(ud_link_t *link, const void *header, const char *payload, size_t length,
                            struct ibv_sge pieces[2])
{
    const struct ibv_mr *source = link->source.mr;
    char *place = link->outgoing.base +
                  link->sends_posted % UD_SEND_DEPTH * (UCT_GROUP_HEADER + link->super.max_payload);

    memcpy(place, header, UCT_GROUP_HEADER);
    pieces[0] = (struct ibv_sge){(uintptr_t)place, UCT_GROUP_HEADER, link->outgoing.mr->lkey};
    if (source != NULL) {
        pieces[1] = (struct ibv_sge){(uintptr_t)payload, (uint32_t)length, source->lkey};
        return 2;
    }

    /* For host memory, a copy costs less than registering each buffer would. */
    memcpy(place + UCT_GROUP_HEADER, payload, length);
    pieces[0].length += (uint32_t)length;
    return 1;
}

size_t ud_send(uct_group_link_t *base, const void *headers, const void *data, size_t length,
               size_t size)
{
    ud_link_t *link = ud_link(base);
    struct ibv_send_wr requests[UD_BATCH], *refused;
    struct ibv_sge pieces[UD_BATCH][2];
    size_t count = ucs_div_round_up(length, size);

    ud_poll_sends(link);
    if (link->broken) {
        return count;
    }

    count =
        ucs_min(ucs_min(count, UD_BATCH), link->sends_done + UD_SEND_DEPTH - link->sends_posted);
    for (size_t i = 0; i < count; i++) {
        int piece_count = ud_describe_send(link, (const char *)headers + i * UCT_GROUP_HEADER,
                                           (const char *)data + i * size,
                                           ucs_min(size, length - i * size), pieces[i]);
        requests[i] =
            (struct ibv_send_wr){.wr_id = ++link->sends_posted,
                                 .next = i + 1 < count ? &requests[i + 1] : NULL,
                                 .sg_list = pieces[i],
                                 .num_sge = piece_count,
                                 .opcode = IBV_WR_SEND,
                                 .send_flags = i + 1 < count ? 0 : IBV_SEND_SIGNALED,
                                 .wr.ud = {link->ah, link->group.qp_num, link->group.qkey}};
    }

    int error = count > 0 ? ibv_post_send(link->queues[0].qp, requests, &refused) : 0;
    if (error != 0) {
        ud_break(link, "posting a send", strerror(error));
    }
    return count;
}

ucs_status_t ud_send_from(uct_group_link_t *base, void *address, size_t length)
{
    ud_link_t *link = ud_link(base);

    if (address != NULL) {
        return ud_area_map_device(link, &link->source, address, length) ? UCS_OK
                                                                        : UCS_ERR_UNSUPPORTED;
    }

    /* A send that is left over fails once the key has gone, and touches no memory. */
    double deadline = ucs_clock_seconds() + ud_send_patience;
    while (link->sends_done < link->sends_posted && !link->broken &&
           ucs_clock_seconds() < deadline) {
        ud_poll_sends(link);
    }
    ud_area_unmap(&link->source);
    return UCS_OK;
}

static bool ud_has_completion(ud_link_t *link)
{
    if (link->completion_next < link->completion_count) {
        return true;
    }

    int count = link->broken ? 0 : ibv_poll_cq(link->recv_cq, UD_BATCH, link->completions);
    if (count < 0) {
        ud_break(link, "receiving", "cannot poll");
    }
    link->completion_next = 0;
    link->completion_count = count > 0 ? (unsigned)count : 0;
    return count > 0;
}

bool ud_receive(uct_group_link_t *base, uct_datagram_t *datagram)
{
    ud_link_t *link = ud_link(base);
    if (!ud_has_completion(link)) {
        return false;
    }

    const struct ibv_wc *completion = &link->completions[link->completion_next++];
    ud_queue_t *queue = &link->queues[completion->wr_id];
    size_t slot = queue->taken++ % ud_depth(link);
    bool whole = completion->status == IBV_WC_SUCCESS && completion->byte_len >= UD_GRH;

    if (completion->status != IBV_WC_SUCCESS && completion->status != IBV_WC_LOC_LEN_ERR) {
        ud_break(link, "receiving", ibv_wc_status_str(completion->status));
    }
    link->latest = queue;
    *datagram = (uct_datagram_t){.header = queue->heads.base + slot * UD_HEAD + UD_GRH,
                                 .payload = queue->payloads.base + slot * queue->size,
                                 .length = whole ? completion->byte_len - UD_GRH : 0,
                                 .on_device = queue != &link->queues[0]};
    return true;
}

void ud_release(uct_group_link_t *base)
{
    ud_link_t *link = ud_link(base);

    for (ud_queue_t *queue = link->queues; queue < link->queues + 2 && !link->broken; queue++) {
        if (queue->qp != NULL && !ud_queue_refill(link, queue, queue == link->latest)) {
            ud_break(link, "posting a receive", strerror(errno));
        }
    }
}

bool ud_arm(uct_group_link_t *base)
{
    ud_link_t *link = ud_link(base);
    struct ibv_cq *cq;
    void *context;

    while (ibv_get_cq_event(link->wakeups, &cq, &context) == 0) {
        ibv_ack_cq_events(cq, 1);
    }
    /* What completed before the request brings no event. */
    return link->broken || (ibv_req_notify_cq(link->recv_cq, 0) == 0 && !ud_has_completion(link));
}
