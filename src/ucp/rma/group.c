/* SPDX-License-Identifier: BSD-3-Clause */

/* Groups: a list's blocks, or the flushes of a worker's peers, behind one request. */
#include <ucp/rma/access.h>

#include <ucp/rma/polling.h>
#include <ucp/rma/rma.h>

void ucp_rma_worker_init(ucp_worker_t *worker)
{
    ucp_poll_restart(worker);
    ucs_list_init(&worker->rma.unfenced);
    ucs_list_init(&worker->rma.groups);
}

/* The parts of these have ended with no callback, since the worker is being destroyed. */
void ucp_rma_worker_cleanup(ucp_worker_t *worker)
{
    ucs_list_for_each_safe (link, &worker->rma.groups) {
        ucp_request_complete(ucs_container_of(link, ucp_request_t, link), UCS_ERR_CANCELED);
    }
}

static void group_note(ucp_request_t *group, ucs_status_t status)
{
    if (group->send.rma.group.status == UCS_OK) {
        group->send.rma.group.status = status;
    }
}

static ucs_status_t group_outcome(ucp_request_t *group)
{
    if (group->send.rma.group.flushes) {
        group_note(group, ucp_rma_take_failures(group->worker));
    }
    return group->send.rma.group.scatters ? ucp_rma_end_list(group, group->send.rma.group.status)
                                          : group->send.rma.group.status;
}

static void group_part_ended(void *part, ucs_status_t status, void *user_data)
{
    ucp_request_t *group = user_data;

    group_note(group, status);
    if (--group->send.rma.group.pending == 0) {
        ucs_list_remove(&group->link);
        ucp_request_complete(group, group_outcome(group));
    }
}

ucp_request_t *ucp_rma_group_open(ucp_worker_t *worker, const ucp_request_param_t *param,
                                  ucp_request_param_t *part_param)
{
    ucp_request_t *group = ucp_request_get_empty(worker, param);
    if (group == NULL) {
        return NULL;
    }

    group->send.rma.group.pending = 0;
    group->send.rma.group.status = UCS_OK;
    group->send.rma.group.flushes = false;
    group->send.rma.group.scatters = false;
    *part_param = (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                        UCP_OP_ATTR_FIELD_USER_DATA,
                                        .cb.send = group_part_ended,
                                        .user_data = group};
    return group;
}

void ucp_rma_group_add(ucp_request_t *group, ucs_status_ptr_t part)
{
    if (UCS_PTR_IS_PTR(part)) {
        group->send.rma.group.pending++;
        ucp_rma_let_go(part);
    } else {
        group_note(group, UCS_PTR_RAW_STATUS(part));
    }
}

ucs_status_ptr_t ucp_rma_group_close(ucp_request_t *group, const ucp_request_param_t *param)
{
    if (group->send.rma.group.pending == 0) {
        return ucp_request_ended_in_call(group, group_outcome(group), param);
    }
    ucs_list_append(&group->worker->rma.groups, &group->link);
    return ucp_request_handle(group);
}
