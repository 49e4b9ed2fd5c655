/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * A plan: the lanes to a peer, and for each operation a table of the cheapest protocol by size.
 * It is a pure function of the lanes' attributes and the settings, and peers with equal lanes share
 * one.
 */
#ifndef UCP_PROTO_PLAN_H
#define UCP_PROTO_PLAN_H

#include <ucp/wireup/lanes.h>

#include <ucs/datastruct/list.h>

BEGIN_C_DECLS

typedef enum {
    UCP_OP_SEND,        /* tag or active message, from contiguous memory */
    UCP_OP_SEND_PACKED, /* from an IOV list or a generic datatype */
    UCP_OP_PUT,         /* to memory that the target's application brought */
    UCP_OP_GET,
    UCP_OP_ATOMIC,
    UCP_OP_PUT_ALLOCATED, /* to memory that the target's UCP allocated */
    UCP_OP_GET_ALLOCATED,
    UCP_OP_ATOMIC_ALLOCATED,
    UCP_OP_COUNT
} ucp_op_t;

typedef enum {
    UCP_PROTO_SHORT,       /* one call of the message lane, and no request */
    UCP_PROTO_EAGER,       /* the data follows its header */
    UCP_PROTO_RNDV_PULL,   /* an offer; the receiver reads through an access lane */
    UCP_PROTO_RNDV_PUSH,   /* an offer; the sender is asked for the data as messages */
    UCP_PROTO_RMA_MAPPED,  /* loads and stores, through the key's pointer */
    UCP_PROTO_RMA_LANE,    /* an access lane's zero-copy put or get, or its atomic */
    UCP_PROTO_RMA_MESSAGE, /* messages that the target's progress carries out */
    UCP_PROTO_COUNT
} ucp_proto_t;

typedef struct {
    size_t max_length;
    uint8_t proto;          /* ucp_proto_t */
    uint8_t tl;             /* the lane that carries the data */
    ucs_linear_func_t cost; /* seconds, by length */
} ucp_proto_range_t;

enum {
    UCP_PLAN_MAX_RANGES = 8,
    /* Programs tend to count on shorter sends ending before their receive is posted. */
    UCP_PLAN_MIN_AUTO_RNDV = 8193
};

typedef struct {
    ucs_list_t link; /* in the worker's plans */
    ucp_lanes_t lanes;
    size_t short_limit; /* contiguous sends below this length are UCP_PROTO_SHORT */
    size_t share_from;  /* from this length, both sides copy even a lone message */
    bool feeds;         /* a receiver may have an offer fed, in place of pulling it */
    uint8_t pull_tl;    /* the lane that reads a rendezvous offer, or UCP_NO_TL */
    /* Ascending; the last range of each ends at SIZE_MAX. */
    ucp_proto_range_t tables[UCP_OP_COUNT][UCP_PLAN_MAX_RANGES];
} ucp_plan_t;

void ucp_plan_build(ucp_plan_t *plan, const ucp_tl_info_t *tls, unsigned tl_count,
                    const ucp_lanes_t *lanes, const ucp_settings_t *settings);

static inline const ucp_proto_range_t *ucp_plan_select(const ucp_plan_t *plan, ucp_op_t op,
                                                       size_t length)
{
    const ucp_proto_range_t *range = plan->tables[op];

    while (length > range->max_length) {
        range++;
    }
    return range;
}

const char *ucp_proto_name(ucp_proto_t proto);

/* Prints the lanes and the tables, each line beginning with "# ". */
void ucp_plan_print(const ucp_plan_t *plan, const ucp_tl_info_t *tls, unsigned tl_count,
                    FILE *stream);

END_C_DECLS

#endif
