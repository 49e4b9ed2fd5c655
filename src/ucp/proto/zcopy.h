/* SPDX-License-Identifier: BSD-3-Clause */

/* A request's access on a lane (uct/base/lane.h), with its registration and its key. */
#ifndef UCP_PROTO_ZCOPY_H
#define UCP_PROTO_ZCOPY_H

#include <ucp/core/request.h>

typedef void (*ucp_zcopy_done_t)(ucp_request_t *request, ucs_status_t status);

typedef struct ucp_zcopy {
    uct_access_t access;
    ucp_request_t *request;
    uct_lane_t *lane;
    uct_md_h md;
    uct_mem_h registration; /* its own, or NULL */
    uct_rkey_bundle_t key;
    bool has_key;
    ucp_zcopy_done_t done; /* not NULL exactly while the lane has the access */
    uint64_t rts_id;       /* these two are for a rendezvous that its sender has aborted */
    struct ucp_zcopy *next;
} ucp_zcopy_t;

/* For a lane that the request's peer has open. NULL if there is no memory. */
ucp_zcopy_t *ucp_zcopy_new(ucp_request_t *request, unsigned tl);

/* Registers the access's buffer, which is the request's data, for UCT_MD_MEM_ACCESS_* flags. */
bool ucp_zcopy_register(ucp_zcopy_t *zcopy, unsigned flags);

/* Unpacks a key that came in a message, as the access's. False if it is unusable. */
bool ucp_zcopy_unpack_key(ucp_zcopy_t *zcopy, const void *packed, size_t length);

/* Answers as the lane does. After UCS_INPROGRESS, progress calls `done`. */
ucs_status_t ucp_zcopy_start(ucp_zcopy_t *zcopy, ucp_zcopy_done_t done);

/* Cancels the access if it is in progress, frees all, and clears the pointer, which may be NULL. */
void ucp_zcopy_free(ucp_zcopy_t **zcopy_p);

#endif
