/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * How the members agree whether multicast works, and on which link.
 *
 * Each joins the group on every device that it may use, and finds which of the candidates it can
 * hear (links.h). Messages follow the tree of member 0:
 *
 *   REPORT   up     for each candidate, how many packets all below can queue: 0 if any has not
 *                   heard it. The first report, which comes unasked, says only that all joined.
 *   ASK      down   member 0 has multicast probes of every candidate; report again
 *   VERDICT  down   the candidate that everybody heard, or that there is none
 *
 * Member 0 asks at growing intervals, since a switch takes a while to learn of a group.
 */
#include <ucp/mcast/group.h>
#include <ucp/mcast/links.h>

#include <ucs/log/log.h>

#include <stdlib.h>

enum {
    SETUP_PATIENT_ROUNDS = 4 /* in which only the best candidate will do */
};

static const uint32_t setup_nobody = UINT32_MAX;
static const uint64_t setup_first_wait = 100 * UCS_NS_PER_US;
static const uint64_t setup_join_poll = UCS_NS_PER_MS;
static const uint64_t setup_join_limit = 2000 * UCS_NS_PER_MS;

typedef struct {
    uint32_t culprit; /* a member that has no usable link */
    uint16_t capacity[MCAST_CANDIDATES];
} setup_report_t;

typedef struct {
    uint32_t candidate;
    uint32_t window; /* 0 if there is no candidate */
    uint32_t culprit;
    uint32_t rounds;
} setup_verdict_t;

typedef enum {
    SETUP_JOINING,
    SETUP_GATHERING, /* reports of the children */
    SETUP_PROBING,   /* member 0 gives its probes time to arrive */
    SETUP_LISTENING  /* for the parent's next word */
} setup_state_t;

typedef struct mcast_setup {
    setup_state_t state;
    mcast_tree_t tree;
    unsigned round;
    unsigned reported; /* a bit for each child */
    uint64_t deadline;
    setup_report_t report;
    mcast_links_t links;
} setup_t;

static const ucp_settings_t *setup_settings(const mcast_group_t *group)
{
    return group->worker->context->config->settings;
}

static void setup_new_round(setup_t *setup, unsigned round)
{
    setup->round = round;
    setup->reported = 0;
    setup->report.culprit = setup_nobody;
    memset(setup->report.capacity, 0xff, sizeof(setup->report.capacity));
}

ucs_status_t mcast_setup_begin(mcast_group_t *group)
{
    setup_t *setup = calloc(1, sizeof(*setup));
    if (setup == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    /* A member that cannot join still takes part, so that the others learn of it. */
    mcast_links_join(&setup->links, setup_settings(group), &group->params);
    mcast_tree_init(&setup->tree, group->params.size, group->params.rank, 0);
    setup_new_round(setup, 0);
    setup->deadline = mcast_nanoseconds(ucs_clock_seconds()) + setup_join_limit;
    group->setup = setup;
    return UCS_OK;
}

void mcast_setup_end(mcast_group_t *group)
{
    if (group->setup != NULL) {
        mcast_links_leave(&group->setup->links);
    }
    free(group->setup);
    group->setup = NULL;
}

static void setup_end_joining(mcast_group_t *group)
{
    setup_t *setup = group->setup;
    const mcast_tree_t *tree = &setup->tree;
    const ucp_peer_t *neighbour = group->peers[tree->is_root ? tree->children[0] : tree->parent];

    if (group->params.flags & UCPX_GROUP_FLAG_ONLY_FAST) {
        mcast_links_leave_slow(&setup->links, neighbour->chan->iface);
    }
    setup->state = SETUP_GATHERING;
}

static void setup_probe(mcast_group_t *group, uint64_t now)
{
    setup_t *setup = group->setup;

    mcast_links_probe(&setup->links);
    setup->deadline = now + (setup_first_wait << setup->round);
    setup->state = SETUP_PROBING;
}

static void setup_merge(setup_report_t *into, const setup_report_t *report)
{
    into->culprit = (uint32_t)ucs_min(into->culprit, report->culprit);
    for (unsigned i = 0; i < MCAST_CANDIDATES; i++) {
        into->capacity[i] = (uint16_t)ucs_min(into->capacity[i], report->capacity[i]);
    }
}

static void setup_add_own_report(mcast_group_t *group)
{
    setup_t *setup = group->setup;
    setup_report_t own = {.culprit = group->params.rank};
    bool joined = mcast_links_listen(&setup->links, &group->flow.counters);

    for (unsigned i = 0; joined && i < MCAST_CANDIDATES; i++) {
        size_t size = setup->links.heard[i].size;
        if (setup->round == 0) {
            own.capacity[i] = UINT16_MAX;
        } else if (size != 0) {
            size_t wanted = ucs_div_round_up(setup_settings(group)->mcast.window, size);
            own.capacity[i] = (uint16_t)ucs_min(ucs_min(wanted, MCAST_WINDOW_MAX),
                                                (*setup->links.heard[i].link)->capacity);
        }
        if (own.capacity[i] != 0) {
            own.culprit = setup_nobody;
        }
    }
    setup_merge(&setup->report, &own);
}

static void setup_tell_children(mcast_group_t *group, mcast_control_kind_t kind, const void *body,
                                size_t length)
{
    const mcast_tree_t *tree = &group->setup->tree;

    for (unsigned i = 0; i < tree->child_count; i++) {
        mcast_send(group, tree->children[i], &(mcast_control_t){.kind = kind}, body, length);
    }
}

static void setup_ask(mcast_group_t *group)
{
    setup_new_round(group->setup, group->setup->round + 1);
    setup_tell_children(group, MCAST_ASK, NULL, 0);
    group->setup->state = SETUP_GATHERING;
}

static void setup_accept(mcast_group_t *group, const setup_verdict_t *verdict)
{
    setup_t *setup = group->setup;
    uct_group_link_t **link = setup->links.heard[verdict->candidate].link;
    ucpx_group_counters_t counters = group->flow.counters;
    /* Numbers begin shortly before the wrap, so that every group of some age has been over it. */
    mcast_flow_params_t params = {
        .ops = &mcast_bcast_ops,
        .secret = group->params.secret,
        .first_seq = UINT32_MAX - (uint32_t)(group->params.secret % MCAST_WINDOW_MAX),
        .size = group->params.size,
        .rank = group->params.rank,
        .packet_size = setup->links.heard[verdict->candidate].size,
        .window = verdict->window,
        .timeout = mcast_nanoseconds(setup_settings(group)->mcast.timeout)};

    mcast_flow_init(&group->flow, &params);
    group->flow.counters = counters;
    group->net = *link;
    *link = NULL;
    group->status = UCS_OK;
    mcast_buffer_init(&group->buffer, group->worker, group->net, params.packet_size, params.window);
    snprintf(group->description, sizeof(group->description), "%s on %s", group->net->provider->name,
             group->net->device);
}

static void setup_refuse(mcast_group_t *group, const setup_verdict_t *verdict)
{
    const char *no_device = group->params.flags & UCPX_GROUP_FLAG_ONLY_FAST
                                ? "has no device on which multicast would beat its endpoints"
                                : "has no device that can join a multicast group";

    group->status = UCS_ERR_UNREACHABLE;
    if (verdict->culprit == setup_nobody) {
        snprintf(group->description, sizeof(group->description),
                 "no one network carries multicast to all the members");
    } else {
        snprintf(group->description, sizeof(group->description), "member %u %s", verdict->culprit,
                 verdict->rounds == 0 ? no_device : "hears no multicast from member 0");
    }
}

static void setup_conclude(mcast_group_t *group, const setup_verdict_t *verdict)
{
    setup_tell_children(group, MCAST_VERDICT, verdict, sizeof(*verdict));
    if (group->status == UCS_INPROGRESS) {
        (verdict->window != 0 ? setup_accept : setup_refuse)(group, verdict);
        ucs_debug("multicast group of %u: %s", group->params.size, group->description);
    }
}

static void setup_judge(mcast_group_t *group, uint64_t now)
{
    const setup_t *setup = group->setup;
    setup_verdict_t verdict = {.culprit = setup->report.culprit, .rounds = setup->round};
    bool is_best = true;

    for (unsigned i = 0; setup->round > 0 && verdict.window == 0 && i < MCAST_CANDIDATES; i++) {
        verdict.candidate = i;
        verdict.window = setup->report.capacity[i];
        is_best &= verdict.window != 0 || setup->links.heard[i].size == 0;
    }

    uint64_t waited = (setup_first_wait << setup->round) - setup_first_wait;
    bool final = setup->round == 0
                     ? verdict.culprit != setup_nobody
                     : waited >= mcast_nanoseconds(setup_settings(group)->mcast.probe_time);
    if (final || (verdict.window != 0 && (is_best || setup->round >= SETUP_PATIENT_ROUNDS))) {
        setup_conclude(group, &verdict);
    } else {
        setup_probe(group, now);
    }
}

static bool setup_on_report(setup_t *setup, unsigned from, const void *body, size_t length)
{
    int child = mcast_tree_find_child(&setup->tree, from);
    setup_report_t report;

    if (child < 0 || length != sizeof(report) || (setup->reported & UCS_BIT(child))) {
        return false;
    }
    memcpy(&report, body, sizeof(report));
    setup_merge(&setup->report, &report);
    setup->reported |= (unsigned)UCS_BIT(child);
    return true;
}

static bool setup_on_verdict(mcast_group_t *group, const void *body, size_t length)
{
    const setup_t *setup = group->setup;
    setup_verdict_t verdict;

    if (length != sizeof(verdict)) {
        return false;
    }
    memcpy(&verdict, body, sizeof(verdict));
    if (verdict.window != 0 && (setup->round == 0 || verdict.candidate >= MCAST_CANDIDATES ||
                                verdict.window > setup->report.capacity[verdict.candidate])) {
        return false;
    }
    setup_conclude(group, &verdict);
    return true;
}

bool mcast_setup_on_message(mcast_group_t *group, const mcast_control_t *control, const void *body,
                            size_t length)
{
    setup_t *setup = group->setup;

    if (control->kind == MCAST_REPORT) {
        return setup_on_report(setup, control->from, body, length);
    }
    if (setup->state != SETUP_LISTENING || !mcast_tree_is_parent(&setup->tree, control->from)) {
        return false;
    }
    if (control->kind == MCAST_ASK) {
        setup_ask(group);
        return true;
    }
    return setup_on_verdict(group, body, length);
}

void mcast_setup_advance(mcast_group_t *group, uint64_t now)
{
    setup_t *setup = group->setup;

    if (!setup->tree.is_root) {
        mcast_member_require(group, setup->tree.parent);
    }
    for (unsigned i = 0; i < setup->tree.child_count; i++) {
        mcast_member_require(group, setup->tree.children[i]);
    }
    if (group->status != UCS_INPROGRESS) {
        return;
    }

    if (setup->state == SETUP_JOINING && mcast_links_joined(&setup->links, now < setup->deadline)) {
        setup_end_joining(group);
    }
    if (setup->state == SETUP_PROBING && now >= setup->deadline) {
        setup_ask(group);
    }
    if (setup->state != SETUP_GATHERING || setup->reported != UCS_MASK(setup->tree.child_count)) {
        return;
    }

    setup_add_own_report(group);
    if (setup->tree.is_root) {
        setup_judge(group, now);
    } else {
        mcast_send(group, setup->tree.parent, &(mcast_control_t){.kind = MCAST_REPORT},
                   &setup->report, sizeof(setup->report));
        setup->state = SETUP_LISTENING;
    }
}

uint64_t mcast_setup_deadline(const mcast_group_t *group, uint64_t now)
{
    switch (group->setup->state) {
    case SETUP_JOINING:
        return now + setup_join_poll;
    case SETUP_PROBING:
        return group->setup->deadline;
    default:
        return MCAST_NEVER;
    }
}
