/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A team's multicast group. The leaders vote on whether to try, the group's own probe decides
 * whether it works, and each leader tells its node.
 */
#include <ucc/coll/mcast/mcast.h>

#include <ucs/sys/machine.h>

#include <stdlib.h>

enum {
    /*
     * For each context. A group uses a descriptor, a window of memory, and an entry in the
     * switches.
     */
    MCAST_MAX_GROUPS = 16
};

static ucs_status_t mcast_get_ep(void *arg, unsigned rank, ucp_ep_h *ep_p)
{
    ucc_team_t *team = arg;
    ucc_member_t *member = ucc_group_member(team, &team->leaders, rank);

    if (team->status < UCC_OK || ucc_member_connect(member) != UCC_OK) {
        return UCS_ERR_NOT_CONNECTED;
    }
    *ep_p = member->ep;
    return UCS_OK;
}

static void mcast_leave(ucc_team_t *team)
{
    if (team->mcast->group != NULL) {
        ucpx_group_destroy(team->mcast->group);
        team->mcast->group = NULL;
        team->context->mcast_groups--;
    }
}

static void mcast_give_up(ucc_team_t *team, const char *reason)
{
    bool demanded = team->context->settings->mcast == UCC_MCAST_YES;

    if (team->leaders.rank == 0) {
        ucs_log(demanded ? UCS_LOG_LEVEL_WARN : UCS_LOG_LEVEL_INFO,
                "a team on %u nodes broadcasts without multicast: %s", team->leaders.size, reason);
    }
    team->mcast->works = false;
    mcast_leave(team);
}

static ucc_status_t mcast_join(ucc_team_t *team)
{
    ucc_context_t *context = team->context;
    /* Nodes that are told apart by name may be one host. */
    bool named = context->settings->node_name[0] != '\0';
    bool demanded = context->settings->mcast == UCC_MCAST_YES;
    ucpx_group_params_t params = {.secret = team->mcast->secret,
                                  .size = team->leaders.size,
                                  .rank = team->leaders.rank,
                                  .flags = (named ? 0 : UCPX_GROUP_FLAG_ONE_PER_HOST) |
                                           (demanded ? 0 : UCPX_GROUP_FLAG_ONLY_FAST),
                                  .get_ep = mcast_get_ep,
                                  .arg = team};
    ucs_status_t status = ucpx_group_create(context->worker, &params, &team->mcast->group);

    context->mcast_groups += status == UCS_OK;
    return status == UCS_OK ? UCC_INPROGRESS : ucc_status_from_ucs(status);
}

static ucc_status_t mcast_run_probe(ucc_task_t *task, ucc_step_t *step)
{
    ucc_team_t *team = task->team;
    ucpx_group_attr_t attr;

    if (!team->mcast->works) {
        mcast_give_up(team, "a member has too many groups, or found before that it does not work");
        return UCC_OK;
    }
    if (!task->resumed) {
        return mcast_join(team);
    }

    ucpx_group_query(team->mcast->group, &attr);
    if (attr.status == UCS_ERR_UNREACHABLE) {
        /* A network that drops multicast would otherwise delay every new team. */
        team->context->mcast_failed = true;
        mcast_give_up(team, attr.description);
        return UCC_OK;
    }
    if (attr.status == UCS_OK && team->leaders.rank == 0) {
        ucs_info(
            "a team on %u nodes can broadcast by multicast: %s, %zu packets of %zu bytes ahead",
            team->leaders.size, attr.description, attr.window, attr.packet_size);
    }
    return attr.status == UCS_INPROGRESS ? UCC_INPROGRESS : ucc_status_from_ucs(attr.status);
}

static void mcast_team_setup(ucc_task_t *task)
{
    ucc_team_t *team = task->team;
    const ucc_context_t *context = team->context;
    bool demanded = context->settings->mcast == UCC_MCAST_YES;

    if (context->settings->mcast == UCC_MCAST_NO ||
        team->leaders.size < (demanded ? 2 : UCC_MCAST_MIN_NODES)) {
        return;
    }

    ucc_mcast_team_t *mcast = team->mcast = calloc(1, sizeof(*mcast));
    if (mcast == NULL) {
        ucc_task_fail(task, ucc_no_memory("a team"));
        return;
    }

    ucs_list_init(&mcast->turns);
    if (team->node.rank == 0) {
        mcast->works =
            context->mcast_groups < MCAST_MAX_GROUPS && (demanded || !context->mcast_failed);
        mcast->secret = ucs_machine_random();
        ucc_plan_vote(task, &team->leaders, &mcast->works);
        ucc_plan_bcast(task, &team->leaders, 0, &mcast->secret, sizeof(mcast->secret));
        ucc_plan_step(task, sizeof(ucc_step_t), mcast_run_probe);
    }
    ucc_plan_bcast(task, &team->node, 0, &mcast->works, sizeof(mcast->works));
}

static void mcast_team_cleanup(ucc_team_t *team)
{
    if (team->mcast != NULL) {
        mcast_leave(team);
        free(team->mcast);
    }
}

const ucc_module_t ucc_mcast_module = {
    .team_setup = mcast_team_setup,
    .team_cleanup = mcast_team_cleanup,
};
