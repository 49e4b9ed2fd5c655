/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A group's life, and its share of progress.
 *
 * Whoever finds a fault sends FAILED, with the status in `seq` and the cause as its body, to every
 * other member. Neighbours alone would not do: the next root's tree has other neighbours.
 */
#include <ucp/mcast/group.h>

#include <ucs/log/log.h>

#include <stdarg.h>
#include <stdlib.h>

/* How long a failed member keeps its caller while it tries to reach the others. */
static const uint64_t group_announce_timeout = 500 * UCS_NS_PER_MS;

static uint64_t group_now(void)
{
    return mcast_nanoseconds(ucs_clock_seconds());
}

static void group_set_failed(mcast_group_t *group, ucs_status_t status)
{
    /* That status is the verdict's alone, which all members share. */
    group->status = status != UCS_ERR_UNREACHABLE ? status : UCS_ERR_CONNECTION_RESET;
    group->announced = false;
    group->announce_by = group_now() + group_announce_timeout;
    mcast_withdraw_all(group);
    if (status != UCS_ERR_CANCELED) {
        ucs_error("a multicast group has failed: %s", group->description);
    }
}

void mcast_group_fail(mcast_group_t *group, ucs_status_t status, const char *format, ...)
{
    if (UCS_STATUS_IS_ERR(group->status)) {
        return;
    }

    va_list args;
    va_start(args, format);
    vsnprintf(group->description, sizeof(group->description), format, args);
    va_end(args);
    group_set_failed(group, status);

    mcast_control_t control = {.kind = MCAST_FAILED, .seq = (uint64_t)-status};
    for (unsigned rank = 0; rank < group->params.size; rank++) {
        if (rank != group->params.rank) {
            mcast_send(group, rank, &control, group->description, strlen(group->description));
        }
    }
}

static void group_on_failed(mcast_group_t *group, const mcast_control_t *control, ucp_desc_t *desc)
{
    bool is_status = control->seq > 0 && control->seq < (uint64_t)-UCS_ERR_LAST &&
                     control->seq != (uint64_t)-UCS_ERR_CANCELED;

    snprintf(group->description, sizeof(group->description), "member %u says: %.*s", control->from,
             (int)desc->length, ucp_desc_body(desc));
    group_set_failed(group,
                     is_status ? (ucs_status_t) - (int)control->seq : UCS_ERR_CONNECTION_RESET);
}

static void group_on_message(mcast_group_t *group, ucp_desc_t *desc)
{
    mcast_control_t control = mcast_desc_control(desc);

    if (control.kind < MCAST_REPORT) {
        mcast_bcast_on_message(group, desc);
        return;
    }
    if (control.kind == MCAST_FAILED) {
        group_on_failed(group, &control, desc);
    } else if (control.kind > MCAST_FAILED || group->status != UCS_INPROGRESS ||
               !mcast_setup_on_message(group, &control, ucp_desc_body(desc), desc->length)) {
        mcast_group_fail(group, UCS_ERR_INVALID_PARAM,
                         "member %u broke the rules of set-up; do all have the same size, and "
                         "ranks of their own?",
                         control.from);
    }
    ucp_desc_free(desc);
}

static unsigned group_read_inbox(mcast_group_t *group)
{
    unsigned count = 0;

    for (; !ucs_list_is_empty(&group->inbox) && !UCS_STATUS_IS_ERR(group->status); count++) {
        group_on_message(group, ucs_container_of(ucs_list_pop(&group->inbox), ucp_desc_t, link));
    }
    return count;
}

/* The application gets the status only once the messages to the other members have left. */
static bool group_announce(mcast_group_t *group, uint64_t now)
{
    mcast_setup_end(group);
    group->announced = ucs_list_is_empty(&group->outbox) || now >= group->announce_by;
    return group->announced;
}

static void group_stop_waking(mcast_group_t *group)
{
    uctx_watch_remove(group->worker->uct, &group->watch);
    uct_timer_stop(&group->timer);
}

static unsigned group_poll(uct_poller_t *poller)
{
    mcast_group_t *group = ucs_container_of(poller, mcast_group_t, poller);
    uint64_t now = group_now();

    /* It may call the application for an endpoint. */
    if (group->worker->muted) {
        return 0;
    }
    if (group->status == UCS_OK && group->announced && !group->begun &&
        !ucs_list_is_empty(&group->bcasts)) {
        mcast_bcast_begin(group, now);
    }

    unsigned count = mcast_messages_resume(group);
    count += group_read_inbox(group);
    if (group->status == UCS_INPROGRESS) {
        mcast_setup_advance(group, now);
    } else if (group->status == UCS_OK && group->begun) {
        count += mcast_bcast_advance(group, now);
    }
    if (group->status != UCS_INPROGRESS && !group->announced) {
        count += group_announce(group, now);
    }

    if (group->announced && group->status != UCS_OK) {
        mcast_bcast_abort_all(group, group->status);
    }
    if (group->announced && ucs_list_is_empty(&group->bcasts)) {
        uct_poller_stop(poller);
        group_stop_waking(group);
    }
    return count;
}

/* The poller, which has run by then or is about to, does the work. */
static unsigned group_on_readable(uct_watch_t *watch, uint32_t events)
{
    group_stop_waking(ucs_container_of(watch, mcast_group_t, watch));
    return 1;
}

static void group_on_timer(uct_timer_t *timer)
{
}

static bool group_arm_link(mcast_group_t *group)
{
    uct_group_link_t *net = group->net;

    if (group->datagram_waits || !mcast_flow_listens(&group->flow)) {
        return true;
    }
    return net->provider->arm(net) &&
           (group->watch.fd >= 0 || uctx_watch_add(group->worker->uct, &group->watch, net->fd,
                                                   EPOLLIN, group_on_readable) == UCS_OK);
}

/* When the poller has to run if nothing arrives; 0 if it has work now. */
static uint64_t group_deadline(mcast_group_t *group, uint64_t now)
{
    bool all_sent = ucs_list_is_empty(&group->outbox);

    if (UCS_STATUS_IS_ERR(group->status) || (group->status == UCS_OK && !group->announced)) {
        return all_sent ? 0 : group->announce_by;
    }
    if (!ucs_list_is_empty(&group->inbox)) {
        return 0;
    }
    if (group->status == UCS_INPROGRESS) {
        return mcast_setup_deadline(group, now);
    }
    if (!group->begun || mcast_flow_can_send(&group->flow) ||
        (mcast_flow_is_done(&group->flow) && all_sent) || !group_arm_link(group)) {
        return 0;
    }
    return mcast_flow_deadline(&group->flow);
}

static bool group_arm(uct_poller_t *poller)
{
    mcast_group_t *group = ucs_container_of(poller, mcast_group_t, poller);
    if (mcast_messages_resume(group) != 0) {
        return false;
    }

    uint64_t now = group_now(), deadline = group_deadline(group, now);
    if (deadline > now && deadline != MCAST_NEVER) {
        uctx_timer_start(group->worker->uct, &group->timer, (double)(deadline - now) * 1e-9);
    }
    return deadline > now;
}

static ucs_status_t group_check_params(const ucp_worker_t *worker,
                                       const ucpx_group_params_t *params)
{
    if (params->size < 2 || params->rank >= params->size || params->get_ep == NULL) {
        ucs_error("ucpx_group_create needs get_ep, a size of at least 2 (not %u), and a rank below "
                  "that (not %u)",
                  params->size, params->rank);
        return UCS_ERR_INVALID_PARAM;
    }
    ucs_list_for_each (link, &ucp_mcast_worker(worker)->groups) {
        if (ucs_container_of(link, mcast_group_t, link)->params.secret == params->secret) {
            ucs_error("ucpx_group_create: the worker has a group with this secret already");
            return UCS_ERR_ALREADY_EXISTS;
        }
    }
    return UCS_OK;
}

static ucs_status_t group_new(ucp_worker_t *worker, const ucpx_group_params_t *params,
                              mcast_group_t **group_p)
{
    mcast_group_t *group = calloc(1, sizeof(*group) + params->size * sizeof(*group->peers));
    if (group == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    group->worker = worker;
    group->params = *params;
    group->peers = (ucp_peer_t **)(group + 1);
    group->status = UCS_INPROGRESS;
    group->announce_by = MCAST_NEVER;
    group->poller = (uct_poller_t){.poll = group_poll, .arm = group_arm};
    group->watch.fd = -1;
    ucs_list_init(&group->poller.link);
    ucs_list_init(&group->inbox);
    ucs_list_init(&group->later);
    ucs_list_init(&group->outbox);
    ucs_list_init(&group->bcasts);
    uct_timer_init(&group->timer, group_on_timer);

    ucs_status_t status = mcast_setup_begin(group);
    if (status != UCS_OK) {
        free(group);
        return status;
    }

    mcast_messages_claim(group);
    ucs_list_append(&ucp_mcast_worker(worker)->groups, &group->link);
    uct_poller_start(worker->uct, &group->poller);
    *group_p = group;
    return UCS_OK;
}

ucs_status_t ucpx_group_create(ucp_worker_h worker, const ucpx_group_params_t *params,
                               ucpx_group_h *group_p)
{
    ucp_worker_lock(worker);
    ucs_status_t status = group_check_params(worker, params);
    if (status == UCS_OK) {
        status = group_new(worker, params, group_p);
    }
    ucp_worker_unlock(worker);
    return status;
}

void ucpx_group_destroy(ucpx_group_h group)
{
    ucp_worker_t *worker = group->worker;

    ucp_worker_lock(worker);
    /* The others see the end of a worker for themselves, and its owner may be past calling. */
    if (worker->destroying) {
        group->params.get_ep = NULL;
    }
    if (group->status == UCS_INPROGRESS || !ucs_list_is_empty(&group->bcasts)) {
        mcast_group_fail(group, UCS_ERR_CANCELED, "it left with work under way");
    }

    mcast_bcast_abort_all(group, UCS_ERR_CANCELED);
    mcast_setup_end(group);
    mcast_messages_cleanup(group);
    uct_poller_stop(&group->poller);
    group_stop_waking(group);
    if (group->net != NULL) {
        group->net->provider->leave(group->net);
        mcast_buffer_cleanup(&group->buffer);
    }
    ucs_list_remove(&group->link);
    free(group);
    ucp_worker_unlock(worker);
}

void ucpx_group_query(ucpx_group_h group, ucpx_group_attr_t *attr)
{
    ucp_worker_lock(group->worker);
    *attr = (ucpx_group_attr_t){.status = group->announced ? group->status : UCS_INPROGRESS,
                                .description = group->description,
                                .packet_size = group->flow.params.packet_size,
                                .window = group->flow.params.window,
                                .counters = group->flow.counters};
    ucp_worker_unlock(group->worker);
}
