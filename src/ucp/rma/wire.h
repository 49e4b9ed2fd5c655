/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * One-sided access as messages, which the target's progress carries out in the order they arrive.
 *
 *   PUT          ucp_rma_put_t, and the data as its body. It has no reply.
 *   GET          ucp_rma_get_t. Replies carry the data, in pieces.
 *   ATOMIC       ucp_rma_atomic_t. If it has an id, a reply carries the former value.
 *   FLUSH        An id, and an empty reply. With the id 0 it is a fence, and has no reply:
 *                the target must read what earlier gets still need before it goes on.
 *   RMA_REPLY    ucp_rma_reply_t. One with an error is the last for its id.
 *   RMA_REFUSED  ucp_rma_refusal_t: the first refusal among the accesses that have no reply. It
 *                goes just before the next reply, so a stream of bad accesses costs the target
 *                nothing.
 *   ASSIST       See assist.c.
 *
 * Replies leave in the order of their requests. So the last piece of any reply shows that all
 * earlier accesses are done, and that their refusal has been heard.
 */
#ifndef UCP_RMA_WIRE_H
#define UCP_RMA_WIRE_H

#include <ucp/core/module.h>

typedef struct {
    uint64_t token;
    uint64_t address;
} ucp_rma_put_t;

typedef struct {
    ucp_rma_put_t place;
    uint64_t id;
    uint64_t length;
} ucp_rma_get_t;

typedef struct {
    ucp_rma_put_t place;
    uint64_t id; /* 0 if it does not fetch */
    uint64_t value;
    uint64_t compare;
    uint8_t op; /* ucs_atomic_op_t */
    uint8_t size;
} UCS_S_PACKED ucp_rma_atomic_t;

typedef struct {
    uint64_t id;
    uint64_t value; /* of an atomic */
    ucs_status_t status;
} UCS_S_PACKED ucp_rma_reply_t;

typedef struct {
    uint64_t address;
    uint64_t length;
    ucs_status_t status;
} UCS_S_PACKED ucp_rma_refusal_t;

#endif
