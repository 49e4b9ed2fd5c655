/* SPDX-License-Identifier: BSD-3-Clause */

/* Queue pairs, their receive rings, and the memory that they use. */
#include <uct/ib/base/pin.h>
#include <uct/ib/ud/ud.h>

#include <ucs/sys/machine.h>
#include <ucs/sys/math.h>
#include <ucs/sys/memcheck.h>

#include <errno.h>
#include <stdlib.h>

/* Most verbs return an error number, and need not set errno. */
static bool ud_succeeded(int error)
{
    if (error > 0) {
        errno = error;
    }
    return error == 0;
}

bool ud_area_alloc(ud_link_t *link, ud_area_t *area, size_t length)
{
    /* Whole pages, since a fork may leave registered ones out of the child. */
    size_t page = ucs_machine_page_size();

    length = ucs_align_up(length, page);
    area->base = aligned_alloc(page, length);
    if (area->base == NULL) {
        return false;
    }
    ucs_mark_written(area->base, length);
    return (area->mr = ibv_reg_mr(link->pd, area->base, length, IBV_ACCESS_LOCAL_WRITE)) != NULL;
}

void ud_area_free(ud_area_t *area)
{
    char *base = area->base;

    ud_area_unmap(area);
    free(base);
}

bool ud_area_map_device(ud_link_t *link, ud_area_t *area, void *address, size_t length)
{
    area->mr = uct_ib_register_any(link->pd, address, length, IBV_ACCESS_LOCAL_WRITE);
    area->base = area->mr != NULL ? address : NULL;
    return area->mr != NULL;
}

void ud_area_unmap(ud_area_t *area)
{
    if (area->mr != NULL) {
        ibv_dereg_mr(area->mr);
    }
    *area = (ud_area_t){0};
}

/* The group is in the IPoIB interface's partition, of which the port may be a limited member. */
static int ud_partition_index(const ud_link_t *link)
{
    const struct rdma_cm_id *id = link->id;
    __be16 key = id->route.addr.addr.ibaddr.pkey;

    if (link->is_ethernet) {
        return 0;
    }
    int index = ibv_get_pkey_index(id->verbs, id->port_num, key);
    return index >= 0 ? index : ibv_get_pkey_index(id->verbs, id->port_num, key & htons(0x7fff));
}

static bool ud_queue_start(const ud_link_t *link, struct ibv_qp *qp)
{
    int pkey = ud_partition_index(link);
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT,
                               .pkey_index = (uint16_t)pkey,
                               .port_num = link->id->port_num,
                               .qkey = link->group.qkey};
    struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR};
    struct ibv_qp_attr sending = {.qp_state = IBV_QPS_RTS};

    return pkey >= 0 &&
           ud_succeeded(ibv_modify_qp(
               qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)) &&
           ud_succeeded(ibv_modify_qp(qp, &receiving, IBV_QP_STATE)) &&
           ud_succeeded(ibv_modify_qp(qp, &sending, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

bool ud_queue_open(ud_link_t *link, ud_queue_t *queue)
{
    size_t spill = link->super.max_payload - queue->size;
    struct ibv_qp_init_attr attr = {
        .send_cq = link->send_cq,
        .recv_cq = link->recv_cq,
        .cap = {.max_send_wr = queue == &link->queues[0] ? UD_SEND_DEPTH : 1,
                .max_recv_wr = (uint32_t)ud_depth(link),
                .max_send_sge = 2,
                .max_recv_sge = spill > 0 ? 3 : 2},
        .qp_type = IBV_QPT_UD};

    return ud_area_alloc(link, &queue->heads, ud_depth(link) * UD_HEAD + spill) &&
           (queue->qp = ibv_create_qp(link->pd, &attr)) != NULL &&
           ud_queue_start(link, queue->qp) && ud_queue_refill(link, queue, 0);
}

static void ud_queue_detach(ud_link_t *link)
{
    const struct ibv_ah_attr *group = &link->group.ah_attr;

    if (link->attached != NULL) {
        ibv_detach_mcast(link->attached->qp, &group->grh.dgid, group->dlid);
        link->attached = NULL;
    }
}

void ud_queue_close(ud_link_t *link, ud_queue_t *queue)
{
    if (link->attached == queue) {
        ud_queue_detach(link);
    }
    if (queue->qp != NULL) {
        ibv_destroy_qp(queue->qp);
        queue->qp = NULL;
    }
    ud_area_free(&queue->heads);
}

/* The two overlap for a moment, since a doubled packet costs less than a lost one. */
bool ud_queue_attach(ud_link_t *link, ud_queue_t *queue)
{
    const struct ibv_ah_attr *group = &link->group.ah_attr;

    if (!ud_succeeded(ibv_attach_mcast(queue->qp, &group->grh.dgid, group->dlid))) {
        return false;
    }
    ud_queue_detach(link);
    link->attached = queue;
    return true;
}

/* A datagram too long for its slot would break the queue pair, so the excess gets a buffer too. */
static int ud_queue_describe(const ud_link_t *link, const ud_queue_t *queue, size_t slot,
                             struct ibv_sge pieces[3])
{
    uintptr_t heads = (uintptr_t)queue->heads.base;
    uint32_t spill = (uint32_t)(link->super.max_payload - queue->size);

    pieces[0] = (struct ibv_sge){heads + slot * UD_HEAD, UD_HEAD, queue->heads.mr->lkey};
    pieces[1] = (struct ibv_sge){(uintptr_t)queue->payloads.base + slot * queue->size,
                                 (uint32_t)queue->size, queue->payloads.mr->lkey};
    pieces[2] = (struct ibv_sge){heads + ud_depth(link) * UD_HEAD, spill, queue->heads.mr->lkey};
    return spill > 0 ? 3 : 2;
}

bool ud_queue_refill(ud_link_t *link, ud_queue_t *queue, size_t held)
{
    struct ibv_recv_wr requests[UD_BATCH], *refused;
    struct ibv_sge pieces[UD_BATCH][3];
    size_t count;

    while ((count = ucs_min(queue->taken - held + ud_depth(link) - queue->posted, UD_BATCH)) > 0) {
        for (size_t i = 0; i < count; i++) {
            size_t slot = queue->posted++ % ud_depth(link);
            requests[i] =
                (struct ibv_recv_wr){.wr_id = (uint64_t)(queue - link->queues),
                                     .next = i + 1 < count ? &requests[i + 1] : NULL,
                                     .sg_list = pieces[i],
                                     .num_sge = ud_queue_describe(link, queue, slot, pieces[i])};
        }
        if (!ud_succeeded(ibv_post_recv(queue->qp, requests, &refused))) {
            return false;
        }
    }
    return true;
}
