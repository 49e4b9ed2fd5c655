/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Datagram groups on unreliable-datagram queue pairs, joined through librdmacm. This is a module
 * of its own, so that point-to-point traffic needs no librdmacm.
 *
 * A link has a queue pair whose payloads arrive in host memory, and which also sends. It may gain a
 * second one whose payloads arrive on a device. One of them at a time is attached to the group.
 */
#ifndef UCT_IB_UD_UD_H
#define UCT_IB_UD_UD_H

#include <uct/base/group.h>

#include <rdma/rdma_cma.h>

enum {
    UD_GRH = 40, /* what every receive begins with */
    UD_HEAD = UD_GRH + UCT_GROUP_HEADER,
    UD_SEND_DEPTH = 256,
    UD_BATCH = 64 /* work requests or completions in one call */
};

typedef struct {
    char *base;
    struct ibv_mr *mr;
} ud_area_t;

/* Receives are posted, and so complete, slot after slot around a ring. */
typedef struct {
    struct ibv_qp *qp;
    ud_area_t heads; /* UD_HEAD bytes a slot, and then an overflow buffer */
    ud_area_t payloads;
    size_t size; /* of a slot's payload */
    uint64_t posted;
    uint64_t taken;
} ud_queue_t;

typedef struct {
    uct_group_link_t super;
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    struct rdma_ud_param group; /* valid once `ah` is */
    struct ibv_pd *pd;
    struct ibv_ah *ah;
    struct ibv_comp_channel *wakeups;
    struct ibv_cq *recv_cq;
    struct ibv_cq *send_cq;
    bool is_ethernet;
    bool broken; /* nothing more is sent or received */

    ud_queue_t queues[2]; /* by whether payloads arrive on a device */
    ud_queue_t *attached;
    ud_queue_t *latest; /* of the last datagram that was handed out */
    unsigned completion_count;
    unsigned completion_next;
    struct ibv_wc completions[UD_BATCH];

    ud_area_t outgoing; /* a whole datagram for each entry of the send queue */
    ud_area_t source;   /* see send_from */
    uint64_t sends_posted;
    uint64_t sends_done;
} ud_link_t;

extern const uct_group_provider_t uct_ud_provider;

static inline ud_link_t *ud_link(uct_group_link_t *link)
{
    return ucs_container_of(link, ud_link_t, super);
}

/* Slots in a queue: for what may wait, and as many for what the user holds. */
static inline size_t ud_depth(const ud_link_t *link)
{
    return 2 * link->super.capacity;
}

/* ---- queue.c. What returns false has set errno. ---- */

bool ud_area_alloc(ud_link_t *link, ud_area_t *area, size_t length);

void ud_area_free(ud_area_t *area);

bool ud_area_map_device(ud_link_t *link, ud_area_t *area, void *address, size_t length);

/* Accepts an area that is not mapped. */
void ud_area_unmap(ud_area_t *area);

/* Makes the queue pair and fills it. `payloads` and `size` are set. */
bool ud_queue_open(ud_link_t *link, ud_queue_t *queue);

/* Leaves the payloads' memory alone. Accepts a queue that is partly open. */
void ud_queue_close(ud_link_t *link, ud_queue_t *queue);

/* Attaches it in place of the other. */
bool ud_queue_attach(ud_link_t *link, ud_queue_t *queue);

/* Posts the slots that are free, given that `held` of those taken are not. */
bool ud_queue_refill(ud_link_t *link, ud_queue_t *queue, size_t held);

/* ---- transfer.c ---- */

size_t ud_send(uct_group_link_t *base, const void *headers, const void *data, size_t length,
               size_t size);

ucs_status_t ud_send_from(uct_group_link_t *base, void *address, size_t length);

bool ud_receive(uct_group_link_t *base, uct_datagram_t *datagram);

void ud_release(uct_group_link_t *base);

bool ud_arm(uct_group_link_t *base);

#endif
