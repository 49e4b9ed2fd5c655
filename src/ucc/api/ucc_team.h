/* SPDX-License-Identifier: BSD-3-Clause */
/*
 * Teams: the groups that run collectives. A member is known by its number, or "ep".
 *
 * Members find each other through the team's own out-of-band channel, or through a map to their
 * places on the context's.
 */

#ifndef UCC_API_UCC_TEAM_H
#define UCC_API_UCC_TEAM_H

#include <ucc/api/ucc_memory.h>

BEGIN_C_DECLS

typedef ucc_oob_coll_t ucc_team_oob_coll_t;
typedef void *ucc_p2p_conn_t;

typedef struct ucc_team_p2p_conn {
    int (*conn_info_lookup)(void *conn_ctx, uint64_t ep, ucc_p2p_conn_t **conn_info, void *request);
    int (*conn_info_release)(ucc_p2p_conn_t *conn_info);
    void *conn_ctx;
    ucc_status_t (*req_test)(void *request);
    ucc_status_t (*req_free)(void *request);
} ucc_team_p2p_conn_t;

/** Whether members take their collectives in one order. If not, tags tell which belong together. */
typedef enum {
    UCC_COLLECTIVE_POST_ORDERED = 0,
    UCC_COLLECTIVE_POST_UNORDERED = 1,
    UCC_COLLECTIVE_INIT_ORDERED = 2,
    UCC_COLLECTIVE_INIT_UNORDERED = 3,
    UCC_COLLECTIVE_INIT_AND_POST_ORDERED = 4,
    UCC_COLLECTIVE_INIT_AND_POST_UNORDERED = 5
} ucc_post_ordering_t;

typedef enum {
    UCC_COLLECTIVE_EP_RANGE_CONTIG = 0, /**< The eps are 0 to size - 1. */
    UCC_COLLECTIVE_EP_RANGE_NONCONTIG = 1
} ucc_ep_range_type_t;

typedef enum {
    UCC_EP_MAP_FULL = 1, /**< Member i is number i on the context's channel. */
    UCC_EP_MAP_STRIDED = 2,
    UCC_EP_MAP_ARRAY = 3,
    UCC_EP_MAP_CB = 4
} ucc_ep_map_type_t;

struct ucc_ep_map_strided {
    uint64_t start;
    int64_t stride;
};

struct ucc_ep_map_array {
    void *map;
    size_t elem_size; /**< 4 or 8. */
};

struct ucc_ep_map_cb {
    uint64_t (*cb)(uint64_t ep, void *cb_ctx);
    void *cb_ctx;
};

/** Gives each of ep_num members its place on the context's out-of-band channel. */
typedef struct ucc_ep_map_t {
    ucc_ep_map_type_t type;
    uint64_t ep_num;
    __extension__ union {
        struct ucc_ep_map_strided strided;
        struct ucc_ep_map_array array;
        struct ucc_ep_map_cb cb;
    };
} ucc_ep_map_t;

enum ucc_team_flags {
    UCC_TEAM_FLAG_COLL_WORK_BUFFER = UCC_BIT(0) /**< Collectives will come with a work buffer. */
};

enum ucc_team_params_field {
    UCC_TEAM_PARAM_FIELD_ORDERING = UCC_BIT(0),
    UCC_TEAM_PARAM_FIELD_OUTSTANDING_COLLS = UCC_BIT(1),
    UCC_TEAM_PARAM_FIELD_EP = UCC_BIT(2),
    UCC_TEAM_PARAM_FIELD_EP_LIST = UCC_BIT(3),
    UCC_TEAM_PARAM_FIELD_EP_RANGE = UCC_BIT(4),
    UCC_TEAM_PARAM_FIELD_TEAM_SIZE = UCC_BIT(5),
    UCC_TEAM_PARAM_FIELD_SYNC_TYPE = UCC_BIT(6),
    UCC_TEAM_PARAM_FIELD_OOB = UCC_BIT(7),
    UCC_TEAM_PARAM_FIELD_P2P_CONN = UCC_BIT(8),
    UCC_TEAM_PARAM_FIELD_MEM_PARAMS = UCC_BIT(9),
    UCC_TEAM_PARAM_FIELD_EP_MAP = UCC_BIT(10),
    UCC_TEAM_PARAM_FIELD_ID = UCC_BIT(11),
    UCC_TEAM_PARAM_FIELD_FLAGS = UCC_BIT(12)
};

typedef struct ucc_team_params {
    uint64_t mask;
    uint64_t flags; /**< UCC_TEAM_FLAG_* */
    ucc_post_ordering_t ordering;
    uint64_t outstanding_colls; /**< The most that will be in flight together. */
    uint64_t ep;                /**< The caller's number; oob.oob_ep by default. */
    uint64_t *ep_list;          /**< Every member's number. */
    ucc_ep_range_type_t ep_range;
    uint64_t team_size; /**< Must agree with oob and ep_map. */
    ucc_coll_sync_type_t sync_type;
    ucc_team_oob_coll_t oob;
    ucc_team_p2p_conn_t p2p_conn;
    ucc_mem_map_params_t mem_params; /**< Segments that stay mapped while the team lives. */
    ucc_ep_map_t ep_map;             /**< Needs a context with an out-of-band channel. */
    uint64_t id; /**< Differs from that of the caller's other live teams; chosen by default. */
} ucc_team_params_t;

enum ucc_team_attr_field {
    UCC_TEAM_ATTR_FIELD_POST_ORDERING = UCC_BIT(0),
    UCC_TEAM_ATTR_FIELD_OUTSTANDING_CALLS = UCC_BIT(1),
    UCC_TEAM_ATTR_FIELD_EP = UCC_BIT(2),
    UCC_TEAM_ATTR_FIELD_EP_RANGE = UCC_BIT(3),
    UCC_TEAM_ATTR_FIELD_SYNC_TYPE = UCC_BIT(4),
    UCC_TEAM_ATTR_FIELD_MEM_PARAMS = UCC_BIT(5),
    UCC_TEAM_ATTR_FIELD_SIZE = UCC_BIT(6),
    UCC_TEAM_ATTR_FIELD_EPS = UCC_BIT(7)
};

typedef struct ucc_team_attr {
    uint64_t mask;
    ucc_post_ordering_t ordering;
    uint64_t outstanding_colls;
    uint64_t ep;
    ucc_ep_range_type_t ep_range;
    ucc_coll_sync_type_t sync_type;
    ucc_mem_map_params_t mem_params;
    uint32_t size;
    uint64_t *eps;
} ucc_team_attr_t;

/** Every member starts creating the team with this, one team at a time, and then tests it. */
ucc_status_t ucc_team_create_post(ucc_context_h *contexts, uint32_t num_contexts,
                                  const ucc_team_params_t *team_params, ucc_team_h *team_p);

/** All of @a parent call this. Those with @a included set form a team, once they test it. */
ucc_status_t ucc_team_create_from_parent(uint64_t my_ep, uint32_t included, ucc_team_h parent,
                                         ucc_team_h *team_p);

/** UCC_INPROGRESS until the team is ready. A team that failed must still be destroyed. */
ucc_status_t ucc_team_create_test(ucc_team_h team);

/** Frees a team, after its collectives. Repeat the call while it gives UCC_INPROGRESS. */
ucc_status_t ucc_team_destroy(ucc_team_h team);

ucc_status_t ucc_team_get_attr(ucc_team_h team, ucc_team_attr_t *team_attr);

END_C_DECLS

#endif
