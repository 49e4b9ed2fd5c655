/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * UCP's messages. Each is a channel message: an id, a header and a body. Numbers are little-endian.
 * Any change here or in a header that is named here needs a new UCP_WIRE_VERSION.
 */
#ifndef UCP_CORE_WIRE_H
#define UCP_CORE_WIRE_H

#include <ucs/type/status.h>

#include <stdbool.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Laneway supports only little-endian machines"
#endif

enum {
    UCP_WIRE_VERSION = 5
};

typedef enum {
    /* core/peer.c, wireup/wireup.c, wireup/idle.c and assembly/ep_close.c */
    UCP_MSG_HELLO,
    UCP_MSG_GOODBYE,
    UCP_MSG_NO_MEMORY,
    UCP_MSG_RESET,
    UCP_MSG_IDLE,
    UCP_MSG_MARKER,
    UCP_MSG_EP_CLOSED,
    /* tag/tag.h */
    UCP_MSG_TAG_EAGER,
    UCP_MSG_TAG_SYNC,
    UCP_MSG_TAG_RTS,
    UCP_MSG_TAG_ACK,
    UCP_MSG_TAG_CANCEL,
    /* am/am.h */
    UCP_MSG_AM,
    UCP_MSG_AM_REFUSED,
    /* proto/rndv.h */
    UCP_MSG_RNDV_CTS,
    UCP_MSG_RNDV_PIPELINE,
    UCP_MSG_RNDV_DATA,
    UCP_MSG_RNDV_COOP,
    UCP_MSG_RNDV_ABORT,
    UCP_MSG_RNDV_RTR,
    UCP_MSG_RNDV_FIN,
    UCP_MSG_RNDV_ACK,
    /* stream/stream.h */
    UCP_MSG_STREAM,
    /* rma/wire.h */
    UCP_MSG_PUT,
    UCP_MSG_GET,
    UCP_MSG_ATOMIC,
    UCP_MSG_FLUSH,
    UCP_MSG_RMA_REPLY,
    UCP_MSG_RMA_REFUSED,
    UCP_MSG_ASSIST,
    /* mcast/wire.h */
    UCP_MSG_GROUP,
    UCP_MSG_COUNT
} ucp_msg_id_t;

/* The uses of a channel's shared words. */
enum {
    UCP_WORD_RNDV_EPOCH = 0,
    UCP_WORD_IDLE = 1,
    /* Each of these starts a pair of cache lines. */
    UCP_WORD_ASSIST_DECIDED = 16,
    UCP_WORD_ASSIST_ANSWER = 32,
    UCP_WORD_FIRST_COOP = 48 /* and all after it */
};

/* Whether a message may give this as the cause of a failure. */
static inline bool ucp_wire_is_error(ucs_status_t status)
{
    return status < 0 && status > UCS_ERR_LAST;
}

#endif
