/* SPDX-License-Identifier: BSD-3-Clause */

/* Groups: a list's blocks, or the flushes of a worker's peers, behind one request. */
#include <ucp/rma/access.h>

static void group_note(ucp_request_t *group, ucs_status_t status)
{
    if (ucp_rma_group(group)->status == UCS_OK) {
        ucp_rma_group(group)->status = status;
    }
}

static ucs_status_t group_outcome(ucp_request_t *group)
{
    const ucp_rma_group_t *state = ucp_rma_group(group);

    return state->end != NULL ? state->end(group, state->status) : state->status;
}

static void group_part_ended(void *part, ucs_status_t status, void *user_data)
{
    ucp_request_t *group = user_data;

    group_note(group, status);
    if (--ucp_rma_group(group)->pending == 0) {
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

    *ucp_rma_group(group) = (ucp_rma_group_t){.status = UCS_OK};
    *part_param = (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                        UCP_OP_ATTR_FIELD_USER_DATA,
                                        .cb.send = group_part_ended,
                                        .user_data = group};
    return group;
}

void ucp_rma_group_add(ucp_request_t *group, ucs_status_ptr_t part)
{
    if (UCS_PTR_IS_PTR(part)) {
        ucp_rma_group(group)->pending++;
        ucp_rma_let_go(part);
    } else {
        group_note(group, UCS_PTR_RAW_STATUS(part));
    }
}

ucs_status_ptr_t ucp_rma_group_close(ucp_request_t *group, const ucp_request_param_t *param)
{
    if (ucp_rma_group(group)->pending == 0) {
        return ucp_request_ended_in_call(group, group_outcome(group), param);
    }
    ucs_list_append(&ucp_rma_worker(group->worker)->groups, &group->link);
    return ucp_request_handle(group);
}
