/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A group joins a flow (flow.h) to a link, to the members' channels and to the application's
 * buffers. It is polled only during set-up and broadcasts. In between, datagrams wait in the
 * link's queue and messages in the inbox.
 */
#ifndef UCP_MCAST_GROUP_H
#define UCP_MCAST_GROUP_H

#include <ucp/core/body.h>
#include <ucp/mcast/buffer.h>
#include <ucp/mcast/flow.h>

enum {
    MCAST_REPAIR_MAX = 64 * UCS_KIB, /* the longest body of a message */
    MCAST_DESCRIPTION_MAX = 160
};

typedef struct {
    ucs_list_t groups;
    ucs_list_t unclaimed; /* messages for groups that are yet to be created here */
    unsigned unclaimed_count;
} ucp_mcast_worker_t;

extern ucp_module_t ucp_mcast_module;

static inline ucp_mcast_worker_t *ucp_mcast_worker(const ucp_worker_t *worker)
{
    return (ucp_mcast_worker_t *)UCS_PTR_BYTE_OFFSET(worker, ucp_mcast_module.offsets.worker);
}

/* The state of a request, whose data is the buffer. */
typedef struct {
    struct ucpx_group *group;
    unsigned root;
    ucs_memory_type_t memory_type;
} mcast_bcast_t;

typedef struct ucpx_group {
    ucp_worker_t *worker;
    ucpx_group_params_t params;
    ucs_list_t link;      /* in the worker's groups */
    ucs_status_t status;  /* UCS_INPROGRESS until the verdict; an error is final */
    bool announced;       /* the others have been told of that status, as far as they can be */
    uint64_t announce_by; /* when to stop trying */
    char description[MCAST_DESCRIPTION_MAX];
    struct mcast_setup *setup; /* NULL after the verdict */

    ucp_peer_t **peers; /* by rank; held, or NULL until needed */
    ucs_list_t inbox;   /* of descriptors */
    ucs_list_t later;   /* those that belong to a broadcast that has not begun */
    ucs_list_t outbox;
    bool holds_back; /* some of the outbox may wait for a dormant peer */

    uct_group_link_t *net;
    uct_datagram_t datagram;
    bool datagram_waits; /* it belongs to a broadcast that has not begun */

    ucs_list_t bcasts; /* requests */
    bool begun;        /* the first of them is the flow's */
    uct_poller_t poller;
    uct_watch_t watch; /* these two only wake a sleeping thread */
    uct_timer_t timer;
    mcast_buffer_t buffer;
    mcast_flow_t flow;
} mcast_group_t;

static inline uint64_t mcast_nanoseconds(double seconds)
{
    /* "inf" has to survive the arithmetic of deadlines. */
    const double longest = 1e8;
    return (uint64_t)((seconds < longest ? seconds : longest) * 1e9);
}

/* Ends the group's usefulness, and tells the other members. Only the first failure counts. */
void mcast_group_fail(mcast_group_t *group, ucs_status_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));

/* ---- messages.c ---- */

static inline mcast_control_t mcast_desc_control(const ucp_desc_t *desc)
{
    mcast_control_t control;

    memcpy(&control, desc->header, sizeof(control));
    return control;
}

/* Moves the messages that came before the group was created into its inbox. */
void mcast_messages_claim(mcast_group_t *group);

/* Posts the messages whose peers are no longer dormant, and returns how many. */
unsigned mcast_messages_resume(mcast_group_t *group);

/* Frees what has arrived. What is still in the outbox goes without the group. */
void mcast_messages_cleanup(mcast_group_t *group);

/* Fails the group if the member is lost. Connects to it, since only a connection would tell. */
void mcast_member_require(mcast_group_t *group, unsigned rank);

/* Fills in the secret and the sender, and copies the body. Nothing goes to a lost member. */
void mcast_send(mcast_group_t *group, unsigned rank, const mcast_control_t *control,
                const void *body, size_t length);

/* The same, for `count` packets. The body is lent until the member acknowledges, unless `copy`. */
void mcast_send_repair(mcast_group_t *group, unsigned rank, const mcast_control_t *control,
                       const void *body, size_t length, size_t count, bool copy);

/* Takes back the repairs and polls that an acknowledgement of `seq` has made needless. */
void mcast_withdraw(mcast_group_t *group, unsigned rank, uint64_t seq);

/* Takes back all repairs and polls. */
void mcast_withdraw_all(mcast_group_t *group);

/* ---- setup.c ---- */

ucs_status_t mcast_setup_begin(mcast_group_t *group);

/* False if the protocol does not allow the message. */
bool mcast_setup_on_message(mcast_group_t *group, const mcast_control_t *control, const void *body,
                            size_t length);

void mcast_setup_advance(mcast_group_t *group, uint64_t now);

uint64_t mcast_setup_deadline(const mcast_group_t *group, uint64_t now);

/* Leaves the links that were not chosen. */
void mcast_setup_end(mcast_group_t *group);

/* ---- bcast.c ---- */

extern const mcast_flow_ops_t mcast_bcast_ops;

void mcast_bcast_on_message(mcast_group_t *group, ucp_desc_t *desc);

void mcast_bcast_begin(mcast_group_t *group, uint64_t now);

/* Returns how many things it did. */
unsigned mcast_bcast_advance(mcast_group_t *group, uint64_t now);

/* Completes every broadcast with an error. */
void mcast_bcast_abort_all(mcast_group_t *group, ucs_status_t status);

#endif
